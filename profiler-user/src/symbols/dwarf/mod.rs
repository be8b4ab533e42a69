//! Source lines and inline chains from DWARF.
//!
//! blazesym maps a file and parses only the units that are hit, so it reads all that it can. But it
//! follows links to other files by itself, blind to containers and debuginfod, takes a kernel
//! module's sections to overlap, and inflates sections that no line needs. The addr2line crate reads those.

mod linked;

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, Symbolize};

use super::remedy::Lack;
use super::{Options, RawPlace};
use crate::binary::Binary;
use crate::sys::files::{Root, path_of};

pub struct Lines {
    /// For each address, its function and then each function inlined in it.
    pub chains: Vec<Vec<RawPlace>>,
    pub lack: Option<Lack>,
}

/// Looks link-time addresses up in `file`, which has the DWARF of the binary at `path`.
pub fn lines(file: &Binary, path: &Path, addresses: &[u64], options: &Options) -> Lines {
    let is_mapped = !is_cheaper_to_read(file) && is_self_contained(file) && is_safe_to_map(file);
    let whole = is_mapped.then(|| self_contained(file, addresses));
    whole.flatten().or_else(|| linked::lines(file, path, addresses, options)).unwrap_or_else(|| Lines {
        chains: addresses.iter().map(|_| Vec::new()).collect(),
        lack: Some(Lack::ReadableDwarf),
    })
}

/// blazesym inflates the location lists too. addr2line parses all abbreviations, which cost far more a byte.
fn is_cheaper_to_read(file: &Binary) -> bool {
    let needless = file.section_bytes(".debug_loclists").max(file.section_bytes(".debug_loc"));
    file.has_compressed_dwarf() && file.can_read_every_section() && needless / 10 > file.section_bytes(".debug_abbrev")
}

fn is_self_contained(file: &Binary) -> bool {
    let has_link = [".gnu_debugaltlink", ".debug_sup", ".gnu_debuglink"].iter().any(|name| file.has_section(name));
    !has_link && !file.is_relocatable() && !file.has_zdebug() && !may_be_split(file)
}

/// Looks for the encodings of a first abbreviation that is a skeleton unit, or of `DW_AT_GNU_dwo_name`.
fn may_be_split(file: &Binary) -> bool {
    let abbreviations = file.has_section(".debug_addr").then(|| file.section(".debug_abbrev")).flatten();
    abbreviations
        .is_some_and(|table| table.data.windows(3).any(|bytes| matches!(bytes, [1..=3, 0x4a, 0 | 1] | [0xb0, 0x42, _])))
}

/// Truncating a mapped file kills its reader, so other users' files and containers' are not mapped.
fn is_safe_to_map(file: &Binary) -> bool {
    let sudo_user = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok());
    let trusted = [Some(0), Some(rustix::process::geteuid().as_raw()), sudo_user];
    file.file.metadata().is_ok_and(|status| trusted.contains(&Some(status.uid())))
        && Root::own().is_ok_and(|own| own == file.root)
}

fn self_contained(file: &Binary, addresses: &[u64]) -> Option<Lines> {
    let resolver = ElfResolver::open_with_debug_dirs(path_of(&file.file), [""; 0]);
    let resolver = resolver.inspect_err(|error| log::debug!("blazesym cannot read {:?}: {error}", file.path)).ok()?;
    let place = |function: &str, at: Option<&CodeInfo>| RawPlace {
        function: function.to_owned(),
        file: at.map(|at| at.to_path().to_string_lossy().into_owned()).unwrap_or_default(),
        line: at.and_then(|at| at.line).unwrap_or(0),
    };
    let chains = addresses.iter().map(|&address| {
        let found = resolver.find_sym(address, &FindSymOpts::CodeInfoAndInlined).ok()?;
        let Some(found) = found.ok().filter(|found| found.code_info.is_some()) else { return Some(Vec::new()) };
        let inlined = found.inlined.iter().map(|inlined| place(&inlined.name, inlined.code_info.as_ref()));
        Some([place(found.name, found.code_info.as_deref())].into_iter().chain(inlined).collect())
    });
    Some(Lines { chains: chains.collect::<Option<_>>()?, lack: None })
}

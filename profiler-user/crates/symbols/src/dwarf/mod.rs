//! Source lines and inline chains from DWARF.
//!
//! blazesym symbolizes. It maps its input, so it gets a sealed copy in memory, which nobody can truncate.
//! The copy holds only the functions that have one of the addresses: that keeps it small, and keeps out
//! the entries of code that the linker discarded. Our own code finds those functions, and adds what
//! blazesym does not tell: declarations, scopes, and whatever lies in split DWARF or dwz's shared file.

mod declarations;
mod excerpt;
mod functions;
mod sealed;
mod section;
mod split;
mod units;

use std::path::Path;
use std::rc::Rc;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, Symbolize};
use spent_sys::files::path_of;

use self::declarations::{Declaration, Declarations};
use self::excerpt::Excerpt;
use self::section::Buffers;
use self::units::Units;
use super::remedy::Lack;
use super::{DebugSearch, RawPlace};
use crate::binary::{Binary, catch_panic};

pub struct Lines {
    /// For each address, its function and then each function inlined in it.
    pub chains: Vec<Vec<RawPlace>>,
    pub lack: Option<Lack>,
}

/// A function that holds an address, and where it was inlined, if it was.
struct Call {
    function: Rc<Declaration>,
    file: Rc<str>,
    line: u32,
}

/// What our own code knows of one address.
#[derive(Default)]
struct Found {
    calls: Vec<Call>,
    /// The unit's directory, if that is in dwz's shared file and so hidden from blazesym.
    hidden_directory: Option<Rc<str>>,
}

/// Looks link-time addresses up in `file`, which has the DWARF of the binary at `path`.
pub fn lines(file: &Binary, path: &Path, addresses: &[u64], options: &DebugSearch) -> Lines {
    catch_panic(|| look_up(file, path, addresses, options)).flatten().unwrap_or_else(|| Lines {
        chains: addresses.iter().map(|_| Vec::new()).collect(),
        lack: Some(Lack::ReadableDwarf),
    })
}

fn look_up(file: &Binary, path: &Path, addresses: &[u64], options: &DebugSearch) -> Option<Lines> {
    let mut sorted = addresses.to_vec();
    sorted.sort_unstable();
    sorted.dedup();

    // What was read from the files is freed before blazesym starts.
    let (found, copy, mut lack) = {
        let buffers = Buffers::new();
        let supplement = options.supplement(file);
        let mut units = Units::open(file, supplement.as_ref(), &buffers)?;
        let mut split = split::SplitUnits::new(file, path, options, &buffers);
        let mut excerpt = Excerpt::default();
        let holders = functions::find(&mut units, &mut split, &mut excerpt, &sorted);
        let mut declarations = Declarations::new(&mut units);
        let found = Vec::from_iter(holders.iter().map(|holder| declarations.describe(holder.as_ref())));
        let needs_supplement = file.has_section(".gnu_debugaltlink") || file.has_section(".debug_sup");
        let lacks = [
            (needs_supplement && supplement.is_none()).then_some(Lack::Supplement),
            split.is_any_missing.then_some(Lack::SplitDwarf),
            units.is_damaged.then_some(Lack::ReadableDwarf),
        ];
        (found, sealed::elf_file(&excerpt.sections(&units)), lacks.into_iter().flatten().next())
    };

    // Opening the copy again, as blazesym does, takes a second descriptor.
    let copy = options.checked(copy.and_then(|copy| copy.try_clone().map(|_| copy)));
    let resolver = copy.as_ref().and_then(|copy| {
        let opened = ElfResolver::open_with_debug_dirs(path_of(copy), [""; 0]);
        opened.inspect_err(|error| log::debug!("blazesym cannot read {:?}: {error}", file.path)).ok()
    });
    let chains = addresses.iter().map(|&address| {
        let symbolized = catch_panic(|| symbolize(resolver.as_ref()?, address)).flatten();
        if symbolized.is_none() {
            lack.get_or_insert(Lack::ReadableDwarf);
        }
        complete(symbolized.unwrap_or_default(), &found[sorted.partition_point(|&other| other < address)])
    });
    Some(Lines { chains: chains.collect(), lack })
}

/// `None` if the DWARF is damaged there, and an empty chain if the address has no line.
fn symbolize(resolver: &ElfResolver, address: u64) -> Option<Vec<RawPlace>> {
    let place = |function: &str, at: Option<&CodeInfo>| RawPlace {
        function: function.to_owned(),
        file: at.map(|at| at.to_path().to_string_lossy().into_owned()).unwrap_or_default(),
        line: at.and_then(|at| at.line).unwrap_or(0),
        ..RawPlace::default()
    };
    let found = resolver.find_sym(address, &FindSymOpts::CodeInfoAndInlined).ok()?;
    let Some(found) = found.ok().filter(|found| found.code_info.is_some()) else { return Some(Vec::new()) };
    let inlined = found.inlined.iter().map(|inlined| place(&inlined.name, inlined.code_info.as_ref()));
    Some([place(found.name, found.code_info.as_deref())].into_iter().chain(inlined).collect())
}

/// Adds to blazesym's chain what only our own code knows.
fn complete(mut chain: Vec<RawPlace>, found: &Found) -> Vec<RawPlace> {
    if let Some(directory) = &found.hidden_directory {
        for place in chain.iter_mut().filter(|place| !place.file.is_empty()) {
            place.file = Path::new(&**directory).join(&place.file).to_string_lossy().into_owned();
        }
    }
    // blazesym sees no calls in split DWARF, and reports none for an address with no good row in the line table.
    if !found.calls.is_empty() && chain.len() != found.calls.len() {
        let innermost = RawPlace { function: String::new(), ..chain.pop().unwrap_or_default() };
        let site = |call: &Call| RawPlace { file: call.file.to_string(), line: call.line, ..RawPlace::default() };
        chain = found.calls[1..].iter().map(site).chain([innermost]).collect();
    }
    for (place, Call { function, .. }) in chain.iter_mut().zip(&found.calls) {
        if function.is_qualified || place.function.is_empty() {
            place.function.clone_from(&function.name);
        }
        (place.start_file, place.start_line) = (function.file.to_string(), function.line);
    }
    chain
}

//! Source lines and inline chains from DWARF.
//!
//! blazesym symbolizes. It maps its input, so it gets a sealed copy in memory, which nobody can truncate.
//! The copy holds only the functions that have one of the addresses: that keeps it small, and keeps out
//! the entries of code that the linker discarded. Our own code finds those functions, and adds what
//! blazesym does not tell: declarations, scopes, and whatever lies in split DWARF or dwz's shared file.

mod declarations;
mod excerpt;
mod functions;
mod line_table;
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
use super::remedy::Problem;
use super::{DebugSearch, RawLocation};
use crate::binary::{Binary, catch_panic};

pub struct Lines {
    /// For each address, its function and then each function inlined in it.
    pub chains: Vec<Vec<RawLocation>>,
    pub problem: Option<Problem>,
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
pub fn lines(file: &Binary, path: &Path, addresses: &[u64], search: &DebugSearch) -> Lines {
    catch_panic(|| look_up(file, path, addresses, search)).flatten().unwrap_or_else(|| Lines {
        chains: addresses.iter().map(|_| Vec::new()).collect(),
        problem: Some(Problem::DwarfDamaged),
    })
}

fn look_up(file: &Binary, path: &Path, addresses: &[u64], search: &DebugSearch) -> Option<Lines> {
    let mut sorted = addresses.to_vec();
    sorted.sort_unstable();
    sorted.dedup();

    // What was read from the files is freed before blazesym starts.
    let (found, copy, mut problem) = {
        let buffers = Buffers::new(search.inflated.clone());
        let supplement = search.supplement(file);
        let mut units = Units::open(file, supplement.as_ref(), &buffers)?;
        let mut split = split::SplitUnits::new(file, path, search, &buffers);
        let mut excerpt = Excerpt::default();
        let entries = functions::find(&mut units, &mut split, &mut excerpt, &sorted);
        let mut declarations = Declarations::new(&mut units);
        let found = Vec::from_iter(entries.iter().map(|chain| declarations.describe(chain.as_ref())));
        let needs_supplement = file.has_section(".gnu_debugaltlink") || file.has_section(".debug_sup");
        let problems = [
            (needs_supplement && supplement.is_none()).then_some(Problem::SupplementMissing),
            split.is_any_missing.then_some(Problem::SplitDwarfMissing),
            units.is_damaged.then_some(Problem::DwarfDamaged),
        ];
        (found, sealed::elf_file(&excerpt.sections(&units)), problems.into_iter().flatten().next())
    };

    // Opening the copy again, as blazesym does, takes a second descriptor.
    let copy = search.checked(copy.and_then(|copy| copy.try_clone().map(|_| copy)));
    let resolver = copy.as_ref().and_then(|copy| {
        let opened = ElfResolver::open_with_debug_dirs(path_of(copy), [""; 0]);
        opened.inspect_err(|error| log::debug!("blazesym cannot read {:?}: {error}", file.path)).ok()
    });
    let chains = addresses.iter().map(|&address| {
        let symbolized = catch_panic(|| symbolize(resolver.as_ref()?, address)).flatten();
        if symbolized.is_none() {
            problem.get_or_insert(Problem::DwarfDamaged);
        }
        complete(symbolized.unwrap_or_default(), &found[sorted.partition_point(|&other| other < address)])
    });
    Some(Lines { chains: chains.collect(), problem })
}

/// `None` if the DWARF is damaged there, and an empty chain if the address has no line.
fn symbolize(resolver: &ElfResolver, address: u64) -> Option<Vec<RawLocation>> {
    let location = |function: &str, at: Option<&CodeInfo>| RawLocation {
        function: function.to_owned(),
        file: at.map(|at| at.to_path().to_string_lossy().into_owned()).unwrap_or_default(),
        line: at.and_then(|at| at.line).unwrap_or(0),
        ..RawLocation::default()
    };
    let found = resolver.find_sym(address, &FindSymOpts::CodeInfoAndInlined).ok()?;
    let Some(found) = found.ok().filter(|found| found.code_info.is_some()) else { return Some(Vec::new()) };
    let inlined = found.inlined.iter().map(|inlined| location(&inlined.name, inlined.code_info.as_ref()));
    Some([location(found.name, found.code_info.as_deref())].into_iter().chain(inlined).collect())
}

/// Adds to blazesym's chain what only our own code knows.
fn complete(mut chain: Vec<RawLocation>, found: &Found) -> Vec<RawLocation> {
    if let Some(directory) = &found.hidden_directory {
        for location in chain.iter_mut().filter(|location| !location.file.is_empty()) {
            location.file = Path::new(&**directory).join(&location.file).to_string_lossy().into_owned();
        }
    }
    // blazesym sees no calls in split DWARF, and reports none for an address with no good row in the line table.
    if !found.calls.is_empty() && chain.len() != found.calls.len() {
        let innermost = RawLocation { function: String::new(), ..chain.pop().unwrap_or_default() };
        let site = |call: &Call| RawLocation { file: call.file.to_string(), line: call.line, ..RawLocation::default() };
        chain = found.calls[1..].iter().map(site).chain([innermost]).collect();
    }
    for (location, Call { function, .. }) in chain.iter_mut().zip(&found.calls) {
        if function.is_qualified || location.function.is_empty() {
            location.function.clone_from(&function.name);
        }
        (location.start_file, location.start_line) = (function.file.to_string(), function.line);
    }
    chain
}

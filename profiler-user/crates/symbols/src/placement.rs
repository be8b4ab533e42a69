//! Finds where the code lay in a file that ran, for recordings that do not say.
//!
//! patchelf makes room in a program that is not position-independent by moving its code some pages on
//! in the file. The build ID stays, so it does not tell which layout ran. The starts of functions do.

use std::collections::BTreeSet;
use std::path::Path;

use spent_recording::{CodeSegment, Definitions, Module, ModuleKind};

use super::DebugSearch;
use crate::binary::{SymbolTable, Wanted};

const PAGE: u64 = 4096;
const MAX_MOVED_PAGES: u64 = 64;

/// The modules of a recording, each with its code segments if those can be told.
pub fn placed_modules(definitions: &Definitions, search: &DebugSearch) -> Vec<Module> {
    let mut starts = vec![BTreeSet::new(); definitions.modules.len()];
    for name in definitions.names.iter().flat_map(|names| &names.frames) {
        let frame = &definitions.frames[name.frame as usize];
        starts[frame.module as usize].extend(name.offset_in_function.and_then(|into| frame.offset.checked_sub(into)));
    }
    let placed = definitions.modules.iter().zip(starts).map(|(module, starts)| {
        let is_unplaced = module.kind() == ModuleKind::File && module.code_segments.is_empty() && starts.len() > 1;
        let found = is_unplaced.then(|| crate::binary::catch_panic(|| place(module, &starts, search)));
        found.flatten().flatten().unwrap_or_else(|| module.clone())
    });
    placed.collect()
}

/// The one layout in which most of these offsets are the starts of functions.
fn place(module: &Module, starts: &BTreeSet<u64>, search: &DebugSearch) -> Option<Module> {
    let path = Path::new(&module.path);
    let binary = search.binary(path, &module.build_id, (module.modified_ns, module.fingerprint));
    if binary.as_ref().is_some_and(|binary| !binary.has_fixed_addresses()) {
        return None;
    }
    let wanted = Wanted { path, build_id: &module.build_id, binary: binary.as_ref() };
    let has_symbols = binary.as_ref().is_some_and(|binary| binary.has_section(".symtab"));
    let debug_file = if has_symbols { None } else { search.debug_file(&wanted) };
    let segments = match &binary {
        Some(binary) => Vec::from_iter(binary.code_segments()),
        None => debug_file.as_ref().filter(|file| file.has_fixed_addresses())?.original_code_segments(),
    };
    let functions = SymbolTable::functions(binary.iter().chain(&debug_file));

    let layouts = (0..=MAX_MOVED_PAGES).map(|pages| {
        let moved =
            |segment: CodeSegment| CodeSegment { offset: segment.offset.saturating_add(pages * PAGE), ..segment };
        let code_segments = segments.iter().cloned().map(super::code_segment).map(moved).collect();
        let layout = Module { code_segments, ..module.clone() };
        let addresses = starts.iter().filter_map(|&offset| layout.address_of(offset));
        (addresses.filter(|&address| functions.at(address).is_some_and(|at| at.start == address)).count(), layout)
    });
    let mut layouts = Vec::from_iter(layouts);
    layouts.sort_by_key(|(matches, _)| *matches);
    let ((matches, best), (runner_up, _)) = (layouts.pop()?, layouts.pop()?);
    (matches > runner_up && 2 * matches > starts.len()).then_some(best)
}

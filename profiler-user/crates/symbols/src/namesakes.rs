//! What a symbol table says of functions that share their code, or their name.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use spent_recording::is_mangled;

use super::demangle::{demangle, without_clone_suffix};
use crate::binary::{Symbol, SymbolTable};

const MAX_LISTED: usize = 3;

/// Whether a C library gave one function a further name, as `open64` or `je_malloc`.
fn is_variant(longer: &str, name: &str) -> bool {
    longer.strip_suffix(name).is_some_and(|prefix| prefix.ends_with('_')) || longer.strip_suffix("64") == Some(name)
}

/// Nothing in a file tells an alias from a folded function, so C's conventions for aliases decide.
fn is_alias(symbol: &Symbol, best: &Symbol) -> bool {
    let (name, known) = (without_clone_suffix(symbol.name), without_clone_suffix(best.name));
    let is_reserved = name.starts_with("__") || name.starts_with("_IO_");
    !is_mangled(name) && (symbol.is_weak || is_reserved || is_variant(name, known) || is_variant(known, name))
}

/// `a or b`, if a compiler or a linker folded several functions with identical code into that of `best`.
pub fn folded_name(functions: &SymbolTable, best: &Symbol) -> Option<String> {
    let twins = functions
        .aliases_at(best.start)
        .filter(|symbol| symbol.name != best.name && symbol.is_sized && symbol.end == best.end && !symbol.is_retired());
    let mut names = BTreeSet::from_iter(twins.filter(|twin| !is_alias(twin, best)).map(|twin| demangle(twin.name)));
    if !names.is_empty() {
        names.insert(demangle(best.name));
    }
    let others = match names.len() {
        0 | 1 => return None,
        count if count > MAX_LISTED + 1 => Some(format!("{} others", count - MAX_LISTED)),
        _ => None,
    };
    let listed = names.into_iter().take(if others.is_some() { MAX_LISTED } else { usize::MAX });
    Some(Vec::from_iter(listed.chain(others)).join(" or "))
}

/// For functions whose name another has too, the source file that the table gives, by the function's start.
/// It is empty for the one that is not static.
pub fn source_files<'a>(functions: &'a SymbolTable, starts: &[u64]) -> FxHashMap<u64, &'a str> {
    let wanted = starts.iter().filter_map(|&start| functions.at(start));
    let mut by_name = FxHashMap::from_iter(wanted.map(|symbol| (without_clone_suffix(symbol.name), Vec::new())));
    if by_name.is_empty() {
        return FxHashMap::default();
    }
    for symbol in functions.iter() {
        by_name.get_mut(without_clone_suffix(symbol.name)).into_iter().for_each(|namesakes| namesakes.push(symbol));
    }
    let mut files = FxHashMap::default();
    for (name, namesakes) in by_name {
        let whole = BTreeSet::from_iter(namesakes.iter().filter(|it| it.name == name).map(|it| it.source_file));
        // The compiler's copies and parts of a function are static, even if the function is not.
        let file_of = |symbol: &Symbol<'a>| match whole.contains("") && !whole.contains(symbol.source_file) {
            true => "",
            false => symbol.source_file,
        };
        if namesakes.iter().any(|symbol| file_of(symbol) != file_of(&namesakes[0])) {
            files.extend(namesakes.iter().map(|symbol| (symbol.start, file_of(symbol))));
        }
    }
    files
}

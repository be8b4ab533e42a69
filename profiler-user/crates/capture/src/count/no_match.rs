//! Says why a glob matches no function, and what to try.

use std::collections::BTreeSet;
use std::sync::Arc;

use spent_symbols::binary::{Binary, DebugSearch};
use spent_symbols::demangle;

use super::filter::FileSymbols;
use super::glob::Glob;

/// A C++ template's name can fill a screen.
const NAME_WIDTH: usize = 80;
const EXAMPLES: usize = 4;

/// `a, b and 3 more`.
pub fn some_of(names: impl IntoIterator<Item = String>) -> String {
    let names = Vec::from_iter(names);
    let cut =
        |name: &String| name.char_indices().nth(NAME_WIDTH).map_or(name.clone(), |(at, _)| format!("{}…", &name[..at]));
    let shown = Vec::from_iter(names.iter().take(EXAMPLES).map(cut)).join(", ");
    if names.len() > EXAMPLES { format!("{shown} and {} more", names.len() - EXAMPLES) } else { shown }
}

pub fn file_name(binary: &Binary) -> String {
    binary.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn explain(glob: &Glob, searched: &[Arc<Binary>], search: &DebugSearch) -> String {
    let text = &glob.text;
    if searched.is_empty() {
        return format!("no function matches {text:?}, as no file that the target maps matches --module");
    }
    let longest_word = text.split(['*', '?']).max_by_key(|word| word.len()).unwrap_or_default().to_lowercase();
    let (mut similar, mut stripped) = (BTreeSet::new(), Vec::new());
    for binary in searched {
        let (symbols, file) = (FileSymbols::of(binary, search), file_name(binary));
        for symbol in symbols.functions.iter() {
            let name = demangle(symbol.name);
            if symbols.resolvers.contains(&symbol.start) && glob.matches_function(symbol.name, &name) {
                return format!(
                    "{name} in {file} only picks one of several versions when it is loaded; \
                    count those, as with -f '__{name}_*', which needs the file's debug symbols"
                );
            }
            if name.to_lowercase().contains(&longest_word) {
                similar.insert((name.len(), name));
            }
        }
        let inlined = symbols.declarations(search).unwrap_or_default().inlined;
        let inlined = inlined.keys().map(|symbol| (symbol, demangle(symbol)));
        let inlined: BTreeSet<_> =
            inlined.filter(|(symbol, name)| glob.matches_function(symbol, name)).map(|it| it.1).collect();
        if !inlined.is_empty() {
            return format!(
                "{text:?} matches only inlined copies in {file} ({}), which have no calls; \
                count the functions that they are inlined in, with --lines",
                some_of(inlined)
            );
        }
        stripped.extend(symbols.is_stripped().then_some(file));
    }

    let mut message = format!("no function in {} matches {text:?}", some_of(searched.iter().map(|it| file_name(it))));
    if !similar.is_empty() {
        message += &format!("; similar names: {}", some_of(similar.into_iter().map(|(_, name)| name)));
    } else if !stripped.is_empty() {
        let files = some_of(stripped);
        message += &format!("; only exported names are known in {files}, so install debug symbols or give --debug-dir");
    } else {
        message += "; a glob must match a whole name, with or without its scope, such as 'parse_*' or 'Map::insert'";
    }
    message
}

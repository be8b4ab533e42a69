//! Names the addresses of one ELF file.

use std::path::Path;

use super::dwarf::{Dwarf, RawPlace};
use super::{Answer, Options, Place, demangle};
use crate::binary::{Binary, SymbolTable};
use crate::recording::Module;

pub fn name(module: &Module, held: Option<&Binary>, offsets: &[u64], options: &Options) -> Vec<Answer> {
    let held = held.filter(|binary| !binary.is_overwritten());
    let found = held
        .is_none()
        .then(|| options.local_binary(Path::new(&module.path), &module.build_id, module.modified_ns))
        .flatten();
    let Some(binary) = held.or(found.as_ref()) else { return vec![Answer::default(); offsets.len()] };
    let debug_file = if binary.has_dwarf() { None } else { options.local_debug_file(&binary.into()) };
    let symbols = SymbolTable::functions([binary].into_iter().chain(&debug_file));
    let dwarf = Some(debug_file.as_ref().unwrap_or(binary)).filter(|file| file.has_dwarf()).and_then(Dwarf::open);
    let answer = |offset: &u64| {
        let address = binary.address_of(*offset)?;
        let symbol = symbols.at(address);
        let mut places = dwarf.as_ref().map(|dwarf| dwarf.places(address)).unwrap_or_default();
        if let Some(symbol) = symbol {
            places.resize_with(places.len().max(1), RawPlace::default);
            places[0].function = symbol.name.to_owned();
        }
        let start = symbol.map(|symbol| symbol.start).or_else(|| Some(binary.cfi().entry_at(address)?.start));
        let places = places.into_iter().map(|raw| Place {
            function: demangle::readable(&raw.function).into(),
            file: raw.file.into(),
            line: raw.line,
        });
        Some(Answer { places: places.collect(), offset_in_function: start.map(|start| address - start) })
    };
    offsets.iter().map(|offset| answer(offset).unwrap_or_default()).collect()
}

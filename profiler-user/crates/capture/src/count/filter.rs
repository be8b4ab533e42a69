//! Which functions are wanted, and which of a file's symbols those are.

use std::ops::Range;

use object::LittleEndian;
use object::elf::{STT_GNU_IFUNC, Sym64};
use rustc_hash::FxHashSet;
use spent_symbols::binary::{Binary, DebugSearch, Symbol, SymbolTable, catch_panic};
use spent_symbols::demangle;

use super::blocks::{Declarations, is_cold_part};
use super::glob::Glob;

pub struct Filter {
    pub functions: Vec<Glob>,
    /// The files to look in, by name or path; empty for all.
    pub modules: Vec<Glob>,
}

impl Filter {
    pub(super) fn includes(&self, binary: &Binary) -> bool {
        self.modules.is_empty() || self.modules.iter().any(|glob| glob.matches_file(&binary.path))
    }
}

/// A function that was asked for.
pub(super) struct Match {
    pub symbol: String,
    pub name: String,
    pub addresses: Range<u64>,
}

/// What a file and its debug file say of their functions.
pub(super) struct FileSymbols<'a> {
    pub binary: &'a Binary,
    debug_file: Option<Binary>,
    pub functions: SymbolTable,
    /// Where a symbol is not the function, but the code that picks a version of it at load time.
    pub resolvers: FxHashSet<u64>,
}

impl<'a> FileSymbols<'a> {
    pub fn of(binary: &'a Binary, search: &DebugSearch) -> Self {
        let debug_file = match (binary.has_dwarf(), binary.has_section(".symtab")) {
            (true, _) => None,
            (false, true) => search.local_debug_file(&binary.into()),
            (false, false) => search.debug_file(&binary.into()),
        };
        let files = || [binary].into_iter().chain(&debug_file);
        let mut resolvers = FxHashSet::default();
        for table in files().flat_map(|file| [".symtab", ".dynsym"].map(|name| file.section(name))).flatten() {
            let entries = object::pod::slice_from_all_bytes::<Sym64<LittleEndian>>(&table.data).unwrap_or_default();
            let indirect = entries.iter().filter(|symbol| symbol.st_type() == STT_GNU_IFUNC);
            resolvers.extend(indirect.map(|symbol| symbol.st_value.get(LittleEndian)));
        }
        Self { binary, functions: SymbolTable::functions(files()), debug_file, resolvers }
    }

    pub fn is_stripped(&self) -> bool {
        self.debug_file.is_none() && !self.binary.has_section(".symtab")
    }

    /// Absent without DWARF.
    pub fn declarations(&self, search: &DebugSearch) -> Option<Declarations> {
        let file = self.debug_file.iter().chain([self.binary]).find(|file| file.has_dwarf())?;
        catch_panic(|| Declarations::of(file, search.supplement(file).as_ref()))
    }

    /// A label with no size may be data, unless the CFI has a function there.
    fn extent(&self, symbol: &Symbol) -> Option<Range<u64>> {
        let by_cfi = || self.binary.cfi().entry_at(symbol.start).filter(|entry| entry.start == symbol.start);
        Some(symbol.start..if symbol.is_sized { symbol.end } else { by_cfi()?.end() })
    }

    /// Each function once, whatever its aliases. Sets the flag of each glob that matches.
    pub fn matches(&self, globs: &[Glob], has_matched: &mut [bool]) -> Vec<Match> {
        let mut matches: Vec<Match> = Vec::new();
        for symbol in self.functions.iter().filter(|it| !is_cold_part(it.name) && !self.resolvers.contains(&it.start)) {
            let name = demangle(symbol.name);
            let fits = |glob: &Glob| glob.matches_function(symbol.name, &name);
            let Some(addresses) = globs.iter().any(fits).then(|| self.extent(&symbol)).flatten() else { continue };
            globs.iter().zip(&mut *has_matched).for_each(|(glob, has_matched)| *has_matched |= fits(glob));
            if matches.last().is_none_or(|last| last.addresses.start != symbol.start) {
                matches.push(Match { symbol: symbol.name.to_owned(), name, addresses });
            }
        }
        matches
    }
}

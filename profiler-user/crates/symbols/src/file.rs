//! Symbolizes the addresses of one ELF file.

use std::cell::{LazyCell, RefCell};
use std::path::Path;

use rustc_hash::FxHashMap;
use spent_recording::{FileOffset, Module, ModuleKind};
use spent_sys::files::Root;

use super::remedy::Problem;
use super::{DebugSearch, Interner, ModuleResult, RawLocation, Symbolized, code_segment, demangle, dwarf, namesakes};
use crate::binary::{Binary, GoTable, Stubs, Symbol, SymbolTable, Wanted, catch_panic};

/// Another copy of the file that ran, for when the one that was held is gone or was written to.
fn find_again(module: &Module, held: Option<&Binary>, search: &DebugSearch) -> Option<Binary> {
    let reopened = match module.kind() {
        ModuleKind::Vdso => search.checked(Binary::vdso()),
        _ => held.and_then(|held| {
            Binary::new(search.checked(held.file.try_clone())?, held.path.clone(), held.root.clone()).ok()
        }),
    };
    reopened
        .filter(|binary| !module.build_id.is_empty() && binary.build_id() == module.build_id)
        .or_else(|| search.binary(Path::new(&module.path), &module.build_id, (module.modified_ns, module.fingerprint)))
}

pub fn symbolize(module: &Module, held: Option<&Binary>, offsets: &[u64], search: &DebugSearch) -> ModuleResult {
    let path = Path::new(&module.path);
    let unnamed =
        |problem| ModuleResult { results: vec![Symbolized::default(); offsets.len()], problem: Some(problem) };
    let intact = held.filter(|binary| !binary.is_overwritten());
    let found = if intact.is_some() { None } else { find_again(module, held, search) };
    let binary = intact.or(found.as_ref());
    if binary.is_some_and(|binary| !binary.is_elf()) {
        return unnamed(Problem::NotElf);
    }
    let go = catch_panic(|| GoTable::of(binary?)).flatten();
    let wanted = Wanted { path, build_id: &module.build_id, binary: binary.or(held) };
    let debug_file = if binary.is_some_and(Binary::has_dwarf) { None } else { search.debug_file(&wanted) };
    let addresses: Vec<_> = match (binary, &debug_file) {
        (Some(binary), _) => {
            offsets.iter().map(|&at| module.address_of(at).or_else(|| binary.address_of(FileOffset(at)))).collect()
        }
        (None, Some(_)) if !module.code_segments.is_empty() => {
            offsets.iter().map(|&at| module.address_of(at)).collect()
        }
        // Only in a program with fixed addresses does patchelf move the code from where the linker put it.
        (None, Some(debug_file)) if !debug_file.has_fixed_addresses() => {
            let code_segments = debug_file.original_code_segments().into_iter().map(code_segment).collect();
            let as_linked = Module { code_segments, ..Module::default() };
            offsets.iter().map(|&offset| as_linked.address_of(offset)).collect()
        }
        (None, _) => return unnamed(if held.is_some() { Problem::FileOverwritten } else { Problem::FileMissing }),
    };

    let mut interner = Interner::default();
    let mut results: Vec<_> = addresses
        .iter()
        .map(|&address| catch_panic(|| symbolize_go(go.as_ref()?, binary?, address?, &mut interner))?)
        .collect();
    let rest = addresses.iter().zip(&mut results).filter(|(_, result)| result.is_none());
    let (addresses, slots): (Vec<u64>, Vec<_>) = rest.filter_map(|(address, slot)| Some(((*address)?, slot))).unzip();

    let mut problem = None;
    if !addresses.is_empty() {
        let mut chains = Vec::new();
        match debug_file.iter().chain(binary).find(|file| file.has_dwarf()) {
            Some(file) => dwarf::Lines { chains, problem } = dwarf::lines(file, path, &addresses, search),
            None if module.kind() == ModuleKind::Vdso => {}
            None => {
                let root = binary.map(|binary| binary.root.clone()).or_else(|| search.checked(Root::own()));
                problem = root.map(|root| Problem::DebugFileMissing { root, packaged_path: module.path.clone() });
            }
        }
        let functions = SymbolTable::functions(binary.into_iter().chain(&debug_file));
        let is_vdso = module.kind() == ModuleKind::Vdso;
        let code = Symbols { binary, functions: &functions, is_vdso, folded_names: RefCell::default() };
        let stubs = LazyCell::new(|| code.stubs());
        let mut chains = chains.into_iter();
        let named =
            addresses.iter().map(|&address| code.complete(address, chains.next().unwrap_or_default(), || &stubs));
        let mut named = Vec::from_iter(named);
        tell_namesakes_apart(&mut named, &functions, path);
        for ((address, slot), (locations, start)) in addresses.into_iter().zip(slots).zip(named) {
            *slot = Some(Symbolized {
                locations: interner.locations(locations),
                offset_in_function: start.map(|at| address - at),
            });
        }
    }
    if binary.is_some_and(Binary::is_overwritten) {
        return unnamed(Problem::FileOverwritten);
    }
    if debug_file.as_ref().is_some_and(Binary::is_overwritten) {
        return unnamed(Problem::DebugFileOverwritten);
    }
    ModuleResult { results: results.into_iter().map(Option::unwrap_or_default).collect(), problem }
}

/// Where DWARF does not say in which file a function is declared, the symbol table may.
/// The binary itself stands for the file of a function that is not static.
fn tell_namesakes_apart(named: &mut [(Vec<RawLocation>, Option<u64>)], functions: &SymbolTable, path: &Path) {
    let with_start = named.iter_mut().filter_map(|(chain, start)| Some((chain.first_mut()?, (*start)?)));
    let (locations, starts): (Vec<_>, Vec<_>) =
        with_start.filter(|(location, _)| location.start_file.is_empty()).unzip();
    let files = namesakes::source_files(functions, &starts);
    for (location, start) in locations.into_iter().zip(starts) {
        location.start_file = match files.get(&start) {
            Some(&"") => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            Some(&file) => file.to_owned(),
            None => continue,
        };
    }
}

fn symbolize_go(table: &GoTable, binary: &Binary, address: u64, interner: &mut Interner) -> Option<Symbolized> {
    let function = table.function_at(address)?;
    let locations = function.locations(address, |address, length| binary.read_at_address(address, length));
    let locations = locations.into_iter().map(|location| RawLocation {
        function: String::from_utf8_lossy(location.function).into_owned(),
        file: String::from_utf8_lossy(location.file).into_owned(),
        line: location.line,
        start_line: location.start_line,
        start_file: String::new(),
    });
    Some(Symbolized {
        locations: interner.locations(locations.collect()),
        offset_in_function: Some(address - function.start),
    })
}

/// What a file says about its functions without DWARF.
struct Symbols<'a> {
    /// Absent if only its debug file was found.
    binary: Option<&'a Binary>,
    functions: &'a SymbolTable,
    is_vdso: bool,
    /// By the function's start.
    folded_names: RefCell<FxHashMap<u64, Option<String>>>,
}

impl Symbols<'_> {
    fn stubs(&self) -> Stubs {
        match self.binary {
            Some(binary) if self.is_vdso => Stubs::of_vdso(binary, self.functions),
            Some(binary) => Stubs::of_plt(binary, self.functions),
            None => Stubs::default(),
        }
    }

    fn start_by_cfi(&self, address: u64) -> Option<u64> {
        Some(self.binary?.cfi().entry_at(address)?.start)
    }

    /// The best-known alias. Among equals DWARF's choice wins, which fits the lines.
    fn symbol(&self, address: u64, in_dwarf: &str) -> Option<Symbol<'_>> {
        let aliases = || self.functions.aliases_at(address);
        let best = aliases().next()?;
        // A label has no size, and must not reach into a function whose symbol was removed.
        if !best.is_sized && self.start_by_cfi(address).is_some_and(|start| start > best.start) {
            return None;
        }
        let preferred = aliases().find(|alias| match self.is_vdso {
            // libc has functions with the plain names.
            true => alias.name.starts_with("__vdso_"),
            false => alias.rank == best.rank && demangle::without_clone_suffix(alias.name) == in_dwarf,
        });
        preferred.or(Some(best))
    }

    /// Puts the function's name on DWARF's chain, and finds where the function starts.
    fn complete<'a>(
        &self,
        address: u64,
        chain: Vec<RawLocation>,
        stubs: impl Fn() -> &'a Stubs,
    ) -> (Vec<RawLocation>, Option<u64>) {
        let is_in_plt = self.binary.is_some_and(|binary| Stubs::is_in_plt(binary, address));
        let mut chain = if is_in_plt { Vec::new() } else { chain };
        let stub = (is_in_plt || (self.is_vdso && chain.is_empty())).then(|| stubs().at(address)).flatten();
        let in_dwarf = chain.first().map_or("", |location| &location.function);
        if let Some((start, name)) = stub {
            return (with_function(chain, name), Some(start));
        }
        match self.symbol(address, in_dwarf) {
            Some(symbol) => {
                let mut folded_names = self.folded_names.borrow_mut();
                let look = || namesakes::folded_name(self.functions, &symbol).filter(|_| !self.is_vdso);
                let name = folded_names.entry(symbol.start).or_insert_with(look).as_deref().unwrap_or(symbol.name);
                (with_function(chain, name), Some(symbol.start))
            }
            None => {
                if in_dwarf.is_empty() {
                    chain.clear();
                }
                (chain, self.start_by_cfi(address))
            }
        }
    }
}

/// Names the outermost function of a chain, and ends the chain before an inlined call with no name.
pub fn with_function(mut chain: Vec<RawLocation>, name: &str) -> Vec<RawLocation> {
    let named = 1 + chain.iter().skip(1).take_while(|location| !location.function.is_empty()).count();
    chain.resize_with(named, RawLocation::default);
    name.clone_into(&mut chain[0].function);
    chain
}

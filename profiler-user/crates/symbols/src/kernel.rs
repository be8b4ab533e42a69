//! Source lines for the frames of the kernel and its modules, which come with their symbols.

use std::fs;
use std::path::Path;

use rustc_hash::FxHashMap;
use spent_recording::{Frame, Module};
use spent_sys::files::Root;

use super::file::with_function;
use super::remedy::Problem;
use super::{DebugSearch, Interner, ModuleResult, Symbolized, dwarf};
use crate::binary::{Binary, Symbol, SymbolTable, Wanted};

/// Where a module of this kernel is installed, by `modules.dep`.
fn installed_module(directory: &str, name: &str) -> Option<String> {
    let dependencies = fs::read_to_string(format!("{directory}/modules.dep")).ok()?;
    let mut paths = dependencies.lines().filter_map(|line| Some(line.split_once(':')?.0));
    let is_named = |path: &&str| {
        path.rsplit('/')
            .next()
            .and_then(|file| file.split('.').next())
            .is_some_and(|stem| stem.replace('-', "_") == name)
    };
    Some(format!("{directory}/{}", paths.find(is_named)?))
}

/// The paths that the uncompressed file may have, and the path by which a package would list it.
fn paths(name: &str) -> (Vec<String>, String) {
    let release = spent_sys::machine::kernel_release();
    let directory = format!("/lib/modules/{release}");
    if name == "kernel" {
        let built =
            [format!("/boot/vmlinux-{release}"), format!("{directory}/vmlinux"), format!("{directory}/build/vmlinux")];
        return (built.into(), format!("/boot/vmlinuz-{release}"));
    }
    let installed = installed_module(&directory, name).unwrap_or_default();
    let uncompressed = installed.rfind(".ko").map(|end| installed[..end + 3].to_owned());
    let by_name = [name.to_owned(), name.replace('_', "-")].map(|stem| format!("{directory}/{stem}.ko"));
    (uncompressed.into_iter().chain(by_name).collect(), installed)
}

/// BPF programs and trampolines have no file, which is no problem.
pub fn find_debug_file(module: &Module, search: &DebugSearch) -> Result<Binary, Option<Problem>> {
    if module.build_id.is_empty() {
        return Err(None);
    }
    let (paths, packaged_path) = paths(module.path.trim_matches(['[', ']']));
    let wanted = || paths.iter().map(|path| Wanted { path: Path::new(path), build_id: &module.build_id, binary: None });
    let local = wanted().filter_map(|wanted| search.local_debug_file(&wanted)).find(Binary::has_dwarf);
    let found = local.or_else(|| search.debug_file(&wanted().next()?)).filter(Binary::has_dwarf);
    found.ok_or_else(|| search.checked(Root::own()).map(|root| Problem::DebugFileMissing { root, packaged_path }))
}

/// Each frame's link-time address, unless several functions of its name could hold it.
fn addresses(file: &Binary, frames: &[&Frame]) -> Vec<Option<u64>> {
    let functions = SymbolTable::functions([file]);
    let mut by_name: FxHashMap<&str, Vec<Symbol>> = frames.iter().map(|frame| (&*frame.symbol, Vec::new())).collect();
    for symbol in functions.iter() {
        by_name.get_mut(symbol.name).into_iter().for_each(|namesakes| namesakes.push(symbol));
    }
    let address = |frame: &&Frame| {
        let mut holders = by_name[&*frame.symbol].iter().filter(|symbol| frame.offset < symbol.end - symbol.start);
        holders.next().filter(|_| holders.next().is_none()).map(|symbol| symbol.start + frame.offset)
    };
    frames.iter().map(address).collect()
}

pub fn symbolize(module: &Module, frames: &[&Frame], search: &DebugSearch) -> ModuleResult {
    if frames.iter().all(|frame| frame.symbol.is_empty()) {
        return ModuleResult {
            results: vec![Symbolized::default(); frames.len()],
            problem: Some(Problem::KernelSymbolsHidden),
        };
    }
    let mut chains: Vec<_> = frames.iter().map(|_| Vec::new()).collect();
    let problem = match find_debug_file(module, search) {
        Ok(file) => {
            let known = addresses(&file, frames).into_iter().zip(&mut chains);
            let (addresses, slots): (Vec<_>, Vec<_>) = known.filter_map(|(at, slot)| Some((at?, slot))).unzip();
            let lines = dwarf::lines(&file, &file.path, &addresses, search);
            slots.into_iter().zip(lines.chains).for_each(|(slot, chain)| *slot = chain);
            lines.problem
        }
        Err(problem) => problem,
    };
    let mut interner = Interner::default();
    let results = frames.iter().zip(chains).map(|(frame, chain)| match &*frame.symbol {
        "" => Symbolized::default(),
        symbol => Symbolized {
            locations: interner.locations(with_function(chain, symbol)),
            offset_in_function: Some(frame.offset),
        },
    });
    ModuleResult { results: results.collect(), problem }
}

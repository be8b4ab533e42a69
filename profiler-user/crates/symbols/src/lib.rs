//! Turns addresses into functions, source lines and inline chains.
//!
//! Kernel and JIT symbols exist only while the code does, so they are resolved during capture.
//! Files are symbolized afterwards, each distinct address once.

#![forbid(unsafe_code)]

mod arch;
pub mod binary;
mod cache;
mod demangle;
mod dwarf;
mod file;
mod improve;
mod jit;
mod kallsyms;
mod kernel;
mod namesakes;
mod placement;
mod remedy;
mod symbolizer;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use demangle::demangle;
pub use improve::{Improvement, improve};
pub use jit::{Author, JitSymbols, LateNames};
pub use jit::{CodeMap, parse_jitdump, parse_perf_map};
pub use kallsyms::{KernelSymbols, full_kernel_name, kernel_hides_symbols};
pub use remedy::{missing_debug_file, missing_kernel_debug_file};
use rustc_hash::FxHashMap;
use spent_recording::{CodeSegment, Module, ModuleKind};
pub use symbolizer::Symbolizer;

use crate::binary::Binary;
pub use crate::binary::DebugSearch;

/// A function, and a line in it. What is unknown is empty or 0.
#[derive(Clone, Debug, Default, PartialEq)]
struct Location {
    function: Arc<str>,
    file: Arc<str>,
    line: u32,
    /// Where the function is declared.
    start_file: Arc<str>,
    start_line: u32,
}

/// What is known of one address.
#[derive(Clone, Debug, Default)]
struct Symbolized {
    /// The function, then each function inlined in it.
    locations: Vec<Location>,
    offset_in_function: Option<u64>,
}

/// A [`Location`] as a symbol table or DWARF gives it, with its function still mangled.
#[derive(Default)]
struct RawLocation {
    function: String,
    file: String,
    line: u32,
    start_file: String,
    start_line: u32,
}

/// Demangles each function and normalizes each path once, and shares the strings.
#[derive(Default)]
struct Interner {
    functions: FxHashMap<String, Arc<str>>,
    files: FxHashMap<String, Arc<str>>,
}

impl Interner {
    fn locations(&mut self, raw: Vec<RawLocation>) -> Vec<Location> {
        let without_dots = |path: &String| PathBuf::from_iter(Path::new(path).components()).to_string_lossy().into();
        let locations = raw.into_iter().map(|RawLocation { function, file, line, start_file, start_line }| Location {
            function: self.functions.entry(function).or_insert_with_key(|raw| demangle(raw).into()).clone(),
            file: self.files.entry(file).or_insert_with_key(without_dots).clone(),
            line,
            start_file: self.files.entry(start_file).or_insert_with_key(without_dots).clone(),
            start_line,
        });
        locations.collect()
    }
}

/// The result for each of some addresses of one module, and the problem that spoiled them, if any.
struct ModuleResult {
    results: Vec<Symbolized>,
    problem: Option<remedy::Problem>,
}

fn code_segment((offsets, address): (Range<u64>, u64)) -> CodeSegment {
    CodeSegment { offset: offsets.start, size: offsets.end - offsets.start, address }
}

/// How a recording refers to this file.
pub fn module_of(binary: &Binary) -> Module {
    let path = binary.path.to_string_lossy().into_owned();
    let code_segments = binary.code_segments().map(code_segment).collect();
    let module = Module { kind: ModuleKind::File.into(), path, code_segments, ..Module::default() };
    match binary.build_id() {
        id @ [_, ..] if !binary.is_overwritten() => Module { build_id: id.to_vec(), ..module },
        _ => Module { modified_ns: binary.modified_ns(), fingerprint: binary.fingerprint(), ..module },
    }
}

/// The variable at a link-time address, as `name` or `name+0x8`.
pub fn variable_at(binary: &Binary, address: u64, search: &DebugSearch) -> Option<String> {
    if binary.is_overwritten() {
        return None;
    }
    let symbol = binary.variables(search).at(address)?;
    let name = demangle(symbol.name);
    Some(match address - symbol.start {
        0 => name,
        offset => format!("{name}+{offset:#x}"),
    })
}

//! Turns addresses into functions, source lines and inline chains.
//!
//! Kernel and JIT symbols exist only while the code does, so they are resolved during capture.
//! Files are named afterwards, each distinct address once.

mod demangle;
mod dwarf;
mod file;
mod jit;
mod kallsyms;
mod memory;
mod namer;

use std::sync::Arc;

pub use jit::JitSymbols;
pub use kallsyms::{KernelSymbol, KernelSymbols};
pub use namer::Namer;

use crate::binary::Binary;
pub use crate::binary::DebugSearch as Options;

/// A function, and a line in it. What is unknown is empty or 0.
#[derive(Clone, Debug, Default, PartialEq)]
struct Place {
    function: Arc<str>,
    file: Arc<str>,
    line: u32,
}

/// What is known of one address.
#[derive(Clone, Debug, Default)]
struct Answer {
    /// The function, then each function inlined in it.
    places: Vec<Place>,
    offset_in_function: Option<u64>,
}

/// The variable at a link-time address, as `name` or `name+0x8`.
pub fn variable_at(binary: &Binary, address: u64, options: &Options) -> Option<String> {
    if binary.is_overwritten() {
        return None;
    }
    let symbol = binary.variables(options).at(address)?;
    let name = demangle::readable(symbol.name);
    Some(match address - symbol.start {
        0 => name,
        offset => format!("{name}+{offset:#x}"),
    })
}

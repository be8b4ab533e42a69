//! Files of machine code: their identity, their layout, and the debug files that go with them.

mod cfi;
mod debug_files;
mod elf;
mod symtab;

pub use cfi::{Cfi, CfiEntry};
pub use debug_files::{DebugSearch, Wanted};
pub use elf::{Binary, Section};
pub use symtab::{Symbol, SymbolTable};

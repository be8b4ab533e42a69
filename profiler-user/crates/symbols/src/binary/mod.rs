//! Files of machine code: their identity, their layout, and the debug files that go with them.

mod cfi;
mod compression;
mod debug_files;
mod debuginfod;
mod elf;
mod exports;
mod gopclntab;
mod inflated;
mod layout;
mod packages;
mod panics;
mod relocations;
pub mod source;
mod stamp;
mod stubs;
mod symtab;

pub use cfi::{Cfi, CfiEntry};
pub use debug_files::{DebugSearch, Wanted};
pub use debuginfod::Debuginfod;
pub use elf::{Binary, Section};
pub use exports::Glance;
pub use gopclntab::{GoFunction, GoTable};
pub use inflated::InflatedSections;
pub use layout::SectionHeader;
pub use packages::debug_packages;
pub use panics::{catch_panic, hide_caught_panics};
pub use relocations::{relative_relocations, relocated};
pub use stubs::Stubs;
pub use symtab::{Symbol, SymbolTable};

//! Files of machine code: their identity, their layout, and the debug files that go with them.

mod cfi;
mod elf;

pub use cfi::{Cfi, CfiEntry};
pub use elf::{Binary, Section};

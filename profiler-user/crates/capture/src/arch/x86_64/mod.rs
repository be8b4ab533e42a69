//! The parts of unwinding that know x86-64's registers and instructions.

pub mod calls;
pub mod cfi;
pub mod evaluate;
pub mod exits;
pub mod gaps;
pub mod generated;
pub mod go;

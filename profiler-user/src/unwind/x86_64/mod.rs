//! The parts of unwinding that know x86-64's registers and instructions.

pub mod cfi;
pub mod evaluate;
pub mod gaps;
pub mod generated;
pub mod go;

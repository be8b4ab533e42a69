//! arm64. The parent module says what each part provides.

pub mod calls;
pub mod cfi;
mod decode;
pub mod evaluate;
pub mod exits;
pub mod frames;
pub mod gaps;
pub mod generated;
pub mod go;
mod idioms;
pub mod instruction;
pub mod jump_tables;
pub mod kernel;
pub mod probes;

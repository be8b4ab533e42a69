//! Compiles unwind tables, checks the kernel's guesses, and finishes the walks that it could not.

mod finish;
mod guesses;
mod page;
mod roots;
mod stack;
mod tables;
mod text;
mod x86_64;

pub use finish::{Root, Walker};
pub use guesses::{GENERATED, Guesses};
pub use page::{Sources, compile_page};
pub use stack::{CopiedStack, LiveStack, Stack};
pub use tables::Tables;
pub use text::Text;

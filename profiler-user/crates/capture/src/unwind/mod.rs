//! Compiles unwind tables, checks the kernel's guesses, and finishes the walks that it could not.

mod finish;
mod guesses;
pub(crate) mod page;
mod roots;
mod stack;
mod tables;
pub(crate) mod text;

pub use finish::{Root, Walker};
pub use guesses::{GENERATED, Guesses};
pub use page::{Sources, compile_page};
pub use stack::{CopiedStack, LiveStack, Stack};
pub use tables::Tables;
pub use text::Text;

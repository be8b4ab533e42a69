//! Compiles unwind tables, checks the kernel's guesses, and finishes the walks that it could not.

mod complete;
mod finish;
pub mod go;
mod guesses;
pub(crate) mod page;
mod published;
mod roots;
mod stack;
mod tables;
pub(crate) mod text;

pub use finish::{Root, WalkedFrame, Walker};
pub use guesses::{GENERATED, Guesses};
pub use page::{Sources, compile_page};
pub(crate) use published::Published;
pub use stack::{CopiedStack, LiveStack, Stack};
pub use tables::{Tables, page_of};
pub use text::Text;

//! Compiles unwind tables, and finishes the walks that the kernel could not.

mod finish;
mod page;
mod tables;
mod x86_64;

pub use finish::{CopiedStack, LiveStack, Stack, Walker, restore_caller};
pub use page::{Sources, compile_page};
pub use tables::Tables;
pub use x86_64::generated::generated_code_rule;

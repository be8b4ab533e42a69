//! The `spent` profiler. The command line and the file formats are its interface; it has no Rust API.

#![forbid(unsafe_code)]

mod agent;
mod cli;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod tui;

#[doc(hidden)]
pub use cli::main;

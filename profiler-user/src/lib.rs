//! The `spent` profiler. The command line and the file formats are its interface; it has no Rust API.

mod agent;
mod binary;
mod bpf;
mod capture;
mod cli;
mod export;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod process;
mod profile;
mod query;
mod recording;
mod symbols;
mod sys;
mod tui;
mod unwind;
mod view;

#[doc(hidden)]
pub use cli::main;

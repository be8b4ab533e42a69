//! The `spent` profiler. The command line and the file formats are its interface; it has no Rust API.

mod binary;
mod cli;
mod export;
mod profile;
mod query;
mod recording;
mod symbols;
mod sys;
mod view;

#[doc(hidden)]
pub use cli::main;

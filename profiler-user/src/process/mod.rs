//! Processes and their mappings over time.
//!
//! The tracker is fed perf's side-band records in time order, between the samples, so its state is
//! always that of the sample at hand, however far the reader lags.

mod arguments;
mod files;
mod mappings;
mod tracker;

pub use arguments::Argv;
pub use files::MappedFile;
pub use mappings::{Code, Mapping, Mappings};
pub use tracker::{Change, Process, ProcessKey, Tracker};

//! Processes and their mappings over time.
//!
//! The tracker is fed perf's side-band records in time order, between the samples, so its state is
//! always that of the sample at hand, however far the reader lags.

mod arguments;
mod copies;
mod files;
mod image;
mod life;
mod mappings;
mod pruning;
mod tracker;

pub use arguments::Argv;
pub use files::MappedFile;
pub use image::{Process, ProcessKey};
pub use life::Life;
pub use mappings::{Code, Mapping, Mappings};
pub use tracker::{Change, Tracker};

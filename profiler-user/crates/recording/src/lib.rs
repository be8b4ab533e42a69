//! The file format, and the only place where capture and analysis meet.
//!
//! A recording is a magic number, a version, and then checksummed chunks of compressed protobuf.
//! Definitions and events travel in separate chunks, so a reader first loads every definition,
//! with the names that come last, and then streams the events. docs/format.md has the layout.

#![forbid(unsafe_code)]

mod batches;
mod chunk;
mod columns;
mod flushes;
mod footprint;
mod ids;
mod reader;
mod schema;
mod timeline;
mod units;
mod varints;
mod writer;

#[cfg(test)]
mod tests;

pub use batches::Batch;
pub use columns::{Sample, Wait};
pub use ids::*;
pub use reader::{Definitions, Reader, is_recording};
pub use schema::*;
pub use timeline::{GAP_TIME_STEP, Gap, WokenBy};
pub use units::*;
pub use writer::{Unnamed, Writer, write_names};

/// The format version that this build writes, and the newest that it reads.
pub const VERSION: u32 = 1;

/// Nanoseconds: a length of time, or a moment counted from the start of the recording.
pub type Nanos = u64;

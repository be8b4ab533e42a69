//! The protobuf messages. A released tag keeps its meaning for ever: add fields, never reuse one.

mod code;
mod counts;
mod header;
mod labels;
mod tasks;
mod totals;
mod truncation;
mod waits;

pub use code::*;
pub use counts::*;
pub use header::*;
pub use labels::*;
use prost::Message;
pub use tasks::*;
pub use totals::*;
pub use truncation::*;
pub use waits::*;

use super::Nanos;

/// New entries for the tables. An entry refers only to entries before it.
#[derive(Clone, PartialEq, Message)]
pub struct Tables {
    #[prost(message, repeated, tag = "1")]
    pub modules: Vec<Module>,
    #[prost(message, repeated, tag = "2")]
    pub frames: Vec<Frame>,
    /// For each new stack node, its own ID minus its parent's.
    #[prost(uint32, repeated, tag = "3")]
    pub stack_parents: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    pub stack_frames: Vec<u32>,
    #[prost(message, repeated, tag = "5")]
    pub processes: Vec<Process>,
    #[prost(message, repeated, tag = "6")]
    pub threads: Vec<Thread>,
    #[prost(message, repeated, tag = "7")]
    pub causes: Vec<Cause>,
    #[prost(message, repeated, tag = "8")]
    pub exits: Vec<Exit>,
    #[prost(message, optional, tag = "9")]
    pub names: Option<Names>,
    #[prost(message, optional, tag = "10")]
    pub totals: Option<Totals>,
}

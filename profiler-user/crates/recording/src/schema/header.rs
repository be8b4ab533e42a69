//! What was recorded, and how.

use prost::{Enumeration, Message};

use super::Nanos;

/// The most that `max_stack` can be.
pub const MAX_STACK: u32 = 8192;

#[derive(Clone, PartialEq, Message)]
pub struct Header {
    /// What a reader must understand to get the right totals; it refuses any that it doesn't know.
    #[prost(string, repeated, tag = "1")]
    pub features: Vec<String>,
    #[prost(string, tag = "2")]
    pub tool_version: String,
    #[prost(string, tag = "3")]
    pub arch: String,
    #[prost(string, tag = "4")]
    pub kernel: String,
    #[prost(string, tag = "5")]
    pub host: String,
    /// COMMAND's first word, and the arguments that were kept.
    #[prost(string, repeated, tag = "6")]
    pub command: Vec<String>,
    /// TARGET in words, such as "the whole system" or "pid 42". Empty when it is COMMAND alone.
    #[prost(string, tag = "7")]
    pub target: String,
    /// The wall clock at time 0, in nanoseconds since the Unix epoch.
    #[prost(uint64, tag = "8")]
    pub wall_clock_ns: u64,
    /// Absent in a recording of execution counts.
    #[prost(message, optional, tag = "9")]
    pub metric: Option<Metric>,
    #[prost(bool, tag = "10")]
    pub off_cpu: bool,
    #[prost(bool, tag = "11")]
    pub syscalls: bool,
    #[prost(bool, tag = "12")]
    pub no_kernel: bool,
    #[prost(enumeration = "Mode", tag = "13")]
    pub mode: i32,
    #[prost(uint32, tag = "14")]
    pub max_stack: u32,
    /// Shorter waits are sampled, and weigh a multiple of this.
    #[prost(uint64, tag = "15")]
    pub wait_interval_ns: Nanos,
    /// Shared by the windows of one capture, which follow each other with no overlap; else 0.
    #[prost(uint64, tag = "16")]
    pub series: u64,
    /// `-C` left no CPU out, so the stacks cover all the time that the ledger does.
    #[prost(bool, tag = "17")]
    pub all_cpus: bool,
    /// It has a record of every switch.
    #[prost(bool, tag = "18")]
    pub timeline: bool,
}

/// The sampled event.
#[derive(Clone, PartialEq, Message)]
pub struct Metric {
    #[prost(string, tag = "1")]
    pub event: String,
    /// The unit of a sample's period: "ns", "cycles" or "events".
    #[prost(string, tag = "2")]
    pub unit: String,
    /// Samples a second, or 0 when `period` is set.
    #[prost(uint64, tag = "3")]
    pub frequency: u64,
    #[prost(uint64, tag = "4")]
    pub period: u64,
    /// For cycles: how many a CPU counted in a second, just before the recording. 0 if that is not known.
    #[prost(uint64, tag = "5")]
    pub cycles_per_second: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
pub enum Mode {
    All = 0,
    User = 1,
    Kernel = 2,
}

//! The figures that are exact, and not sampled.

use prost::{Enumeration, Message};

use super::FunctionCounts;
use super::Nanos;

/// Exact figures. Each message covers the time since the one before, so a reader adds them up.
#[derive(Clone, PartialEq, Message)]
pub struct Totals {
    /// When the recording was running and not paused.
    #[prost(message, repeated, tag = "1")]
    pub active: Vec<Interval>,
    #[prost(message, repeated, tag = "2")]
    pub cpus: Vec<CpuTotals>,
    #[prost(message, repeated, tag = "3")]
    pub losses: Vec<Loss>,
    #[prost(uint64, tag = "4")]
    pub unwound_in_kernel: u64,
    #[prost(uint64, tag = "5")]
    pub unwound_in_user: u64,
    #[prost(message, repeated, tag = "6")]
    pub threads: Vec<ThreadTotals>,
    #[prost(message, repeated, tag = "7")]
    pub syscalls: Vec<SyscallTotals>,
    /// What a reader of the profile should know, each with its remedy.
    #[prost(string, repeated, tag = "8")]
    pub warnings: Vec<String>,
    /// COMMAND's exit status, as a shell reports it.
    #[prost(int32, optional, tag = "9")]
    pub exit_status: Option<i32>,
    /// Set last of all. A recording without it was cut short.
    #[prost(bool, tag = "10")]
    pub finished: bool,
    #[prost(message, repeated, tag = "11")]
    pub counts: Vec<FunctionCounts>,
    /// The counts from the start until now, of the functions whose counts changed. They replace the earlier rows
    /// with the same frame, and do not add up. Only a recording that was cut short before its `counts` needs them.
    #[prost(message, repeated, tag = "12")]
    pub counts_so_far: Vec<FunctionCounts>,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Interval {
    #[prost(uint64, tag = "1")]
    pub start_ns: Nanos,
    #[prost(uint64, tag = "2")]
    pub end_ns: Nanos,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct CpuTotals {
    #[prost(uint32, tag = "1")]
    pub cpu: u32,
    #[prost(uint64, tag = "2")]
    pub busy_ns: Nanos,
    #[prost(uint64, tag = "3")]
    pub idle_ns: Nanos,
    #[prost(uint64, tag = "4")]
    pub steal_ns: Nanos,
    /// What the event counted on this CPU, for every task.
    #[prost(uint64, tag = "5")]
    pub event_count: u64,
    /// The sum of the periods that the eBPF program saw, for every task. A clock's leave out idle time.
    #[prost(uint64, tag = "6")]
    pub event_seen: u64,
    /// For cycles: their number and their time between two samples, summed over those of one unbroken run of a thread.
    #[prost(uint64, tag = "7")]
    pub timed_cycles: u64,
    #[prost(uint64, tag = "8")]
    pub timed_ns: Nanos,
    /// For cycles: the part of `event_seen` whose samples found the CPU busy.
    #[prost(uint64, tag = "9")]
    pub busy_cycles: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum LossKind {
    /// CPU samples that found their ring full.
    Samples = 0,
    /// Waits, or their wakers, that found their ring full. The ledger still has their time.
    Waits = 1,
    /// Records of mappings, forks, execs and exits; /proc was read again in their place.
    ProcessEvents = 2,
    /// Times that a thread found no room in the ledger, or its last totals none in the ring.
    Threads = 3,
    /// System calls that found no room in their table.
    Syscalls = 4,
    /// Times that the kernel throttled the event.
    Throttles = 5,
    /// Pages of unwind tables, and lists of mappings, that the kernel would not take.
    Tables = 6,
    /// Records of an exec's arguments that found their ring full, or whose hook the kernel skipped.
    Execs = 7,
    /// Times that the ledger found a switch or a waking missing, and booked the time by the scheduler's count.
    Switches = 8,
    /// Entries to and exits from system calls, of any task, for which the kernel skipped the hook.
    SkippedSyscalls = 9,
    /// Records, or parts of records, that the programs sent and the reader did not understand.
    Unknown = 10,
    /// Records of the timeline that found their ring full.
    Timeline = 11,
    /// CPU samples of a Go program whose pprof labels could not be read.
    Labels = 12,
    /// A kind that a later version added.
    Other = 31,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Loss {
    #[prost(enumeration = "LossKind", tag = "1")]
    pub kind: i32,
    #[prost(uint64, tag = "2")]
    pub count: u64,
}

/// The ledger. Entries with the same PID and TID, under other names or images, are one thread
/// unless their `birth` differs.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct ThreadTotals {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint64, tag = "2")]
    pub running_ns: Nanos,
    #[prost(uint64, tag = "3")]
    pub runnable_ns: Nanos,
    #[prost(uint64, tag = "4")]
    pub blocked_ns: Nanos,
    /// Read from the clock, not added up from the other three.
    #[prost(uint64, tag = "5")]
    pub wall_ns: Nanos,
    /// When the kernel created the thread, on its monotonic clock.
    #[prost(uint64, tag = "6")]
    pub birth: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct SyscallTotals {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint64, tag = "3")]
    pub count: u64,
    #[prost(uint64, tag = "4")]
    pub errors: u64,
    #[prost(uint64, tag = "5")]
    pub ns: Nanos,
}

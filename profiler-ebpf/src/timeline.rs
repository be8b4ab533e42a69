//! The timeline: a small record, with no stack, of each time that a thread was off the CPU.
//!
//! Only the switch writes one, and nothing interrupts that. So each CPU has a plain ring in shared memory, which needs
//! no lock and no helper.

use bytemuck::{Pod, Zeroable};

/// What made a thread runnable. A recording has the same numbers.
pub mod context {
    pub const UNKNOWN: u8 = 0;
    pub const TASK: u8 = 1;
    pub const TIMER: u8 = 2;
    pub const NETWORK: u8 = 3;
    pub const DISK: u8 = 4;
    pub const INTERRUPT: u8 = 5;
    /// The thread is new, and the waker made it.
    pub const FORK: u8 = 6;
}

/// As a [`crate::ledger::Wait`], on the pausable clock.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Gap {
    /// Both are a [`crate::records::Task::birth`]. The waker is 0 unless it is a task.
    pub thread: u64,
    pub waker: u64,
    pub start: u64,
    pub woken: u64,
    pub end: u64,
    pub cpu: u16,
    /// A hash of the user's pc and sp, which is the same for all of the thread's waits at one call.
    pub site: u16,
    pub context: u8,
    pub is_throttled: u8,
    /// Some of the thread's time since its last record is unknown.
    pub follows_loss: u8,
    pub padding: u8,
}

/// How many records have been written to a CPU's ring and read from it. Each count has a cache line of its own.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RingEnds {
    pub written: u64,
    pub lost: u64,
    pub padding: [u64; 6],
    pub read: u64,
    pub more_padding: [u64; 7],
}

//! What a thread waited for, and what woke it.

use prost::{Enumeration, Message};

/// What a runtime's thread waits for, where the address of its futex would say nothing.
pub mod object {
    /// Python's GIL or Ruby's GVL.
    pub const GLOBAL_LOCK: &str = "GIL";
    /// A pause for garbage collection.
    pub const COLLECTOR: &str = "GC";
    /// Any other pause of a JVM.
    pub const SAFEPOINT: &str = "safepoint";
    /// A Java object's own lock, as `synchronized` takes it.
    pub const MONITOR: &str = "monitor";
    pub const JAVA_LOCKS: [&str; 4] = ["ReentrantLock", "ReentrantReadWriteLock", "StampedLock", "Semaphore"];
    /// Such a wait is written with the reason `Sleep`, and no object.
    pub const SLEEP: &str = "sleep";

    /// Whether it is one of these. A thread that waits for one has work to do.
    pub fn is_runtimes(object: &str) -> bool {
        [GLOBAL_LOCK, COLLECTOR, SAFEPOINT, MONITOR].contains(&object) || JAVA_LOCKS.contains(&object)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum State {
    Running = 0,
    Runnable = 1,
    Blocked = 2,
    /// A goroutine that waits, and so holds no thread.
    Parked = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum Reason {
    Other = 0,
    Lock = 1,
    Sleep = 2,
    Disk = 3,
    Network = 4,
    Pipe = 5,
    Poll = 6,
    Child = 7,
    PageFault = 8,
    /// Held by a signal, a debugger or the freezer, which the object names.
    Stopped = 9,
    /// A goroutine that is ready to run. A recording gives every other one `Other`, as its stack tells the reason.
    Scheduler = 10,
    Mutex = 11,
    Channel = 12,
    Select = 13,
    WaitGroup = 14,
    Condition = 15,
    Collector = 16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum WakerKind {
    Unknown = 0,
    Task = 1,
    Timer = 2,
    Irq = 3,
    Softirq = 4,
}

/// Why a runnable thread did not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum Delay {
    /// As in older recordings.
    Unknown = 0,
    Busy = 1,
    /// Its cgroup was throttled.
    Quota = 2,
}

/// Why a thread was off the CPU. A runnable one has only `state` and the last two.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Cause {
    #[prost(enumeration = "State", tag = "1")]
    pub state: i32,
    #[prost(enumeration = "Reason", tag = "2")]
    pub reason: i32,
    #[prost(string, tag = "3")]
    pub syscall: String,
    /// A file's path, a socket's peer, or a lock's symbol or address.
    #[prost(string, tag = "4")]
    pub object: String,
    /// Absent when the wait had not ended by the end of the recording.
    #[prost(message, optional, tag = "5")]
    pub waker: Option<Waker>,
    /// The system call itself shows a wait for work, such as `epoll_wait`, `accept`, `wait4` or a
    /// `poll` on several descriptors. A condition variable shows only in the stack.
    #[prost(bool, tag = "6")]
    pub for_work: bool,
    #[prost(enumeration = "Delay", tag = "7")]
    pub delayed_by: i32,
    /// The name of the task that had the CPU until this one got it, if there was one.
    #[prost(string, tag = "8")]
    pub behind: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Waker {
    #[prost(enumeration = "WakerKind", tag = "1")]
    pub kind: i32,
    /// Set for a task that this PID namespace can see.
    #[prost(uint32, optional, tag = "2")]
    pub thread: Option<u32>,
    /// For an interrupt or a timer, its kernel frames alone.
    #[prost(uint32, tag = "3")]
    pub stack: u32,
}

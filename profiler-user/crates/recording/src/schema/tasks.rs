//! Processes and threads.

use prost::Message;

use super::{Labels, Nanos};

/// One program image: an exec starts another entry with the same PID.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Process {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub parent_pid: u32,
    /// The fork or exec that began it; absent if that came before the recording.
    #[prost(uint64, optional, tag = "3")]
    pub start_ns: Option<Nanos>,
    /// How many execs this PID was seen to make before.
    #[prost(uint32, tag = "4")]
    pub generation: u32,
    /// The main thread's name when the image began.
    #[prost(string, tag = "5")]
    pub command: String,
    /// The arguments that were kept: as a rule the program, and those that name a file.
    #[prost(string, repeated, tag = "6")]
    pub argv: Vec<String>,
    /// The cgroup v2 path, or empty.
    #[prost(string, tag = "7")]
    pub cgroup: String,
    /// Who ran it; absent if that is not known.
    #[prost(message, optional, tag = "8")]
    pub user: Option<Credentials>,
    /// Absent in older recordings, where the cgroup's path tells some of them.
    #[prost(message, optional, tag = "9")]
    pub labels: Option<Labels>,
}

/// What decides the files that a process may read, as the recording machine numbers them.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Credentials {
    #[prost(uint32, tag = "1")]
    pub uid: u32,
    #[prost(uint32, tag = "2")]
    pub gid: u32,
    #[prost(uint32, repeated, tag = "3")]
    pub groups: Vec<u32>,
}

/// The process that generated some code, told apart from every other that has had its PID.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Owner {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    /// The boot and the PID namespace.
    #[prost(string, tag = "2")]
    pub pid_space: String,
    /// Its fork, in clock ticks since boot.
    #[prost(uint64, tag = "3")]
    pub start_ticks: u64,
    /// A CRC-32 of where its stack starts, which an exec changes.
    #[prost(uint32, tag = "4")]
    pub stack_checksum: u32,
    /// The user whose files it makes.
    #[prost(uint32, tag = "5")]
    pub uid: u32,
    /// Its perf map is no other process's until the machine has made this many forks. 0 in a container.
    #[prost(uint64, tag = "6")]
    pub unique_until_forks: u64,
}

/// The end of a [`Process`], by exit or by exec.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Exit {
    #[prost(uint32, tag = "1")]
    pub process: u32,
    #[prost(uint64, tag = "2")]
    pub time_ns: Nanos,
}

/// A thread under one name and one set of labels, in one program. Any change starts another entry with the same `birth`.
/// A process's parked goroutines have the TID 0.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Thread {
    #[prost(uint32, tag = "1")]
    pub process: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(string, tag = "3")]
    pub comm: String,
    /// The same for the thread's whole life, and different for a later thread with its TID. 0 if it is not known.
    #[prost(uint64, tag = "4")]
    pub birth: u64,
    /// Those of the goroutine that it runs, in the order of their keys.
    #[prost(message, repeated, tag = "5")]
    pub labels: Vec<PprofLabel>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Message)]
pub struct PprofLabel {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

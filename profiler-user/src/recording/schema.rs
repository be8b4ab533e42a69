//! The protobuf messages. A released tag keeps its meaning for ever: add fields, never reuse one.

use prost::{Enumeration, Message};

use super::Nanos;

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
    /// COMMAND; only its first word under `--no-argv`.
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
pub enum Mode {
    All = 0,
    User = 1,
    Kernel = 2,
}

/// Why a stack does not reach its thread's outermost frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum Cut {
    /// Deeper than `--max-stack`.
    TooDeep = 1,
    /// Code with neither unwind data nor a frame pointer.
    NoUnwindData = 2,
    /// A return address outside every known mapping.
    UnknownMapping = 3,
    /// A mapped file that could not be opened or parsed.
    UnreadableFile = 4,
    /// The walk needed more of the stack than the kernel had copied.
    CopyLimit = 5,
    /// Stack memory that was swapped out or not mapped.
    UnreadableStack = 6,
    /// The kernel walked through a mapping that had just been replaced.
    ReplacedMapping = 7,
    /// A 32-bit process.
    Compat = 8,
    /// Unwind data that could not be evaluated, or that led nowhere.
    BadUnwindData = 9,
    /// A blocked thread woke while its stack was being read.
    ThreadMoved = 10,
    /// A kernel stack deeper than the programs take, or than `kernel.perf_event_max_stack`.
    KernelTooDeep = 11,
    /// A cause that a later version added.
    Other = 31,
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
pub enum ModuleKind {
    /// Addresses outside every mapping; a frame's offset is its address.
    Unknown = 0,
    /// An ELF file; a frame's offset is a file offset.
    File = 1,
    Vdso = 2,
    /// The kernel, a kernel module or a BPF program; a frame's offset is within its symbol.
    Kernel = 3,
    /// Generated code; a frame's offset is within its symbol, or its address if it has none.
    Jit = 4,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Module {
    #[prost(enumeration = "ModuleKind", tag = "1")]
    pub kind: i32,
    /// The path as the process saw it, or a name in brackets: `[kernel]`, `[ext4]`, `[vdso]`, `[jit]`.
    #[prost(string, tag = "2")]
    pub path: String,
    #[prost(bytes = "vec", tag = "3")]
    pub build_id: Vec<u8>,
    /// Tells apart files that share a path and have no build ID; 0 for the others.
    #[prost(uint64, tag = "4")]
    pub modified_ns: u64,
    /// The same, for reproducible builds, which share their time too: a CRC-32 of the file's size and ends.
    #[prost(uint32, tag = "5")]
    pub fingerprint: u32,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Frame {
    #[prost(uint32, tag = "1")]
    pub module: u32,
    /// Lies inside the instruction that ran: 1 is already taken off a return address.
    #[prost(uint64, tag = "2")]
    pub offset: u64,
    /// For kernel and JIT frames, whose names exist only while they run.
    #[prost(string, tag = "3")]
    pub symbol: String,
}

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
    #[prost(string, repeated, tag = "6")]
    pub argv: Vec<String>,
    /// The cgroup v2 path, or empty.
    #[prost(string, tag = "7")]
    pub cgroup: String,
}

/// The end of a [`Process`], by exit or by exec.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Exit {
    #[prost(uint32, tag = "1")]
    pub process: u32,
    #[prost(uint64, tag = "2")]
    pub time_ns: Nanos,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Thread {
    #[prost(uint32, tag = "1")]
    pub process: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(string, tag = "3")]
    pub comm: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum State {
    Running = 0,
    Runnable = 1,
    Blocked = 2,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum WakerKind {
    Unknown = 0,
    Task = 1,
    Timer = 2,
    Irq = 3,
    Softirq = 4,
}

/// Why a thread was off the CPU. Only `state` is set for a runnable one.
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

/// Names for frames. A later entry for a frame or a module replaces an earlier one.
#[derive(Clone, PartialEq, Message)]
pub struct Names {
    /// What this message's `function` and `file` fields index. The first is the empty string.
    #[prost(string, repeated, tag = "1")]
    pub strings: Vec<String>,
    #[prost(message, repeated, tag = "2")]
    pub frames: Vec<FrameName>,
    #[prost(message, repeated, tag = "3")]
    pub modules: Vec<ModuleNote>,
}

#[derive(Clone, PartialEq, Message)]
pub struct FrameName {
    #[prost(uint32, tag = "1")]
    pub frame: u32,
    /// The function, then each function inlined in it; empty when there is no name.
    /// A location's line is where it calls the next one, and the last one's is the instruction's own.
    #[prost(message, repeated, tag = "2")]
    pub locations: Vec<Location>,
    /// How far the frame is from the start of its function, if symbols or the CFI tell.
    #[prost(uint64, optional, tag = "3")]
    pub offset_in_function: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Location {
    #[prost(uint32, tag = "1")]
    pub function: u32,
    #[prost(uint32, tag = "2")]
    pub file: u32,
    /// 0 when unknown.
    #[prost(uint32, tag = "3")]
    pub line: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct ModuleNote {
    #[prost(uint32, tag = "1")]
    pub module: u32,
    /// How to get the names or lines that it lacks, such as "install libc6-dbg"; else empty.
    #[prost(string, tag = "2")]
    pub remedy: String,
}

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

/// How often one function, and each part of it, ran. An absent count is unknown, which is not 0.
#[derive(Clone, PartialEq, Message)]
pub struct FunctionCounts {
    /// The frame of its first instruction.
    #[prost(uint32, tag = "1")]
    pub frame: u32,
    #[prost(uint64, optional, tag = "2")]
    pub calls: Option<u64>,
    #[prost(message, repeated, tag = "3")]
    pub blocks: Vec<BlockCount>,
    #[prost(message, repeated, tag = "4")]
    pub lines: Vec<LineCount>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct BlockCount {
    /// The frame of its first instruction.
    #[prost(uint32, tag = "1")]
    pub frame: u32,
    #[prost(uint32, tag = "2")]
    pub bytes: u32,
    #[prost(uint64, optional, tag = "3")]
    pub count: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LineCount {
    #[prost(string, tag = "1")]
    pub file: String,
    #[prost(uint32, tag = "2")]
    pub line: u32,
    #[prost(uint64, optional, tag = "3")]
    pub count: Option<u64>,
}

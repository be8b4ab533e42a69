//! Why a stack is truncated.

use prost::Enumeration;

/// Why a stack does not reach its thread's outermost frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum Truncation {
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
    /// The process's files or memory took so long to read that its stacks were dropped.
    Backlog = 12,
    /// An NMI came while the kernel was saving or restoring the user's registers.
    KernelEntry = 13,
    /// A runtime's own frames could not be followed, or did not fit the native ones.
    BrokenChain = 14,
    /// An interpreter ran code before the kernel had been told of it.
    RuntimeNotReady = 15,
    /// A JIT runtime's code was freed, or its process ended, before its functions could be read.
    CodeGone = 16,
    /// A parked goroutine ran while its stack was being read.
    GoroutineMoved = 17,
    /// A cause that a later version added.
    Other = 31,
}

//! What the programs send to user space.
//!
//! A record is a [`Header`] and then any number of sections, each a [`SectionHeader`] and its contents.
//! A reader finds a section by its kind and skips those that it does not know, so a new one changes no reader.
//! Every length is a multiple of 8.

use bytemuck::{Pod, Zeroable};

use crate::arch::{Cursor, FRAME_RECORD_BYTES, LARGEST_GUESSED_FRAME, Registers, USER_ADDRESS_BITS};
use crate::ledger::{Ledger, Wait};

pub const MAX_KERNEL_FRAMES: usize = 127;
/// The most that `--max-stack` can be.
pub const MAX_USER_FRAMES: u32 = 8192;
/// It touches 32 pages at most, each of which has a bit in [`Unfinished::missing_pages`].
pub const MAX_COPY_BYTES: u32 = 124 << 10;
pub const MAX_ARGV_BYTES: usize = 2048;
pub const MAX_PATH_BYTES: usize = 512;
/// A symbol, its offset and size, and its module.
pub const KERNEL_NAME_BYTES: usize = 640;
pub const MEMORY_PAGE: u64 = 4096;

pub mod kind {
    /// `value` is the period.
    pub const SAMPLE: u8 = 0;
    /// Always has [`super::section::WAIT`].
    pub const WAIT: u8 = 1;
    /// `value` is the [`crate::ledger::wait_key`] of the wait that this task ended.
    pub const WAKER: u8 = 2;
    /// From the task iterator. Always has [`super::section::WAIT`], and `value` is the clock.
    pub const THREAD: u8 = 3;
    /// Always has [`super::section::LEDGER`], and `value` is the clock.
    pub const THREAD_END: u8 = 4;
    /// Always has [`super::section::EXEC`].
    pub const EXEC: u8 = 5;
}

/// The kinds of section. A record has at most one of each.
pub mod section {
    /// Addresses, leaf first. All but the first are return addresses.
    pub const KERNEL_FRAMES: u32 = 1;
    /// [`super::UserFrame`]s, leaf first.
    pub const USER_FRAMES: u32 = 2;
    /// An [`super::Unfinished`], when the kernel could not finish the walk.
    pub const UNFINISHED: u32 = 3;
    /// The words of the stack that [`UNFINISHED`] describes.
    pub const STACK_COPY: u32 = 4;
    /// A [`super::Leaf`].
    pub const LEAF: u32 = 5;
    /// A [`super::WaitDetails`].
    pub const WAIT: u32 = 6;
    /// A thread's last [`crate::ledger::Ledger`].
    pub const LEDGER: u32 = 7;
    /// An [`crate::exec::Exec`].
    pub const EXEC: u32 = 8;
    /// One word: the number of the softirq that an idle CPU was serving.
    pub const SOFTIRQ: u32 = 9;
    /// Empty: the sample is of a KVM guest's code, for which the kernel gives no frames.
    pub const GUEST: u32 = 10;
    /// The low 32 bits of the stack pointer of each of the [`USER_FRAMES`], in a process with an interpreter.
    pub const STACK_POINTERS: u32 = 11;
    /// The [`crate::runtimes::chain::Entry`]s of an interpreter's frames.
    pub const CHAIN: u32 = 12;
    /// In place of [`USER_FRAMES`], in a process with a JIT runtime. Each of the runtime's frames is
    /// [`super::UserFrame::noted`], and its [`crate::runtimes::jit::Note`] follows it.
    pub const MIXED_FRAMES: u32 = 13;
    /// A [`super::Collections`], if waits are recorded.
    pub const COLLECTIONS: u32 = 14;
    /// Pairs of an address and the word that was there: see [`crate::runtimes::jit::Unwinder::read_fleeting_words`].
    pub const SAVED_WORDS: u32 = 15;
}

/// How the walk of the user stack ended.
pub mod ending {
    /// At the outermost frame, or the task has no user stack.
    pub const COMPLETE: u8 = 0;
    pub const TOO_DEEP: u8 = 1;
    pub const UNFINISHED: u8 = 2;
    pub const COMPAT: u8 = 3;
    /// The iterator took no stack: the thread is running, or user space has it already.
    pub const NOT_TAKEN: u8 = 4;
    /// The last frame has no return address. User space decides whether it is outermost.
    pub const NO_RETURN_ADDRESS: u8 = 5;
    /// The kernel was saving or restoring the registers from which the walk would start.
    pub const ENTERING_KERNEL: u8 = 6;
    /// The last frame is a JIT runtime's, and its unwinder could not step from it.
    pub const NO_CALLER: u8 = 7;
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Task {
    /// As the profiler's PID namespace numbers them; 0 if it cannot see the task.
    pub pid: u32,
    pub tid: u32,
    /// Names this process between two execs, and no other.
    pub mappings_key: u64,
    /// Names this thread for its life, and no other: it is [`Ledger::id`].
    ///
    /// A thread that calls exec takes over the main thread's TID and start time. Only the ledger remembers
    /// who it was, so in a recording with no ledger it takes over this too.
    pub birth: u64,
    pub comm: [u64; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// On CLOCK_MONOTONIC.
    pub time: u64,
    pub value: u64,
    pub task: Task,
    pub cpu: u32,
    /// The version of the process's mappings that the walk used.
    pub version: u32,
    pub kind: u8,
    pub ending: u8,
    pub in_kernel: u8,
    /// The stack has generated code that user space should read before it is gone.
    pub has_new_code: u8,
    /// The length of the whole record.
    pub bytes: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SectionHeader {
    pub kind: u32,
    /// The length of the contents, which follow.
    pub bytes: u32,
}

/// A record that has one section, of a fixed size.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct FixedRecord<T> {
    pub header: Header,
    pub section: SectionHeader,
    pub contents: T,
}

impl<T> FixedRecord<T> {
    /// Sets the kinds and the lengths.
    #[inline(always)]
    pub fn set_kinds(&mut self, record_kind: u8, section_kind: u32) {
        const { assert!(size_of::<T>().is_multiple_of(8)) };
        self.header.kind = record_kind;
        self.header.bytes = size_of::<Self>() as u32;
        self.section = SectionHeader { kind: section_kind, bytes: size_of::<T>() as u32 };
    }
}

/// An address inside a frame's instruction. If the step to its caller was a guess, the bits above the
/// address hold what user space needs to check it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct UserFrame(pub u64);

impl UserFrame {
    /// The kernel guesses at no address that is wider.
    pub const ADDRESS_BITS: u32 = USER_ADDRESS_BITS;
    const IS_GUESS: u64 = 1 << 63;
    const IS_CALL: u64 = 1 << 62;
    /// For a frame that is no guess.
    const IS_NOTED: u64 = 1 << 62;
    const _SIZE_FITS: () = assert!(LARGEST_GUESSED_FRAME / 8 < Self::IS_CALL >> Self::ADDRESS_BITS);

    /// `size` is from sp to the CFA that the frame pointer gives, or 0 for another kind of guess.
    #[inline(always)]
    pub fn guessed(cursor: &Cursor, size: u64) -> Self {
        let marks = Self::IS_GUESS | (cursor.pc_is_return_address * Self::IS_CALL);
        Self(cursor.address() | marks | ((size / 8) << Self::ADDRESS_BITS))
    }

    #[inline(always)]
    pub fn noted(address: u64) -> Self {
        Self(address | Self::IS_NOTED)
    }

    /// The same frame without that mark, if it has it.
    pub fn strip_note(self) -> Option<Self> {
        (self.0 >> 62 == 1).then_some(Self(self.0 & !Self::IS_NOTED))
    }

    pub fn address(self) -> u64 {
        if self.is_guess() { self.0 & ((1 << Self::ADDRESS_BITS) - 1) } else { self.0 }
    }

    pub fn is_guess(self) -> bool {
        self.0 & Self::IS_GUESS != 0
    }

    /// For a step by the frame pointer: the frame, as if its sp were 0.
    pub fn frame_pointer_guess(self) -> Option<Cursor> {
        let size = ((self.0 & (Self::IS_CALL - 1)) >> Self::ADDRESS_BITS) * 8;
        let pc_is_return_address = u64::from(self.0 & Self::IS_CALL != 0);
        let fp = size.checked_sub(FRAME_RECORD_BYTES).filter(|_| self.is_guess())?;
        Some(Cursor { pc: self.address() + pc_is_return_address, fp, pc_is_return_address, ..Cursor::default() })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Unfinished {
    pub leaf: Registers,
    /// The first frame that the record does not hold.
    pub cursor: Cursor,
    pub thread_pointer: u64,
    /// The address of the first copied byte.
    pub copy_start: u64,
    /// The start and the end of the whole pages that the copy leaves out; they are equal if there are none.
    pub gap: [u64; 2],
    /// A bit for each page of the copy that could not be read.
    pub missing_pages: u32,
    /// The stack is larger than the copy.
    pub capped: u32,
}

/// For a leaf that may have no unwind data: only its instructions tell whether its frame is set up.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Leaf {
    pub cursor: Cursor,
    /// From the pc and from the sp on; zeros if they could not be read.
    pub code: [u8; 64],
    pub stack: [u64; 32],
}

/// The state of a runtime's garbage collector.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Collections {
    /// How many pauses have begun.
    pub count: u32,
    /// Not 0 during one.
    pub is_active: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WaitDetails {
    pub ledger: Ledger,
    pub wait: Wait,
    /// The ledger's key. From the iterator only.
    pub ledger_key: u64,
    /// Negative outside a system call.
    pub syscall: i64,
    pub arguments: [u64; 4],
    pub object: Object,
    /// The name of the task that had the CPU until this one got it; zeros if it was idle, or cannot be seen.
    pub behind: [u64; 2],
}

/// What a system call's descriptor or path named at the time.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Object {
    pub inode: u64,
    pub peer_address: [u8; 16],
    /// The inode's mode; 0 for an anonymous inode, or when there is no descriptor.
    pub mode: u16,
    pub family: u16,
    /// In network byte order. A Unix socket has 1 here if it has a peer.
    pub peer_port: u16,
    pub own_port: u16,
    /// For `poll` and `select`: how many descriptors, or 2 for any more than one.
    pub descriptors: u16,
    /// `name` is the names of a file and its folders, leaf first, each ended by a NUL.
    pub name_is_reversed: u16,
    pub name_is_truncated: u16,
    pub name_bytes: u16,
    pub name: [u8; MAX_PATH_BYTES],
}

pub type ThreadEnd = FixedRecord<Ledger>;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct SyscallKey {
    /// As [`Ledger::id`].
    pub thread: u64,
    /// Has [`COMPAT_SYSCALL`] set for a 32-bit process.
    pub number: u64,
}

pub const COMPAT_SYSCALL: u64 = 1 << 32;
pub const MAX_SYSCALL_ENTRIES: u32 = 1 << 17;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SyscallCounts {
    pub task: Task,
    pub count: u64,
    pub errors: u64,
    pub ns: u64,
    /// One more than the clock when the call in progress began, or 0.
    pub entered: u64,
}

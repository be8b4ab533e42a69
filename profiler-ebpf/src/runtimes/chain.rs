//! What a walker writes: a list of entries, from the innermost frame outwards.
//!
//! A frame is the ID of its code and a position in that. The first time that an ID is used, a description goes with
//! it, since the code may be freed or its process gone before user space could look.

use bytemuck::{Pod, Zeroable};

/// No more of one part of a description is copied.
pub const MAX_PART_BYTES: u64 = 16 << 10;

pub mod kind {
    /// Comes first. `value` is the ID of the interpreter, and `detail` its runtime.
    pub const INTERPRETER: u16 = 1;
    /// `value` is the address of the runtime's state for this thread.
    pub const THREAD: u16 = 2;
    /// `value` is the ID of the code, and `number` the position.
    pub const FRAME: u16 = 3;
    /// The frames since the last anchor are run by the native frame that holds the stack address in `value`.
    pub const STACK_ANCHOR: u16 = 4;
    /// The frames since the last anchor are run by the next native frame of the runtime's evaluator.
    pub const EVALUATOR_ANCHOR: u16 = 5;
    /// The frames that follow are those of whoever resumed this fiber, and are run on another native stack.
    pub const FIBER_ROOT: u16 = 6;
    /// Starts the description of the code whose ID is `value`. `number` is its first line, and `detail` a dialect.
    pub const CODE: u16 = 7;
    /// A part of that description. `number` bytes follow it, padded to whole entries.
    /// `value` is not 0 if they could not be read.
    pub const PART: u16 = 8;
    /// `number` is one of [`super::ending`]. A chain that lacks it found no room.
    /// `value` is the last address that could not be read, or 0.
    pub const END: u16 = 9;
    /// The thread waits for the global lock. `value` is the holder's state, whose chain follows, or 0.
    pub const LOCK_WAIT: u16 = 10;
    /// A pprof label. Two [`PART`]s follow, with its key and its value.
    pub const LABEL: u16 = 11;
}

pub mod ending {
    pub const WHOLE: u32 = 0;
    pub const TOO_DEEP: u32 = 1;
    /// A link led to memory that could not be read, or that holds no frame.
    pub const BROKEN: u32 = 2;
    pub const CYCLIC: u32 = 3;
    /// The runtime has no state for this thread, as far as could be found.
    pub const NO_THREAD: u32 = 4;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub value: u64,
    pub number: u32,
    pub kind: u16,
    pub detail: u16,
}

/// A frame's position when it has not begun, or is not known.
pub const NO_POSITION: u32 = u32::MAX;

/// Some bytes of the process. What `detail` means is up to the runtime.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Part {
    pub address: u64,
    pub bytes: u32,
    pub detail: u32,
}

impl Part {
    #[inline(always)]
    pub fn new(address: u64, bytes: u64) -> Self {
        Self { address, bytes: bytes.min(MAX_PART_BYTES) as u32, detail: 0 }
    }
}

impl Entry {
    #[inline(always)]
    const fn new(kind: u16, value: u64, number: u32, detail: u16) -> Self {
        Self { value, number, kind, detail }
    }

    pub const EVALUATOR_ANCHOR: Self = Self::new(kind::EVALUATOR_ANCHOR, 0, 0, 0);
    pub const LABEL: Self = Self::new(kind::LABEL, 0, 0, 0);
    pub const FIBER_ROOT: Self = Self::new(kind::FIBER_ROOT, 0, 0, 0);

    #[inline(always)]
    pub fn interpreter(id: u64, runtime: u32) -> Self {
        Self::new(kind::INTERPRETER, id, 0, runtime as u16)
    }

    #[inline(always)]
    pub fn thread(state: u64) -> Self {
        Self::new(kind::THREAD, state, 0, 0)
    }

    #[inline(always)]
    pub fn frame(code: u64, position: u32) -> Self {
        Self::new(kind::FRAME, code, position, 0)
    }

    #[inline(always)]
    pub fn stack_anchor(address: u64) -> Self {
        Self::new(kind::STACK_ANCHOR, address, 0, 0)
    }

    #[inline(always)]
    pub fn code(id: u64, first_line: u32, dialect: u32) -> Self {
        Self::new(kind::CODE, id, first_line, dialect as u16)
    }

    #[inline(always)]
    pub fn part(bytes: u32, detail: u32, is_read: bool) -> Self {
        Self::new(kind::PART, (!is_read).into(), bytes, detail as u16)
    }

    #[inline(always)]
    pub fn end(ending: u32, unreadable: u64) -> Self {
        Self::new(kind::END, unreadable, ending, 0)
    }

    #[inline(always)]
    pub fn lock_wait(holder: u64) -> Self {
        Self::new(kind::LOCK_WAIT, holder, 0, 0)
    }
}

//! Steps through the frames of a runtime whose code runs on the native stack.
//!
//! Its code has the rule [`Rule::RUNTIME`](crate::arch::Rule::RUNTIME), and there its [`Unwinder`] takes the place of
//! the native step. That leaves a [`Note`] for each frame, from which user space finds the functions and lines.

pub mod hotspot;
pub mod v8;

use bytemuck::{Pod, Zeroable};

use super::{Memory, mix};
use crate::arch::{Cursor, Registers};
use crate::records::Collections;

/// What the fields of a [`Note`] hold.
pub mod kind {
    /// The frame is not the runtime's.
    pub const NATIVE: u16 = 0;
    /// The runtime's own code. For HotSpot, `code` is the blob or 0. For V8, `position` is the frame's type.
    pub const STUB: u16 = 1;
    /// HotSpot: `code` is the `Method`, and `detail` the bytecode pointer.
    pub const INTERPRETED: u16 = 2;
    /// HotSpot: `code` is the `nmethod`, `detail` its compile ID, and `position` the offset of the pc in it.
    pub const COMPILED: u16 = 3;
    /// V8: `code` is the `SharedFunctionInfo`. If the frame is not optimized, `detail` is the `BytecodeArray`, and
    /// `position` is the offset in that.
    pub const FUNCTION: u16 = 4;
}

pub mod flag {
    /// The pc is a return address.
    pub const IS_CALL: u16 = 1;
    /// `code` is what an earlier walk found for this place. It may have been replaced since.
    pub const IS_CACHED: u16 = 2;
    /// `code` was read after the stack was, so it may have been replaced in between.
    pub const IS_LATE: u16 = 4;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Note {
    pub kind: u16,
    pub flags: u16,
    pub position: u32,
    pub code: u64,
    pub detail: u64,
    /// For a function: what tells it from any other that has had its address. It may be a moment older than the frame.
    pub fingerprint: u64,
}

impl Note {
    #[inline(always)]
    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

/// What an unwinder has worked out for one place in the code.
pub type Site = [u64; 3];

/// The thread whose stack is walked, and its process.
pub trait Machine: Memory {
    /// A word of the stack, or 0 if it cannot be read. It is cheapest to read them in rising order.
    fn stack(&mut self, address: u64) -> u64;

    /// For the commonest steps, where a call for each word would cost more than all the rest.
    fn stack_words<const N: usize>(&mut self, address: u64) -> [u64; N] {
        core::array::from_fn(|index| self.stack(address.wrapping_add(8 * index as u64)))
    }

    /// Gets what was cached under this key in the last quarter of a second, if that is still there.
    fn cached(&mut self, key: u64, to: &mut Site) -> bool;

    fn cache(&mut self, key: u64, site: &Site);

    /// Something that was cached has proved out of date, so the rest of this walk is to read all anew.
    fn bypass_cache(&mut self);

    /// Wakes the reader if this code is new to it, since the code or its process may soon be gone.
    fn announce(&mut self, code: u64);
}

/// Addresses and counts rise in step, so many pairs have the same exclusive or, which is all that one `mix` sees.
#[inline(always)]
pub fn hash_pair(first: u64, second: u64) -> u64 {
    mix(mix(0, first), second)
}

/// A function's fingerprint takes several reads, so it is cached. If user space finds the same one later, then the
/// function has had its address all the while.
#[inline(always)]
fn cached_fingerprint<M: Machine>(
    machine: &mut M,
    site: &mut Site,
    function: u64,
    read: impl FnOnce(&mut M) -> u64,
) -> u64 {
    if !machine.cached(function, site) {
        *site = [read(machine), 0, 0];
        machine.cache(function, site);
        machine.announce(hash_pair(function, site[0]));
    }
    site[0]
}

/// The frame that a step starts from.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    /// The step moves it to the caller.
    pub cursor: Cursor,
    /// The step fills it in. It starts with no more than its [`flag::IS_CALL`].
    pub note: Note,
    /// The [`kind`] of the frame that this one called.
    pub callee: u64,
    /// It starts as zeros, and lasts through the walk.
    pub progress: hotspot::Progress,
    /// Zeros for all but the innermost frame.
    pub registers: Registers,
}

impl Frame {
    /// Makes it the next frame of the same stack.
    #[inline(always)]
    pub fn enter(&mut self, cursor: &Cursor) {
        self.cursor = *cursor;
        self.callee = self.note.kind.into();
        self.note = Note { flags: cursor.pc_is_return_address as u16 * flag::IS_CALL, ..Note::default() };
    }

    #[inline(always)]
    pub fn is_leaf(&self) -> bool {
        self.cursor.pc_is_return_address == 0
    }
}

/// Its value is only room to work in.
pub trait Unwinder: Pod {
    /// As [`super::Walker::RUNTIME`].
    const RUNTIME: u32;
    /// Where one process keeps things.
    type Layout: Pod;
    /// Whether user space needs a [`crate::records::Leaf`] if the innermost frame is the runtime's.
    const WANTS_LEAF: bool;
    const HAS_FLEETING_WORDS: bool;

    /// False if the caller cannot be found.
    fn step(&mut self, layout: &Self::Layout, frame: &mut Frame, machine: &mut impl Machine) -> bool;

    /// For a walk that user space has to finish: reads those words that the step from the frame at `fp` would, and that
    /// may be gone by then. `memory` keeps them.
    #[inline(always)]
    fn read_fleeting_words(_: &Self::Layout, _fp: u64, _: &mut impl Machine, _memory: &mut impl Memory) {}

    #[inline(always)]
    fn collections(_: &Self::Layout, _: &mut impl Memory) -> Option<Collections> {
        None
    }
}

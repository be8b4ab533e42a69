//! Follows a virtual thread's stack into the heap.
//!
//! When such a thread is mounted again, only its innermost frames are copied back to the carrier's stack. The last of
//! them returns to a barrier, which fetches the next from a list of chunks. Their frames are laid out as on a stack,
//! but for the interpreter's pointers to the stack, which are counts of words.

use bytemuck::{Pod, Zeroable};

use super::leave_by_size;
use crate::runtimes::jit::{Frame, Machine};

/// The `ContinuationEntry` lies just below the frame pointer of the frame that entered the virtual thread.
const ENTRY_BYTES: u64 = 64;
const ENTRY_CONTINUATION: u64 = 16;
/// No address is so low, and no count of words in a chunk so high.
const MOST_WORDS: u64 = 1 << 20;

/// All zeros if the VM has no virtual threads, or does not tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Continuations {
    pub return_barrier: u64,
    /// Where the VM has the address that a virtual thread's outermost frame returns to.
    pub entry_return_at: u64,
    /// How a reference in the heap becomes an address.
    pub reference_base: u64,
    pub reference_shift: u16,
    pub reference_bytes: u16,
    /// The offset of the innermost chunk in a `Continuation`.
    pub tail: u16,
    /// Offsets in a chunk.
    pub parent: u16,
    pub sp: u16,
    pub bottom: u16,
    pub stack: u16,
    pub padding: u16,
}

/// How far a walk has come through a virtual thread.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Progress {
    /// 0 while the frames are on the stack.
    pub chunk: u64,
    pub chunk_end: u64,
    entry_fp: u64,
    /// Not 0 if the thread may be yielding, when its frames are both on the stack and in a chunk.
    pub may_be_copying: u64,
}

/// `word` was read relative to `base`.
#[inline(always)]
pub fn absolute(frame: &Frame, base: u64, word: u64) -> u64 {
    if frame.progress.chunk != 0 && word < MOST_WORDS { base.wrapping_add(word * 8) } else { word }
}

impl Continuations {
    /// False if it cannot be read.
    #[inline(always)]
    fn reference(&self, machine: &mut impl Machine, object: u64, field: u16, to: &mut u64) -> bool {
        let mut reference = 0u64;
        let is_read = machine.read(&mut reference, object.wrapping_add(field.into()), self.reference_bytes.into());
        *to =
            if reference == 0 { 0 } else { self.reference_base.wrapping_add(reference << (self.reference_shift % 8)) };
        is_read
    }

    /// Whether the step has left the last frame of the stack or of a chunk.
    #[inline(always)]
    pub fn is_at_end(&self, Frame { cursor, progress, .. }: &Frame) -> bool {
        if progress.chunk == 0 {
            cursor.pc == self.return_barrier && cursor.pc != 0
        } else {
            cursor.sp >= progress.chunk_end
        }
    }

    /// Moves the cursor to the first frame of the next chunk, or else back to the carrier.
    #[inline(never)]
    pub fn go_on(&self, frame: &mut Frame, machine: &mut impl Machine) -> bool {
        let (mut object, mut field) = (frame.progress.chunk, self.parent);
        let is_at_barrier = object == 0;
        if is_at_barrier {
            frame.progress.entry_fp = frame.cursor.fp;
            (object, field) =
                (machine.stack(frame.cursor.fp.wrapping_sub(ENTRY_BYTES - ENTRY_CONTINUATION)), self.tail);
        }
        // Only the innermost chunk can be empty.
        for _ in 0..2 {
            if frame.progress.may_be_copying != 0 || !self.reference(machine, object, field, &mut frame.progress.chunk)
            {
                return false;
            }
            let Progress { chunk, entry_fp, .. } = frame.progress;
            if chunk == 0 {
                frame.cursor.return_to(
                    machine.word(self.entry_return_at, 0),
                    entry_fp.wrapping_sub(ENTRY_BYTES),
                    entry_fp,
                );
                // A barrier always has frames behind it, unless they have been copied back since the stack was taken.
                return !is_at_barrier;
            }
            let mut place = |field: u16| {
                let words = u64::from(machine.word(chunk, field.into()) as u32);
                chunk.wrapping_add(self.stack.into()).wrapping_add(words * 8)
            };
            (frame.cursor.sp, frame.progress.chunk_end) = (place(self.sp), place(self.bottom));
            if frame.cursor.sp < frame.progress.chunk_end {
                return leave_by_size(frame, machine, 0);
            }
            (object, field) = (chunk, self.parent);
        }
        false
    }
}

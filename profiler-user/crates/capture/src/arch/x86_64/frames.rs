//! Where a frame keeps its return address and its caller's frame pointer.
//!
//! ```text
//! fp + 16   the caller's sp, which is the CFA
//! fp + 8    the return address, pushed by the call
//! fp        the caller's fp
//!           the frame's own words, down to sp
//! ```

use spent_ebpf::arch::{Cursor, Rule, SIGNAL_FAULT_ADDRESS};

use crate::unwind::Stack;

/// Offsets from the frame pointer.
pub const SAVED_FP: u64 = 0;
pub const SAVED_RETURN_ADDRESS: u64 = 8;
const RECORD_BYTES: u64 = 16;

/// The caller's stack pointer, if the frame pointer is this frame's own.
pub fn caller_sp(cursor: &Cursor) -> u64 {
    cursor.fp.wrapping_add(RECORD_BYTES)
}

/// Whether a rule leads to the same caller as the frame pointer does.
pub fn agrees_with_frame_pointer(cursor: &Cursor, rule: Rule) -> bool {
    let from_sp = |size: u64| Rule::from_sp(size as i64, RECORD_BYTES as i64).with_bx(None);
    rule == Rule::FRAMED || cursor.guessed_size().is_some_and(|size| rule == from_sp(size))
}

/// How many bytes lie between sp and the saved frame pointer. `None` if the frame pointer can't be this frame's own.
pub fn own_bytes(cursor: &Cursor) -> Option<u64> {
    cursor.guessed_size()?.checked_sub(RECORD_BYTES)
}

/// For code that has not touched the stack since it was called: its return address, and the rule that leads there.
pub fn without_frame(cursor: &Cursor, stack: &impl Stack) -> Option<(u64, Rule)> {
    Some((stack.word(cursor.sp)?, Rule::LEAF.with_bx(None)))
}

/// The address at which a signal faulted. The cursor is at the frame that the kernel made for that signal.
pub fn fault_address(cursor: &Cursor, stack: &impl Stack) -> Option<u64> {
    stack.word(cursor.sp.wrapping_add(SIGNAL_FAULT_ADDRESS))
}

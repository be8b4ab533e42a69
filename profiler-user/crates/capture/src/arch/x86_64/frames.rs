//! Where a frame keeps its return address and its caller's frame pointer.
//!
//! ```text
//! fp + 16   the caller's sp, which is the CFA
//! fp + 8    the return address, pushed by the call
//! fp        the caller's fp
//!           the frame's own words, down to sp
//! ```

use spent_ebpf::arch::{Cursor, FRAME_RECORD_BYTES, Rule};

use crate::unwind::Stack;

/// Whether a rule leads to the same caller as the frame pointer does.
pub fn agrees_with_frame_pointer(cursor: &Cursor, rule: Rule) -> bool {
    let from_sp = |size: u64| Rule::from_sp(size as i64, FRAME_RECORD_BYTES as i64).with_bx(None);
    rule == Rule::FRAMED || cursor.guessed_size().is_some_and(|size| rule == from_sp(size))
}

/// For code that has not touched the stack since it was called: its return address, and the rule that leads there.
pub fn without_frame(cursor: &Cursor, stack: &impl Stack) -> Option<(u64, Rule)> {
    Some((stack.word(cursor.sp)?, Rule::LEAF.with_bx(None)))
}

/// A call always puts the return address on the stack.
pub fn return_address_in_register(_: &Cursor) -> Option<u64> {
    None
}

/// A step by the frame pointer always leaves sp at the CFA.
pub fn confirm_sp(_: &mut Cursor) {}

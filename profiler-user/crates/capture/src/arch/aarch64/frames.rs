//! Where a frame keeps its return address and its caller's frame pointer.
//!
//! ```text
//! CFA       the caller's sp
//!           more of the frame's own words, if GCC or Go built it
//! fp + 8    the return address, once the function has saved the link register
//! fp        the caller's fp
//!           the frame's own words, down to sp
//! ```

use spent_ebpf::arch::{Cursor, Rule};

use crate::unwind::Stack;

/// Whether a rule leads to the same caller as the frame pointer does.
pub fn agrees_with_frame_pointer(cursor: &Cursor, rule: Rule) -> bool {
    let base = if rule.is_from_sp() { cursor.sp } else { cursor.fp };
    rule.record_offset().is_some_and(|offset| base.wrapping_add(offset) == cursor.fp)
}

/// For code that has not touched the stack since it was called: its return address, and the rule that leads there.
pub fn without_frame(cursor: &Cursor, _: &impl Stack) -> Option<(u64, Rule)> {
    Some((return_address_in_register(cursor)?, Rule::LEAF))
}

/// The return address, if the frame may never have put it on the stack.
pub fn return_address_in_register(cursor: &Cursor) -> Option<u64> {
    (cursor.pc_is_return_address == 0).then_some(cursor.lr & cursor.address_mask)
}

/// Notes that a step by the frame pointer has left sp at the CFA.
pub fn confirm_sp(cursor: &mut Cursor) {
    cursor.sp_is_lower_bound = 0;
}

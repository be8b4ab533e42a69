//! The step from a frame to its caller, which the kernel and user space share.

use bytemuck::{Pod, Zeroable};

use super::rule::{Rule, kind};
use crate::arch::{GO_GROWS_STACK, GO_SAVED_PC, GO_SAVED_SP, GO_STACK_TOP, GO_THREAD, Step};

/// The registers that a walk carries from frame to frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Cursor {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// 1, or 0 for a leaf and for code that a signal interrupted.
    pub pc_is_return_address: u64,
    /// The link register. It is known only while the pc is no return address.
    pub lr: u64,
    /// x28 as the innermost frame had it. Go keeps the running goroutine there.
    pub g: u64,
    /// 1 after a step by the frame pointer alone: the callee's frame may go on above its record.
    pub sp_is_lower_bound: u64,
    /// The bits of a return address that are not its signature.
    pub address_mask: u64,
}

impl Cursor {
    /// Where a goroutine will go on. Go signs no address.
    pub fn of_goroutine(pc: u64, sp: u64, lr: u64) -> Self {
        Self { pc, sp, lr, address_mask: u64::MAX, ..Self::default() }
    }

    /// Moves to a caller of which nothing else is known.
    #[inline(always)]
    pub fn return_to(&mut self, pc: u64, sp: u64, fp: u64) {
        (self.pc, self.sp, self.fp) = (pc & self.address_mask, sp, fp);
        (self.pc_is_return_address, self.sp_is_lower_bound) = (1, 0);
    }
}

/// Offsets in the kernel's `rt_sigframe`.
pub const SIGNAL_FAULT_ADDRESS: u64 = 304;
const SIGNAL_X28: u64 = SIGNAL_FAULT_ADDRESS + 8 + 28 * 8;

/// Where Go keeps the running `g`: which of the pinned registers and, with cgo, how far from the thread pointer.
pub const GO_REGISTER: usize = 1;
pub const GO_THREAD_LOCAL: i64 = 16;

/// No frame that is found by guessing is larger.
pub const LARGEST_GUESSED_FRAME: u64 = (128 << 10) - 8;

/// The value of the rule's base register.
#[inline(always)]
fn base(cursor: &Cursor, rule: Rule) -> Result<u64, Step> {
    match rule.kind() {
        kind::FROM_SP | kind::ASSUMED | kind::GO_INJECTED if cursor.sp_is_lower_bound == 0 => Ok(cursor.sp),
        // A function that has a frame record points fp at it, and that tells where its sp is.
        kind::FROM_SP | kind::ASSUMED => {
            let sp = rule.record_offset().map(|offset| cursor.fp.wrapping_sub(offset));
            sp.filter(|sp| sp.wrapping_sub(cursor.sp) < LARGEST_GUESSED_FRAME).ok_or(Step::NeedsRegisters)
        }
        kind::FROM_FP => Ok(cursor.fp),
        kind::FRAME_POINTER => cursor.guessed_size().map(|_| cursor.fp).ok_or(Step::Implausible),
        kind::OUTERMOST | kind::PLANTED => Err(Step::Outermost),
        _ => Err(Step::NeedsRegisters),
    }
}

/// Moves the cursor to its caller, and leaves it as it was if it cannot. `read` gets a word of the stack.
#[inline(always)]
pub fn step(cursor: &mut Cursor, rule: Rule, mut read: impl FnMut(u64) -> Option<u64>) -> Step {
    if rule == Rule::SIGNAL && cursor.sp_is_lower_bound == 0 {
        return step_over_signal(cursor, read).map_or(Step::Unreadable, |()| Step::Caller);
    }
    let base = match base(cursor, rule) {
        Ok(base) => base,
        Err(step) => return step,
    };
    let (mut sp, lr_at) = (base.wrapping_add(rule.operand()), base.wrapping_add(rule.lr_offset()));
    // A function that has made a call cannot have its own return address in the link register still.
    if !sp.is_multiple_of(8) || !rule.has_lr() && cursor.pc_is_return_address != 0 {
        return Step::Implausible;
    }
    let Some(fp) = (if rule.has_fp() { read(lr_at.wrapping_sub(8)) } else { Some(cursor.fp) }) else {
        return Step::Unreadable;
    };
    let Some(signed) = (if rule.has_lr() { read(lr_at) } else { Some(cursor.lr) }) else { return Step::Unreadable };
    // No signature touches bit 55, which tells the kernel's addresses from the user's.
    let pc = if signed >> 55 & 1 == 0 { signed & cursor.address_mask } else { 0 };
    if pc == 0 && !rule.is_guess() && sp.is_multiple_of(16) {
        return Step::NoReturnAddress;
    }
    if pc == 0 || !pc.is_multiple_of(4) || sp == cursor.sp && pc == cursor.pc && cursor.pc_is_return_address != 0 {
        return Step::Implausible;
    }
    let is_injected = rule.kind() == kind::GO_INJECTED;
    if is_injected {
        let Some(lr) = read(sp) else { return Step::Unreadable };
        (cursor.lr, sp) = (lr, sp.wrapping_add(16));
    }
    (cursor.pc, cursor.sp, cursor.fp) = (pc, sp, fp);
    cursor.pc_is_return_address = u64::from(!is_injected);
    cursor.sp_is_lower_bound = u64::from(rule.kind() == kind::FRAME_POINTER);
    Step::Caller
}

#[inline(always)]
fn step_over_signal(cursor: &mut Cursor, mut read: impl FnMut(u64) -> Option<u64>) -> Option<()> {
    // x28, x29, x30, sp and pc lie in a row.
    let start = cursor.sp.wrapping_add(SIGNAL_X28);
    let mut word = |index: u64| read(start.wrapping_add(8 * index));
    let (g, fp, lr, sp, pc) = (word(0)?, word(1)?, word(2)?, word(3)?, word(4)?);
    *cursor = Cursor { pc, sp, fp, lr, g, address_mask: cursor.address_mask, ..Cursor::default() };
    Some(())
}

/// The step out of the functions that leave a goroutine's stack and drop their frame pointer.
/// It reads what they will read to return. Each has a frame of two words on the goroutine's stack.
#[inline(always)]
pub fn step_to_goroutine(
    cursor: &mut Cursor,
    rule: Rule,
    _thread_pointer: u64,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> Option<Step> {
    let (g, sp) = if rule.kind() == kind::GO_SYSTEM_STACK {
        let thread = read(cursor.g.wrapping_add(GO_THREAD))?;
        let goroutine = read(thread.wrapping_add(rule.operand() % GO_GROWS_STACK))?;
        if rule.operand() >= GO_GROWS_STACK {
            return step_out_of_growth(cursor, goroutine, read);
        }
        (goroutine, read(goroutine.wrapping_add(GO_SAVED_SP))?)
    } else {
        let sp = Some(cursor.sp).filter(|_| cursor.sp_is_lower_bound == 0)?;
        let (goroutine, depth) = (read(sp)?, read(sp.wrapping_add(8))?);
        (goroutine, read(goroutine.wrapping_add(GO_STACK_TOP))?.wrapping_sub(depth))
    };
    let (fp, pc) = (read(sp.wrapping_sub(8))?, read(sp)?);
    *cursor = Cursor { pc, sp: sp.wrapping_add(16), fp, g, pc_is_return_address: 1, sp_is_lower_bound: 0, ..*cursor };
    Some(Step::Caller)
}

/// The caller of `morestack` has no frame yet, and its own return address is in `sched.lr`.
#[inline(always)]
fn step_out_of_growth(cursor: &mut Cursor, g: u64, mut read: impl FnMut(u64) -> Option<u64>) -> Option<Step> {
    if g == 0 {
        return Some(Step::Outermost);
    }
    let mut word = |offset: u64| read(g.wrapping_add(offset));
    let (sp, pc) = (word(GO_SAVED_SP)?, word(GO_SAVED_PC)?.wrapping_sub(4));
    // Older versions have a word before it, which is 0.
    let lr = match word(GO_SAVED_PC + 24)? {
        0 => word(GO_SAVED_PC + 32)?,
        lr => lr,
    };
    *cursor = Cursor { pc, sp, lr, g, address_mask: cursor.address_mask, ..Cursor::default() };
    Some(Step::Caller)
}

/// The address to record for a frame. Nothing is taken off a return address that no call made.
#[inline(always)]
pub fn frame_address(cursor: &Cursor, rule: Rule) -> u64 {
    if matches!(rule.kind(), kind::SIGNAL | kind::PLANTED) { cursor.pc } else { cursor.address() }
}

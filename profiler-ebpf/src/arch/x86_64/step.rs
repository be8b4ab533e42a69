//! The step from a frame to its caller, which the kernel and user space share.

use bytemuck::{Pod, Zeroable};

use super::rule::{BX, BX_LOST, Rule, kind};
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
    /// Where rbx is saved, or [`Cursor::BX_IS_HERE`], or 0 if it is lost. Few frames need it, so it is read late.
    pub bx_at: u64,
    pub bx: u64,
}

impl Cursor {
    pub const BX_IS_HERE: u64 = 1;

    /// Where a goroutine will go on.
    pub fn of_goroutine(pc: u64, sp: u64, _lr: u64) -> Self {
        Self { pc, sp, ..Self::default() }
    }

    /// Moves to a caller of which nothing else is known.
    #[inline(always)]
    pub fn return_to(&mut self, pc: u64, sp: u64, fp: u64) {
        (self.pc, self.sp, self.fp, self.pc_is_return_address, self.bx_at) = (pc, sp, fp, 1, 0);
    }
}

/// Offsets in the kernel's `ucontext`.
const SIGNAL_SP: u64 = 160;
pub const SIGNAL_FAULT_ADDRESS: u64 = 216;

/// Where Go keeps the running `g`: which of the pinned registers, and how far from the thread pointer.
pub const GO_REGISTER: usize = 0;
pub const GO_THREAD_LOCAL: i64 = -8;

/// No frame that is found by guessing is larger.
pub const LARGEST_GUESSED_FRAME: u64 = (256 << 10) - 8;

/// The CFA by one of the rarer rules.
#[inline(always)]
fn unusual_cfa(cursor: &Cursor, rule: Rule, read: &mut impl FnMut(u64) -> Option<u64>) -> Result<u64, Step> {
    let Cursor { pc, sp, fp, .. } = *cursor;
    let mut read = |address| read(address).ok_or(Step::Unreadable);
    let operand = rule.operand();
    let is_from_bx = match rule.kind() {
        kind::ASSUMED | kind::SIGNAL => return Ok(sp.wrapping_add(operand * 8)),
        kind::FRAME_POINTER => return Ok(sp.wrapping_add(cursor.guessed_size().ok_or(Step::Implausible)?)),
        kind::OUTERMOST | kind::PLANTED => return Err(Step::Outermost),
        kind::PLT => return Ok(sp.wrapping_add(if pc & 15 >= 11 { 16 } else { 8 })),
        kind::ALIGNING_STUB => return Ok(sp.wrapping_add(16) & !15),
        kind::REALIGNED => return read(fp.wrapping_sub(operand * 8)),
        kind::FROM_REGISTER if operand & 15 == u64::from(BX) => true,
        kind::INDIRECT => rule.indirect_cfa().from_bx,
        _ => return Err(Step::NeedsRegisters),
    };
    let base = match cursor.bx_at {
        _ if !is_from_bx => sp,
        0 => return Err(Step::NeedsRegisters),
        Cursor::BX_IS_HERE => cursor.bx,
        saved_at => read(saved_at)?,
    };
    if rule.kind() == kind::FROM_REGISTER {
        return Ok(base.wrapping_add((operand >> 4) * 8));
    }
    let cfa = rule.indirect_cfa();
    let mut pointer = read(base.wrapping_add_signed(cfa.first))?;
    if let Some(second) = cfa.second {
        pointer = read(pointer.wrapping_add_signed(second))?;
    }
    Ok(pointer.wrapping_add_signed(cfa.last))
}

/// Moves the cursor to its caller, and leaves it as it was if it cannot. `read` gets a word of the stack.
#[inline(always)]
pub fn step(cursor: &mut Cursor, rule: Rule, mut read: impl FnMut(u64) -> Option<u64>) -> Step {
    let Cursor { sp, fp, .. } = *cursor;
    let cfa = if rule.kind() == kind::FROM_SP {
        sp.wrapping_add(rule.operand() * 8)
    } else if rule.kind() == kind::FROM_FP {
        fp.wrapping_add(rule.operand() * 8)
    } else {
        match unusual_cfa(cursor, rule, &mut read) {
            Ok(cfa) => cfa,
            Err(step) => return step,
        }
    };
    // It may be lower than sp: the caller may be on another stack.
    if cfa == sp || !cfa.is_multiple_of(8) {
        return Step::Implausible;
    }
    let fp = if rule.fp_slot() != 0 || rule.kind() == kind::REALIGNED {
        let saved_at = if rule.fp_slot() != 0 { cfa.wrapping_sub(rule.fp_slot() * 8) } else { fp };
        let Some(saved) = read(saved_at) else { return Step::Unreadable };
        saved
    } else {
        fp
    };
    let Some(pc) = read(cfa.wrapping_sub(8)) else { return Step::Unreadable };
    let mut caller_sp = cfa;
    if rule == Rule::SIGNAL {
        let Some(interrupted_sp) = read(sp.wrapping_add(SIGNAL_SP)) else { return Step::Unreadable };
        caller_sp = interrupted_sp;
    } else if pc.wrapping_sub(1) >> 57 != 0 {
        // The ABI aligns the CFA of a fiber's first function too.
        return if rule.is_guess() || !cfa.is_multiple_of(16) { Step::Implausible } else { Step::NoReturnAddress };
    }
    if rule.bx_slot() != 0 {
        cursor.bx_at = if rule.bx_slot() == BX_LOST.into() { 0 } else { cfa.wrapping_sub(rule.bx_slot() * 8) };
    }
    (cursor.pc, cursor.sp, cursor.fp) = (pc, caller_sp, fp);
    cursor.pc_is_return_address = u64::from(rule != Rule::SIGNAL);
    Step::Caller
}

/// The step out of the functions that leave a goroutine's stack with no frame, as `morestack` does, and others
/// before Go 1.21. It reads what they will read to return.
#[inline(always)]
pub fn step_to_goroutine(
    cursor: &mut Cursor,
    rule: Rule,
    thread_pointer: u64,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> Option<Step> {
    let offset = rule.operand() * 8;
    let sp = if rule.kind() == kind::GO_SYSTEM_STACK {
        let running = read(thread_pointer.wrapping_add_signed(GO_THREAD_LOCAL))?;
        let thread = read(running.wrapping_add(GO_THREAD))?;
        let goroutine = read(thread.wrapping_add(offset % GO_GROWS_STACK))?;
        if offset >= GO_GROWS_STACK && goroutine == 0 {
            return Some(Step::Outermost);
        }
        let sp = read(goroutine.wrapping_add(GO_SAVED_SP))?;
        if offset >= GO_GROWS_STACK {
            cursor.return_to(read(goroutine.wrapping_add(GO_SAVED_PC))?, sp, 0);
            return Some(Step::Caller);
        }
        sp
    } else {
        let goroutine_at = cursor.sp.wrapping_add(offset);
        let (depth, goroutine) = (read(goroutine_at.wrapping_sub(8))?, read(goroutine_at)?);
        read(goroutine.wrapping_add(GO_STACK_TOP))?.wrapping_sub(depth)
    };
    *cursor = Cursor { pc: read(sp)?, sp: sp.wrapping_add(8), pc_is_return_address: 1, bx_at: 0, ..*cursor };
    Some(Step::Caller)
}

/// The address to record for a frame. Nothing is taken off a return address that no call pushed.
#[inline(always)]
pub fn frame_address(cursor: &Cursor, rule: Rule) -> u64 {
    if matches!(rule.kind(), kind::SIGNAL | kind::PLANTED) { cursor.pc } else { cursor.address() }
}

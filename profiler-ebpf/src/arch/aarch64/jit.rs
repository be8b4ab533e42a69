//! The registers of the JIT runtimes, and HotSpot's innermost frame while it is being built or taken down.

use super::{Cursor, Registers};
use crate::runtimes::jit::hotspot::{Blob, Layout, leave_by_frame_pointer, leave_by_size, leave_interpreted};
use crate::runtimes::jit::{Frame, Machine};

/// Bytes below the frame pointer of an interpreted frame.
pub const HOTSPOT_BYTECODE_SLOT: u16 = 72;
/// No stub has a larger frame.
const NEAR: u64 = 16 << 10;
/// A prologue is no longer after it has moved the stack pointer, and nor is an epilogue.
const LOOK_BACK: usize = 12;

/// `stp x29, x30, [sp, #-16]!`, and `ldp x29, x30, [sp], #16`.
const PUSH_RECORD: u32 = 0xa9bf_7bfd;
const POP_RECORD: u32 = 0xa8c1_7bfd;
/// `ldp x29, x30, [sp, #N]`, without N.
const LOAD_RECORD: u32 = 0xa940_7bfd;
const STORE_RECORD: u32 = 0xa900_7bfd;
const PAIR_OFFSET: u32 = 0x7f << 15;
/// `sub sp, sp, #N` and `add sp, sp, #N`, without N.
const LOWER_SP: u32 = 0xd100_03ff;
const RAISE_SP: u32 = 0x9100_03ff;
const IMMEDIATE: u32 = 0xfff << 10;
const RETURN: u32 = 0xd65f_03c0;

/// The array that the interpreter runs, and the offset in it.
#[inline(always)]
pub fn v8_bytecode(registers: &Registers) -> [u64; 2] {
    [registers.x[20], registers.x[19]]
}

#[inline(always)]
pub fn hotspot_bytecode(registers: &Registers) -> u64 {
    registers.x[22]
}

#[inline(always)]
pub fn link_register(cursor: &Cursor) -> Option<u64> {
    Some(cursor.lr & cursor.address_mask)
}

/// For code that has lowered the stack pointer by so many bytes, and has its caller's registers as they were.
#[inline(always)]
fn leave_frameless(frame: &mut Frame, bytes: u64) -> bool {
    frame.cursor.return_to(frame.cursor.lr, frame.cursor.sp.wrapping_add(bytes), frame.cursor.fp);
    true
}

/// The instructions just before the pc tell how much of the frame is there.
#[inline(never)]
pub fn leave_compiled(_: &Layout, blob: &Blob, frame: &mut Frame, machine: &mut impl Machine) -> bool {
    let mut code = [0u32; LOOK_BACK + 1];
    machine.read(&mut code, frame.cursor.pc.wrapping_sub(4 * LOOK_BACK as u64), 4 * LOOK_BACK as u64 + 4);
    let [.., fifth, fourth, third, second, last, next] = code;
    let lowered_by = |instruction: u32| u64::from((instruction & IMMEDIATE) >> 10);
    if blob.prologue_offset != 0 {
        if last == PUSH_RECORD || second == PUSH_RECORD && last & !IMMEDIATE != LOWER_SP {
            return leave_by_size(frame, machine, 16);
        }
        if last & !IMMEDIATE == LOWER_SP && next & !PAIR_OFFSET == STORE_RECORD {
            return leave_frameless(frame, lowered_by(last));
        }
        // Without branches, of which the verifier would try every combination.
        let distance = code[..LOOK_BACK].iter().fold(u32::MAX, |nearest, it| nearest.min(it & !IMMEDIATE ^ LOWER_SP));
        if distance != 0 {
            return leave_frameless(frame, 0);
        }
    } else if next == POP_RECORD && (last & !IMMEDIATE == RAISE_SP || frame.cursor.sp == frame.cursor.fp) {
        return leave_by_size(frame, machine, 16);
    } else {
        // The poll for a safepoint lies between the epilogue and the return.
        for (earlier, later) in [(second, last), (third, second), (fourth, third), (fifth, fourth)] {
            if later == POP_RECORD || earlier & !PAIR_OFFSET == LOAD_RECORD && later & !IMMEDIATE == RAISE_SP {
                return leave_frameless(frame, 0);
            }
            if later == RETURN {
                break;
            }
        }
    }
    leave_by_size(frame, machine, blob.frame_bytes.into())
}

/// A stub that has a frame has saved the link register in it, and hardly any makes a call.
#[inline(never)]
pub fn leave_stub(_: &Layout, frame: &mut Frame, machine: &mut impl Machine) -> bool {
    let (sp, fp) = (frame.cursor.sp, frame.cursor.fp);
    let saved = machine.stack(fp.wrapping_add(8)) & frame.cursor.address_mask;
    if fp == sp || fp.wrapping_sub(sp) < NEAR && saved == frame.cursor.lr & frame.cursor.address_mask {
        return leave_by_frame_pointer(frame, machine);
    }
    leave_frameless(frame, 0)
}

#[inline(always)]
pub fn leave_calling_stub(_: &Layout, frame: &mut Frame, machine: &mut impl Machine) -> bool {
    leave_by_frame_pointer(frame, machine)
}

/// Compiled code passes a stub its arguments in its own frame.
#[inline(always)]
pub fn pushed_for_stub(_: &Frame, _: &mut impl Machine) -> u64 {
    0
}

/// Between compiled code and an interpreted frame, the frame pointer is no guide, and the caller's sp is not known.
#[inline(never)]
pub fn leave_interpreter(layout: &Layout, frame: &mut Frame, machine: &mut impl Machine) -> bool {
    let (lr, saved) = (frame.cursor.lr, machine.stack(frame.cursor.fp.wrapping_add(8)));
    let is_between = layout.code.contains(lr) && !layout.interpreter.contains(lr) && lr != saved;
    !is_between && leave_interpreted(layout, frame, machine)
}

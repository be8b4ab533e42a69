//! The registers of the JIT runtimes, and HotSpot's innermost frame while it is being built or taken down.

use super::{Cursor, Registers};
use crate::runtimes::jit::hotspot::{
    Blob, Layout, SENDER_SP_SLOT, leave_by_frame_pointer, leave_by_size, leave_interpreted,
};
use crate::runtimes::jit::{Frame, Machine};

/// Bytes below the frame pointer of an interpreted frame.
pub const HOTSPOT_BYTECODE_SLOT: u16 = 64;
/// No stub moves the stack pointer further from its caller's.
const NEAR: u64 = 16 << 10;
/// The most registers that a stub with no frame pushes.
const PUSHED_WORDS: u64 = 16;

/// The array that the interpreter runs, and the offset in it.
#[inline(always)]
pub fn v8_bytecode(registers: &Registers) -> [u64; 2] {
    [registers.r12, registers.r9]
}

#[inline(always)]
pub fn hotspot_bytecode(registers: &Registers) -> u64 {
    registers.r13
}

#[inline(always)]
pub fn link_register(_: &Cursor) -> Option<u64> {
    None
}

/// For code that has pushed so many bytes since it was called, and has not changed the frame pointer.
#[inline(always)]
fn leave_frameless(frame: &mut Frame, return_address: u64, pushed: u64) -> bool {
    frame.cursor.return_to(return_address, frame.cursor.sp.wrapping_add(pushed + 8), frame.cursor.fp);
    true
}

/// The stack is aligned to 16 bytes at every call. So it is not while the return address is on top, and there are
/// only a few instructions at which it is aligned and yet the frame is not whole.
#[inline(never)]
pub fn leave_compiled(layout: &Layout, blob: &Blob, frame: &mut Frame, machine: &mut impl Machine) -> bool {
    let (sp, fp, bytes) = (frame.cursor.sp, frame.cursor.fp, u64::from(blob.frame_bytes));
    let top = machine.stack(sp);
    if !sp.is_multiple_of(16) {
        // The body pushes a word to copy it from one slot to another.
        let is_in_body = !layout.code.contains(top);
        return if is_in_body { leave_by_size(frame, machine, bytes + 8) } else { leave_frameless(frame, top, 0) };
    }
    let mut code = [0u8; 4];
    machine.read(&mut code, frame.cursor.pc, 4);
    let has_only_record = match code {
        // pop rbp
        [0x5d, ..] => true,
        // sub rsp, N; or mov rbp, rsp
        [0x48, 0x81 | 0x83, 0xec, _] | [0x48, 0x89, 0xe5, _] | [0x48, 0x8b, 0xec, _] => top == fp || fp == sp,
        _ => false,
    };
    if has_only_record && layout.code.contains(machine.stack(sp.wrapping_add(8))) {
        return leave_by_size(frame, machine, 16);
    }
    // mov [rsp + N], rbp
    if blob.prologue_offset != 0 && matches!(code, [0x48, 0x89, 0x2c | 0x6c | 0xac, 0x24]) {
        let return_address = machine.stack(sp.wrapping_add(bytes - 8));
        return leave_frameless(frame, return_address, bytes - 8);
    }
    leave_by_size(frame, machine, bytes)
}

/// Compiled code may leave the frame pointer as an interpreted frame further out had it.
#[inline(always)]
fn has_own_frame(layout: &Layout, frame: &Frame, machine: &mut impl Machine) -> bool {
    let (sp, fp) = (frame.cursor.sp, frame.cursor.fp);
    fp.wrapping_sub(sp) < NEAR
        && (fp == sp || machine.stack(fp.wrapping_sub(SENDER_SP_SLOT)).wrapping_sub(fp) >= NEAR)
        && layout.code.contains(machine.stack(fp.wrapping_add(8)))
}

/// A stub either keeps a frame pointer, or only pushes registers.
#[inline(never)]
pub fn leave_stub(layout: &Layout, frame: &mut Frame, machine: &mut impl Machine) -> bool {
    let sp = frame.cursor.sp;
    for index in 0..PUSHED_WORDS {
        let word = machine.stack(sp.wrapping_add(index * 8));
        if layout.code.contains(word) && (index == 0 || sp.wrapping_add(index * 8 - 8) != frame.cursor.fp) {
            return leave_frameless(frame, word, index * 8);
        }
        if index == 0 && has_own_frame(layout, frame, machine) || layout.code.contains(word) {
            return leave_by_frame_pointer(frame, machine);
        }
    }
    // The stub by which C++ calls Java.
    frame.cursor.fp.wrapping_sub(sp) < 8 * PUSHED_WORDS && leave_by_frame_pointer(frame, machine)
}

/// On its way into a method, the interpreter has the caller's sp in r13, and moves the return address by way of rax.
/// On its way out it has them in rbx and r13. At both times the frame pointer is the caller's.
#[inline(never)]
pub fn leave_interpreter(layout: &Layout, frame: &mut Frame, machine: &mut impl Machine) -> bool {
    let (sp, fp, &Registers { ax, bx, r13, .. }) = (frame.cursor.sp, frame.cursor.fp, &frame.registers);
    let (top, second) = (machine.stack(sp), machine.stack(sp.wrapping_add(8)));
    let is_near = |address: u64| address.wrapping_sub(sp) < NEAR;
    let built_bytes = fp.wrapping_sub(sp);
    if built_bytes < layout.bytecode_pointer_slot.into() && layout.code.contains(machine.stack(fp.wrapping_add(8))) {
        let sender_sp = if built_bytes == 0 { r13 } else { machine.stack(fp.wrapping_sub(SENDER_SP_SLOT)) };
        leave_by_frame_pointer(frame, machine);
        frame.cursor.sp = sender_sp;
        return is_near(sender_sp);
    }
    let (return_address, sender_sp) = match is_near(r13) {
        true if layout.code.contains(top) => (top, r13),
        true if layout.code.contains(second) && top == fp => (second, r13),
        true if layout.code.contains(ax) => (ax, r13),
        false if layout.code.contains(top) && !layout.interpreter.contains(top) => (top, bx),
        false if layout.code.contains(r13) && !layout.interpreter.contains(r13) && is_near(bx) => (r13, bx),
        _ => return leave_interpreted(layout, frame, machine),
    };
    frame.cursor.return_to(return_address, sender_sp, fp);
    is_near(sender_sp)
}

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
/// The stub that lets a thread into a method after a collection has this below its return address.
const ENTRY_BARRIER_MARK: u64 = u64::MAX;
const CALL: u8 = 0xe8;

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

/// The bytes that the code starts by popping, into registers other than rbp.
#[inline(always)]
fn popped_bytes(code: &[u8]) -> u64 {
    match code {
        [0x58..=0x5b | 0x5e..=0x5f, 0x58..=0x5b | 0x5e..=0x5f | 0x41, ..] => 16,
        [0x41, 0x58..=0x5f, 0x58..=0x5b | 0x5e..=0x5f | 0x41, ..] => 16,
        _ => 0,
    }
}

/// C1 pushes two arguments for the stub that checks a type, and pops them as soon as that returns.
#[inline(never)]
pub fn pushed_for_stub(frame: &Frame, machine: &mut impl Machine) -> u64 {
    let mut code = [0u8; 4];
    machine.read(&mut code, frame.cursor.pc, 4);
    popped_bytes(&code)
}

/// The stack is aligned to 16 bytes at every call. So it is not while the return address is on top, and there are
/// only a few instructions at which it is aligned and yet the frame is not whole.
#[inline(never)]
pub fn leave_compiled(layout: &Layout, blob: &Blob, frame: &mut Frame, machine: &mut impl Machine) -> bool {
    let (sp, fp, bytes) = (frame.cursor.sp, frame.cursor.fp, u64::from(blob.frame_bytes));
    let top = machine.stack(sp);
    if !sp.is_multiple_of(16) {
        // The body may push a word too, to copy it or to pass it.
        let is_in_body = !layout.code.contains(top);
        return if is_in_body { leave_by_size(frame, machine, bytes + 8) } else { leave_frameless(frame, top, 0) };
    }
    let mut code = [0u8; 8];
    machine.read(&mut code, frame.cursor.pc, 8);
    let has_only_record = match code {
        // pop rbp
        [0x5d, ..] => true,
        // sub rsp, N; or mov rbp, rsp
        [0x48, 0x81 | 0x83, 0xec, ..] | [0x48, 0x89, 0xe5, ..] | [0x48, 0x8b, 0xec, ..] => top == fp || fp == sp,
        _ => false,
    };
    if has_only_record && layout.code.contains(machine.stack(sp.wrapping_add(8))) {
        return leave_by_size(frame, machine, 16);
    }
    // mov [rsp + N], rbp
    if blob.prologue_offset != 0 && matches!(code, [0x48, 0x89, 0x2c | 0x6c | 0xac, 0x24, ..]) {
        let return_address = machine.stack(sp.wrapping_add(bytes - 8));
        return leave_frameless(frame, return_address, bytes - 8);
    }
    let arguments = if code[0] == CALL { popped_bytes(&code[5..]) } else { popped_bytes(&code) };
    leave_by_size(frame, machine, bytes + arguments)
}

#[inline(always)]
fn is_return_address(layout: &Layout, word: u64) -> bool {
    layout.code.contains(word) || layout.library.contains(word)
}

/// If the frame pointer is a stub's own, returns the size of its frame, and else 0.
#[inline(never)]
fn stub_frame_bytes(layout: &Layout, frame: &Frame, machine: &mut impl Machine) -> u64 {
    let (below_fp, fp) = (frame.cursor.fp.wrapping_sub(frame.cursor.sp), frame.cursor.fp);
    // Compiled code may leave it as an interpreted frame further out had it.
    if below_fp >= NEAR || below_fp != 0 && machine.stack(fp.wrapping_sub(SENDER_SP_SLOT)).wrapping_sub(fp + 16) < NEAR
    {
        return 0;
    }
    match machine.stack(fp.wrapping_add(8)) {
        ENTRY_BARRIER_MARK => below_fp + 24,
        word if is_return_address(layout, word) => below_fp + 16,
        _ => 0,
    }
}

/// A stub either keeps a frame pointer, or only pushes registers.
#[inline(never)]
pub fn leave_calling_stub(layout: &Layout, frame: &mut Frame, machine: &mut impl Machine) -> bool {
    let (sp, fp) = (frame.cursor.sp, frame.cursor.fp);
    if let bytes @ 16.. = stub_frame_bytes(layout, frame, machine) {
        let (caller_fp, caller_sp) = (machine.stack(fp), sp.wrapping_add(bytes));
        frame.cursor.return_to(machine.stack(caller_sp.wrapping_sub(8)), caller_sp, caller_fp);
        return true;
    }
    for pushed in (0..PUSHED_WORDS).map(|index| index * 8) {
        let (address, word) = (sp.wrapping_add(pushed), machine.stack(sp.wrapping_add(pushed)));
        if layout.code.contains(word) {
            let is_in_record = address == fp.wrapping_add(8);
            return if is_in_record {
                leave_by_frame_pointer(frame, machine)
            } else {
                leave_frameless(frame, word, pushed)
            };
        }
    }
    false
}

#[inline(always)]
pub fn leave_stub(layout: &Layout, frame: &mut Frame, machine: &mut impl Machine) -> bool {
    let top = machine.stack(frame.cursor.sp);
    let is_called = layout.code.contains(top) || layout.library.contains(top) && !frame.cursor.sp.is_multiple_of(16);
    if is_called { leave_frameless(frame, top, 0) } else { leave_calling_stub(layout, frame, machine) }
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

//! V8: every frame keeps the frame pointer, and that of a JavaScript function has the function below it.
//!
//! ```text
//! fp - 8     the context, or a small number that gives the type of any other frame
//! fp - 16    the JSFunction
//! fp - 32    the BytecodeArray    } unless the function
//! fp - 40    the offset in that   } is optimized
//! ```
//!
//! The innermost code may have no frame, or none yet. User space finds that out, and puts back its caller.

use bytemuck::{Pod, Zeroable};

use super::{Frame, Machine, Site, Unwinder, cached_fingerprint, flag, hash_pair, kind};
use crate::arch::{self, Rule, Step};
use crate::runtimes::Memory;
use crate::runtimes::chain::NO_POSITION;

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The offset of the `SharedFunctionInfo` in a `JSFunction`.
    pub function_shared: u32,
    /// Offsets in that. The number counts the functions of one script.
    pub shared_script: u32,
    pub shared_number: u32,
    /// The type of the frame that calls a built-in which is written in C++.
    pub builtin_exit: u32,
}

/// Such a frame has the function among its arguments.
const BUILTIN_EXIT_TARGET: u64 = 24;
/// Each isolate numbers its own scripts.
pub const SCRIPT_ID: u32 = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct V8 {
    site: Site,
}

#[inline(always)]
pub fn is_pointer(word: u64) -> bool {
    word & 7 == 1
}

/// What lies below the stack pointer is left over from an earlier frame.
#[inline(always)]
fn slot(frame: &Frame, word: u64, below_fp: u64) -> u64 {
    // Without a branch, of which the verifier would try every combination.
    word & !((frame.cursor.fp.wrapping_sub(below_fp).wrapping_sub(frame.cursor.sp) as i64 >> 63) as u64)
}

#[inline(never)]
pub fn fingerprint(layout: &Layout, memory: &mut impl Memory, shared: u64) -> u64 {
    let script = memory.word(shared.wrapping_sub(1), layout.shared_script);
    let number = memory.word(shared.wrapping_sub(1), layout.shared_number) as u32;
    memory.word(script.wrapping_sub(1), SCRIPT_ID) ^ u64::from(number)
}

impl V8 {
    /// A function is moved by nearly every collection, so it is followed at once to what is moved far more rarely.
    #[inline(always)]
    fn note_function(&mut self, layout: &Layout, frame: &mut Frame, machine: &mut impl Machine, function: u64) {
        let is_innermost = frame.is_leaf() || frame.callee == kind::NATIVE.into();
        // User space checks what was cached against the pc's code or the bytecode. All interpreted frames share one pc.
        let code =
            if frame.note.position == NO_POSITION { frame.cursor.pc } else { frame.cursor.pc ^ frame.note.detail };
        let (key, note) = (hash_pair(function, code), &mut frame.note);
        note.kind = kind::FUNCTION;
        if !is_innermost && machine.cached(key, &mut self.site) {
            (note.code, note.fingerprint) = (self.site[0], self.site[1]);
            note.flags |= flag::IS_CACHED;
            return;
        }
        let shared = machine.word(function.wrapping_sub(1), layout.function_shared);
        note.code = shared;
        note.fingerprint = cached_fingerprint(machine, &mut self.site, shared, |it| fingerprint(layout, it, shared));
        // The innermost function gets the time, so its own is always read. If it has changed, so may have its callers.
        if is_innermost && note.fingerprint != fingerprint(layout, machine, shared) {
            machine.bypass_cache();
            note.fingerprint =
                cached_fingerprint(machine, &mut self.site, shared, |it| fingerprint(layout, it, shared));
        }
        machine.announce(hash_pair(shared ^ note.fingerprint, frame.cursor.pc >> 12));
        if !is_innermost {
            self.site = [shared, note.fingerprint, 0];
            machine.cache(key, &self.site);
        }
    }
}

impl Unwinder for V8 {
    const RUNTIME: u32 = 5;
    type Layout = Layout;
    const WANTS_LEAF: bool = true;
    const HAS_FLEETING_WORDS: bool = true;

    #[inline(always)]
    fn step(&mut self, layout: &Layout, frame: &mut Frame, machine: &mut impl Machine) -> bool {
        let [offset, bytecode, _, function, context, caller_fp, return_address] =
            machine.stack_words(frame.cursor.fp.wrapping_sub(40));
        let (offset, bytecode) = (slot(frame, offset, 40), slot(frame, bytecode, 32));
        let (mut function, context) = (slot(frame, function, 16), slot(frame, context, 8));
        (frame.note.kind, frame.note.position) = (kind::STUB, NO_POSITION);
        if context == u64::from(layout.builtin_exit) * 2 {
            function = machine.stack(frame.cursor.fp.wrapping_add(BUILTIN_EXIT_TARGET));
        } else if !is_pointer(context) {
            (function, frame.note.position) = (0, (context / 2) as u32);
        } else if is_pointer(bytecode) {
            frame.note.detail = bytecode;
            // The interpreter saves its offset only before it calls out.
            let [running_bytecode, running_offset] = arch::jit::v8_bytecode(&frame.registers);
            if offset as u32 == 0 {
                frame.note.position = if running_bytecode == bytecode { running_offset } else { offset >> 32 } as u32;
            }
        }
        if is_pointer(function) {
            self.note_function(layout, frame, machine, function);
        }
        let fp = frame.cursor.fp;
        let read = |address| Some(if address == fp { caller_fp } else { return_address });
        arch::step(&mut frame.cursor, Rule::FRAME_POINTER, read) == Step::Caller
    }

    #[inline(always)]
    fn read_fleeting_words(layout: &Layout, fp: u64, machine: &mut impl Machine, memory: &mut impl Memory) {
        let (function, context) = (machine.stack(fp.wrapping_sub(16)), machine.stack(fp.wrapping_sub(8)));
        if is_pointer(function) && is_pointer(context) {
            let shared = memory.word(function - 1, layout.function_shared);
            fingerprint(layout, memory, shared);
        }
    }
}

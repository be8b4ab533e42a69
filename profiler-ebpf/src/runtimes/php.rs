//! PHP: follows the `zend_execute_data` of each call, from the executor's globals.

use bytemuck::{Pod, Zeroable};

use super::chain::{Entry, NO_POSITION, Part, ending};
use super::target::Block;
use super::{Step, Subject, Target, Walker, mix};

/// The offsets that differ between versions.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The link-time address of the pointer to the current call.
    pub current_call: u32,
    pub function_op_count: u32,
    pub function_ops: u32,
    /// The first line follows it.
    pub function_file: u32,
}

const CALL_OP: u32 = 0;
const CALL_FUNCTION: u32 = 24;
const CALL_FLAGS: u32 = 40;
const CALL_PREVIOUS: u32 = 48;
const CALL_BYTES: u32 = 56;
/// `ZEND_CALL_TOP`: the executor returns to C when this call ends.
const CALLED_FROM_C: u64 = 1 << 17;

const FUNCTION_NAME: u32 = 8;
const FUNCTION_CLASS: u32 = 16;
const INTERNAL_FUNCTION: u8 = 1;
const USER_FUNCTION: u8 = 2;
const EVAL_CODE: u8 = 4;

const CLASS_NAME: u32 = 8;
/// Its length follows.
const STRING_HASH: u64 = 8;
const STRING_TEXT: u64 = 24;
const OP_BYTES: u64 = 32;
const OP_LINE: u32 = 24;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Php {
    next: u64,
    /// The function's name, its file and its class.
    names: [Part; 3],
    call: Block,
    function: Block,
}

/// Finds a string's characters, and returns their fingerprint. That is 0 if there is a string and it cannot be read.
#[inline(never)]
fn text(target: &mut impl Target, string: u64, to: &mut Part) -> u64 {
    let mut header = [0u64; 2];
    let is_read = target.read(&mut header, string.wrapping_add(STRING_HASH), 16);
    let [hash, length] = header;
    *to = Part::new(string.wrapping_add(STRING_TEXT), length);
    match (is_read || string == 0, hash) {
        (false, _) => 0,
        (true, 0) => mix(string, target.fingerprint(*to)) | 1,
        (true, hash) => hash,
    }
}

impl Php {
    /// The executor keeps the running call and its instruction in registers, and saves that only before it calls out.
    #[inline(always)]
    fn line(&self, subject: Subject, target: &mut impl Target, call: u64) -> u32 {
        let layout = subject.interpreter.layout::<Layout>();
        let bytes = u64::from(self.function.field(layout.function_op_count) as u32) * OP_BYTES;
        let is_own = |op: u64| {
            let within = op.wrapping_sub(self.function.field(layout.function_ops));
            within < bytes && within.is_multiple_of(OP_BYTES)
        };
        let [running_call, running_op] = subject.thread.pinned_registers;
        let op = if running_call == call && is_own(running_op) { running_op } else { self.call.field(CALL_OP) };
        if is_own(op) { target.word(op, OP_LINE) as u32 } else { NO_POSITION }
    }

    #[inline(always)]
    fn add_frame(&mut self, subject: Subject, target: &mut impl Target, call: u64) -> Step {
        let layout = subject.interpreter.layout::<Layout>();
        let first_line = self.function.field(layout.function_file.wrapping_add(8)) as u32;
        let class_name = target.word(self.function.field(FUNCTION_CLASS), CLASS_NAME);
        let [name, file, class] = &mut self.names;
        let hashes = [
            text(target, self.function.field(FUNCTION_NAME), name),
            text(target, self.function.field(layout.function_file), file),
            text(target, class_name, class),
        ];
        if hashes[0] == 0
            || hashes[1] == 0
            || hashes[2] == 0
            || class_name == 0 && self.function.field(FUNCTION_CLASS) != 0
        {
            return Step::End(ending::BROKEN);
        }
        let id = hashes.into_iter().fold(mix(subject.thread.process_key, first_line.into()), mix);
        if !target.knows(id)
            && target.add(Entry::code(id, first_line, 0))
                & target.add_whole(*name)
                & target.add_whole(*file)
                & target.add_whole(*class)
        {
            target.remember(id);
        }
        let line = self.line(subject, target, call);
        target.add(Entry::frame(id, line));
        if self.call.field(CALL_FLAGS) & CALLED_FROM_C != 0 {
            target.add(Entry::EVALUATOR_ANCHOR);
        }
        Step::Frame
    }
}

impl Walker for Php {
    const RUNTIME: u32 = 3;
    type Layout = Layout;

    #[inline(always)]
    fn start(&mut self, Subject { interpreter, .. }: Subject, target: &mut impl Target) {
        self.next = target.word(interpreter.bias, interpreter.layout::<Layout>().current_call);
    }

    #[inline(always)]
    fn step(&mut self, subject: Subject, target: &mut impl Target) -> Step {
        let (layout, call) = (subject.interpreter.layout::<Layout>(), self.next);
        if call == 0 {
            return Step::End(ending::WHOLE);
        }
        if !self.call.load(target, call, CALL_BYTES) {
            return Step::End(ending::BROKEN);
        }
        self.next = self.call.field(CALL_PREVIOUS);
        let function = self.call.field(CALL_FUNCTION);
        // A placeholder, as for a generator that another delegates to.
        if function == 0 {
            return Step::Other;
        }
        match target.word(function, 0) as u8 {
            INTERNAL_FUNCTION => {
                if target.word(function, FUNCTION_NAME) == 0 {
                    target.add(Entry::FIBER_ROOT);
                }
                Step::Other
            }
            USER_FUNCTION | EVAL_CODE
                if self.function.load(target, function, layout.function_file.wrapping_add(16)) =>
            {
                self.add_frame(subject, target, call)
            }
            _ => Step::End(ending::BROKEN),
        }
    }

    #[inline(always)]
    fn link(&self) -> u64 {
        self.next
    }
}

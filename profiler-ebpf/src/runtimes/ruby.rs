//! CRuby: finds a thread's execution context among its thread-local variables, and follows its control frames.
//!
//! From 3.3 a stripped build does not say which variable that is, so the first walk in a process searches for it.

use bytemuck::{Pod, Zeroable};

use super::chain::{Entry, NO_POSITION, Part, ending};
use super::target::Block;
use super::{Step, Subject, Target, Walker, mix};
use crate::arch::THREAD_LOCALS_DIRECTION;

/// The offsets that differ between versions. One that a version lacks is 0.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// Not 0 for 3.1, whose strings, classes and line numbers have an older form.
    pub is_3_1: u32,
    pub frame_bytes: u32,
    /// Where an instruction sequence has its table of lines.
    pub body_lines: u32,
    pub thread_context: u32,
    /// A thread's native part, or from 3.2 a pointer to that. It has the pthread's ID, and the condition variable on
    /// which the thread waits for the GVL.
    pub thread_native: u32,
    pub native_id: u32,
    pub native_bytes: u32,
    /// The function that would wake it from a sleep.
    pub thread_unblock: u32,
    /// The interrupts that show that it has just been woken from a sleep, if that is one wait with that for the GVL.
    pub waking_interrupts: u32,
    pub ractor_running_context: u32,
    pub singleton_flag: u32,
    /// Without these, each is the first instance variable of the class.
    pub class_name: u32,
    pub class_attached: u32,
}

const CONTEXT_BYTES: u32 = 56;
const CONTEXT_STACK: u32 = 0;
const CONTEXT_STACK_WORDS: u32 = 8;
const CONTEXT_FRAME: u32 = 16;
const CONTEXT_INTERRUPTS: u32 = 32;
const CONTEXT_THREAD: u32 = 48;
const THREAD_RACTOR: u32 = 24;

const FRAME_PC: u32 = 0;
const FRAME_SEQUENCE: u32 = 16;
const FRAME_ENVIRONMENT: u32 = 32;
/// Flags in the first word of an environment.
const IS_FIXNUM: u64 = 1;
const IS_LOCAL: u64 = 0x2;
/// `VM_FRAME_FLAG_FINISH`: the evaluator returns to C when this frame ends.
const CALLED_FROM_C: u64 = 0x20;
const IS_C_FRAME: u64 = 0x80;
const FRAME_TYPE: u64 = 0x7fff_0001;
const TOP_FRAME: u64 = 0x4444_0001;
const DUMMY_FRAME: u64 = 0x7999_0001;

const SEQUENCE_BODY: u32 = 16;
const BODY_WORDS: u32 = 4;
const BODY_INSTRUCTIONS: u32 = 8;
const BODY_PATH: u32 = 64;
const BODY_METHOD_LABEL: u32 = 72;
const BODY_LABEL: u32 = 80;
const BODY_FIRST_LINE: u32 = 88;
/// From `body_lines` on.
const LINES_COUNT: u32 = 16;
const LINES_INDEX: u32 = 24;
pub const LINE_ENTRY_BYTES: u64 = 12;
/// The index has its first positions in a table of ranks, and the others in blocks of bits.
pub const INDEX_TABLE_POSITIONS: u64 = 54;
pub const INDEX_TABLE_BYTES: u64 = 48;
pub const INDEX_BLOCK_POSITIONS: u64 = 512;
pub const INDEX_BLOCK_BYTES: u64 = 80;

/// The bits of an object's flags that give its type, and with those of an internal object's subtype.
const TYPE: u64 = 0x1f;
const INTERNAL_TYPE: u64 = 0xf01f;
const CLASS: u64 = 0x02;
const MODULE: u64 = 0x03;
const STRING: u64 = 0x05;
const ARRAY: u64 = 0x07;
const SPECIAL_VARIABLES: u64 = 0x201a;
const METHOD_ENTRY: u64 = 0x601a;
const SEQUENCE: u64 = 0x701a;
/// Set in an array that holds its elements itself, and in a string that does not.
const EMBEDDING_FLAG: u64 = 1 << 13;
const IS_FROZEN: u64 = 1 << 11;
const METHOD_OWNER: u32 = 32;

const SEARCHED_THREAD_LOCALS: u64 = 1024;
const MAX_NESTED_BLOCKS: u32 = 12;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ruby {
    /// The next thread-local word to try, or 0 once the search is over.
    candidate: u64,
    context: u64,
    frame: u64,
    stack_end: u64,
    /// The code's label, its file, its class (whose detail is 1 for a singleton's), and its method's label.
    names: [Part; 4],
    block: Block,
}

/// Finds a string's characters, and returns their fingerprint. Any other object has none.
#[inline(never)]
fn text(layout: &Layout, target: &mut impl Target, string: u64, to: &mut Part) -> u64 {
    let mut header = [0u64; 4];
    target.read(&mut header, string, 32);
    let [flags, _, length, pointer] = header;
    *to = match flags & (TYPE | EMBEDDING_FLAG) {
        STRING if layout.is_3_1 != 0 => Part::new(string.wrapping_add(16), flags >> 14 & 31),
        STRING => Part::new(string.wrapping_add(24), length),
        other => Part::new(pointer, if other & TYPE == STRING { length } else { 0 }),
    };
    target.fingerprint(*to)
}

/// A path is a string, or an array of that and the absolute path.
#[inline(never)]
fn absolute_path(target: &mut impl Target, path: u64) -> u64 {
    let flags = target.word(path, 0);
    if flags & TYPE != ARRAY {
        return path;
    }
    let elements = if flags & EMBEDDING_FLAG != 0 { path.wrapping_add(16) } else { target.word(path, 32) };
    let absolute = target.word(elements, 8);
    if target.word(absolute, 0) & TYPE == STRING { absolute } else { target.word(elements, 0) }
}

#[inline(never)]
fn class_field(layout: &Layout, target: &mut impl Target, class: u64, offset: u32) -> u64 {
    match (offset, layout.is_3_1) {
        (0, 0) => [32, 0].into_iter().fold(class, |object, offset| target.word(object, offset)),
        // The class's extension, its table of variables, that table's entries, and the first one's value.
        (0, _) => [24, 8, 48, 16].into_iter().fold(class, |object, offset| target.word(object, offset)),
        _ => target.word(class, offset),
    }
}

/// The class or module that defines the method which the code is written in, or 0.
#[inline(never)]
fn owner(target: &mut impl Target, mut environment: u64) -> u64 {
    // An environment has its flags at 0, the enclosing environment below that, and then its method.
    let mut words = [0u64; 3];
    for _ in 0..MAX_NESTED_BLOCKS {
        target.read(&mut words, environment.wrapping_sub(16), 24);
        if words[2] & IS_LOCAL != 0 {
            break;
        }
        environment = words[1] & !3;
    }
    let mut method = if words[2] & IS_LOCAL != 0 { words[0] } else { 0 };
    if target.word(method, 0) & INTERNAL_TYPE == SPECIAL_VARIABLES {
        method = target.word(method, 8);
    }
    if target.word(method, 0) & INTERNAL_TYPE == METHOD_ENTRY { target.word(method, METHOD_OWNER) } else { 0 }
}

#[inline(always)]
fn class_text(layout: &Layout, target: &mut impl Target, mut class: u64, to: &mut Part) -> u64 {
    let singleton = u64::from(layout.singleton_flag);
    let is_singleton = target.word(class, 0) & (TYPE | singleton) == CLASS | singleton;
    if is_singleton {
        class = class_field(layout, target, class, layout.class_attached);
    }
    let has_name = matches!(target.word(class, 0) & TYPE, CLASS | MODULE);
    let name = if has_name { class_field(layout, target, class, layout.class_name) } else { 0 };
    // An anonymous class's first variable is one of the program's own.
    let name = if target.word(name, 0) & IS_FROZEN != 0 { name } else { 0 };
    let fingerprint = text(layout, target, name, to);
    to.detail = is_singleton.into();
    fingerprint ^ u64::from(is_singleton)
}

#[inline(always)]
fn native_part(layout: &Layout, target: &mut impl Target, thread: u64) -> u64 {
    match layout.is_3_1 {
        0 => target.word(thread, layout.thread_native),
        _ => thread.wrapping_add(layout.thread_native.into()),
    }
}

impl Ruby {
    #[inline(always)]
    fn thread_local(Subject { thread, .. }: Subject, target: &mut impl Target, index: u64) -> u64 {
        target.word(thread.pointer.wrapping_add(index.wrapping_mul((THREAD_LOCALS_DIRECTION * 8) as u64)), 0)
    }

    /// Starts at a context's frames, if it is one: its thread points back at it.
    #[inline(never)]
    fn enter(&mut self, layout: &Layout, target: &mut impl Target, context: u64) -> bool {
        if !context.is_multiple_of(8) || !self.block.load(target, context, CONTEXT_BYTES) {
            return false;
        }
        let words = self.block.field(CONTEXT_STACK_WORDS);
        if words >> 32 != 0 || target.word(self.block.field(CONTEXT_THREAD), layout.thread_context) != context {
            return false;
        }
        (self.candidate, self.context, self.frame) = (0, context, self.block.field(CONTEXT_FRAME));
        self.stack_end = self.block.field(CONTEXT_STACK).wrapping_add(words * 8);
        true
    }

    #[inline(always)]
    fn search(&mut self, subject: Subject, target: &mut impl Target) -> Step {
        let (layout, index) = (subject.interpreter.layout::<Layout>(), self.candidate);
        let context = Self::thread_local(subject, target, index);
        if self.enter(layout, target, context) {
            // The search may have run on into the stack, which can hold another thread's.
            let native = native_part(layout, target, self.block.field(CONTEXT_THREAD));
            if subject.thread.has_id(target.word(native, layout.native_id)) {
                target.set_hint(mix(subject.thread.process_key, subject.interpreter.id), index);
                target.add(Entry::thread(context));
                return Step::Other;
            }
        }
        self.candidate = index + 1;
        if index < SEARCHED_THREAD_LOCALS { Step::Other } else { Step::End(ending::NO_THREAD) }
    }

    /// The body of the sequence is in `block`.
    #[inline(never)]
    fn describe(&self, layout: &Layout, target: &mut impl Target, id: u64) {
        let first_line = self.block.field(BODY_FIRST_LINE) as u32 >> (layout.is_3_1 & 1);
        let field = |offset: u32| self.block.field(layout.body_lines.wrapping_add(offset));
        let words = u64::from(self.block.field(BODY_WORDS) as u32);
        let blocks = (words + INDEX_BLOCK_POSITIONS - 1 - INDEX_TABLE_POSITIONS) / INDEX_BLOCK_POSITIONS;
        let index_bytes = words.div_ceil(9).min(INDEX_TABLE_BYTES / 8) * 8 + blocks * INDEX_BLOCK_BYTES;
        let count = u64::from(field(LINES_COUNT) as u32);
        let is_whole = target.add(Entry::code(id, first_line, 0))
            & target.add_whole(self.names[0])
            & target.add_whole(self.names[1])
            & target.add_whole(self.names[2])
            & target.add_whole(self.names[3])
            & target.add_whole(Part::new(field(0), count * LINE_ENTRY_BYTES))
            & target.add_whole(Part::new(field(LINES_INDEX), if count > 1 { index_bytes } else { 0 }));
        if is_whole {
            target.remember(id);
        }
    }

    #[inline(always)]
    fn add_frame(&mut self, subject: Subject, target: &mut impl Target) -> Step {
        let layout = subject.interpreter.layout::<Layout>();
        self.block.load(target, self.frame, FRAME_ENVIRONMENT + 8);
        self.frame = self.frame.wrapping_add(layout.frame_bytes.into());
        let [pc, sequence, environment] = [FRAME_PC, FRAME_SEQUENCE, FRAME_ENVIRONMENT].map(|at| self.block.field(at));
        let flags = target.word(environment, 0);
        if flags & IS_FIXNUM == 0 {
            return Step::End(ending::BROKEN);
        }
        // An extension is loaded under a top frame that never runs.
        let frame_type = flags & FRAME_TYPE;
        if flags & IS_C_FRAME != 0 || frame_type == DUMMY_FRAME || frame_type == TOP_FRAME && pc == 0 {
            return Step::Other;
        }
        let body = target.word(sequence, SEQUENCE_BODY);
        let body_bytes = layout.body_lines.wrapping_add(LINES_INDEX + 8);
        if target.word(sequence, 0) & INTERNAL_TYPE != SEQUENCE || !self.block.load(target, body, body_bytes) {
            return Step::End(ending::BROKEN);
        }
        let (path, class) = (absolute_path(target, self.block.field(BODY_PATH)), owner(target, environment));
        let words = u64::from(self.block.field(BODY_WORDS) as u32);
        let mut id = mix(mix(subject.thread.process_key, body), words ^ self.block.field(BODY_FIRST_LINE) << 32);
        id = mix(id, text(layout, target, self.block.field(BODY_LABEL), &mut self.names[0]));
        id = mix(id, text(layout, target, path, &mut self.names[1]));
        id = mix(id, class_text(layout, target, class, &mut self.names[2]));
        if !target.knows(id) {
            text(layout, target, self.block.field(BODY_METHOD_LABEL), &mut self.names[3]);
            self.describe(layout, target, id);
        }
        // The pc is past the instruction that runs. Compiled code leaves it unset until it calls out.
        let position = (pc.wrapping_sub(self.block.field(BODY_INSTRUCTIONS)) / 8).wrapping_sub(1);
        target.add(Entry::frame(id, if position < words { position as u32 } else { NO_POSITION }));
        if flags & CALLED_FROM_C != 0 {
            target.add(Entry::EVALUATOR_ANCHOR);
        }
        Step::Frame
    }
}

impl Walker for Ruby {
    const RUNTIME: u32 = 2;
    type Layout = Layout;

    #[inline(always)]
    fn start(&mut self, subject: Subject, target: &mut impl Target) {
        (self.candidate, self.context) = (1, 0);
        let index = target.hint(mix(subject.thread.process_key, subject.interpreter.id));
        if index != 0 {
            let context = Self::thread_local(subject, target, index);
            match self.enter(subject.interpreter.layout(), target, context) {
                true => _ = target.add(Entry::thread(context)),
                false => self.candidate = SEARCHED_THREAD_LOCALS,
            }
        }
    }

    #[inline(always)]
    fn step(&mut self, subject: Subject, target: &mut impl Target) -> Step {
        if self.candidate != 0 {
            self.search(subject, target)
        } else if self.frame == 0 || self.frame >= self.stack_end {
            Step::End(ending::WHOLE)
        } else {
            self.add_frame(subject, target)
        }
    }

    /// Its frames are an array.
    #[inline(always)]
    fn link(&self) -> u64 {
        0
    }

    /// A thread sleeps on the same condition variable on which it waits for its turn.
    #[inline(always)]
    fn start_at_lock_holder(&mut self, subject: Subject, target: &mut impl Target) -> Option<u64> {
        let (layout, own) = (subject.interpreter.layout::<Layout>(), self.context);
        let thread = target.word(own, CONTEXT_THREAD);
        let native = native_part(layout, target, thread);
        if subject.thread.futex.wrapping_sub(native) >= layout.native_bytes.into()
            || target.word(thread, layout.thread_unblock) != 0
            || target.word(own, CONTEXT_INTERRUPTS) & u64::from(layout.waking_interrupts) != 0
        {
            return None;
        }
        let ractor = target.word(thread, THREAD_RACTOR);
        let holder = target.word(ractor, layout.ractor_running_context);
        Some(if holder != own && self.enter(layout, target, holder) { holder } else { 0 })
    }
}

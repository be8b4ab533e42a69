//! CPython: finds a thread's states in each interpreter's list, and follows their frames.
//!
//! The thread-local pointer to the state is null while the GIL is released, so it is of no use for a wait.

use bytemuck::{Pod, Zeroable};

use super::chain::{Entry, Part, ending};
use super::target::Block;
use super::{Step, Subject, Target, Walker, mix};

/// Offsets in CPython's structs. One that a version lacks is 0.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The minor version, by which the line table is read.
    pub dialect: u32,
    /// One of [`entries`].
    pub entries: u32,
    /// Link-time addresses: of the pointer to the newest interpreter, which that to the main one follows, of
    /// `PyCode_Type`, and of the GIL if it is global.
    pub first_interpreter: u32,
    pub code_type: u32,
    pub global_gil: u32,
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    pub interpreter_gil: u32,
    pub gil_holder: u32,
    pub gil_bytes: u32,
    pub thread_next: u32,
    pub thread_interpreter: u32,
    pub thread_id: u32,
    /// Leads to the current frame, or with `has_c_frames` to the struct on the C stack that has it.
    pub thread_frame: u32,
    pub has_c_frames: u32,
    pub c_frame_current: u32,
    pub c_frame_previous: u32,
    pub frame_bytes: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    /// A pointer to the instruction, or without `code_instructions` its index.
    pub frame_position: u32,
    /// The byte that tells an entry from C.
    pub frame_entry: u32,
    /// Which of the threads' copies of the instructions it runs.
    pub frame_copy: u32,
    /// The size of an object's header, which ends in its type.
    pub object_bytes: u32,
    pub code_bytes: u32,
    pub code_name: u32,
    pub code_file: u32,
    pub code_lines: u32,
    pub code_first_line: u32,
    pub code_version: u32,
    pub code_instructions: u32,
    pub code_copies: u32,
    /// Where the characters of a compact string start, if it is ASCII and if not.
    pub ascii_text: u32,
    pub other_text: u32,
    /// How far up a string's state its `kind`, `compact` and `ascii` are.
    pub string_kind_shift: u32,
}

/// How a version shows where C called the evaluator.
pub mod entries {
    /// It did so for every frame.
    pub const EVERY_FRAME: u32 = 0;
    /// The frame has a flag, and the evaluator a struct on the C stack.
    pub const FLAG: u32 = 1;
    /// The evaluator links in a frame of its own, which is on the C stack.
    pub const SHIM: u32 = 2;
}

mod stage {
    pub const INTERPRETER: u32 = 0;
    /// The state that this thread had last time.
    pub const HINTED_THREAD: u32 = 1;
    pub const LISTED_THREAD: u32 = 2;
    pub const FRAME: u32 = 3;
}

/// `FRAME_OWNED_BY_CSTACK`, or from 3.14 `FRAME_OWNED_BY_INTERPRETER`.
const FIRST_SHIM_OWNER: u8 = 3;
/// From 3.14, the low bits of a reference say how it is counted.
const REFERENCE_TAGS: u64 = 3;
/// No reference is this once its tags are gone.
const NO_CODE: u64 = REFERENCE_TAGS;
/// From 3.15, a state with no frames points at a placeholder in itself.
const LARGEST_STATE: u64 = 1536;
const WINDOW_BYTES: u64 = 1024;
/// Enough for the whole string of most functions' names, and of most files'.
const NAME_BYTES: u64 = 112;
const FILE_BYTES: u64 = 208;
const COMPACT: u64 = 8;
const ASCII: u64 = 16;
const PAGE: u64 = crate::records::MEMORY_PAGE;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Python {
    stage: u32,
    /// What it is if no further frame is found.
    ending: u32,
    next: u64,
    /// 0 while the lock holder's frames are walked.
    interpreter: u64,
    c_frame: u64,
    /// The GIL that the thread waits for, or 0.
    awaited_gil: u64,
    /// Not 0 if there is an interpreter beside the main one.
    has_subinterpreters: u64,
    /// The last frame's code and its ID, and its file name and that one's fingerprint.
    code: [u64; 2],
    file: [u64; 2],
    last_frame: u64,
    window_start: u64,
    window_end: u64,
    block: Block,
    string: Block,
    window: [u64; WINDOW_BYTES as usize / 8],
}

/// The characters of a string. The part's detail is the bytes in each.
#[inline(never)]
fn text(layout: &Layout, target: &mut impl Target, string: u64, to: &mut Part) {
    let mut header = [0u64; 3];
    target.read(&mut header, string.wrapping_add(layout.object_bytes.into()), 24);
    let [length, _, state] = header;
    let state = state >> (layout.string_kind_shift % 32);
    let (width, is_compact, is_ascii) = (state & 7, state & COMPACT != 0, state & ASCII != 0);
    let address = match is_compact {
        true => string.wrapping_add(if is_ascii { layout.ascii_text } else { layout.other_text }.into()),
        false => target.word(string, layout.other_text),
    };
    *to = Part { detail: width as u32, ..Part::new(address, length.wrapping_mul(width)) };
}

/// As [`Target::fingerprint`]. Reads are most of a walk's cost, so it takes just one of `most` bytes where it can.
#[inline(never)]
fn fingerprint(layout: &Layout, target: &mut impl Target, copy: &mut Block, string: u64, most: u64) -> u64 {
    // The next page may not be mapped.
    let bytes = (PAGE - string % PAGE).min(most);
    copy.load(target, string, bytes as u32);
    let length = copy.field(layout.object_bytes);
    let state = copy.field(layout.object_bytes.wrapping_add(16)) >> (layout.string_kind_shift % 32);
    if state & (COMPACT | ASCII) != COMPACT | ASCII || length >= bytes.saturating_sub(layout.ascii_text.into()) {
        let mut part = Part::default();
        text(layout, target, string, &mut part);
        return target.fingerprint(part);
    }
    // Past the text lies another object, which may change.
    let word = |index: u64| copy.field(layout.ascii_text.wrapping_add((index as u32).wrapping_mul(8)));
    let whole_words = length / 8;
    let rest = word(whole_words) & !(u64::MAX << (length % 8 * 8));
    let own = |index: u64| word(index) & (index.wrapping_sub(whole_words) as i64 >> 63) as u64;
    let start = mix(mix(mix(mix(rest ^ length << 56, own(0)), own(1)), own(2)), own(3));
    if whole_words <= 4 { start } else { (1..5).fold(start, |hash, back| mix(hash, word(whole_words - back))) }
}

impl Python {
    #[inline(always)]
    fn hint_key(&self, Subject { thread, .. }: Subject) -> u64 {
        mix(mix(thread.process_key, thread.pointer), self.interpreter)
    }

    #[inline(always)]
    fn enter_interpreter(&mut self, subject: Subject, target: &mut impl Target) -> Step {
        let layout = subject.interpreter.layout::<Layout>();
        self.interpreter = self.next;
        if subject.thread.futex != 0 {
            let gil = match layout.global_gil {
                0 => target.word(self.interpreter, layout.interpreter_gil),
                global => subject.interpreter.address(global),
            };
            if subject.thread.futex.wrapping_sub(gil) < layout.gil_bytes.into() {
                self.awaited_gil = gil;
            }
        }
        (self.stage, self.next) = (stage::HINTED_THREAD, target.hint(self.hint_key(subject)));
        Step::Other
    }

    #[inline(always)]
    fn leave_interpreter(&mut self, layout: &Layout, target: &mut impl Target) -> Step {
        let is_last = self.interpreter == 0 || self.has_subinterpreters == 0;
        self.next = if is_last { 0 } else { target.word(self.interpreter, layout.interpreter_next) };
        self.stage = stage::INTERPRETER;
        if self.next == 0 { Step::End(self.ending) } else { Step::Other }
    }

    /// The current frame of a state, given its `thread_frame`.
    #[inline(always)]
    fn current_frame(&mut self, layout: &Layout, target: &mut impl Target, pointer: u64) -> u64 {
        self.c_frame = pointer;
        if layout.has_c_frames == 0 { pointer } else { target.word(pointer, layout.c_frame_current) }
    }

    /// A state with no frames does not end the search: a new thread's has its creator's ID at first.
    #[inline(always)]
    fn try_thread(&mut self, subject: Subject, target: &mut impl Target) -> Step {
        let (layout, state, thread) = (subject.interpreter.layout::<Layout>(), self.next, subject.thread);
        let is_read = self.block.load(target, state, layout.thread_id.wrapping_add(8));
        let next = self.block.field(layout.thread_next);
        let is_own = thread.has_id(self.block.field(layout.thread_id)) || thread.owns_any_state != 0 && next == 0;
        if is_own && self.block.field(layout.thread_interpreter) == self.interpreter {
            self.ending = ending::WHOLE;
            let frame = self.current_frame(layout, target, self.block.field(layout.thread_frame));
            if frame != 0 && (layout.dialect < 15 || frame.wrapping_sub(state) >= LARGEST_STATE) {
                if self.stage == stage::LISTED_THREAD {
                    target.set_hint(self.hint_key(subject), state);
                }
                target.add(Entry::thread(state));
                (self.stage, self.next) = (stage::FRAME, frame);
                return Step::Other;
            }
        }
        self.next = match self.stage {
            stage::HINTED_THREAD => target.word(self.interpreter, layout.interpreter_threads),
            _ if is_read => next,
            _ => return Step::End(ending::BROKEN),
        };
        self.stage = stage::LISTED_THREAD;
        Step::Other
    }

    /// From 3.11 a caller mostly lies just below its callee, so one read can serve several frames.
    #[inline(always)]
    fn read_frame(&mut self, layout: &Layout, target: &mut impl Target, frame: u64) -> bool {
        let end = frame.wrapping_add(layout.frame_bytes.into());
        let callee = core::mem::replace(&mut self.last_frame, frame);
        let is_in_run = callee == 0 || callee.wrapping_sub(frame) < WINDOW_BYTES / 2;
        if frame >= self.window_start && end <= self.window_end {
            return true;
        }
        self.window_start = if is_in_run { end.wrapping_sub(WINDOW_BYTES).max(frame & !(PAGE - 1)) } else { frame };
        self.window_end = end;
        target.read(&mut self.window, self.window_start, end.wrapping_sub(self.window_start))
    }

    #[inline(always)]
    fn frame_field(&self, offset: u32) -> u64 {
        let within = self.last_frame.wrapping_sub(self.window_start).wrapping_add(offset.into());
        self.window[(within / 8 % (WINDOW_BYTES / 8)) as usize] >> (offset % 8 * 8)
    }

    /// Differs from that of any earlier code at the same address. The code is in `block`.
    #[inline(always)]
    fn code_id(&mut self, subject: Subject, target: &mut impl Target, code: u64) -> u64 {
        let layout = subject.interpreter.layout::<Layout>();
        let id = mix(subject.thread.process_key, code);
        let version = self.block.field(layout.code_version) as u32;
        // A new interpreter counts from the start again, in the memory that the last one freed.
        if layout.code_version != 0 && version != 0 && self.has_subinterpreters == 0 {
            let first_line = self.block.field(layout.code_first_line) << 32;
            return mix(mix(id, first_line | u64::from(version)), self.block.field(layout.code_name));
        }
        let file = self.block.field(layout.code_file);
        if file != self.file[0] {
            self.file = [file, fingerprint(layout, target, &mut self.string, file, FILE_BYTES)];
        }
        let lines = self.block.field(layout.code_lines) ^ self.block.field(layout.code_first_line) << 32;
        let name = fingerprint(layout, target, &mut self.string, self.block.field(layout.code_name), NAME_BYTES);
        mix(mix(id ^ self.file[1], lines), name)
    }

    #[inline(never)]
    fn describe(&self, layout: &Layout, target: &mut impl Target, id: u64) {
        let mut is_whole = target.add(Entry::code(id, self.block.field(layout.code_first_line) as u32, layout.dialect));
        let mut part = Part::default();
        text(layout, target, self.block.field(layout.code_name), &mut part);
        is_whole &= target.add_whole(part) & (part.detail != 0);
        text(layout, target, self.block.field(layout.code_file), &mut part);
        is_whole &= target.add_whole(part);
        // A bytes object has its length and its hash after the header.
        let lines = self.block.field(layout.code_lines).wrapping_add(layout.object_bytes.into());
        let lines = Part::new(lines.wrapping_add(16), target.word(lines, 0));
        if is_whole & target.add_whole(lines) {
            target.remember(id);
        }
    }

    #[inline(always)]
    fn position(&self, layout: &Layout, target: &mut impl Target, code: u64) -> u32 {
        let position = self.frame_field(layout.frame_position);
        let copy = if layout.frame_copy == 0 { 0 } else { self.frame_field(layout.frame_copy) as u32 };
        let instructions = match (layout.code_instructions, copy) {
            (0, _) => 0,
            (offset, 0) => code.wrapping_add(offset.into()),
            // The array has its length first.
            _ => {
                let copies = target.word(code, layout.code_copies);
                target.word(copies, copy.wrapping_add(1).wrapping_mul(8))
            }
        };
        position.wrapping_sub(instructions) as u32
    }

    #[inline(always)]
    fn add_frame(&mut self, subject: Subject, target: &mut impl Target) -> Step {
        let (layout, frame) = (subject.interpreter.layout::<Layout>(), self.next);
        if !self.read_frame(layout, target, frame) {
            return Step::End(ending::BROKEN);
        }
        self.next = self.frame_field(layout.frame_previous);
        let entry = self.frame_field(layout.frame_entry) as u8;
        if layout.entries == entries::SHIM && entry >= FIRST_SHIM_OWNER {
            target.add(Entry::stack_anchor(frame));
            return Step::Other;
        }
        let code = self.frame_field(layout.frame_code) & !REFERENCE_TAGS;
        if code != self.code[0] {
            self.block.load(target, code, layout.code_bytes);
            if self.block.field(layout.object_bytes.wrapping_sub(8)) != subject.interpreter.address(layout.code_type) {
                return Step::End(ending::BROKEN);
            }
            let id = self.code_id(subject, target, code);
            if !target.knows(id) {
                self.describe(layout, target, id);
            }
            self.code = [code, id];
        }
        let position = self.position(layout, target, code);
        target.add(Entry::frame(self.code[1], position));
        if layout.entries == entries::EVERY_FRAME {
            target.add(Entry::EVALUATOR_ANCHOR);
        } else if layout.entries == entries::FLAG && entry != 0 {
            target.add(Entry::stack_anchor(self.c_frame));
            if self.next != 0 {
                self.c_frame = target.word(self.c_frame, layout.c_frame_previous);
            }
        }
        Step::Frame
    }
}

impl Walker for Python {
    const RUNTIME: u32 = 1;
    type Layout = Layout;

    #[inline(always)]
    fn start(&mut self, Subject { interpreter, .. }: Subject, target: &mut impl Target) {
        (self.stage, self.ending) = (stage::INTERPRETER, ending::NO_THREAD);
        (self.interpreter, self.awaited_gil, self.file[0], self.last_frame, self.window_end) = (0, 0, 0, 0, 0);
        let mut ends = [0u64; 2];
        target.read(&mut ends, interpreter.address(interpreter.layout::<Layout>().first_interpreter), 16);
        let [newest, main] = ends;
        (self.next, self.has_subinterpreters, self.code[0]) = (newest, newest ^ main, NO_CODE);
    }

    #[inline(always)]
    fn step(&mut self, subject: Subject, target: &mut impl Target) -> Step {
        match self.stage {
            stage::FRAME if self.next != 0 => self.add_frame(subject, target),
            _ if self.next == 0 && self.stage != stage::HINTED_THREAD => {
                self.leave_interpreter(subject.interpreter.layout(), target)
            }
            stage::INTERPRETER => self.enter_interpreter(subject, target),
            _ => self.try_thread(subject, target),
        }
    }

    #[inline(always)]
    fn link(&self) -> u64 {
        // The hinted state comes again in the list.
        if self.stage == stage::HINTED_THREAD { 0 } else { self.next }
    }

    #[inline(always)]
    fn start_at_lock_holder(&mut self, subject: Subject, target: &mut impl Target) -> Option<u64> {
        let layout = subject.interpreter.layout::<Layout>();
        let holder = target.word(Some(self.awaited_gil).filter(|&gil| gil != 0)?, layout.gil_holder);
        if subject.thread.has_id(target.word(holder, layout.thread_id)) {
            return Some(0);
        }
        let pointer = target.word(holder, layout.thread_frame);
        self.next = self.current_frame(layout, target, pointer);
        (self.stage, self.ending, self.interpreter, self.window_end) = (stage::FRAME, ending::WHOLE, 0, 0);
        Some(holder)
    }
}

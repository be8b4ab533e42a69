//! Walks a stack in user space, with the same step as the kernel, and the full CFI where that is not enough.

use std::cell::{Cell, RefCell};

use spent_ebpf::arch::{self, Cursor, Rule, Step};
use spent_ebpf::records::{Leaf, MEMORY_PAGE, Unfinished};

use super::Tables;
use super::x86_64::evaluate::{self, Failure, Frame};
use super::x86_64::generated::rule_outside_frame;
use crate::process::{Code, Mapping, Mappings};
use crate::recording::Cut;
use crate::sys::task;

pub trait Stack {
    fn word(&self, address: u64) -> Option<u64>;
    /// Why the last word that was missing was so.
    fn why_missing(&self) -> Cut;
    /// Whether it is known to hold all of the stack.
    fn is_whole(&self) -> bool {
        false
    }
}

/// The copy that the kernel sent.
pub struct CopiedStack<'a> {
    unfinished: &'a Unfinished,
    words: &'a [u64],
    why_missing: Cell<Cut>,
}

impl<'a> CopiedStack<'a> {
    pub fn new(unfinished: &'a Unfinished, words: &'a [u64]) -> Self {
        Self { unfinished, words, why_missing: Cell::new(Cut::UnreadableStack) }
    }
}

impl Stack for CopiedStack<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let &Unfinished { copy_start: start, gap: [gap_start, gap_end], .. } = self.unfinished;
        let is_copied = !(gap_start..gap_end).contains(&address);
        let address = if address >= gap_end { address.wrapping_sub(gap_end.wrapping_sub(gap_start)) } else { address };
        let Some(&word) = self.words.get(address.wrapping_sub(start) as usize / 8).filter(|_| is_copied) else {
            self.why_missing.set(Cut::CopyLimit);
            return None;
        };
        self.why_missing.set(Cut::UnreadableStack);
        let page = address / MEMORY_PAGE - start / MEMORY_PAGE;
        (address.is_multiple_of(8) && self.unfinished.missing_pages >> page & 1 == 0).then_some(word)
    }

    fn why_missing(&self) -> Cut {
        self.why_missing.get()
    }

    fn is_whole(&self) -> bool {
        self.unfinished.capped == 0 && self.unfinished.missing_pages == 0
    }
}

/// The stack of a thread that is not running.
pub struct LiveStack {
    tid: u32,
    page: RefCell<(Option<u64>, Vec<u64>)>,
}

impl LiveStack {
    pub fn new(tid: u32) -> Self {
        Self { tid, page: RefCell::new((None, vec![0; MEMORY_PAGE as usize / 8])) }
    }
}

impl Stack for LiveStack {
    fn word(&self, address: u64) -> Option<u64> {
        let (held, words) = &mut *self.page.borrow_mut();
        let start = address - address % MEMORY_PAGE;
        if *held != Some(start) {
            *held = task::read_memory(self.tid, start, bytemuck::cast_slice_mut(words)).then_some(start);
        }
        held.filter(|_| address.is_multiple_of(8)).map(|_| words[(address - start) as usize / 8])
    }

    fn why_missing(&self) -> Cut {
        Cut::UnreadableStack
    }
}

pub struct Walker<'a> {
    pub tables: &'a mut Tables,
    pub mappings: &'a Mappings,
    /// The rule for generated code at an address.
    pub generated: &'a mut dyn FnMut(u64) -> Rule,
    /// The code from the leaf's pc on, if it is known.
    pub leaf_code: &'a [u8],
    pub max_frames: usize,
}

impl Walker<'_> {
    /// Walks from the leaf, into an empty `frames`.
    pub fn walk(&mut self, leaf: &arch::Registers, stack: &impl Stack, frames: &mut Vec<u64>) -> Result<(), Cut> {
        let result = match self.climb(Frame::leaf(leaf), stack, frames, false) {
            Err(Failure::UnknownRegister) => {
                frames.clear();
                self.climb(Frame::leaf(leaf), stack, frames, true)
            }
            result => result,
        };
        result.map_err(|failure| failure.cut(stack))
    }

    /// Goes on from where the kernel stopped, when the leaf is too far down for the copy to hold.
    pub fn resume(&mut self, cursor: Cursor, stack: &impl Stack, frames: &mut Vec<u64>) -> Result<(), Cut> {
        self.climb(Frame::at(cursor), stack, frames, false).map_err(|failure| match failure {
            Failure::UnknownRegister => Cut::CopyLimit,
            other => other.cut(stack),
        })
    }

    fn climb(
        &mut self,
        mut frame: Frame,
        stack: &impl Stack,
        frames: &mut Vec<u64>,
        all_registers: bool,
    ) -> Result<(), Failure> {
        let mut guessed = false;
        while frames.len() < self.max_frames {
            let address = frame.cursor.address();
            let Some(mapping) = self.mappings.find(address) else {
                if frames.is_empty() {
                    frames.push(address);
                }
                return Err(Failure::Cut(if guessed { Cut::NoUnwindData } else { Cut::UnknownMapping }));
            };
            let rule = match &mapping.code {
                Code::File(file) => self.tables.rule(file, mapping.file_offset(address)),
                Code::Generated => match (self.generated)(address) {
                    Rule::FRAME_POINTER if frames.is_empty() => {
                        rule_outside_frame(self.leaf_code).or(Some(Rule::FRAME_POINTER))
                    }
                    rule => Some(rule),
                },
            };
            frames.push(arch::frame_address(&frame.cursor, rule.unwrap_or(Rule::COMPLEX)));
            let rule = rule.ok_or(Failure::Cut(Cut::UnreadableFile))?;
            guessed = rule == Rule::FRAME_POINTER;
            match step(frame, rule, mapping, stack, all_registers)? {
                Some(caller) => frame = caller,
                None => return Ok(()),
            }
        }
        Err(Failure::Cut(Cut::TooDeep))
    }
}

/// Mends the kernel's walk from a generated leaf by its frame pointer, if that was still the caller's.
pub fn restore_caller(leaf: &Leaf, mappings: &Mappings, frames: &mut Vec<u64>) -> Result<(), Cut> {
    let Some(rule) = rule_outside_frame(&leaf.code).filter(|_| !frames.is_empty()) else { return Ok(()) };
    let mut cursor = leaf.cursor;
    let word = |address: u64| leaf.stack.get(address.wrapping_sub(leaf.cursor.sp) as usize / 8).copied();
    if arch::step(&mut cursor, rule, word) != Step::Caller || mappings.find(cursor.address()).is_none() {
        frames.truncate(1);
        return Err(Cut::NoUnwindData);
    }
    frames.insert(1, cursor.address());
    Ok(())
}

/// The caller, or `None` from the outermost frame.
fn step(
    frame: Frame,
    rule: Rule,
    mapping: &Mapping,
    stack: &impl Stack,
    all_registers: bool,
) -> Result<Option<Frame>, Failure> {
    if (rule == Rule::COMPLEX || all_registers && rule != Rule::OUTERMOST)
        && let Code::File(file) = &mapping.code
        && let Some(binary) = &file.binary
        && let Some(address) = binary.address_of(mapping.file_offset(frame.cursor.address()))
        && let Some(entry) = binary.cfi().entry_at(address)
    {
        return evaluate::step(binary.cfi(), entry, address, &frame, stack);
    }
    let rule = if rule == Rule::CLONE { frame.rule_after_clone()? } else { rule };
    let mut cursor = frame.cursor;
    match arch::step(&mut cursor, rule, |address| stack.word(address)) {
        Step::Caller => Ok(Some(Frame::at(cursor))),
        Step::Outermost => Ok(None),
        Step::Implausible if rule == Rule::FRAME_POINTER => Err(Failure::Cut(Cut::NoUnwindData)),
        Step::Unreadable if rule == Rule::FRAME_POINTER && stack.is_whole() => Err(Failure::Cut(Cut::NoUnwindData)),
        Step::Unreadable => Err(Failure::Unreadable),
        Step::Implausible | Step::NeedsRegisters => Err(Failure::Cut(Cut::BadUnwindData)),
    }
}

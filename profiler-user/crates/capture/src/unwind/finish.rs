//! Walks a stack in user space, with the same step as the kernel, and the full CFI where that is not enough.

use spent_ebpf::arch::{self, Cursor, FRAME_RECORD_BYTES, Registers, Rule, SIGNAL_FAULT_ADDRESS, Step};
use spent_ebpf::records::{Leaf, Unfinished, UserFrame};
use spent_ebpf::runtimes::jit::hotspot::Progress;
use spent_ebpf::runtimes::jit::{self, Note};
use spent_recording::{Address, Truncation};

use super::guesses::{Guess, Verdict};
use super::stack::StackTop;
use super::{GENERATED, Guesses, Stack, Tables, Text};
use crate::arch::dwarf::{self, Failure};
use crate::arch::evaluate::Frame;
use crate::arch::frames;
use crate::process::{Backing, FileId, Mapping};
use crate::runtimes::JitBatch;

const NO_EVIDENCE: Failure = Failure::Truncation(Truncation::NoUnwindData);

/// An address at which stacks end, though its table does not say so.
#[derive(Clone, Copy)]
pub struct Root {
    pub address: u64,
    pub rule: Rule,
}

#[derive(Clone, Copy)]
pub struct WalkedFrame {
    /// Inside its instruction.
    pub address: u64,
    /// The low half of its stack pointer, which is enough to place an interpreter's frames. It may be 0 without one.
    pub sp: u32,
    pub note: Note,
}

pub struct Walker<'a, 'b> {
    pub tables: &'a Tables,
    pub guesses: &'a mut Guesses,
    pub text: Text<'a>,
    pub jit: Option<&'a mut JitBatch<'b>>,
    pub max_frames: usize,
    /// The one that the walk found.
    pub root: Option<Root>,
}

/// A walk in progress.
struct Climb<'a, S> {
    frame: Frame,
    stack: &'a S,
    /// Those of the first frame, if they are known.
    registers: Option<&'a Registers>,
    jit_progress: Progress,
    /// Use the full CFI for every frame, to keep all registers.
    all_registers: bool,
    /// Stop at the frame with this sp, where the kernel's walk takes over.
    until_sp: Option<u64>,
    thread_pointer: u64,
    /// As in [`Guess`].
    sp_is_exact: bool,
    /// The last step rested on a guess, or on the instructions alone.
    was_guess: bool,
    /// The address at which the last step's signal faulted.
    fault_address: Option<u64>,
}

impl<'a, S> Climb<'a, S> {
    fn new(frame: Frame, stack: &'a S, thread_pointer: u64) -> Self {
        let sp_is_exact = frame.cursor.pc_is_return_address == 0;
        Self {
            frame,
            stack,
            registers: None,
            jit_progress: Progress::default(),
            all_registers: false,
            until_sp: None,
            thread_pointer,
            sp_is_exact,
            was_guess: false,
            fault_address: None,
        }
    }
}

fn file_of(mapping: &Mapping) -> FileId {
    mapping.file().map_or(GENERATED, |file| file.id)
}

impl Walker<'_, '_> {
    /// Walks from the leaf, into an empty `frames`.
    pub fn walk(
        &mut self,
        start: &Unfinished,
        stack: &impl Stack,
        frames: &mut Vec<WalkedFrame>,
    ) -> Result<(), Truncation> {
        let from_leaf = || Climb {
            registers: Some(&start.leaf),
            ..Climb::new(Frame::leaf(&start.leaf), stack, start.thread_pointer)
        };
        let mut climb = from_leaf();
        let mut result = self.climb(&mut climb, frames);
        if let Err(Failure::UnknownRegister) = result {
            frames.clear();
            climb = Climb { all_registers: true, ..from_leaf() };
            result = self.climb(&mut climb, frames);
        }
        self.end(result, &climb, frames)
    }

    /// Goes on from where the kernel stopped, when the copy does not hold the frames before that.
    pub fn resume(
        &mut self,
        start: &Unfinished,
        stack: &impl Stack,
        frames: &mut Vec<WalkedFrame>,
    ) -> Result<(), Truncation> {
        let mut climb = Climb::new(Frame::at(start.cursor), stack, start.thread_pointer);
        match self.climb(&mut climb, frames) {
            Err(Failure::UnknownRegister) => Err(Truncation::CopyLimit),
            result => self.end(result, &climb, frames),
        }
    }

    /// Checks the guesses in the kernel's walk, whose addresses are in `frames`. It truncates those at a step with
    /// no evidence, and puts back the callers that a leaf's frame pointer skipped. `next` is where an unfinished
    /// walk goes on.
    pub fn check(
        &mut self,
        walked: &[UserFrame],
        next: Option<u64>,
        leaf: Option<&Leaf>,
        frames: &mut Vec<WalkedFrame>,
    ) -> Result<(), Truncation> {
        let mut sp_is_exact_after = None;
        for (index, frame) in walked.iter().enumerate().filter(|(_, frame)| frame.is_guess()) {
            let return_address = walked.get(index + 1).map(|caller| caller.address() + 1).or(next);
            let sp_is_exact = sp_is_exact_after.is_none_or(|(callee, is_exact)| is_exact || callee + 1 != index);
            let leaves_sp_at_cfa = match (frame.frame_pointer_guess(), leaf.filter(|_| index == 0), return_address) {
                // The last frame of a walk that is too deep.
                (.., None) => Some(true),
                (None, _, Some(return_address)) => {
                    self.guesses.may_be_own_return_address(&mut self.text, self.tables, return_address).then_some(true)
                }
                (Some(_), Some(leaf), Some(return_address)) => self.check_leaf(leaf, return_address, frames),
                (Some(cursor), None, _) => self.check_caller(cursor, sp_is_exact),
            };
            let Some(leaves_sp_at_cfa) = leaves_sp_at_cfa else {
                frames.truncate(frames.len() - (walked.len() - 1 - index));
                return Err(Truncation::NoUnwindData);
            };
            sp_is_exact_after = Some((index, leaves_sp_at_cfa));
        }
        Ok(())
    }

    /// If the frame pointer was right, returns whether the caller's sp is exact.
    fn check_caller(&mut self, cursor: Cursor, sp_is_exact: bool) -> Option<bool> {
        let file = file_of(self.text.mapping_at(cursor.address())?);
        let nothing = StackTop { leaf: None, return_address: 0 };
        let verdict = self.guesses.judge(Guess { file, cursor, sp_is_exact }, &mut self.text, self.tables, &nothing)?;
        (verdict.rule == Rule::FRAME_POINTER).then_some(verdict.leaves_sp_at_cfa)
    }

    /// Walks the top of the stack up to the frame that the frame pointer led to, and adds the frames between.
    fn check_leaf(&mut self, leaf: &Leaf, return_address: u64, frames: &mut Vec<WalkedFrame>) -> Option<bool> {
        let (top, joint) =
            (StackTop { leaf: Some(leaf), return_address }, leaf.cursor.fp.wrapping_add(FRAME_RECORD_BYTES));
        let mut climb = Climb { until_sp: Some(joint), ..Climb::new(Frame::at(leaf.cursor), &top, 0) };
        let mut found = Vec::new();
        if self.climb(&mut climb, &mut found).is_err() || climb.frame.cursor.sp != joint {
            self.guesses.refute(file_of(self.text.mapping_at(leaf.cursor.pc)?));
            return None;
        }
        frames.splice(..1, found);
        Some(climb.sp_is_exact)
    }

    fn end(
        &mut self,
        result: Result<(), Failure>,
        climb: &Climb<impl Stack>,
        frames: &mut [WalkedFrame],
    ) -> Result<(), Truncation> {
        match result {
            Ok(()) => Ok(()),
            Err(Failure::NoReturnAddress) => self.end_without_return_address(frames),
            Err(Failure::Truncation(Truncation::TooDeep)) => Err(Truncation::TooDeep),
            Err(_) if self.ends_at_root(frames, Some(climb.frame.cursor.fp)) => Ok(()),
            Err(failure) => Err(failure.truncation(climb.stack)),
        }
    }

    fn climb(&mut self, climb: &mut Climb<impl Stack>, frames: &mut Vec<WalkedFrame>) -> Result<(), Failure> {
        while climb.until_sp != Some(climb.frame.cursor.sp) {
            if frames.len() >= self.max_frames {
                return Err(Failure::Truncation(Truncation::TooDeep));
            }
            let cursor = climb.frame.cursor;
            let (address, sp, note) = (cursor.address(), cursor.sp as u32, Note::default());
            if self.step_in_runtime(climb, frames)? {
                continue;
            }
            let mapping = self.text.mapping_at(address);
            let rule = match mapping {
                Some(mapping @ Mapping { backing: Backing::File(file), .. }) => {
                    self.tables.rule(file, mapping.file_offset(Address(address)))
                }
                Some(_) => Some(self.guesses.generated_rule(self.text.process, self.text.tid, address)),
                // A call to a bad address faults before anything else is pushed.
                None if cursor.called_null() || climb.fault_address == Some(cursor.pc) => Some(Rule::LEAF),
                None => {
                    frames.extend(frames.is_empty().then_some(WalkedFrame { address, sp, note }));
                    return Err(Failure::Truncation(if climb.was_guess {
                        Truncation::NoUnwindData
                    } else {
                        Truncation::UnknownMapping
                    }));
                }
            };
            frames.push(WalkedFrame { address: arch::frame_address(&cursor, rule.unwrap_or(Rule::COMPLEX)), sp, note });
            let rule = rule.ok_or(Failure::Truncation(Truncation::UnreadableFile))?;
            let caller = match mapping.filter(|_| rule.is_guess()) {
                // A runtime's rule does not hold in its compiler's stubs, nor if that was told to keep frame pointers.
                Some(mapping) if mapping.file().is_none() && rule != Rule::FRAME_POINTER => self
                    .step_by_guess(climb, rule, mapping)
                    .or_else(|_| self.step_by_guess(climb, Rule::FRAME_POINTER, mapping))?,
                Some(mapping) => self.step_by_guess(climb, rule, mapping)?,
                None => {
                    let Some(caller) = self.step(climb, rule)? else { return Ok(()) };
                    climb.sp_is_exact = true;
                    caller
                }
            };
            let signal_frame = Some(cursor.sp).filter(|_| rule == Rule::SIGNAL);
            climb.fault_address = signal_frame.and_then(|at| climb.stack.word(at.wrapping_add(SIGNAL_FAULT_ADDRESS)));
            (climb.frame, climb.was_guess) = (caller, rule.is_guess());
        }
        Ok(())
    }

    /// Returns false if the frame is not a JIT runtime's.
    fn step_in_runtime(
        &mut self,
        climb: &mut Climb<impl Stack>,
        frames: &mut Vec<WalkedFrame>,
    ) -> Result<bool, Failure> {
        let cursor = climb.frame.cursor;
        let Some(jit) = self.jit.as_deref_mut() else { return Ok(false) };
        if jit.code_around(Address(cursor.address())).is_none() {
            return Ok(false);
        }
        let registers = climb.registers.filter(|_| frames.is_empty()).copied().unwrap_or_default();
        let note = frames.last().map(|callee| callee.note).unwrap_or_default();
        let mut frame = jit::Frame { cursor, note, callee: 0, progress: climb.jit_progress, registers };
        frame.enter(&cursor);
        let result = jit.step(&mut frame, climb.stack);
        frames.push(WalkedFrame { address: cursor.address(), sp: cursor.sp as u32, note: frame.note });
        result.map_err(Failure::Truncation)?;
        climb.jit_progress = frame.progress;
        (climb.frame, climb.was_guess, climb.sp_is_exact) = (Frame::at(frame.cursor), false, true);
        Ok(true)
    }

    fn step_by_guess(
        &mut self,
        climb: &mut Climb<impl Stack>,
        rule: Rule,
        mapping: &Mapping,
    ) -> Result<Frame, Failure> {
        let (mut cursor, stack) = (climb.frame.cursor, climb.stack);
        let verdict = if rule == Rule::FRAME_POINTER {
            let guess = Guess { file: file_of(mapping), cursor, sp_is_exact: climb.sp_is_exact };
            self.guesses.judge(guess, &mut self.text, self.tables, stack).ok_or(NO_EVIDENCE)?
        } else {
            Verdict { rule, leaves_sp_at_cfa: true, is_doubtful: true }
        };
        match arch::step(&mut cursor, verdict.rule, |address| stack.word(address)) {
            Step::Caller => {}
            Step::Unreadable if !stack.is_whole() => return Err(Failure::Unreadable),
            _ => return Err(NO_EVIDENCE),
        }
        // An interpreter may push a return address that follows no call, so a sure step is not held to that.
        let is_credible = match (verdict.is_doubtful, verdict.rule.is_guess()) {
            (false, _) => true,
            (true, false) => self.guesses.may_be_return_address(&mut self.text, cursor.pc),
            (true, true) => self.guesses.may_be_own_return_address(&mut self.text, self.tables, cursor.pc),
        };
        climb.sp_is_exact = verdict.leaves_sp_at_cfa;
        if climb.sp_is_exact {
            frames::confirm_sp(&mut cursor);
        }
        is_credible.then(|| Frame::at(cursor)).ok_or(NO_EVIDENCE)
    }

    /// The caller, or `None` from the outermost frame.
    fn step(&self, climb: &Climb<impl Stack>, rule: Rule) -> Result<Option<Frame>, Failure> {
        let Climb { frame, stack, all_registers, .. } = climb;
        let cursor = frame.cursor;
        if (rule == Rule::COMPLEX || *all_registers && rule != Rule::OUTERMOST)
            && let Some((file, offset)) = self.text.file_at(cursor.address())
            && let Some(caller) = self.tables.with_cfi(file, offset, |_, cfi, entry, address| {
                dwarf::with_row(cfi, entry, address, |row| frame.step_by_cfi(row, *stack))
            })
        {
            return caller;
        }
        frame.step_by_rule(rule, *stack, climb.thread_pointer, *all_registers)
    }
}

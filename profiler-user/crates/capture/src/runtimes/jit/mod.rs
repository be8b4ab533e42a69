//! Runtimes whose code runs on the native stack.
//!
//! The walk leaves a note for each of their frames. It holds addresses in the process, from which a worker reads the
//! functions and lines a moment later. See [`cache`] for how it knows that those are still the same.

pub mod cache;
pub mod inlining;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use spent_ebpf::records::{Collections, Leaf};
use spent_ebpf::runtimes::jit::{Frame, Machine, Note, Site, Unwinder, flag, kind};
use spent_ebpf::runtimes::{Layout, Memory};
use spent_recording::{Address, MonotonicTime, Runtime as RuntimeId, Truncation};
use spent_sys::task::monotonic_now;

use super::ProcessMemory;
use crate::process::Process;
use crate::stack::{RawFrame, UserStack};
use crate::unwind::{Stack, WalkedFrame};

/// What all processes that map one file share.
pub trait JitBuild: Send + Sync {
    /// `bias` is what the process adds to the file's link-time addresses.
    fn start(self: Arc<Self>, bias: u64) -> Box<dyn Jit>;
}

/// A runtime in one process, and all that has been read of it.
pub trait Jit: Send {
    /// The stretch of the runtime's code that holds an address, if any does.
    fn code_around(&mut self, address: Address, reader: &mut Reader) -> Option<Range<Address>>;

    /// For its unwinder in the kernel, if its file does not tell. `None` until the runtime has started.
    fn layout(&self) -> Option<Layout> {
        None
    }

    /// Runs its unwinder in user space.
    fn step(&self, frame: &mut Frame, machine: &mut LateMachine) -> bool;

    /// Adds the functions that a frame runs, the innermost first.
    fn add_functions(&mut self, frame: NotedFrame, reader: &mut Reader, to: &mut Vec<RawFrame>) -> Naming;

    /// Gets the state of the garbage collector at the time of each stack, in their order.
    fn note_collections(&mut self, _: Collections, _: MonotonicTime) {}

    /// What a thread has waited for since `start`, if the runtime can tell better than the futex's address does.
    fn wait_object(&self, _start: MonotonicTime, _: &[WalkedFrame], _: &[RawFrame]) -> Option<&'static str> {
        None
    }

    /// Why it cannot be read, for a warning.
    fn trouble(&self) -> Option<&str> {
        None
    }

    /// Drops what has not been used since the last call.
    fn forget_unused(&mut self);
}

#[derive(Clone, Copy)]
pub struct NotedFrame<'a> {
    /// Inside its instruction.
    pub address: Address,
    pub note: Note,
    pub time: MonotonicTime,
    /// For the innermost frame.
    pub leaf: Option<&'a Leaf>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Naming {
    /// The functions stand for the frame.
    Replaced,
    /// The frame keeps the name that its address has, and the functions are its callers.
    Kept,
    /// Its code was freed or moved before it could be read, or its process ended.
    Gone,
}

/// The process, for one batch of its stacks.
pub struct Reader<'a> {
    pub process: &'a Process,
    pub memory: ProcessMemory,
    /// After every stack of the batch was taken, and before anything was read.
    pub began: MonotonicTime,
}

pub struct JitBatch<'a> {
    pub jit: &'a mut dyn Jit,
    pub reader: Reader<'a>,
    /// Those of the stack that is being walked.
    pub saved_words: Vec<[u64; 2]>,
    runtime: RuntimeId,
}

/// A stack that was taken earlier, in the process as it is now.
pub struct LateMachine<'a> {
    stack: &'a dyn Stack,
    memory: &'a mut ProcessMemory,
    saved_words: &'a [[u64; 2]],
    lacks_stack: bool,
    has_read_late: bool,
}

impl Memory for LateMachine<'_> {
    fn read<T: Pod>(&mut self, to: &mut T, address: u64, bytes: u64) -> bool {
        self.has_read_late = true;
        self.memory.read(to, address, bytes)
    }

    fn word(&mut self, base: u64, offset: u32) -> u64 {
        let saved = self.saved_words.iter().find(|[address, _]| *address == base.wrapping_add(offset.into()));
        self.has_read_late |= saved.is_none();
        saved.map_or_else(|| self.memory.word(base, offset), |&[_, word]| word)
    }
}

impl Machine for LateMachine<'_> {
    fn stack(&mut self, address: u64) -> u64 {
        let word = self.stack.word(address);
        self.lacks_stack |= word.is_none() && !self.stack.is_whole();
        word.unwrap_or(0)
    }

    fn cached(&mut self, _: u64, _: &mut Site) -> bool {
        false
    }

    fn cache(&mut self, _: u64, _: &Site) {}

    fn bypass_cache(&mut self) {}

    fn announce(&mut self, _: u64) {}
}

impl LateMachine<'_> {
    pub fn step<U: Unwinder>(&mut self, layout: &U::Layout, frame: &mut Frame) -> bool {
        U::zeroed().step(layout, frame, self)
    }
}

impl<'a> JitBatch<'a> {
    /// `None` if the process has no such runtime. `state` lasts from one batch to the next.
    pub fn new(process: &'a Process, state: &'a mut Option<Box<dyn Jit>>) -> Option<Self> {
        let interpreter = process.interpreter.as_ref()?;
        let build = interpreter.build.jit.as_ref()?;
        let jit = state.get_or_insert_with(|| build.clone().start(interpreter.bias)).as_mut();
        let reader = Reader { process, memory: ProcessMemory::default(), began: monotonic_now() };
        Some(Self { jit, reader, saved_words: Vec::new(), runtime: interpreter.build.runtime() })
    }

    pub fn code_around(&mut self, address: Address) -> Option<Range<Address>> {
        self.jit.code_around(address, &mut self.reader)
    }

    pub fn step(&mut self, frame: &mut Frame, stack: &dyn Stack) -> Result<(), Truncation> {
        let (memory, saved_words) = (&mut self.reader.memory, &self.saved_words);
        let mut machine = LateMachine { stack, memory, saved_words, lacks_stack: false, has_read_late: false };
        let is_left = self.jit.step(frame, &mut machine);
        frame.note.flags |= if machine.has_read_late { flag::IS_LATE } else { 0 };
        match (is_left, machine.lacks_stack) {
            (true, _) => Ok(()),
            (false, true) => Err(stack.why_missing()),
            (false, false) => Err(Truncation::BrokenChain),
        }
    }

    /// `by_address` gives the frame for code that the runtime has no better name for.
    pub fn stack(
        &mut self,
        walked: &[WalkedFrame],
        (time, leaf): (MonotonicTime, Option<&Leaf>),
        mut by_address: impl FnMut(Address) -> RawFrame,
    ) -> UserStack {
        let mut stack = UserStack::default();
        for (index, &WalkedFrame { address, note, .. }) in walked.iter().enumerate() {
            let frame = NotedFrame { address: Address(address), note, time, leaf: leaf.filter(|_| index == 0) };
            let at = stack.frames.len();
            let naming = match note.kind {
                kind::NATIVE => Naming::Kept,
                _ => self.jit.add_functions(frame, &mut self.reader, &mut stack.frames),
            };
            match naming {
                Naming::Replaced => {}
                Naming::Kept => stack.frames.insert(at, by_address(frame.address)),
                Naming::Gone => {
                    stack.frames.insert(at, RawFrame::Stub(self.runtime, "[unknown function]".into()));
                    stack.truncation = Some(Truncation::CodeGone);
                }
            }
        }
        stack
    }
}

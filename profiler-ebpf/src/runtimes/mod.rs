//! Walks the chain of frames that an interpreter keeps beside the native stack.
//!
//! Each runtime has a [`Walker`], which is a step over a [`Target`]. The kernel runs it on samples and waits, and user
//! space on threads that are stuck. All that it reads is the process's to choose, so nothing is trusted.
//!
//! The runtimes in [`jit`] keep no such chain.

pub mod chain;
pub mod go;
pub mod jit;
pub mod php;
pub mod python;
pub mod ruby;
mod target;

use bytemuck::{Pod, Zeroable};
use chain::{Entry, ending};
pub use target::{Memory, Target};

/// How many runtimes there can be.
pub const MAX_RUNTIMES: usize = 8;
/// These have a [`jit::Unwinder`], and the others a [`Walker`].
pub const JIT_RUNTIMES: core::ops::Range<u32> = 4..6;
/// The steps that a walk may spend on finding its thread.
pub const SEARCH_STEPS: u32 = 4096;

/// A runtime in one process.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Interpreter {
    /// Chains carry it, so that user space can tell one that was read with an earlier program's addresses.
    pub id: u64,
    /// What is added to the link-time addresses of the runtime's file.
    pub bias: u64,
    /// A [`Walker::RUNTIME`].
    pub runtime: u64,
    /// Starts with that walker's [`Walker::Layout`].
    pub layout: Layout,
}

pub type Layout = [u64; 34];

impl Interpreter {
    #[inline(always)]
    pub fn layout<L: Pod>(&self) -> &L {
        const { assert!(size_of::<L>() <= size_of::<Layout>() && align_of::<L>() <= align_of::<Layout>()) };
        // SAFETY: it fits, and any bytes are valid. A checked cast could panic, which the verifier would refuse.
        unsafe { &*self.layout.as_ptr().cast() }
    }

    #[inline(always)]
    fn address(&self, linked: u32) -> u64 {
        self.bias.wrapping_add(linked.into())
    }
}

/// The thread whose chain is wanted.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Thread {
    /// Differs for each process, since an address means something only in its own.
    pub process_key: u64,
    pub pointer: u64,
    /// Not 0 if `pointer` may be out of date and the process has no other thread.
    pub owns_any_state: u64,
    /// The futex that it waits for, or 0.
    pub futex: u64,
    /// See [`crate::arch::SavedRegisters::pinned`].
    pub pinned_registers: [u64; 2],
    pub stack_pointer: u64,
}

impl Thread {
    /// A pthread's ID is the address of its control block, which ends at or near the thread pointer.
    #[inline(always)]
    fn has_id(&self, id: u64) -> bool {
        self.pointer.wrapping_sub(id) < 4096
    }
}

/// What a walk starts from.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub interpreter: &'a Interpreter,
    pub thread: &'a Thread,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    /// It added a frame.
    Frame,
    /// It added none, and goes on.
    Other,
    /// With one of [`ending`].
    End(u32),
}

/// The state of one walk. It lives in a map, and holds whatever the last walk left there until it is started.
pub trait Walker: Pod {
    /// Its place in the kernel's arrays of programs. A recording has the same number.
    const RUNTIME: u32;
    /// Where one build of the runtime keeps things.
    type Layout: Pod;

    fn start(&mut self, subject: Subject, target: &mut impl Target);

    fn step(&mut self, subject: Subject, target: &mut impl Target) -> Step;

    /// What the next step reads. If it comes round again, the chain has a cycle.
    fn link(&self) -> u64;

    /// After the walk: if the thread's futex is the runtime's global lock, returns the state of the thread that
    /// holds it, and starts a walk of that one. The state is 0 if it is not known.
    #[inline(always)]
    fn start_at_lock_holder(&mut self, _: Subject, _: &mut impl Target) -> Option<u64> {
        None
    }
}

/// A [`Walker`] with the limits that every walk has. Call [`Walk::advance`] until it says no, and then [`Walk::end`].
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Walk<W> {
    steps: u32,
    frames_left: u32,
    ending: u32,
    /// The link at the last step whose number is a power of two.
    earlier_link: u64,
    walker: W,
}

impl<W: Walker> Walk<W> {
    #[inline(always)]
    fn reset(&mut self, max_frames: u32) {
        (self.steps, self.frames_left, self.ending, self.earlier_link) = (0, max_frames, ending::BROKEN, 0);
    }

    #[inline(always)]
    pub fn start(&mut self, max_frames: u32, subject: Subject, target: &mut impl Target) {
        self.reset(max_frames);
        target.add(Entry::interpreter(subject.interpreter.id, W::RUNTIME));
        self.walker.start(subject, target);
    }

    /// Returns whether there is a second chain to walk.
    #[inline(always)]
    pub fn start_at_lock_holder(&mut self, max_frames: u32, subject: Subject, target: &mut impl Target) -> bool {
        let Some(holder) = self.walker.start_at_lock_holder(subject, target) else { return false };
        self.reset(max_frames);
        target.add(Entry::lock_wait(holder)) && holder != 0
    }

    #[inline(always)]
    pub fn advance(&mut self, subject: Subject, target: &mut impl Target) -> bool {
        match self.walker.step(subject, target) {
            Step::End(ending) => return self.stop(ending),
            Step::Frame if self.frames_left == 0 => return self.stop(ending::TOO_DEEP),
            Step::Frame => self.frames_left -= 1,
            Step::Other => {}
        }
        let link = self.walker.link();
        if link != 0 && link == self.earlier_link {
            return self.stop(ending::CYCLIC);
        }
        if self.steps & self.steps.wrapping_add(1) == 0 {
            self.earlier_link = link;
        }
        self.steps = self.steps.wrapping_add(1);
        true
    }

    #[inline(always)]
    fn stop(&mut self, ending: u32) -> bool {
        self.ending = ending;
        false
    }

    #[inline(always)]
    pub fn end(&self, target: &mut impl Target) {
        let unreadable = target.last_unreadable();
        target.add(Entry::end(self.ending, unreadable));
    }
}

/// Adds a word to a hash.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

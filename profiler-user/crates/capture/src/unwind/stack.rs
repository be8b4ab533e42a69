//! Where a walk in user space reads the stack.

use std::cell::{Cell, RefCell};

use spent_ebpf::records::{Leaf, MEMORY_PAGE, Unfinished};
use spent_recording::{Address, Tid, Truncation};
use spent_sys::task;

/// Offsets from the frame pointer.
const SAVED_FP: u64 = 0;
const SAVED_RETURN_ADDRESS: u64 = 8;

pub trait Stack {
    fn word(&self, address: u64) -> Option<u64>;
    /// Why the last word that was missing was so.
    fn why_missing(&self) -> Truncation;
    /// Whether it is known to hold all of the stack.
    fn is_whole(&self) -> bool {
        false
    }
}

/// The copy that the kernel sent.
pub struct CopiedStack<'a> {
    unfinished: &'a Unfinished,
    words: &'a [u64],
    why_missing: Cell<Truncation>,
}

impl<'a> CopiedStack<'a> {
    pub fn new(unfinished: &'a Unfinished, words: &'a [u64]) -> Self {
        Self { unfinished, words, why_missing: Cell::new(Truncation::UnreadableStack) }
    }
}

impl Stack for CopiedStack<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let &Unfinished { copy_start: start, gap: [gap_start, gap_end], .. } = self.unfinished;
        let is_copied = !(gap_start..gap_end).contains(&address);
        let address = if address >= gap_end { address.wrapping_sub(gap_end.wrapping_sub(gap_start)) } else { address };
        let Some(&word) = self.words.get(address.wrapping_sub(start) as usize / 8).filter(|_| is_copied) else {
            let was_unreadable = self.words.is_empty() && self.unfinished.missing_pages != 0;
            self.why_missing.set(if was_unreadable { Truncation::UnreadableStack } else { Truncation::CopyLimit });
            return None;
        };
        self.why_missing.set(Truncation::UnreadableStack);
        let page = address / MEMORY_PAGE - start / MEMORY_PAGE;
        (address.is_multiple_of(8) && self.unfinished.missing_pages >> page & 1 == 0).then_some(word)
    }

    fn why_missing(&self) -> Truncation {
        self.why_missing.get()
    }

    fn is_whole(&self) -> bool {
        self.unfinished.capped == 0 && self.unfinished.missing_pages == 0
    }
}

/// The stack of a thread that is not running.
pub struct LiveStack {
    tid: Tid,
    page: RefCell<(Option<u64>, Vec<u64>)>,
}

impl LiveStack {
    pub fn new(tid: Tid) -> Self {
        Self { tid, page: RefCell::new((None, vec![0; MEMORY_PAGE as usize / 8])) }
    }
}

impl Stack for LiveStack {
    fn word(&self, address: u64) -> Option<u64> {
        let (held, words) = &mut *self.page.borrow_mut();
        let start = address - address % MEMORY_PAGE;
        if *held != Some(start) {
            *held = task::read_memory(self.tid, Address(start), bytemuck::cast_slice_mut(words)).then_some(start);
        }
        held.filter(|_| address.is_multiple_of(8)).map(|_| words[(address - start) as usize / 8])
    }

    fn why_missing(&self) -> Truncation {
        Truncation::UnreadableStack
    }
}

/// All that is known of a stack that the kernel walked: its top, and what the leaf's frame pointer led to.
pub struct StackTop<'a> {
    pub leaf: Option<&'a Leaf>,
    pub return_address: u64,
}

impl Stack for StackTop<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let Leaf { cursor, stack, .. } = self.leaf?;
        match address.wrapping_sub(cursor.fp) {
            // The kernel has gone on from the saved frame pointer, so its value no longer matters.
            SAVED_FP => Some(0),
            SAVED_RETURN_ADDRESS => Some(self.return_address),
            _ => stack.get(address.wrapping_sub(cursor.sp) as usize / 8).copied(),
        }
    }

    fn why_missing(&self) -> Truncation {
        Truncation::NoUnwindData
    }
}

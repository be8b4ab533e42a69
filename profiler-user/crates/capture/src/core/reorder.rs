//! Puts the records back in order, which the processes' queues finish at their own pace.
//!
//! The order matters: a wait is joined to the waker that came before it, and a checkpoint covers all before it.

use std::collections::VecDeque;
use std::sync::Arc;

use spent_ebpf::timeline::Gap;
use spent_recording::{MonotonicTime, WakerKind};

use super::Checkpoint;
use super::kernel_frames::KernelStack;
use crate::process::{Description, Life, ProcessKey};
use crate::record::Record;
use crate::runtimes::go::Look;
use crate::stack::UserStack;

const MAX_BYTES: usize = 128 << 20;
/// What a record takes, roughly, without its user frames.
const BYTES_PER_SLOT: usize = 512;

pub enum Entry {
    Record(Box<RecordEntry>),
    Gaps(Vec<Gap>),
    Parked(Box<Parked>),
    /// A process to write though it may have no sample, and one whose entry came too early to have its arguments.
    Run {
        process: Option<Arc<Description>>,
        supersedes: Option<Arc<Life>>,
    },
    /// No later record is of this process, some of whose generated code has no name.
    Forgotten(ProcessKey),
    Settled,
    Checkpoint(Box<Checkpoint>),
}

/// A look at a process's goroutines, which stands for the time since the one before.
pub struct Parked {
    pub process: Arc<Description>,
    pub since: MonotonicTime,
    pub look: Look,
}

/// A record, and what the stages find out about it.
pub struct RecordEntry {
    pub record: Record,
    pub kernel: KernelStack,
    pub waker_kind: WakerKind,
    /// The kernel left the rest of the walk to user space.
    pub was_unfinished: bool,
    /// Absent if no task is behind the record.
    pub process: Option<Arc<Description>>,
    /// Absent if the kernel took none.
    pub user: Option<UserStack>,
    /// The name of the futex that it waits for.
    pub lock: Option<Arc<str>>,
}

/// A place in the order. It holds up all later ones until it is filled.
#[derive(Debug)]
#[must_use]
pub struct Slot(u64);

#[derive(Default)]
pub struct ReorderBuffer {
    slots: VecDeque<Option<Entry>>,
    /// The number of the first slot.
    first: u64,
    stack_bytes: usize,
}

impl Entry {
    pub const NOTHING: Self = Self::Run { process: None, supersedes: None };

    fn stack_bytes(&self) -> usize {
        match self {
            Self::Record(entry) => entry.user.as_ref().map_or(0, |stack| size_of_val(&stack.frames[..])),
            Self::Gaps(gaps) => size_of_val(&gaps[..]),
            Self::Parked(it) => it.look.groups.iter().map(|group| size_of_val(&group.stack.frames[..])).sum(),
            _ => 0,
        }
    }
}

impl ReorderBuffer {
    pub fn reserve(&mut self) -> Slot {
        self.slots.push_back(None);
        Slot(self.first + self.slots.len() as u64 - 1)
    }

    pub fn fill(&mut self, slot: Slot, entry: Entry) {
        self.stack_bytes += entry.stack_bytes();
        self.slots[(slot.0 - self.first) as usize] = Some(entry);
    }

    pub fn push(&mut self, entry: Entry) {
        let slot = self.reserve();
        self.fill(slot, entry);
    }

    /// The next in order, if it is ready.
    pub fn pop(&mut self) -> Option<Entry> {
        let entry = self.slots.pop_front_if(|slot| slot.is_some())??;
        self.first += 1;
        self.stack_bytes -= entry.stack_bytes();
        Some(entry)
    }

    pub fn is_full(&self) -> bool {
        self.slots.len() * BYTES_PER_SLOT + self.stack_bytes > MAX_BYTES
    }
}

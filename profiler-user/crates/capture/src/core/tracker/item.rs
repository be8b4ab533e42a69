//! What waits in a process's queue.

use std::sync::Arc;

use spent_ebpf::exec::Exec;
use spent_recording::{MonotonicTime, Pid, Tid};
use spent_sys::procfs::MappedRange;

use super::tracked::Tracked;
use crate::core::reorder::{RecordEntry, Slot};
use crate::process::Backing;
use crate::request::NewMapping;

pub enum Item {
    /// It needs the process's description, and may need a user stack and the name of a lock.
    Record(Slot, Box<RecordEntry>),
    /// Scan the process, unless it is known.
    Track(MonotonicTime),
    /// Start with an empty process, whose exec is to come.
    Expect,
    Scan {
        time: MonotonicTime,
        is_first: bool,
    },
    /// Its file has yet to be opened.
    Mapped(Box<NewMapping>),
    /// `None` if it turned out to hold no code.
    Opened(Box<NewMapping>, Option<Backing>),
    ThreadStarted(Tid),
    /// `run` is there if the process counts as a run of its command, should this be its last thread.
    Exited {
        tid: Tid,
        time: MonotonicTime,
        run: Option<Slot>,
    },
    /// In the parent's queue.
    Forked {
        child: Pid,
        time: MonotonicTime,
    },
    /// In the child's queue, until the parent's turns it into [`Item::Born`].
    AwaitBirth(MonotonicTime),
    /// `copy` is absent if the parent is not tracked.
    Born {
        parent: Pid,
        time: MonotonicTime,
        copy: Option<Box<Child>>,
    },
    /// The start of an exec, with its record if that has come already.
    Executed {
        comm: String,
        time: MonotonicTime,
        record: Option<Arc<Exec>>,
    },
    /// The end of an exec.
    ExecRecord {
        slot: Slot,
        exec: Arc<Exec>,
        counts_as_run: bool,
    },
    /// Write the process if it `counts`. If it `supersedes`, an entry that it already has lacks its arguments.
    Run {
        slot: Slot,
        counts: bool,
        supersedes: bool,
    },
    /// At its goroutines. The time is when that was due.
    Look(Slot, MonotonicTime),
    Tidy {
        time: MonotonicTime,
        forgets_code: bool,
    },
}

pub struct Child {
    pub tracked: Tracked,
    /// The parent's mappings were not known.
    pub needs_scan: bool,
}

impl Item {
    pub fn mapped(tid: Tid, range: MappedRange, time: MonotonicTime) -> Self {
        let backing = (range.is_anonymous() && !range.is_vdso()).then(|| Backing::generated(&range));
        let mapping = Box::new(NewMapping { tid, range, time });
        if backing.is_some() { Self::Opened(mapping, backing) } else { Self::Mapped(mapping) }
    }

    /// Whether the items after it may be of another program, with another root.
    pub(super) fn replaces_process(&self) -> bool {
        matches!(self, Self::Expect | Self::AwaitBirth(_) | Self::Born { .. } | Self::Executed { .. })
    }
}

//! What the core asks of the workers, and what they reply.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashSet;
use spent_ebpf::exec::Exec;
use spent_recording::{Address, FrameId, MonotonicTime, Pid, Tid};
use spent_symbols::LateNames;
use spent_sys::files::Root;
use spent_sys::identity::Identity;
use spent_sys::procfs::MappedRange;

use crate::process::{Backing, Cgroup, CommandLine, Description, FileId, Life, MappedFile, Mapping, Process};
use crate::record::{KernelWalk, Task};
use crate::runtimes::Jit;
use crate::runtimes::go::Look;
use crate::stack::{JitSource, UserStack};
use crate::unwind::Published;

pub enum Request {
    /// The process's queue waits for the answer, so each PID has one question open at most.
    Process(Process, Question),
    /// Close the files that nothing maps any more, and drop their tables.
    Tidy(MonotonicTime),
    /// Give the kernel the whole unwind table of a file. There is no reply.
    LoadTable(Arc<MappedFile>),
    /// There is no reply: the names are left in the lookup.
    LateNames(Arc<LateLookup>),
}

pub enum Reply {
    Process(Pid, Answer),
    /// The open files that have been deleted, and whose space only closing frees.
    Tidied(FxHashSet<FileId>),
}

pub enum Question {
    /// Read all that /proc has. Only a later scan looks for an exec that was missed.
    Scan {
        time: MonotonicTime,
        is_first: bool,
    },
    /// Find the root and the cgroup after an exec if `is_new`, and make sense of its record if that is here.
    Exec {
        is_new: bool,
        record: Option<Arc<Exec>>,
    },
    /// Open the files of these mappings.
    Open(Vec<NewMapping>),
    /// Tell which parts of anonymous memory are generated code, and not a copy of the file that was there.
    FindGenerated(NewMapping),
    /// `thread_name` stands in for a process that has no name. If `is_new_exec`, what was read at the exec holds.
    Describe {
        thread_name: String,
        is_new_exec: bool,
    },
    Unwind(Vec<StackQuestion>, Box<UnwindState>),
    /// List the addresses that still hold code.
    ListCode(Tid),
    /// Whether the process is still freeing its memory, though its exit has been reported.
    IsExiting,
    /// Look at its goroutines, through this thread.
    Look(Tid),
}

pub enum Answer {
    Scanned(Box<Scan>),
    /// The scan found a program with this name, whose exec was missed.
    MissedExec {
        comm: String,
        time: MonotonicTime,
    },
    Exec(ExecFacts),
    /// For each mapping. `None` for a jitdump, which holds no code.
    Opened(Vec<Option<Backing>>),
    Generated(Vec<Mapping>),
    Described(Description),
    Unwound(Unwound),
    /// In order, and empty if /proc could not be read.
    Code {
        ranges: Vec<Range<Address>>,
        read_at: MonotonicTime,
    },
    IsExiting(bool),
    Looked(Option<Look>),
}

#[derive(Clone)]
pub struct NewMapping {
    pub tid: Tid,
    pub range: MappedRange,
    pub time: MonotonicTime,
}

pub struct Scan {
    pub time: MonotonicTime,
    /// Empty if the process has ended.
    pub threads: FxHashSet<Tid>,
    /// The process as it was asked about, brought up to date in all but its mappings.
    pub process: Process,
    /// To be inserted in this order.
    pub mappings: Vec<Mapping>,
    /// It was forked unseen, and its generated code may be its parent's.
    pub shares_parents_code: bool,
}

/// Each is absent if nothing new was learned of it.
#[derive(Default)]
pub struct ExecFacts {
    pub root: Option<Root>,
    pub cgroup: Option<Arc<Cgroup>>,
    pub user: Option<Identity>,
    pub command_line: Option<CommandLine>,
}

pub struct StackQuestion {
    pub task: Task,
    pub time: MonotonicTime,
    pub walk: Option<Arc<KernelWalk>>,
    /// The futex that it waits for, and the same if that has to be named.
    pub futex: Option<Address>,
    pub lock: Option<Address>,
    /// When its wait began.
    pub wait_start: MonotonicTime,
}

pub struct StackAnswer {
    pub stack: Option<UserStack>,
    pub lock_name: Option<Arc<str>>,
}

/// What one process's walks pass on to the next. The core lends it to the worker, which needs no lock for it.
#[derive(Default)]
pub struct UnwindState {
    pub published: Published,
    pub jit_source: Option<Arc<JitSource>>,
    pub jit: Option<Box<dyn Jit>>,
}

pub struct Unwound {
    /// For the first so many questions. The worker stops early when it has new mappings for the kernel.
    pub stacks: Vec<StackAnswer>,
    pub state: Box<UnwindState>,
    /// Files whose whole table is worth loading.
    pub hot_files: Vec<Arc<MappedFile>>,
}

/// A second look for the names of generated code. A runtime may buffer its map, or write it only as it exits.
pub struct LateLookup(pub Mutex<LookupState>);

pub enum LookupState {
    /// Each frame with its address, and when it was seen.
    Pending(Arc<Life>, Vec<(FrameId, Address, MonotonicTime)>),
    Done(LateNames),
}

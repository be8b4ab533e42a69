//! What the eBPF programs report, as typed values.

use std::sync::Arc;

use spent_ebpf::exec::Exec;
use spent_ebpf::ledger::Ledger;
use spent_ebpf::records::{self, Collections, Leaf, Unfinished, UserFrame, WaitDetails, ending, kind};
use spent_ebpf::runtimes::jit::Note;
use spent_recording::{ActiveTime, Address, MonotonicTime, Pid, SyscallTotals, Tid};
use spent_sys::side_band::until_nul;

use crate::bpf::Record as RawRecord;
use crate::runtimes::Chain;
use crate::unwind::WalkedFrame;

#[derive(Clone)]
pub struct Record {
    pub time: MonotonicTime,
    pub cpu: u32,
    pub task: Task,
    pub body: Body,
    /// The address of each frame's instruction, leaf first.
    pub kernel_frames: Vec<Address>,
    /// The task is a virtual CPU, and was running its guest's code.
    pub is_in_guest: bool,
    pub user_walk: Option<Arc<KernelWalk>>,
}

#[derive(Clone)]
pub enum Body {
    Sample {
        period: u64,
        in_kernel: bool,
    },
    /// A sample of an interrupt that an idle CPU served. It belongs to no task.
    Interrupt {
        period: u64,
        softirq: Option<u32>,
    },
    /// A wait that has ended.
    Wait(Box<WaitDetails>),
    /// The task ended the wait with this [`spent_ebpf::ledger::wait_key`].
    Waker {
        wait_key: u64,
    },
    /// What the task iterator saw of a thread: its totals, and the wait that it is in.
    Thread {
        details: Box<WaitDetails>,
        now: ActiveTime,
    },
    ThreadEnd {
        ledger: Box<Ledger>,
        now: ActiveTime,
    },
    Exec(Arc<Exec>),
    /// What is new in the table of system calls, for one thread and call.
    Syscalls(Box<SyscallTotals>),
}

/// A thread as it was at one moment.
#[derive(Clone, Copy, Default)]
pub struct Task {
    /// 0 for an idle CPU, and for a task that our PID namespace cannot see.
    pub pid: Pid,
    pub tid: Tid,
    pub life: ThreadLife,
    /// The key under which the programs look for this process's mappings. An exec changes it.
    pub mappings_key: u64,
    pub comm: [u8; 16],
}

/// One identity for a thread's life. A rename or an exec keeps it, and a later thread with the same TID has another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ThreadLife(pub u64);

/// The part of a user stack that the kernel walked, and what is needed to walk the rest.
#[derive(Clone)]
pub struct KernelWalk {
    /// Leaf first.
    pub frames: Vec<UserFrame>,
    /// The low half of each frame's, if the process has an interpreter.
    pub stack_pointers: Vec<u32>,
    pub chain: Option<Box<Chain>>,
    /// For each frame, if the process has a JIT runtime.
    pub notes: Vec<Note>,
    /// Some of those are of code that was never in a stack before.
    pub has_new_code: bool,
    pub collections: Option<Collections>,
    /// Addresses outside the stack, each with what it held.
    pub saved_words: Vec<[u64; 2]>,
    pub ending: Ending,
    /// The version of the process's mappings that the kernel used.
    pub version: u32,
    pub leaf: Option<Box<Leaf>>,
    pub rest: Option<(Box<Unfinished>, StackMemory)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Complete,
    TooDeep,
    Unfinished,
    /// A 32-bit process.
    Compat,
    /// The last frame has no return address. It may be the outermost, or its rule may be wrong.
    NoReturnAddress,
    /// An NMI came before the kernel had saved the registers from which the walk would start.
    EnteringKernel,
    /// A JIT runtime's unwinder could not step from the last frame.
    NoCaller,
}

/// Where the rest of a stack is read.
#[derive(Clone)]
pub enum StackMemory {
    Copy(Vec<u64>),
    /// In the blocked thread itself. That is right only while its ledger entry has this count of arrivals on a CPU.
    Live {
        ledger_key: u64,
        arrivals: u64,
    },
}

impl Task {
    pub fn name(&self) -> String {
        String::from_utf8_lossy(until_nul(&self.comm)).into_owned()
    }
}

impl From<records::Task> for Task {
    fn from(task: records::Task) -> Self {
        Self {
            pid: Pid(task.pid),
            tid: Tid(task.tid),
            life: ThreadLife(task.birth),
            mappings_key: task.mappings_key,
            comm: bytemuck::cast(task.comm),
        }
    }
}

impl KernelWalk {
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.frames.iter().map(|frame| Address(frame.address()))
    }

    pub fn walked_frames(&self) -> Vec<WalkedFrame> {
        let stack_pointers = self.stack_pointers.iter().copied().chain(std::iter::repeat(0));
        let notes = self.notes.iter().copied().chain(std::iter::repeat(Note::default()));
        let frames = self.frames.iter().zip(stack_pointers).zip(notes);
        frames.map(|((frame, sp), note)| WalkedFrame { address: frame.address(), sp, note }).collect()
    }

    pub fn has_jit_frames(&self) -> bool {
        self.notes.iter().any(|note| note.kind != 0)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        let copy = match &self.rest {
            Some((_, StackMemory::Copy(words))) => size_of::<Unfinished>() + size_of_val(&words[..]),
            _ => 0,
        };
        let chain = self.chain.as_ref().map_or(0, |chain| chain.bytes()) + size_of_val(&self.stack_pointers[..]);
        let leaf = self.leaf.as_ref().map_or(0, |_| size_of::<Leaf>());
        size_of::<Self>()
            + size_of_val(&self.frames[..])
            + size_of_val(&self.notes[..])
            + size_of_val(&self.saved_words[..])
            + leaf
            + copy
            + chain
    }

    fn of(raw: &RawRecord) -> Option<Self> {
        let header = raw.header();
        let ending = match header.ending {
            ending::NOT_TAKEN => return None,
            ending::COMPLETE => Ending::Complete,
            ending::TOO_DEEP => Ending::TooDeep,
            ending::COMPAT => Ending::Compat,
            ending::NO_RETURN_ADDRESS => Ending::NoReturnAddress,
            ending::ENTERING_KERNEL => Ending::EnteringKernel,
            ending::NO_CALLER => Ending::NoCaller,
            _ => Ending::Unfinished,
        };
        let rest = raw.unfinished().map(|(unfinished, copy)| {
            let memory = if header.kind == kind::THREAD {
                StackMemory::Live { ledger_key: raw.details().ledger_key, arrivals: raw.details().ledger.arrivals }
            } else {
                StackMemory::Copy(copy.to_vec())
            };
            (Box::new(*unfinished), memory)
        });
        let leaf = raw.leaf().copied().map(Box::new);
        let (stack_pointers, chain) =
            (raw.stack_pointers().to_vec(), raw.chain().and_then(Chain::decode).map(Box::new));
        let (frames, notes) = raw.user_frames();
        Some(Self {
            frames,
            notes,
            has_new_code: header.has_new_code != 0,
            collections: raw.collections(),
            saved_words: raw.saved_words().to_vec(),
            stack_pointers,
            chain,
            ending,
            version: header.version,
            leaf,
            rest,
        })
    }
}

impl Record {
    pub fn chain_mut(&mut self) -> Option<&mut Chain> {
        Arc::make_mut(self.user_walk.as_mut().filter(|walk| walk.chain.is_some())?).chain.as_deref_mut()
    }

    pub fn decode(raw: &RawRecord) -> Self {
        let header = raw.header();
        let body = match header.kind {
            kind::SAMPLE if header.task.pid == 0 => Body::Interrupt { period: header.value, softirq: raw.softirq() },
            kind::SAMPLE => Body::Sample { period: header.value, in_kernel: header.in_kernel != 0 },
            kind::WAIT => Body::Wait(Box::new(*raw.details())),
            kind::WAKER => Body::Waker { wait_key: header.value },
            kind::THREAD => Body::Thread { details: Box::new(*raw.details()), now: ActiveTime(header.value) },
            kind::THREAD_END => Body::ThreadEnd { ledger: Box::new(*raw.last_ledger()), now: ActiveTime(header.value) },
            kind::EXEC => Body::Exec(Arc::new(*raw.exec())),
            other => unreachable!("a record of kind {other} is refused when it is parsed"),
        };
        let has_stack = !matches!(body, Body::ThreadEnd { .. } | Body::Exec(_));
        let has_user_stack = has_stack && !matches!(body, Body::Interrupt { .. });
        Self {
            time: MonotonicTime(header.time),
            cpu: header.cpu,
            task: task_of(header.task, &body).into(),
            kernel_frames: if has_stack { instructions(raw.kernel_frames(), header.kind) } else { Vec::new() },
            is_in_guest: raw.is_in_guest(),
            user_walk: has_user_stack.then(|| KernelWalk::of(raw)).flatten().map(Arc::new),
            body,
        }
    }
}

/// A thread gives up its IDs before its last switch. Its ledger entry still has them.
fn task_of(task: records::Task, body: &Body) -> records::Task {
    let ledger = match body {
        Body::Thread { details, .. } => &details.ledger,
        Body::ThreadEnd { ledger, .. } => ledger,
        _ => return task,
    };
    if task.pid != 0 && task.tid != 0 { task } else { records::Task { comm: task.comm, ..ledger.task } }
}

/// A return address lies after its call, so it may belong to the next function. Only a sample's first frame is exact.
fn instructions(frames: &[u64], record_kind: u8) -> Vec<Address> {
    let exact = usize::from(record_kind == kind::SAMPLE);
    frames.iter().enumerate().map(|(index, &frame)| Address(frame) - u64::from(index >= exact)).collect()
}

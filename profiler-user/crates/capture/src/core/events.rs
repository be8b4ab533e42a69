//! What goes into the core, and what comes out.

use spent_ebpf::config::Clock;
use spent_ebpf::runtimes::Interpreter;
use spent_ebpf::tables::Mapping;
use spent_ebpf::timeline::Gap;
use spent_recording::{Address, Header, MonotonicTime, Nanos, Pid, Totals};
use spent_sys::files::Root;
use spent_sys::side_band;

use super::window::ClosedWindow;
use crate::Target;
use crate::record::Record;
use crate::request::{Reply, Request};
use crate::stack::KernelFrame;

pub struct Options {
    pub target: Target,
    /// The root of a process whose own is not known.
    pub own_root: Root,
    pub drops_kernel_frames: bool,
    /// The kernel gives no names, so each kernel stack is one frame.
    pub hides_kernel_names: bool,
    /// A kernel stack with so many frames may lack some.
    pub max_kernel_frames: usize,
    /// The time between two looks at goroutines, if there are to be any.
    pub look_period: Option<Nanos>,
}

pub enum Event {
    /// Records may come in any order. Each waits for an [`Event::CaughtUp`] that covers its time.
    Program(Record),
    SideBand(SideBandRecord),
    /// Records of the timeline, which need no order.
    Gaps(Vec<Gap>),
    /// Every record up to this time has come.
    CaughtUp(MonotonicTime),
    /// The answer to [`Effect::NameKernelAddresses`].
    KernelNames(Vec<(Address, KernelFrame)>),
    Reply(Reply),
    /// The time, by which the core tells how long a worker has taken.
    Tick(MonotonicTime),
    /// Read this process from /proc, and follow it.
    Track(Pid, MonotonicTime),
    /// Follow this process, whose exec is among the records to come.
    Expect(Pid),
    SetActive {
        is_active: bool,
        time: MonotonicTime,
    },
    /// Answer with [`Effect::Settled`] once every record so far has its stack.
    Settle,
    /// Write all that is known up to the last [`Event::CaughtUp`], and answer with [`Effect::Flushed`].
    /// Nothing more is written until [`Event::Resume`] or [`Event::NewWindow`].
    Checkpoint(Box<Checkpoint>),
    Resume,
    /// Close the current window, if there is one, and start another. `origin` is its time 0.
    NewWindow {
        header: Box<Header>,
        origin: MonotonicTime,
    },
}

#[derive(Clone)]
pub struct SideBandRecord {
    pub time: MonotonicTime,
    pub record: side_band::Record,
    /// For an exit: whether the programs follow that process.
    pub is_followed: bool,
}

#[derive(Default)]
pub struct Checkpoint {
    pub time: MonotonicTime,
    /// What the session has counted since the last one.
    pub totals: Totals,
    /// A CPU has come online, whose side-band records were missed.
    pub needs_scan: bool,
}

pub enum Effect {
    Request(Request),
    /// No record is handled until [`Event::KernelNames`] has come.
    NameKernelAddresses(Vec<Address>),
    /// Tell the kernel where a process has its code. `key` is a [`crate::record::Task::mappings_key`].
    SetMappings {
        key: u64,
        version: u32,
        mappings: Vec<Mapping>,
    },
    RemoveMappings {
        key: u64,
    },
    /// Tell the kernel where a process has its runtime, or that it has none.
    SetInterpreter(Pid, Option<Box<Interpreter>>),
    /// Have the kernel describe all interpreted code anew.
    SetCodeEpoch(u64),
    SetClock(Clock),
    /// Append to the current window's file.
    Write(Vec<u8>),
    Settled,
    Flushed,
    WindowClosed(Box<ClosedWindow>),
}

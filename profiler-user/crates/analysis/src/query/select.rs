//! What a query keeps, and how finely it tells events apart.

use std::fmt;
use std::path::Path;

use regex::Regex;
use spent_recording::Mode;

use super::Moment;
use super::group::Key;
use crate::profile::{Frames, Pid, PprofLabel, Process, State, Tid};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum States {
    Running,
    Runnable,
    Blocked,
    OffCpu,
    /// Goroutines, which are in no other choice, as their time is no thread's.
    Parked,
    #[default]
    All,
}

impl States {
    pub fn has(self, state: State) -> bool {
        match self {
            Self::Running => state == State::Running,
            Self::Runnable => state == State::Runnable,
            Self::Blocked => state == State::Blocked,
            Self::OffCpu => matches!(state, State::Runnable | State::Blocked),
            Self::Parked => state == State::Parked,
            Self::All => state != State::Parked,
        }
    }
}

/// The default keeps everything, as does an empty list.
#[derive(Clone, Debug, Default)]
pub struct Select {
    pub no_kernel: bool,
    pub frames: Frames,
    /// One stack stands for all with the same leaf function, which saves memory where callers don't matter.
    pub leaves_only: bool,
    /// One frame stands for those of the profiler's own hooks.
    pub folds_hooks: bool,
    /// Also finds what the waker of each wait did during it.
    pub watches_wakers: bool,
    /// Also finds what screens show apart from the threads: parked goroutines, and the stalls of an async executor.
    pub has_sections: bool,
    pub mode: Mode,
    pub states: States,
    pub pids: Vec<Pid>,
    pub tids: Vec<Tid>,
    /// Names of threads or of processes.
    pub comms: Vec<String>,
    /// A process or a sample needs one of the values of each key.
    pub conditions: Vec<Condition>,
    pub cpus: Vec<u32>,
    pub from: Option<Moment>,
    pub to: Option<Moment>,
    pub focus: Option<Regex>,
    pub ignore: Option<Regex>,
    pub no_idle: bool,
    /// Keeps only the time on this thread's critical path.
    pub critical_path: Option<ThreadChoice>,
}

#[derive(Clone, Debug)]
pub struct Condition {
    pub key: Key,
    pub value: String,
}

impl Condition {
    fn holds(&self, process: &Process) -> bool {
        let (has, wanted) = (self.key.of_process(process).unwrap_or_default(), self.value.as_str());
        match self.key {
            _ if wanted.is_empty() => has.is_empty(),
            Key::Command => is_named(has, wanted),
            Key::Cgroup => Path::new(has).starts_with(Path::new("/").join(wanted)),
            Key::ContainerId => has.get(..wanted.len()).is_some_and(|start| start.eq_ignore_ascii_case(wanted)),
            Key::Host => has.eq_ignore_ascii_case(wanted),
            Key::Pod => has == wanted || wanted.split_once('/') == Some((&process.labels.namespace, has)),
            _ => has == wanted,
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}={}", self.key.name(), self.value)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ThreadChoice {
    /// That of COMMAND, or of the first process that was named.
    Main,
    Id(Tid),
    /// The busiest that has this name, or whose process has.
    Name(String),
}

/// The kernel keeps 15 bytes of a name.
pub(super) fn is_named(name: &str, wanted: &str) -> bool {
    name == wanted || (name.len() == 15 && wanted.starts_with(name))
}

const FOCUSED: u8 = 1;
const IGNORED: u8 = 2;

impl Select {
    /// `names` are the thread's and its process's.
    pub(super) fn wants_thread(&self, pid: Pid, tid: Tid, names: [&str; 2]) -> bool {
        (self.pids.is_empty() || self.pids.contains(&pid))
            && (self.tids.is_empty() || self.tids.contains(&tid))
            && (self.comms.is_empty() || self.comms.iter().any(|comm| names.iter().any(|name| is_named(name, comm))))
    }

    pub(super) fn wants_process(&self, process: &Process) -> bool {
        self.meets(|condition| condition.key.label().is_some() || condition.holds(process))
    }

    pub(super) fn wants_labels(&self, labels: &[PprofLabel]) -> bool {
        let value = |key| labels.iter().find(|label| label.key == key).map_or("", |label| &label.value);
        self.meets(|condition| condition.key.label().is_none_or(|key| value(key) == condition.value))
    }

    fn meets(&self, holds: impl Fn(&Condition) -> bool) -> bool {
        let of_key = |key| self.conditions.iter().filter(move |other| other.key == key);
        self.conditions.iter().all(|condition| of_key(condition.key).any(&holds))
    }

    #[inline(always)]
    pub(super) fn wants_cpu(&self, cpu: u32) -> bool {
        self.cpus.is_empty() || self.cpus.contains(&cpu)
    }

    pub(super) fn wants_mode(&self, in_kernel: bool) -> bool {
        self.mode != if in_kernel { Mode::User } else { Mode::Kernel }
    }

    pub(super) fn mark(&self, function: &str) -> u8 {
        let bit = |pattern: &Option<Regex>, bit| pattern.as_ref().map_or(0, |it| bit * u8::from(it.is_match(function)));
        bit(&self.focus, FOCUSED) | bit(&self.ignore, IGNORED)
    }

    pub(super) fn has_marks(&self) -> bool {
        self.focus.is_some() || self.ignore.is_some()
    }

    pub(super) fn wants_marks(&self, marks: u8) -> bool {
        marks == if self.focus.is_some() { FOCUSED } else { 0 }
    }

    /// Whether it leaves out some of the time of the threads that it keeps, other than by state.
    pub fn splits_threads(&self) -> bool {
        let by_stack = self.has_marks() || self.no_idle;
        let by_label = self.conditions.iter().any(|condition| condition.key.label().is_some());
        self.mode != Mode::All || !self.cpus.is_empty() || by_stack || by_label || self.critical_path.is_some()
    }

    pub fn picks_threads(&self) -> bool {
        !(self.pids.is_empty() && self.tids.is_empty() && self.comms.is_empty() && self.conditions.is_empty())
    }
}

/// What makes a row of its own, beside the stack and the cause. Each choice costs memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Split {
    pub threads: Threads,
    /// Without it, every row's CPU is 0.
    pub cpus: bool,
    pub time: Time,
    /// Keeps waits beside an event that is no clock, though their values can't be added.
    pub mixed_units: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Threads {
    /// A row's thread means nothing.
    Together,
    /// A row's thread stands for all with the same name, command, cgroup, host, user and labels of both kinds.
    ByName,
    #[default]
    Each,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Time {
    /// Every row's time is 0.
    #[default]
    Whole,
    /// At most this many slices, of a round length. A wait is shared among those that it spans.
    Slices(u32),
    /// A row's time is the number of its run: a recording, or consecutive ones if there are more than this many.
    Runs(u32),
    /// A row for each event, so memory follows the samples.
    Events,
}

//! Exact execution counts, from uprobes.
//!
//! Each file that the target maps is searched for the wanted functions, and gets its probes before
//! its code can run. A uprobe traps every process that maps its file, unless it is tied to one. So a
//! file that other processes use, such as libc, gets a set of probes for each process of the target;
//! any other gets one set, and the eBPF program tells the target's hits from the rest.

mod blocks;
mod choice;
mod file_key;
mod follower;
mod glob;
mod hazards;
mod holds;
mod in_memory;
mod labels;
mod line_table;
mod mismatch;
mod plan;
mod recorder;
mod run;
mod session;

use std::time::Duration;

use anyhow::Result;
pub use choice::Choice;
pub use run::run;
use spent_symbols as symbols;
use spent_sys::launch::Fate;

pub use self::glob::Glob;
use super::Launch;
use crate::process::Argv;

pub enum Subject {
    Command(Launch),
    Processes(Vec<u32>),
}

pub struct Settings {
    pub subject: Subject,
    /// Count in its descendants too.
    pub children: bool,
    pub argv: Argv,
    pub choice: Choice,
    /// Count every block, and not only the calls.
    pub lines: bool,
    pub duration: Option<Duration>,
    pub naming: symbols::DebugSearch,
}

pub enum Progress {
    Attaching { done: usize, of: usize },
    Counting { elapsed: Duration, hits: u64 },
    Removing { done: usize, of: usize },
}

/// What the command shows of a run.
pub trait Observer: Sync {
    fn progress(&self, progress: Progress);

    /// The probes of one more file are counting.
    fn counting(&self, path: &str, functions: usize, probes: usize);

    /// The recording has its first counts, and so can replace an older one.
    fn flushed_first(&self) -> Result<()>;

    fn note(&self, text: &str);
}

/// What the probes cost.
pub struct Cost {
    pub hits: u64,
    /// The CPU time that they took, going by two probes timed in this process.
    pub time: Option<Duration>,
    /// How long the target stood still while it started programs, forked and loaded code.
    pub held: Duration,
    pub elapsed: Duration,
    /// The hits of other processes, which were slowed and not counted.
    pub strangers: u64,
}

pub struct Ending {
    pub cost: Cost,
    pub command: Option<Fate>,
}

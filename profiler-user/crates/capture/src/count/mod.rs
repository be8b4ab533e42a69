//! Exact execution counts, from uprobes.
//!
//! Each file that the target maps is searched for the wanted functions, and gets its probes before
//! its code can run. A uprobe traps every process that maps its file, unless it is tied to one. So a
//! file that other processes use, such as libc, gets a set of probes for each process of the target;
//! any other gets one set, and the eBPF program tells the target's hits from the rest.
//!
//! | Step | Files |
//! |---|---|
//! | Stop the target whenever it may have new code | `tracer`, `handshake`, `stop_time` |
//! | Find the wanted functions in its files | `search`, `mapped_files`, `file_key`, `filter`, `glob`, `no_match` |
//! | Decide where their probes go | `plan`, `blocks`, `hazards` |
//! | Attach and remove the probes | `session`, `probes`, `links`, `mapped_code` |
//! | Turn hits into counts, and write those | `recorder`, `line_table`, `labels`, `hit_cost` |
//!
//! `run` drives these steps. The unsafe calls are in `bpf::probes` and `spent_sys::ptrace`, and all that depends on
//! the CPU is in `arch`.

mod blocks;
mod file_key;
mod filter;
mod glob;
mod handshake;
mod hazards;
mod hit_cost;
mod labels;
mod line_table;
mod links;
mod mapped_code;
mod mapped_files;
mod no_match;
mod plan;
mod probes;
mod recorder;
mod run;
mod search;
mod session;
mod stop_time;
mod tracer;

use std::time::Duration;

use anyhow::Result;
pub use filter::Filter;
pub use run::run;
use spent_recording::Pid;
use spent_symbols as symbols;
use spent_sys::launch::CommandEnd;

pub use self::glob::Glob;
use super::Launch;
use crate::process::Argv;

pub enum Target {
    Command(Launch),
    Processes(Vec<Pid>),
}

pub struct Settings {
    pub target: Target,
    /// Count in its descendants too.
    pub children: bool,
    pub argv: Argv,
    pub filter: Filter,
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
    pub stopped: Duration,
    pub elapsed: Duration,
    /// The hits of other processes, which were slowed and not counted.
    pub hits_outside_target: u64,
}

pub struct Outcome {
    pub cost: Cost,
    pub command: Option<CommandEnd>,
}

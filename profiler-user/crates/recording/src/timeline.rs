//! The timeline: every time that a thread was off the CPU, with no stack.

use anyhow::{Context, Result, ensure};
use indexmap::IndexSet;
use prost::{Enumeration, Message};
use rustc_hash::FxBuildHasher;

use super::Nanos;

/// Times are rounded down to a multiple of this. The finer bits would double a timeline's size.
pub const GAP_TIME_STEP: Nanos = 256;

/// What made a thread runnable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum WokenBy {
    Unknown = 0,
    Task = 1,
    Timer = 2,
    Network = 3,
    Disk = 4,
    Interrupt = 5,
    /// The thread is new, and the waker made it.
    Fork = 6,
}

/// A thread was blocked from `start` to `woken`, and then runnable until `end`. Between its gaps, it ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gap {
    /// Both are a [`super::Thread::birth`]. The waker is 0 unless it is a task, and it may have no entry.
    pub thread: u64,
    pub waker: u64,
    pub start: Nanos,
    pub woken: Nanos,
    pub end: Nanos,
    /// The CPU that it went on to run on.
    pub cpu: u16,
    /// The same for all of a thread's waits at one call, and seldom for others.
    pub site: u16,
    pub woken_by: WokenBy,
    /// Its cgroup was throttled while it was runnable.
    pub is_throttled: bool,
    /// Records were lost since the thread's last, so it may not have run all that time.
    pub follows_loss: bool,
}

const WOKEN_BY: u32 = 15;
const IS_THROTTLED: u32 = 16;
const FOLLOWS_LOSS: u32 = 32;

/// The rows are in order of thread and time. Times are in steps.
#[derive(Clone, PartialEq, Message)]
struct Columns {
    /// What `threads` and `wakers` index.
    #[prost(fixed64, repeated, tag = "1")]
    births: Vec<u64>,
    #[prost(uint32, repeated, tag = "2")]
    threads: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    wakers: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    cpus: Vec<u32>,
    #[prost(uint32, repeated, tag = "5")]
    sites: Vec<u32>,
    /// A [`WokenBy`], and the two flags.
    #[prost(uint32, repeated, tag = "6")]
    marks: Vec<u32>,
    /// From the end of the row before, modulo 2^64.
    #[prost(uint64, repeated, tag = "7")]
    runs: Vec<u64>,
    #[prost(uint64, repeated, tag = "8")]
    blocked: Vec<u64>,
    #[prost(uint64, repeated, tag = "9")]
    runnable: Vec<u64>,
}

pub fn encode(gaps: &mut [Gap]) -> Vec<u8> {
    gaps.sort_unstable_by_key(|gap| (gap.thread, gap.start, gap.end));
    let (mut columns, mut births) = (Columns::default(), IndexSet::<u64, FxBuildHasher>::default());
    let mut last_end = 0;
    for gap in gaps {
        let [start, woken, end] = [gap.start, gap.woken, gap.end].map(|time| time / GAP_TIME_STEP);
        columns.threads.push(births.insert_full(gap.thread).0 as u32);
        columns.wakers.push(births.insert_full(gap.waker).0 as u32);
        columns.cpus.push(gap.cpu.into());
        columns.sites.push(gap.site.into());
        let flags = (u32::from(gap.is_throttled) * IS_THROTTLED) | (u32::from(gap.follows_loss) * FOLLOWS_LOSS);
        columns.marks.push(gap.woken_by as u32 | flags);
        columns.runs.push(start.wrapping_sub(std::mem::replace(&mut last_end, end)));
        columns.blocked.push(woken - start);
        columns.runnable.push(end - woken);
    }
    Columns { births: births.into_iter().collect(), ..columns }.encode_to_vec()
}

pub fn decode(encoded: &[u8], to: &mut Vec<Gap>) -> Result<()> {
    let Columns { births, threads, wakers, cpus, sites, marks, runs, blocked, runnable } = Columns::decode(encoded)?;
    let lengths = [wakers.len(), cpus.len(), sites.len(), marks.len(), runs.len(), blocked.len(), runnable.len()];
    ensure!(lengths.iter().all(|&length| length == threads.len()), "its columns differ in length");
    let birth = |index: u32| births.get(index as usize).copied().context("it refers to a thread that it does not list");
    let mut end = 0u64;
    for row in 0..threads.len() {
        let start = end.wrapping_add(runs[row]);
        let woken = start.saturating_add(blocked[row]);
        end = woken.saturating_add(runnable[row]);
        to.push(Gap {
            thread: birth(threads[row])?,
            waker: birth(wakers[row])?,
            start: start.saturating_mul(GAP_TIME_STEP),
            woken: woken.saturating_mul(GAP_TIME_STEP),
            end: end.saturating_mul(GAP_TIME_STEP),
            cpu: cpus[row] as u16,
            site: sites[row] as u16,
            woken_by: WokenBy::try_from((marks[row] & WOKEN_BY) as i32).unwrap_or_default(),
            is_throttled: marks[row] & IS_THROTTLED != 0,
            follows_loss: marks[row] & FOLLOWS_LOSS != 0,
        });
    }
    Ok(())
}

//! Samples and waits: rows in memory, packed columns on disk.

use anyhow::{Result, ensure};
use prost::Message;

use super::{CauseId, Nanos, StackId, ThreadId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub time: Nanos,
    pub cpu: u32,
    pub thread: ThreadId,
    pub stack: StackId,
    pub period: u64,
    /// Taken in kernel mode. It holds even when the kernel frames were dropped.
    pub in_kernel: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wait {
    pub start: Nanos,
    pub end: Nanos,
    /// The time that it stands for: its length, or more for a short wait that was sampled.
    pub weight: Nanos,
    /// How long it had lasted before `start`, when a pause or the end of a window split it.
    pub age: Nanos,
    /// The CPU that the thread went on to run on, or last ran on if it never did.
    pub cpu: u32,
    pub thread: ThreadId,
    pub stack: StackId,
    pub cause: CauseId,
}

#[derive(Clone, PartialEq, Message)]
pub struct Events {
    #[prost(message, optional, tag = "1")]
    pub samples: Option<Columns>,
    #[prost(message, optional, tag = "2")]
    pub waits: Option<Columns>,
    /// Waits still going on. They count only in the last chunk: a later one repeats or ends them.
    #[prost(message, optional, tag = "3")]
    pub open_waits: Option<Columns>,
    /// A message that few readers need to decode: see [`super::timeline`].
    #[prost(bytes, tag = "4")]
    pub gaps: Vec<u8>,
    /// As waits. A row has the goroutines that one look found at one stack, and spans the time since the look before.
    #[prost(message, optional, tag = "5")]
    pub parked: Option<Columns>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Columns {
    /// Each row's time, or a wait's end, minus that of the row before.
    #[prost(sint64, repeated, tag = "1")]
    steps: Vec<i64>,
    #[prost(uint32, repeated, tag = "2")]
    cpus: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    threads: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    stacks: Vec<u32>,
    #[prost(uint64, repeated, tag = "5")]
    weights: Vec<u64>,
    #[prost(bool, repeated, tag = "6")]
    in_kernel: Vec<bool>,
    #[prost(uint64, repeated, tag = "7")]
    lengths: Vec<u64>,
    #[prost(uint64, repeated, tag = "8")]
    ages: Vec<u64>,
    #[prost(uint32, repeated, tag = "9")]
    causes: Vec<u32>,
}

fn steps(times: impl Iterator<Item = Nanos>) -> Vec<i64> {
    let mut last = 0;
    times.map(|time| time.wrapping_sub(std::mem::replace(&mut last, time)) as i64).collect()
}

impl Columns {
    pub fn of_samples(rows: &[Sample]) -> Self {
        Self {
            steps: steps(rows.iter().map(|row| row.time)),
            cpus: rows.iter().map(|row| row.cpu).collect(),
            threads: rows.iter().map(|row| row.thread.0).collect(),
            stacks: rows.iter().map(|row| row.stack.0).collect(),
            weights: rows.iter().map(|row| row.period).collect(),
            in_kernel: rows.iter().map(|row| row.in_kernel).collect(),
            ..Self::default()
        }
    }

    pub fn of_waits(rows: &[Wait]) -> Self {
        Self {
            steps: steps(rows.iter().map(|row| row.end)),
            cpus: rows.iter().map(|row| row.cpu).collect(),
            threads: rows.iter().map(|row| row.thread.0).collect(),
            stacks: rows.iter().map(|row| row.stack.0).collect(),
            weights: rows.iter().map(|row| row.weight).collect(),
            in_kernel: Vec::new(),
            lengths: rows.iter().map(|row| row.end - row.start).collect(),
            ages: rows.iter().map(|row| row.age).collect(),
            causes: rows.iter().map(|row| row.cause.0).collect(),
        }
    }

    /// Each row's index and time, once the common columns and `others` are known to be as long.
    fn rows(&self, others: &[usize]) -> Result<impl Iterator<Item = (usize, Nanos)> + use<'_>> {
        let common = [self.cpus.len(), self.threads.len(), self.stacks.len(), self.weights.len()];
        ensure!(common.iter().chain(others).all(|&length| length == self.steps.len()), "its columns differ in length");
        let mut time: Nanos = 0;
        Ok(self.steps.iter().enumerate().map(move |(row, &step)| {
            time = time.wrapping_add(step as u64);
            (row, time)
        }))
    }

    pub fn samples(&self) -> Result<impl Iterator<Item = Sample>> {
        Ok(self.rows(&[self.in_kernel.len()])?.map(|(row, time)| Sample {
            time,
            cpu: self.cpus[row],
            thread: ThreadId(self.threads[row]),
            stack: StackId(self.stacks[row]),
            period: self.weights[row],
            in_kernel: self.in_kernel[row],
        }))
    }

    pub fn waits(&self) -> Result<impl Iterator<Item = Wait>> {
        Ok(self.rows(&[self.lengths.len(), self.ages.len(), self.causes.len()])?.map(|(row, end)| Wait {
            start: end.saturating_sub(self.lengths[row]),
            end,
            weight: self.weights[row],
            age: self.ages[row],
            cpu: self.cpus[row],
            thread: ThreadId(self.threads[row]),
            stack: StackId(self.stacks[row]),
            cause: CauseId(self.causes[row]),
        }))
    }
}

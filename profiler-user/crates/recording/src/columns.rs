//! Samples and waits: rows in memory, packed columns on disk.

use anyhow::{Result, ensure};
use prost::Message;
use prost::bytes::Bytes;

use super::varints::{self, Varints, pack};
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

/// Each is one packed field: `steps` of `sint64`, `in_kernel` of `bool`, and the others of `uint64`.
#[derive(Clone, PartialEq, Message)]
pub struct Columns {
    /// Each row's time, or a wait's end, minus that of the row before.
    #[prost(bytes = "bytes", tag = "1")]
    steps: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    cpus: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    threads: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    stacks: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    weights: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    in_kernel: Bytes,
    #[prost(bytes = "bytes", tag = "7")]
    lengths: Bytes,
    #[prost(bytes = "bytes", tag = "8")]
    ages: Bytes,
    #[prost(bytes = "bytes", tag = "9")]
    causes: Bytes,
}

const UNEVEN: &str = "its columns differ in length";
/// So many are decoded at a time, which keeps their columns in the CPU's nearest cache.
const TILE_ROWS: usize = 256;

fn steps(times: impl Iterator<Item = Nanos>) -> Bytes {
    let mut last = 0;
    let steps = times.map(|time| time.wrapping_sub(std::mem::replace(&mut last, time)) as i64);
    pack(steps.map(|step| ((step << 1) ^ (step >> 63)) as u64))
}

#[inline]
fn advance(time: &mut Nanos, zigzag_step: u64) -> Nanos {
    *time = time.wrapping_add((zigzag_step >> 1) ^ (zigzag_step & 1).wrapping_neg());
    *time
}

/// Adds a row for each number in the first column.
#[inline]
fn read_rows<Row, const N: usize>(
    columns: [&Bytes; N],
    rows: &mut Vec<Row>,
    mut read: impl FnMut([u64; N]) -> Row,
) -> Result<()> {
    let count = varints::count(columns[0]);
    // This keeps the rows' memory in proportion to the chunk.
    ensure!(columns.iter().all(|column| column.len() >= count), UNEVEN);
    let mut columns = columns.map(|column| Varints(column));
    rows.reserve(count);
    let mut tile = [[0; TILE_ROWS]; N];
    for first in (0..count).step_by(TILE_ROWS) {
        let length = TILE_ROWS.min(count - first);
        columns.iter_mut().zip(&mut tile).for_each(|(column, numbers)| column.fill(&mut numbers[..length]));
        rows.extend((0..length).map(|row| read(std::array::from_fn(|column| tile[column][row % TILE_ROWS]))));
    }
    ensure!(columns.iter().all(Varints::is_used_up), UNEVEN);
    Ok(())
}

impl Columns {
    pub fn of_samples(rows: &[Sample]) -> Self {
        Self {
            steps: steps(rows.iter().map(|row| row.time)),
            cpus: pack(rows.iter().map(|row| row.cpu.into())),
            threads: pack(rows.iter().map(|row| row.thread.0.into())),
            stacks: pack(rows.iter().map(|row| row.stack.0.into())),
            weights: pack(rows.iter().map(|row| row.period)),
            in_kernel: pack(rows.iter().map(|row| row.in_kernel.into())),
            ..Self::default()
        }
    }

    pub fn of_waits(rows: &[Wait]) -> Self {
        Self {
            steps: steps(rows.iter().map(|row| row.end)),
            cpus: pack(rows.iter().map(|row| row.cpu.into())),
            threads: pack(rows.iter().map(|row| row.thread.0.into())),
            stacks: pack(rows.iter().map(|row| row.stack.0.into())),
            weights: pack(rows.iter().map(|row| row.weight)),
            in_kernel: Bytes::new(),
            lengths: pack(rows.iter().map(|row| row.end - row.start)),
            ages: pack(rows.iter().map(|row| row.age)),
            causes: pack(rows.iter().map(|row| row.cause.0.into())),
        }
    }

    /// Returns the highest IDs of a thread and of a stack, which spares a second pass over the rows.
    pub fn read_samples(&self, rows: &mut Vec<Sample>) -> Result<Option<(ThreadId, StackId)>> {
        let (Self { steps, cpus, threads, stacks, weights, in_kernel, .. }, mut time) = (self, 0);
        let columns = [steps, cpus, threads, stacks, weights, in_kernel];
        let mut highest = (ThreadId(0), StackId(0));
        read_rows(columns, rows, |[step, cpu, thread, stack, period, in_kernel]| {
            let (thread, stack) = (ThreadId(thread as u32), StackId(stack as u32));
            highest = (highest.0.max(thread), highest.1.max(stack));
            Sample { time: advance(&mut time, step), cpu: cpu as u32, thread, stack, period, in_kernel: in_kernel != 0 }
        })?;
        Ok((!rows.is_empty()).then_some(highest))
    }

    pub fn read_waits(&self, rows: &mut Vec<Wait>) -> Result<()> {
        let (Self { steps, cpus, threads, stacks, weights, lengths, ages, causes, .. }, mut time) = (self, 0);
        let columns = [steps, cpus, threads, stacks, weights, lengths, ages, causes];
        read_rows(columns, rows, |[step, cpu, thread, stack, weight, length, age, cause]| {
            let end = advance(&mut time, step);
            Wait {
                start: end.saturating_sub(length),
                end,
                weight,
                age,
                cpu: cpu as u32,
                thread: ThreadId(thread as u32),
                stack: StackId(stack as u32),
                cause: CauseId(cause as u32),
            }
        })
    }
}

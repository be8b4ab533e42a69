//! The running sums of a query, over all its recordings.

use std::ops::{AddAssign, Range};

use rustc_hash::FxHashMap;

use super::meanwhile::Meanwhile;
use super::time::Slices;
use super::{Amount, Row, Split, Threads, Time};
use crate::profile::{
    ByState, CauseId, Credentials, FunctionId, Labels, Nanos, PprofLabel, Profile, RUNNING, StackId, ThreadId,
    Truncation,
};

const STRIP_PARTS: u64 = 60;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RowKey {
    pub thread: ThreadId,
    pub cpu: u32,
    pub stack: StackId,
    pub cause: CauseId,
    pub time: Nanos,
}

#[derive(Clone, Copy, Default)]
pub struct StackSum {
    pub value: u64,
    pub weight: u64,
    pub samples: u64,
}

impl AddAssign for StackSum {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        add(&mut self.value, more.value);
        add(&mut self.weight, more.weight);
        self.samples += more.samples;
    }
}

/// A thread's name, command, cgroup and host, its labels, and its user.
type Namesake = ([String; 4], Labels, Vec<PprofLabel>, Option<Credentials>);

pub fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

pub struct Sums {
    pub split: Split,
    pub slices: Slices,
    pub strip_parts: Slices,
    pub strip: Vec<ByState>,
    pub by_thread: FxHashMap<ThreadId, ByState>,
    pub idle_by_thread: FxHashMap<ThreadId, Nanos>,
    pub in_kernel: u64,
    pub in_hooks: u64,
    pub meanwhile: Meanwhile,
    pub look_squares: [f64; 2],
    /// CPU samples by [`StackId`], when nothing else tells them apart. It is several times faster than `rows`.
    pub by_stack: Vec<StackSum>,
    /// The stacks for which another with the same leaf stands.
    pub absorbed: Vec<StackId>,
    rows: FxHashMap<RowKey, (Amount, u64)>,
    namesakes: FxHashMap<Namesake, ThreadId>,
    leaves: FxHashMap<(Option<Truncation>, Option<FunctionId>), StackId>,
}

impl Sums {
    pub fn new(split: Split, span: &Range<Nanos>) -> Self {
        Self {
            split,
            slices: Slices::round(if let Time::Slices(count) = split.time { count.into() } else { 1 }, span),
            strip_parts: Slices::exactly(STRIP_PARTS, span),
            strip: vec![[0; 4]; STRIP_PARTS as usize],
            by_thread: FxHashMap::default(),
            idle_by_thread: FxHashMap::default(),
            in_kernel: 0,
            in_hooks: 0,
            meanwhile: Meanwhile::default(),
            look_squares: [0.0; 2],
            by_stack: Vec::new(),
            absorbed: Vec::new(),
            rows: FxHashMap::default(),
            namesakes: FxHashMap::default(),
            leaves: FxHashMap::default(),
        }
    }

    pub fn splits_by_stack_alone(&self) -> bool {
        matches!(self.split, Split { threads: Threads::Together, cpus: false, time: Time::Whole, .. })
    }

    /// The thread that stands for `thread` in rows.
    pub fn row_thread(&mut self, profile: &Profile, thread: ThreadId) -> ThreadId {
        let (comm, process) = (&profile[thread].comm, profile.process_of(thread));
        match self.split.threads {
            Threads::Each => thread,
            Threads::ByName => {
                let name = [comm, &process.command, &process.cgroup, &process.host].map(String::clone);
                *self
                    .namesakes
                    .entry((
                        name,
                        process.labels.clone(),
                        profile[thread].labels.clone(),
                        profile.user_of(thread).cloned(),
                    ))
                    .or_insert(thread)
            }
            Threads::Together => ThreadId(0),
        }
    }

    /// The stack that stands for all with the same leaf function, and the same cause if they are truncated.
    pub fn leaf_stack(&mut self, profile: &Profile, stack: StackId) -> StackId {
        let leaf = profile.walk(stack).next().map(|frame| profile[frame].function);
        let first = *self.leaves.entry((profile.truncation(stack), leaf)).or_insert(stack);
        self.absorbed.extend((first != stack).then_some(stack));
        first
    }

    #[inline]
    pub fn add_row(&mut self, key: RowKey, amount: Amount, weight: u64) {
        let sum = self.rows.entry(key).or_default();
        sum.0 += amount;
        add(&mut sum.1, weight);
    }

    pub fn take_rows(&mut self, profile: &Profile) -> Vec<Row> {
        let sampled = (0..).zip(std::mem::take(&mut self.by_stack)).filter(|(_, sum)| sum.samples > 0);
        let sampled = sampled.map(|(stack, StackSum { value, weight, samples })| {
            let key = RowKey { thread: ThreadId(0), cpu: 0, stack: StackId(stack), cause: RUNNING, time: 0 };
            (key, (Amount::of_samples(value, samples), weight))
        });
        let row = |(RowKey { thread, cpu, stack, cause, time }, (amount, weight))| Row {
            thread,
            cpu,
            stack,
            cause,
            state: profile[cause].state,
            time,
            amount,
            weight,
        };
        let mut rows: Vec<_> = std::mem::take(&mut self.rows).into_iter().chain(sampled).map(row).collect();
        rows.sort_unstable_by_key(|row| (row.thread, row.time, row.cpu, row.stack, row.cause));
        rows
    }
}

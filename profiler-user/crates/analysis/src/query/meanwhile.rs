//! Finds what a waker did during the wait that it ended. Its stack at the wake-up only shows where it let go.

use std::ops::Range;

use rustc_hash::FxHashMap;
use spent_recording::{self as recording, Batch, Definitions};

use super::Amount;
use super::clock::Clock;
use super::time::scale;
use crate::profile::{CauseId, Import, Nanos, RUNNING, StackId, ThreadId};

/// Of a waker's events inside one wait, at most this many are drawn. Many threads may wait for one.
const MOST_DRAWS: u64 = 16;

/// A row's thread, stack and cause.
pub type Waiter = (ThreadId, StackId, CauseId);

/// For each kind of wait, the time that its wakers spent meanwhile in each stack and cause.
pub type Meanwhile = FxHashMap<Waiter, FxHashMap<(StackId, CauseId), Amount>>;

/// A sample, which has no length and no cause, or a wait.
struct Event {
    times: Range<Nanos>,
    weight: u64,
    stack: recording::StackId,
    cause: Option<recording::CauseId>,
}

struct Wait {
    waiter: Waiter,
    waker: recording::ThreadId,
    times: Range<Nanos>,
    weight: Nanos,
}

/// Gathers one recording's events, on its own clock.
pub struct Watch {
    /// By cause.
    wakers: Vec<Option<recording::ThreadId>>,
    /// By thread, for those that wake any.
    events: Vec<Option<Vec<Event>>>,
    waits: Vec<Wait>,
}

impl Watch {
    pub fn new(definitions: &Definitions) -> Self {
        let wakers = Vec::from_iter(definitions.causes.iter().map(|it| it.waker?.thread.map(recording::ThreadId)));
        let mut events = Vec::from_iter(definitions.threads.iter().map(|_| None));
        wakers.iter().flatten().for_each(|waker| events[waker.index()] = Some(Vec::new()));
        Self { wakers, events, waits: Vec::new() }
    }

    pub fn add_events(&mut self, batch: &Batch, clock: &Clock) {
        let samples = batch.samples.iter().map(|it| {
            let weight = clock.value(it.cpu, it.period);
            (it.thread, Event { times: it.time..it.time, weight, stack: it.stack, cause: None })
        });
        let waits = batch.waits.iter().map(|it| {
            (it.thread, Event { times: it.start..it.end, weight: it.weight, stack: it.stack, cause: Some(it.cause) })
        });
        for (thread, event) in samples.chain(waits) {
            if let Some(events) = &mut self.events[thread.index()] {
                events.push(event);
            }
        }
    }

    pub fn add_wait(&mut self, waiter: Waiter, cause: recording::CauseId, times: Range<Nanos>, weight: Nanos) {
        let waker = self.wakers[cause.index()].filter(|_| !times.is_empty());
        self.waits.extend(waker.map(|waker| Wait { waiter, waker, times, weight }));
    }

    pub fn finish(self, import: &mut Import, found: &mut Meanwhile) {
        let courses = Vec::from_iter(self.events.into_iter().map(|events| Course::of(events.unwrap_or_default())));
        for Wait { waiter, waker, times, weight } in self.waits {
            for (event, ns) in courses[waker.index()].within(&times) {
                let value = ns as f64 * weight as f64 / (times.end - times.start) as f64;
                let did = (import.stack(event.stack).stack, event.cause.map_or(RUNNING, |cause| import.cause(cause)));
                *found.entry(waiter).or_default().entry(did).or_default() += Amount::of_samples(value as u64, 1);
            }
        }
    }
}

/// One thread's events in order.
struct Course {
    events: Vec<Event>,
    /// The sum of the weights before each event, and then that of all.
    before: Vec<u64>,
}

impl Course {
    fn of(mut events: Vec<Event>) -> Self {
        events.sort_unstable_by_key(|event| event.times.start);
        let sums = events.iter().scan(0u64, |sum, event| {
            *sum = sum.saturating_add(event.weight);
            Some(*sum)
        });
        Self { before: std::iter::once(0).chain(sums).collect(), events }
    }

    /// Events that stand for all in these times, each with the time that it stands for.
    fn within(&self, times: &Range<Nanos>) -> Vec<(&Event, u64)> {
        let first = self.events.partition_point(|event| event.times.end < times.start);
        let end = self.events.partition_point(|event| event.times.start < times.end).max(first);
        let clipped = |index: usize| {
            let Event { times: own, weight, .. } = &self.events[index];
            let overlap = own.end.min(times.end).saturating_sub(own.start.max(times.start));
            (&self.events[index], scale(*weight, overlap, own.end - own.start))
        };
        if end - first <= MOST_DRAWS as usize + 2 {
            return (first..end).map(clipped).collect();
        }
        // The two at the ends may reach beyond the times. The others are drawn at even steps of their weight.
        let (start, step) = (self.before[first + 1], (self.before[end - 1] - self.before[first + 1]) / MOST_DRAWS);
        let drawn = (0..MOST_DRAWS).map(|draw| {
            let index = self.before.partition_point(|&sum| sum <= start + step * draw + step / 2) - 1;
            (&self.events[index.min(end - 1)], step)
        });
        drawn.chain([first, end - 1].map(clipped)).collect()
    }
}

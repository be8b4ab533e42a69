//! Finds what a waker did during the wait that it ended. Its stack at the wake-up only shows where it let go.

use std::ops::Range;

use rustc_hash::FxHashMap;
use spent_recording::{self as recording, Batch, Definitions};

use super::Amount;
use super::clock::Clock;
use super::time::scale;
use crate::profile::{CauseId, Import, Nanos, RUNNING, StackId, ThreadId};

/// Of a waker's events inside one wait, at most this many are looked at, evenly spaced. Many threads may wait for one.
const MOST_DRAWS: usize = 16;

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

    pub fn finish(mut self, import: &mut Import, found: &mut Meanwhile) {
        self.events.iter_mut().flatten().for_each(|events| events.sort_unstable_by_key(|event| event.times.start));
        for Wait { waiter, waker, times, weight } in self.waits {
            let events = self.events[waker.index()].as_deref().unwrap_or_default();
            let events = &events[events.partition_point(|event| event.times.end < times.start)..];
            let inside = &events[..events.partition_point(|event| event.times.start < times.end)];
            let step = inside.len().div_ceil(MOST_DRAWS).max(1);
            for event in inside.iter().skip(step / 2).step_by(step) {
                let overlap = event.times.end.min(times.end).saturating_sub(event.times.start.max(times.start));
                let own = scale(event.weight, overlap, event.times.end - event.times.start);
                let value = own as f64 * step as f64 * weight as f64 / (times.end - times.start) as f64;
                let did = (import.stack(event.stack).stack, event.cause.map_or(RUNNING, |cause| import.cause(cause)));
                *found.entry(waiter).or_default().entry(did).or_default() += Amount::of_samples(value as u64, 1);
            }
        }
    }
}

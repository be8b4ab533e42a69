//! How long the target stands still under ptrace.

use std::time::{Duration, Instant};

use spent_recording::Tid;

/// Enough round trips for a steady median.
const MAX_ROUND_TRIPS: usize = 1024;

#[derive(Default)]
pub struct StopTime {
    stops: u64,
    /// From seeing each stop to resuming its task.
    handling: Duration,
    /// A stop also costs the time to wake the tracer and then the task, which shows only between two stops that have
    /// next to no work between them. Most system calls are that short.
    round_trips: Vec<Duration>,
    last_system_call: Option<(Tid, Instant)>,
}

impl StopTime {
    /// Call it as soon as the task has been resumed.
    pub fn add(&mut self, tid: Tid, seen: Instant, is_system_call: bool) {
        let resumed = Instant::now();
        self.stops += 1;
        self.handling += resumed - seen;
        let previous = std::mem::replace(&mut self.last_system_call, is_system_call.then_some((tid, resumed)));
        if let Some((_, since)) = previous.filter(|&(previous_tid, _)| previous_tid == tid && is_system_call)
            && self.round_trips.len() < MAX_ROUND_TRIPS
        {
            self.round_trips.push(seen - since);
        }
    }

    pub fn total(&self) -> Duration {
        let mut round_trips = self.round_trips.clone();
        round_trips.sort_unstable();
        let typical = round_trips.get(round_trips.len() / 2).copied().unwrap_or_default();
        self.handling + typical.mul_f64(self.stops as f64)
    }
}

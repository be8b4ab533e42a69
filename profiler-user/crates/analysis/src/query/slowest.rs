//! The longest stretches of work: a thread's time between two idle waits. A thread that has none has bursts.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::idle::is_stream_read;
use super::roles::Roles;
use super::schedule::{Gap, LaneId, Schedule, is_drawn, middle_of};
use super::waits::Activity;
use super::{Select, bursts, hot_code};
use crate::profile::{FrameKind, FunctionId, Nanos, Reason, StackId, State};

/// With fewer, a thread has no loop whose usual turn is known.
const LEAST_TURNS: usize = 3;
/// A wait that is not idle ends the turns of a loop only if it comes so often.
const LEAST_REPEATS: usize = 20;

#[derive(Clone)]
pub struct Stretch {
    pub lane: LaneId,
    pub times: Range<Nanos>,
    /// For a burst, the function whose samples cluster in it.
    pub burst: Option<FunctionId>,
    /// It had not ended when the recording did.
    pub is_open: bool,
    /// Of its thread's stretches, and their number.
    pub median: Option<(Nanos, usize)>,
}

/// Some of a stretch's time.
pub struct Part<'a> {
    /// For running time, `from` is the function that ran.
    pub activity: Activity<'a>,
    /// The usual caller of a function that ran.
    pub caller: Option<FunctionId>,
    pub ns: Nanos,
}

pub struct Slowest<'a> {
    pub schedule: &'a Schedule,
    /// The longest first.
    pub stretches: Vec<Stretch>,
    /// Also those that are not listed.
    pub count: usize,
    roles: Roles<'a>,
}

impl Stretch {
    pub fn ns(&self) -> Nanos {
        self.times.end - self.times.start
    }
}

/// A loop may wait for its next job in `read` or in a sleep, which is not known to be idle.
fn commonest_wait(schedule: &Schedule, gaps: &[Gap]) -> Option<StackId> {
    let mut counts = FxHashMap::<StackId, usize>::default();
    for row in gaps.iter().filter_map(|gap| schedule.wait_of(gap)) {
        let cause = &schedule.selection.profile[row.cause];
        let may_fetch_work = match cause.reason {
            Some(Reason::Sleep | Reason::Poll) => true,
            Some(Reason::Lock) => !spent_recording::object::is_runtimes(&cause.object),
            _ => is_stream_read(cause),
        };
        *counts.entry(row.stack).or_default() += usize::from(may_fetch_work);
    }
    let most = counts.values().copied().max().filter(|&most| most >= LEAST_REPEATS)?;
    // Each job may wait once too, but further down.
    let frequent = counts.into_iter().filter(|&(_, count)| 2 * count >= most).map(|(stack, _)| stack);
    let profile = &schedule.selection.profile;
    frequent
        .min_by_key(|&stack| (profile.walk(stack).filter(|&it| profile[it].kind != FrameKind::Kernel).count(), stack))
}

/// The times between the gaps that `is_boundary` picks, and the start of any that has yet to end.
/// One that has lost records, or was paused, may have had a boundary in it and is left out.
fn turns(schedule: &Schedule, gaps: &[Gap], is_boundary: impl Fn(&Gap) -> bool) -> (Vec<Range<Nanos>>, Option<Nanos>) {
    let (mut turns, mut start) = (Vec::new(), None);
    for gap in gaps {
        start = start.filter(|_| !gap.follows_loss);
        if gap.woken > gap.start && is_boundary(gap) {
            turns.extend(start.replace(gap.woken).map(|start| start..gap.start));
        }
    }
    let active = &schedule.active;
    let is_unpaused = |times: &Range<Nanos>| {
        active.get(active.partition_point(|it| it.end < times.end)).is_some_and(|it| it.start <= times.start)
    };
    turns.retain(|times| !times.is_empty() && is_unpaused(times));
    (turns, start.filter(|&start| active.last().is_some_and(|last| last.contains(&start))))
}

impl<'a> Slowest<'a> {
    pub fn of(schedule: &'a Schedule, select: &Select, limit: usize) -> Self {
        let mut this = Self { schedule, stretches: Vec::new(), count: 0, roles: Roles::new(&schedule.selection) };
        for (lane, _) in schedule.selected(select) {
            this.add_lane(lane, limit);
        }
        this.stretches.sort_by_key(|stretch| (Reverse(stretch.ns()), stretch.times.start));
        this.stretches.truncate(limit);
        this
    }

    fn add_lane(&mut self, lane: LaneId, limit: usize) {
        let (schedule, gaps, life) = (self.schedule, &self.schedule.lanes[lane].gaps, &self.schedule.lanes[lane].life);
        let (mut found, mut open) = turns(schedule, gaps, |gap| schedule.is_idle(gap));
        if found.is_empty()
            && let Some(stack) = commonest_wait(schedule, gaps)
        {
            (found, open) = turns(schedule, gaps, |gap| schedule.wait_of(gap).is_some_and(|row| row.stack == stack));
        }
        found.sort_unstable_by_key(|times| (Reverse(times.end - times.start), times.start));
        let median = found.get(found.len() / 2).map(|times| (times.end - times.start, found.len()));
        let stretch = |times| Stretch { lane, times, burst: None, is_open: false, median };
        let is_alive = schedule.active.last().is_some_and(|last| life.end >= last.end - (last.end - last.start) / 1000);
        let open = open
            .filter(|&start| is_alive && found.len() >= LEAST_TURNS && start < life.end)
            .map(|start| start..life.end);
        let covered: Nanos = found.iter().chain(&open).map(|times| times.end - times.start).sum();
        self.count += found.len() + usize::from(open.is_some());
        self.stretches.extend(found.into_iter().take(limit).map(stretch));
        self.stretches.extend(open.map(|times| Stretch { is_open: true, ..stretch(times) }));

        if covered < schedule.busy_time(lane) / 10 {
            let interval = schedule.selection.facts.header.wait_interval_ns;
            for (function, [first, last]) in bursts::of(schedule, &self.roles, lane) {
                // Each sample stands for the time around it.
                let times = schedule.row(first).time.saturating_sub(interval / 2)
                    ..schedule.row(last).time.saturating_add(interval / 2);
                self.stretches.push(Stretch { burst: Some(function), median: None, ..stretch(times) });
                self.count += 1;
            }
        }
    }

    /// The longest first. They add up to the stretch.
    pub fn parts(&self, stretch: &Stretch) -> Vec<Part<'a>> {
        let (schedule, times, roles) = (self.schedule, &stretch.times, &self.roles);
        let (lane, profile) = (&schedule.lanes[stretch.lane], &schedule.selection.profile);
        let (mut parts, mut running) = (BTreeMap::<Activity, Nanos>::new(), stretch.ns());
        let mut add_wait = |activity, ns: Nanos| {
            *parts.entry(activity).or_default() += ns.min(running);
            running = running.saturating_sub(ns);
        };
        let clip = |time: Nanos| time.clamp(times.start, times.end);
        for gap in lane.gaps_from(times.start).iter().take_while(|gap| gap.start < times.end) {
            let wait = schedule.wait_of(gap).map(|row| Activity::of(profile, roles, row.cause, Some(row.stack)));
            add_wait(wait.unwrap_or(Activity::bare(State::Blocked, false)), clip(gap.woken) - clip(gap.start));
            add_wait(Activity::bare(State::Runnable, gap.is_throttled), clip(gap.end) - clip(gap.woken));
        }
        let rows = &lane.rows[lane.rows.partition_point(|&index| middle_of(schedule.row(index)) < times.start)..];
        let mut samples = Vec::new();
        for row in rows.iter().map(|&index| schedule.row(index)).take_while(|row| middle_of(row) < times.end) {
            if row.state == State::Running {
                samples.push((row.stack, 1));
            } else if is_drawn(row) && !schedule.selection.facts.header.timeline {
                add_wait(Activity::of(profile, roles, row.cause, Some(row.stack)), row.amount.value);
            }
        }
        let mut parts = Vec::from_iter(parts.into_iter().map(|(activity, ns)| Part { activity, caller: None, ns }));
        let (mut left, run) = (samples.len() as u64, Activity::bare(State::Running, false));
        for code in hot_code::of(roles, samples) {
            let ns = (u128::from(running) * u128::from(code.weight) / u128::from(left)) as u64;
            (running, left) = (running - ns, left - code.weight);
            parts.push(Part { activity: Activity { from: code.function, ..run }, caller: code.caller, ns });
        }
        // All of it is left if it had no sample.
        parts.push(Part { activity: run, caller: None, ns: running });
        parts.retain(|part| part.ns > 0);
        parts.sort_by_key(|part| Reverse(part.ns));
        parts
    }
}

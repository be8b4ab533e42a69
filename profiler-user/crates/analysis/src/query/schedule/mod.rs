//! What each thread did at each moment: a lane for each, with the gaps in which it was off the CPU.
//!
//! A timeline has every gap, but no stacks. The recorded waits have stacks, but only the long ones are all there.
//! A schedule has the best of both, and is made of the long waits alone where there is no timeline.

mod choice;
mod lanes;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use spent_recording::object;

pub use self::lanes::{Gap, Lane, LaneId, Lanes};
use super::roles::Roles;
use super::scan::run_with;
use super::waits::Activity;
use super::{Row, Select, Selection, Split, Threads, Time};
use crate::profile::{Delay, Nanos, Recordings, State, ThreadId, WakerKind, WokenBy};

/// They take 4 GB.
const MAX_GAPS: u64 = 100_000_000;
const SPLIT: Split = Split { threads: Threads::Each, cpus: false, time: Time::Events, mixed_units: true };

pub struct Schedule {
    /// It has a row for each sample and wait of every thread.
    pub selection: Selection,
    pub lanes: Lanes,
    /// When the recording was not paused.
    pub active: Vec<Range<Nanos>>,
}

/// When a wait's row was going on. That of a sample is empty.
pub fn times_of(row: &Row) -> Range<Nanos> {
    let length = if row.state == State::Running { 0 } else { row.amount.value.min(row.amount.longest) };
    row.time..row.time.saturating_add(length)
}

pub fn middle_of(row: &Row) -> Nanos {
    row.time.midpoint(times_of(row).end)
}

/// Whether it is a short wait that stands for others too.
pub fn is_drawn(row: &Row) -> bool {
    row.state != State::Running && row.amount.value > row.amount.longest
}

impl Schedule {
    /// Of `select`, it takes only the range of time and the frames.
    pub fn read(recordings: &Recordings, select: &Select) -> Result<Self> {
        Self::read_up_to(recordings, select, MAX_GAPS)?
            .context("the timeline has more than 100 million switches; choose a part with --from and --to")
    }

    /// `None` if the timeline has more gaps than this.
    pub fn read_up_to(recordings: &Recordings, select: &Select, most_gaps: u64) -> Result<Option<Self>> {
        let has_waits = recordings.sources().iter().any(|source| source.header.off_cpu);
        ensure!(has_waits, "the recording holds no waits; record with --timeline, or at least --off-cpu");
        let Select { from, to, frames, no_kernel, folds_hooks, .. } = *select;
        let mut lanes = Lanes::new(most_gaps);
        let selection = run_with(
            recordings,
            &Select { from, to, frames, no_kernel, folds_hooks, ..Select::default() },
            SPLIT,
            Some(&mut lanes),
        )?;
        if lanes.is_overfull() {
            return Ok(None);
        }
        let mut this = Self { active: selection.facts.active(), selection, lanes };
        this.deal_rows();
        for id in this.lanes.ids() {
            this.join_waits(id);
            this.find_life(id);
        }
        this.find_parents();
        Ok(Some(this))
    }

    pub fn row(&self, index: u32) -> &Row {
        &self.selection.rows[index as usize]
    }

    /// For a lane that was recorded, as those on a path and those with stretches are.
    pub fn thread_of(&self, id: LaneId) -> ThreadId {
        self.lanes[id].thread.expect("the lane is of a recorded thread")
    }

    /// The recorded wait that tells where a gap was spent: its own, or that of another gap at the same call.
    pub fn wait_of(&self, gap: &Gap) -> Option<&Row> {
        gap.wait().map(|index| self.row(index))
    }

    /// Returns what tells the activity of a gap's blocked part.
    pub fn activities<'a>(&'a self) -> impl Fn(&Gap) -> Option<Activity<'a>> {
        let (profile, roles) = (&self.selection.profile, Roles::new(&self.selection));
        move |gap| self.wait_of(gap).map(|row| Activity::of(profile, &roles, row.cause, Some(row.stack)))
    }

    pub fn is_idle(&self, gap: &Gap) -> bool {
        self.wait_of(gap).is_some_and(|row| self.selection.profile[row.cause].idle.is_some())
    }

    /// The lanes of the recorded threads, each under its latest name.
    pub fn threads(&self) -> impl Iterator<Item = (LaneId, ThreadId)> {
        self.lanes.ids().filter_map(|id| Some((id, self.lanes[id].thread?)))
    }

    /// Those of them that `-p`, `-t` and `--comm` choose.
    pub fn selected(&self, select: &Select) -> impl Iterator<Item = (LaneId, ThreadId)> {
        let profile = &self.selection.profile;
        self.threads().filter(move |&(_, thread)| {
            let (process, thread) = (profile.process_of(thread), &profile[thread]);
            select.wants_thread(process.pid, thread.tid(), [&thread.comm, &process.command])
                && select.wants_process(process)
        })
    }

    /// The parts of a lane's life that were recorded.
    pub fn recorded(&self, id: LaneId) -> impl Iterator<Item = Range<Nanos>> {
        let life = self.lanes[id].life.clone();
        self.active.iter().map(move |it| it.start.max(life.start)..it.end.min(life.end)).filter(|it| !it.is_empty())
    }

    fn deal_rows(&mut self) {
        let Selection { profile, rows, facts, .. } = &self.selection;
        for (index, row) in (0..).zip(rows) {
            let id = self.lanes.intern(profile[row.thread].identity.life());
            self.lanes[id].rows.push(index);
            self.lanes[id].thread = Some(row.thread);
        }
        for entry in facts.ledger.values() {
            let id = self.lanes.intern(profile[entry.thread].identity.life());
            self.lanes[id].thread = Some(entry.thread);
            self.lanes[id].wall = self.lanes[id].wall.saturating_add(entry.wall_ns);
        }
        for id in self.lanes.ids() {
            self.lanes[id].rows.sort_by_key(|&index| middle_of(&rows[index as usize]));
        }
    }

    /// The gap that a wait stands for where the timeline has none.
    fn gap_of(&mut self, index: u32) -> Gap {
        let (profile, row) = (&self.selection.profile, &self.selection.rows[index as usize]);
        let (cause, Range { start, end }) = (&profile[row.cause], times_of(row));
        let mut gap = Gap::new(start, if row.state == State::Blocked { end } else { start }, end);
        gap.is_throttled = cause.delayed_by == Some(Delay::Quota);
        gap.woken_by = match cause.waker.map(|waker| waker.kind) {
            Some(WakerKind::Task) => WokenBy::Task,
            Some(WakerKind::Timer) => WokenBy::Timer,
            Some(WakerKind::Irq | WakerKind::Softirq) => WokenBy::Interrupt,
            Some(WakerKind::Unknown) | None => WokenBy::Unknown,
        };
        gap.set_waker(cause.waker.and_then(|it| it.thread).map(|it| self.lanes.intern(profile[it].identity.life())));
        gap.set_wait((row.state == State::Blocked).then_some(index));
        gap
    }

    fn join_waits(&mut self, id: LaneId) {
        let (mut gaps, rows) = (std::mem::take(&mut self.lanes[id].gaps), std::mem::take(&mut self.lanes[id].rows));
        gaps.sort_unstable_by_key(|gap| (gap.start, gap.end));
        let in_timeline = gaps.len();
        for &index in &rows {
            let row = *self.row(index);
            if row.state == State::Running {
                continue;
            }
            let (own, middle) = (self.gap_of(index), middle_of(&row));
            let at = gaps[..in_timeline].partition_point(|gap| gap.end < middle);
            match gaps[..in_timeline].get_mut(at) {
                Some(gap) if gap.start <= middle && row.state == State::Blocked => {
                    gap.set_wait(Some(index));
                    // Timers end most waits for such a lock, and its holder was found by other means.
                    let object = &*self.selection.profile[row.cause].object;
                    if [object::GLOBAL_LOCK, object::MONITOR].contains(&object) && own.waker().is_some() {
                        gap.woken_by = WokenBy::Task;
                        gap.set_waker(own.waker());
                    }
                }
                Some(gap) if gap.start <= middle => {}
                _ if is_drawn(&row) => {}
                next => {
                    let mut own = own;
                    own.follows_loss = next.is_some_and(|next| next.follows_loss);
                    match gaps[in_timeline..].last_mut() {
                        // It is the runnable part of the same wait.
                        Some(last) if last.end == own.start && own.woken == own.start => {
                            (last.end, last.is_throttled) = (own.end, own.is_throttled);
                        }
                        _ => gaps.push(own),
                    }
                }
            }
        }
        lanes::share_waits(&mut gaps[..in_timeline]);
        lanes::put_in_order(&mut gaps);
        (self.lanes[id].gaps, self.lanes[id].rows) = (gaps, rows);
    }

    /// A recording tells how long a thread was in it, and its first event tells when that began.
    fn find_life(&mut self, id: LaneId) {
        let (lane, Selection { facts, profile, span, .. }) = (&self.lanes[id], &self.selection);
        let rows = || lane.rows.iter().map(|&index| self.row(index));
        let forked = |thread: ThreadId| {
            let is_main = profile[thread].tid() == profile.process_of(thread).pid.main_thread();
            facts.forks.get(&profile[thread].process).copied().filter(|_| is_main)
        };
        let birth = lane.gaps.first().filter(|gap| gap.woken_by == WokenBy::Fork).map(|gap| gap.start);
        let birth = birth.or_else(|| rows().map(|row| row.thread).chain(lane.thread).find_map(forked));
        let first = rows().map(|row| row.time).chain(lane.gaps.first().map(|gap| gap.start)).min();
        let last = rows().map(|row| times_of(row).end).chain(lane.gaps.last().map(|gap| gap.end)).max();
        let Some(all) = self.active.first().zip(self.active.last()).map(|(first, last)| first.start..last.end) else {
            return;
        };
        let slack = facts.header.wait_interval_ns.saturating_mul(3);
        let was_there = lane.wall.saturating_add(facts.duration() / 1000) >= facts.duration();
        let start = match first.into_iter().chain(birth).min() {
            Some(first) if birth.is_some() || !was_there && first.saturating_sub(slack) > all.start => first,
            None if !was_there => return,
            _ => all.start,
        };
        let (mut end, mut left) = (start, lane.wall);
        for part in self.active.iter().filter(|part| part.end > start) {
            let from = part.start.max(start);
            if left > 0 {
                end = from + left.min(part.end - from);
                left -= end - from;
            }
        }
        let last = last.unwrap_or(start);
        // If its events last longer, it was first recorded a little later, as at the end of an exec.
        let late = if facts.prorated { 0 } else { last.saturating_sub(end) };
        let start = start.saturating_add(late).min(first.unwrap_or(start).max(start));
        // The totals are only prorated to a range of time.
        let end = if facts.prorated && last.saturating_add(slack) >= all.end { all.end } else { end.max(last) };
        self.lanes[id].life = start.max(span.start)..end;
    }

    /// Without a timeline, the maker of a thread or a process is taken to be a main thread.
    fn find_parents(&mut self) {
        let profile = &self.selection.profile;
        let mut mains = rustc_hash::FxHashMap::<_, Vec<LaneId>>::default();
        for (id, thread) in self.threads() {
            mains.entry((profile[thread].identity.life().0, profile[thread].tid())).or_default().push(id);
        }
        for (id, thread) in Vec::from_iter(self.threads()) {
            let (lane, process) = (&self.lanes[id], profile.process_of(thread));
            let maker = if profile[thread].tid() == process.pid.main_thread() { process.parent } else { process.pid };
            let mains = mains.get(&(profile[thread].identity.life().0, maker.main_thread())).into_iter().flatten();
            let guess = mains.copied().find(|&it| it != id && self.lanes[it].life.contains(&lane.life.start));
            let forked_by = lane.gaps.first().filter(|gap| gap.woken_by == WokenBy::Fork).and_then(Gap::waker);
            self.lanes[id].parent = forked_by.or(guess.filter(|_| !self.selection.facts.header.timeline));
        }
    }
}

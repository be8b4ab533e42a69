//! Follows each wait to its waker, and sums the time into a tree.

use std::ops::Range;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Ending, Node, Path, Piece, Step};
use crate::profile::{Nanos, Reason, State, WokenBy};
use crate::query::idle::THREAD_JOIN;
use crate::query::roles::Roles;
use crate::query::schedule::{Gap, LaneId, Schedule};
use crate::query::waits::Activity;

/// A longer chain of wakers and parents is not followed further.
const MAX_DEPTH: usize = 100;

/// The steps that need no stack, which get the first IDs.
pub(super) const RUNNING: u32 = 0;
const RUNNABLE: u32 = 1;
const THROTTLED: u32 = 2;
const LOST: u32 = 3;

pub(super) struct Walk<'a> {
    pub path: Path<'a>,
    pub roles: Roles<'a>,
    /// By lane: a number that is the same for threads with one name and command line.
    actors: Vec<u32>,
    steps: IndexSet<Step<'a>, FxBuildHasher>,
    /// By row and ending.
    steps_of_waits: FxHashMap<(Option<u32>, Ending), u32>,
    /// By parent, actor and step.
    nodes: FxHashMap<(Option<u32>, u32, u32), u32>,
    pub by_lane: FxHashMap<(u32, LaneId), Nanos>,
    /// By node: the length of its example.
    longest: Vec<Nanos>,
    chain: Vec<LaneId>,
    /// By lane: its gaps that have not been passed. The walk only goes forward in time.
    ahead: Vec<&'a [Gap]>,
}

impl<'a> Path<'a> {
    pub fn of(schedule: &'a Schedule, thread: LaneId) -> Self {
        let mut walk = Walk::new(schedule, thread);
        schedule.recorded(thread).for_each(|times| walk.follow(thread, times, None));
        walk.summarize()
    }
}

impl<'a> Walk<'a> {
    fn new(schedule: &'a Schedule, thread: LaneId) -> Self {
        let (profile, mut names) = (&schedule.selection.profile, IndexSet::<_, FxBuildHasher>::default());
        let name = |id| schedule.lanes[id].thread.map(|it| (&profile[it].comm, &profile.process_of(it).argv));
        let bare = |state, is_throttled, ending| Step {
            activity: Activity::bare(state, is_throttled),
            callers: [None; 2],
            ending,
        };
        let steps = [
            bare(State::Running, false, None),
            bare(State::Runnable, false, None),
            bare(State::Runnable, true, None),
            bare(State::Blocked, false, Some(Ending::Lost)),
        ];
        Self {
            path: Path {
                schedule,
                thread,
                nodes: Vec::new(),
                roots: Vec::new(),
                pieces: vec![Vec::new(); schedule.lanes.ids().len()],
            },
            roles: Roles::new(&schedule.selection),
            actors: schedule.lanes.ids().map(|id| names.insert_full(name(id)).0 as u32).collect(),
            steps: steps.into_iter().collect(),
            steps_of_waits: FxHashMap::default(),
            nodes: FxHashMap::default(),
            by_lane: FxHashMap::default(),
            longest: Vec::new(),
            chain: Vec::new(),
            ahead: schedule.lanes.ids().map(|id| &schedule.lanes[id].gaps[..]).collect(),
        }
    }

    pub fn delay_step(is_throttled: bool) -> u32 {
        if is_throttled { THROTTLED } else { RUNNABLE }
    }

    pub fn wait_step(&mut self, row: Option<u32>, ending: Ending) -> u32 {
        let (schedule, roles, steps) = (self.path.schedule, &self.roles, &mut self.steps);
        *self.steps_of_waits.entry((row, ending)).or_insert_with(|| {
            let (row, profile) = (row.map(|index| schedule.row(index)), &schedule.selection.profile);
            let activity = row.map_or(Activity::bare(State::Blocked, false), |row| {
                Activity::of(profile, roles, row.cause, Some(row.stack))
            });
            let mut callers = row.zip(activity.from).into_iter().flat_map(|(row, from)| roles.callers(row.stack, from));
            steps.insert_full(Step { activity, callers: [callers.next(), callers.next()], ending: Some(ending) }).0
                as u32
        })
    }

    pub fn node(&mut self, under: Option<u32>, lane: LaneId, step: u32) -> u32 {
        let (actor, nodes) = (self.actors[lane.index()], &mut self.path.nodes);
        *self.nodes.entry((under, actor, step)).or_insert_with(|| {
            let (parent, step) = (under.map(|it| it as usize), self.steps[step as usize]);
            let is_idle = parent.is_some_and(|parent| nodes[parent].is_idle);
            let (children, lanes, details) = (Vec::new(), Vec::new(), Vec::new());
            nodes.push(Node {
                parent,
                children,
                step,
                ns: 0,
                own_ns: 0,
                lanes,
                example: None,
                details,
                is_idle,
                actor,
            });
            self.longest.push(0);
            nodes.len() as u32 - 1
        })
    }

    pub fn add(&mut self, node: u32, lane: LaneId, ns: Nanos) {
        self.path.nodes[node as usize].ns += ns;
        *self.by_lane.entry((node, lane)).or_default() += ns;
    }

    /// The time ends its path in this thread and node.
    fn keep(&mut self, node: u32, lane: LaneId, times: Range<Nanos>) {
        let node = &mut self.path.nodes[node as usize];
        node.own_ns += times.end - times.start;
        let (pieces, under) = (&mut self.path.pieces[lane.index()], node.parent.map(|it| it as u32));
        match pieces.last_mut() {
            Some(last) if last.end == times.start && last.under == under => last.end = times.end,
            _ => pieces.push(Piece { start: times.start, end: times.end, under }),
        }
    }

    fn add_own(&mut self, lane: LaneId, times: Range<Nanos>, under: Option<u32>, step: u32) {
        if !times.is_empty() {
            let node = self.node(under, lane, step);
            self.add(node, lane, times.end - times.start);
            self.keep(node, lane, times);
        }
    }

    /// A thread cannot wait for itself, but a lock's holder is only a guess, and a file may lie.
    fn can_enter(&self, lane: LaneId) -> bool {
        let recorded = &self.path.schedule.lanes[lane];
        recorded.thread.is_some()
            && !recorded.life.is_empty()
            && self.chain.len() < MAX_DEPTH
            && !self.chain.contains(&lane)
    }

    fn ending(&self, gap: &Gap) -> Ending {
        match (gap.woken_by, gap.waker()) {
            (WokenBy::Task | WokenBy::Fork, Some(waker)) if self.can_enter(waker) => Ending::Task,
            (WokenBy::Task | WokenBy::Fork, Some(waker)) if self.path.schedule.lanes[waker].thread.is_some() => {
                Ending::Unseen
            }
            (WokenBy::Task | WokenBy::Fork, _) => Ending::Outside,
            (WokenBy::Timer, _) => Ending::Timer,
            (WokenBy::Network, _) => Ending::Network,
            (WokenBy::Disk, _) => Ending::Disk,
            (WokenBy::Interrupt, _) => Ending::Interrupt,
            (WokenBy::Unknown, _) => Ending::Unseen,
        }
    }

    fn add_wait(&mut self, lane: LaneId, gap: &Gap, times: Range<Nanos>, under: Option<u32>) {
        let (schedule, ending) = (self.path.schedule, self.ending(gap));
        let step = self.wait_step(gap.wait(), ending);
        let (node, length) = (self.node(under, lane, step), times.end - times.start);
        self.add(node, lane, length);
        if length > self.longest[node as usize] {
            (self.longest[node as usize], self.path.nodes[node as usize].example) = (length, gap.wait());
        }
        if under.is_none() {
            // A thread that waits for its child or its worker has handed over its own job.
            let cause = schedule.wait_of(gap).map(|row| &schedule.selection.profile[row.cause]);
            let label = cause.filter(|it| it.reason != Some(Reason::Child)).and_then(|it| it.idle.as_deref());
            self.path.nodes[node as usize].is_idle = label.is_some_and(|label| label != THREAD_JOIN);
        }
        match gap.waker().filter(|_| ending == Ending::Task) {
            Some(waker) => self.follow_waker(waker, times, (node, lane)),
            None => self.keep(node, lane, times),
        }
    }

    fn follow_waker(&mut self, lane: LaneId, times: Range<Nanos>, (node, waiter): (u32, LaneId)) {
        let waker = &self.path.schedule.lanes[lane];
        let birth = waker.life.start.clamp(times.start, times.end);
        match waker.parent.filter(|&parent| parent != lane && self.can_enter(parent)) {
            _ if birth == times.start => {}
            Some(parent) => {
                self.chain.push(lane);
                self.follow_waker(parent, times.start..birth, (node, waiter));
                self.chain.pop();
            }
            None => self.keep(node, waiter, times.start..birth),
        }
        self.follow(lane, birth..times.end, Some(node));
    }

    fn follow(&mut self, lane: LaneId, times: Range<Nanos>, under: Option<u32>) {
        let clip = |time: Nanos| time.clamp(times.start, times.end);
        let mut now = times.start;
        self.chain.push(lane);
        let ahead = &mut self.ahead[lane.index()];
        *ahead = &ahead[ahead.iter().take_while(|gap| gap.end <= times.start).count()..];
        for gap in *ahead {
            let (start, woken, end) = (clip(gap.start), clip(gap.woken), clip(gap.end));
            self.add_own(lane, now..start, under, if gap.follows_loss { LOST } else { RUNNING });
            if start < woken {
                self.add_wait(lane, gap, start..woken, under);
            }
            self.add_own(lane, woken..end, under, Self::delay_step(gap.is_throttled));
            now = end;
            if now == times.end {
                break;
            }
        }
        self.add_own(lane, now..times.end, under, RUNNING);
        self.chain.pop();
    }
}

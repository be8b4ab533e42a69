//! A thread's critical path, which covers its wall time once.
//!
//! While the thread runs or is runnable, the time is its own. While it is blocked, the time belongs to the critical
//! path of the task that woke it. The path ends at a timer or an interrupt, and before a task's birth it goes on in
//! the parent. Where it cannot be followed, the time stays with the waiter.

mod summary;
#[cfg(test)]
mod tests;
mod walk;

use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;
use spent_recording::GAP_TIME_STEP;

pub use self::summary::{Culprit, Detail};
use super::schedule::{LaneId, Schedule};
use super::waits::Activity;
use super::{Select, ThreadChoice};
use crate::profile::{FunctionId, HostId, Nanos, Recordings};

/// How a wait ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    /// The node's children have its time.
    Task,
    Timer,
    Network,
    Disk,
    Interrupt,
    /// By a task that was not recorded.
    Outside,
    /// Its waker was not seen, or had not come when the recording ended.
    Unseen,
    /// It was too short to be kept, in a recording with no timeline.
    Unkept,
    /// Records were lost, so it is not known that the thread waited at all.
    Lost,
}

impl Ending {
    pub fn is_followed(self) -> bool {
        !matches!(self, Self::Outside | Self::Unseen | Self::Unkept | Self::Lost)
    }
}

/// What a thread on the path was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step<'a> {
    pub activity: Activity<'a>,
    /// The next two of the program's functions, outside the one that waited.
    pub callers: [Option<FunctionId>; 2],
    /// Only for a blocked thread.
    pub ending: Option<Ending>,
}

/// All the time in which threads of one name took one step, while those above them took theirs.
pub struct Node<'a> {
    pub parent: Option<usize>,
    /// The longest first.
    pub children: Vec<usize>,
    pub step: Step<'a>,
    /// With that of its children.
    pub ns: Nanos,
    /// The part that no child has.
    pub own_ns: Nanos,
    /// Its threads with their times, the longest first.
    pub lanes: Vec<(LaneId, Nanos)>,
    /// The index of the row of its longest wait.
    pub example: Option<u32>,
    /// What ran, what was waited on, or who had the CPU, with their shares of the node. The largest is first.
    pub details: Vec<(Detail<'a>, f64)>,
    /// It is a wait of the first thread for new work.
    pub is_idle: bool,
    actor: u32,
}

/// A time for which a thread is on the path.
#[derive(Clone, Copy)]
pub struct Piece {
    pub start: Nanos,
    pub end: Nanos,
    /// The node of the wait that led to it.
    under: Option<u32>,
}

/// Those that overlap `times`.
pub fn pieces_in(pieces: &[Piece], times: Range<Nanos>) -> &[Piece] {
    let rest = &pieces[pieces.partition_point(|piece| piece.end <= times.start)..];
    &rest[..rest.iter().take_while(|piece| piece.start < times.end).count()]
}

/// The parts of a wait that lie on a thread's pieces. `is_drawn` tells a short wait that stands for others too.
pub fn parts_on_path(pieces: &[Piece], wait: Range<Nanos>, is_drawn: bool) -> impl Iterator<Item = Range<Nanos>> {
    // Such a one stands for far more than its length, and so would the rounding at its ends.
    let middle = wait.start.midpoint(wait.end);
    let pieces = pieces_in(pieces, if is_drawn { middle..middle + 1 } else { wait.clone() });
    pieces.iter().filter_map(move |piece| {
        let part = piece.start.max(wait.start)..piece.end.min(wait.end);
        if is_drawn { Some(wait.clone()) } else { (part.end - part.start > GAP_TIME_STEP).then_some(part) }
    })
}

pub struct Path<'a> {
    pub schedule: &'a Schedule,
    pub thread: LaneId,
    /// Parents come first.
    pub nodes: Vec<Node<'a>>,
    /// The first thread's own steps, the longest first.
    pub roots: Vec<usize>,
    /// By lane.
    pieces: Vec<Vec<Piece>>,
}

impl Path<'_> {
    pub fn wall_ns(&self) -> Nanos {
        self.roots.iter().map(|&root| self.nodes[root].ns).sum()
    }

    pub fn idle_ns(&self) -> Nanos {
        self.nodes.iter().filter(|node| node.is_idle && node.parent.is_none()).map(|node| node.ns).sum()
    }

    /// For each way in which the path broke off: the time that stays with the waiter, the longest first.
    pub fn not_followed(&self, with_idle: bool) -> Vec<(Ending, Nanos)> {
        let mut sums = FxHashMap::<Ending, Nanos>::default();
        for node in self.nodes.iter().filter(|node| node.own_ns > 0 && (with_idle || !node.is_idle)) {
            // Such a task's time is its child's, unless it had yet to be recorded.
            match node.step.ending {
                Some(Ending::Task) => *sums.entry(Ending::Outside).or_default() += node.own_ns,
                Some(ending) if !ending.is_followed() => *sums.entry(ending).or_default() += node.own_ns,
                _ => {}
            }
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_key(|&(ending, ns)| (std::cmp::Reverse(ns), ending as u8));
        sums
    }
}

/// The times at which each thread is on a path.
pub struct Mask {
    pieces: FxHashMap<(HostId, u64), Vec<Piece>>,
    notes: Vec<String>,
}

impl Mask {
    pub fn read(recordings: &Recordings, select: &Select, thread: &ThreadChoice) -> Result<Self> {
        Self::of_path(&Schedule::read(recordings, select)?, thread)
    }

    pub fn of_path(schedule: &Schedule, thread: &ThreadChoice) -> Result<Self> {
        let (thread, note) = schedule.choose(thread, "--critical-path=TID")?;
        let mut mask = Self::of_lane(schedule, thread);
        mask.notes.splice(..0, note);
        Ok(mask)
    }

    pub fn of_lane(schedule: &Schedule, thread: LaneId) -> Self {
        let path = Path::of(schedule, thread);
        let missed = path.not_followed(true).iter().map(|(_, ns)| *ns as f64).sum::<f64>() / path.wall_ns() as f64;
        let missed = (missed >= 0.01).then(|| {
            format!(
                "{:.0}% of the critical path could not be followed, and stays with the waiter; `spent why` tells why",
                missed * 100.0
            )
        });
        let pieces = schedule.lanes.ids().map(|id| schedule.lanes.life_of(id)).zip(path.pieces).collect();
        Self { pieces, notes: missed.into_iter().collect() }
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    pub fn of(&self, life: (HostId, u64)) -> &[Piece] {
        self.pieces.get(&life).map_or(&[], Vec::as_slice)
    }
}

//! The result of a query.

use std::ops::{AddAssign, Range};

use rustc_hash::{FxHashMap, FxHashSet};

use super::executor::{Culprit, Stall};
use super::meanwhile::Meanwhile;
use super::{Select, States};
use crate::arch::Arch;
use crate::profile::{ByState, CauseId, Facts, Nanos, Profile, StackId, State, ThreadId, UnixTime, Zone};

/// What an [`Amount`]'s value counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unit {
    Nanos,
    /// Occurrences of the named event, which is no clock.
    Events(String),
}

impl Unit {
    /// In JSON.
    pub fn word(&self) -> &'static str {
        if *self == Self::Nanos { "ns" } else { "events" }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    /// What views add up, in the selection's [`Unit`].
    pub value: u64,
    /// CPU samples, or recorded waits.
    pub samples: u64,
    /// The whole length of the longest wait, even if the selection clips it.
    pub longest: Nanos,
    /// When that wait began, on the common time line.
    pub longest_began: Nanos,
    /// It was going on when the recording began or ended, so it may have been longer.
    pub longest_is_cut: bool,
}

impl Amount {
    pub fn of_samples(value: u64, samples: u64) -> Self {
        Self { value, samples, ..Self::default() }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, more: Self) {
        let longest = if more.longest > self.longest { more } else { *self };
        *self = Self { value: self.value.saturating_add(more.value), samples: self.samples + more.samples, ..longest };
    }
}

impl std::iter::Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), |mut sum, amount| {
            sum += amount;
            sum
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub thread: ThreadId,
    pub cpu: u32,
    /// Never empty.
    pub stack: StackId,
    pub cause: CauseId,
    pub state: State,
    /// The start of its slice or of its event, on the recordings' common time line.
    pub time: Nanos,
    pub amount: Amount,
    /// The sum of the periods, in `Selection::weight_unit`; nanoseconds for waits.
    pub weight: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Run {
    pub recordings: usize,
    pub duration: Nanos,
}

pub struct Selection {
    pub profile: Profile,
    /// Ordered by thread, time, CPU, stack and cause.
    pub rows: Vec<Row>,
    pub unit: Unit,
    pub weight_unit: String,
    pub facts: Facts,
    pub select: Select,
    /// The wall clock at time 0.
    pub origin: UnixTime,
    pub zone: Zone,
    /// The part of the time line that was both selected and recorded.
    pub span: Range<Nanos>,
    /// Under `Time::Runs`.
    pub runs: Vec<Run>,
    /// The length of a slice, under `Time::Slices`. The first begins where `span` does.
    pub slice_ns: Nanos,
    /// Each thread's value in each `State`, however the rows were split.
    pub by_thread: FxHashMap<ThreadId, ByState>,
    /// The part of each thread's blocked time that is idle.
    pub idle_by_thread: FxHashMap<ThreadId, Nanos>,
    /// The value in each `State`, for equal parts of `span`.
    pub strip: Vec<ByState>,
    /// The part of the running value that was sampled in kernel mode.
    pub in_kernel: u64,
    /// The part that was sampled in the profiler's own hooks.
    pub in_hooks: u64,
    /// Under `watches_wakers`.
    pub meanwhile: Meanwhile,
    /// For parked goroutines: the sum of the squares of each look's value, with its idle part and without.
    pub look_squares: [f64; 2],
    /// Under `has_sections`: the same selection's parked goroutines, if it has any.
    pub parked: Option<Box<Selection>>,
    /// Under `has_sections`, the weightiest first.
    pub stalls: Vec<(Culprit, Stall)>,
    /// Under `leaves_only`, the selected stacks that are in no row.
    pub absorbed: Vec<StackId>,
    /// What a reader should know about how the recordings were combined.
    pub notes: Vec<String>,
}

impl Selection {
    /// That of the first recording.
    pub fn arch(&self) -> Arch {
        Arch::of(&self.facts.header)
    }

    /// How many threads have time. With no birth, a new name may mean a new thread, so each name counts.
    pub fn thread_count(&self) -> usize {
        let identities = self.by_thread.keys().map(|&thread| self.profile[thread].identity);
        let (born, others): (Vec<_>, Vec<_>) = identities.partition(|identity| identity.has_birth());
        FxHashSet::from_iter(born).len() + others.len()
    }

    pub fn total(&self) -> Amount {
        self.rows.iter().map(|row| row.amount).sum()
    }

    pub fn total_in(&self, state: State) -> Amount {
        self.rows.iter().filter(|row| row.state == state).map(|row| row.amount).sum()
    }

    pub fn is_idle(&self, row: &Row) -> bool {
        self.profile[row.cause].idle.is_some()
    }

    /// All but the idle time. Screens give their shares of this.
    pub fn busy(&self) -> u64 {
        self.rows.iter().filter(|row| !self.is_idle(row)).map(|row| row.amount.value).sum()
    }

    pub fn is_of_goroutines(&self) -> bool {
        self.select.states == States::Parked
    }

    pub fn has_waits(&self) -> bool {
        self.rows.iter().any(|row| row.state != State::Running)
    }
}

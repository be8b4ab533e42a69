//! Each thread's gaps, held compactly, since there may be many millions.

use std::ops::{Index, IndexMut, Range};

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use spent_recording as recording;

use crate::profile::{HostId, Nanos, ThreadId, WokenBy};

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaneId(u32);

/// Blocked from `start` to `woken`, and then runnable until `end`.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub start: Nanos,
    pub woken: Nanos,
    pub end: Nanos,
    waker: u32,
    wait: u32,
    pub woken_by: WokenBy,
    site: u16,
    pub is_throttled: bool,
    /// What the thread did since its last gap is unknown.
    pub follows_loss: bool,
}

impl Gap {
    pub(super) fn new(start: Nanos, woken: Nanos, end: Nanos) -> Self {
        let woken_by = WokenBy::Unknown;
        Self { start, woken, end, waker: NONE, wait: NONE, woken_by, site: 0, is_throttled: false, follows_loss: false }
    }

    pub fn waker(&self) -> Option<LaneId> {
        (self.waker != NONE).then_some(LaneId(self.waker))
    }

    pub(super) fn set_waker(&mut self, waker: Option<LaneId>) {
        self.waker = waker.map_or(NONE, |lane| lane.0);
    }

    /// The index of a row.
    pub fn wait(&self) -> Option<u32> {
        (self.wait != NONE).then_some(self.wait)
    }

    pub(super) fn set_wait(&mut self, row: Option<u32>) {
        self.wait = row.unwrap_or(NONE);
    }
}

#[derive(Default)]
pub struct Lane {
    /// Under its latest name. `None` for a waker that was not recorded.
    pub thread: Option<ThreadId>,
    pub life: Range<Nanos>,
    /// The thread that made it.
    pub parent: Option<LaneId>,
    /// In order, and apart.
    pub gaps: Vec<Gap>,
    /// The indexes of its samples and waits, in order of time.
    pub rows: Vec<u32>,
    /// By the ledger.
    pub(super) wall: Nanos,
}

impl Lane {
    /// From the first that ends after this time.
    pub fn gaps_from(&self, time: Nanos) -> &[Gap] {
        &self.gaps[self.gaps.partition_point(|gap| gap.end <= time)..]
    }
}

pub struct Lanes {
    by_life: IndexMap<(HostId, u64), Lane, FxBuildHasher>,
    gaps: u64,
    most_gaps: u64,
}

impl Index<LaneId> for Lanes {
    type Output = Lane;

    fn index(&self, id: LaneId) -> &Lane {
        &self.by_life[id.0 as usize]
    }
}

impl IndexMut<LaneId> for Lanes {
    fn index_mut(&mut self, id: LaneId) -> &mut Lane {
        &mut self.by_life[id.0 as usize]
    }
}

impl LaneId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Lanes {
    pub(super) fn new(most_gaps: u64) -> Self {
        Self { by_life: IndexMap::default(), gaps: 0, most_gaps }
    }

    pub fn ids(&self) -> impl ExactSizeIterator<Item = LaneId> + use<> {
        (0..self.by_life.len() as u32).map(LaneId)
    }

    pub fn life_of(&self, id: LaneId) -> (HostId, u64) {
        *self.by_life.get_index(id.index()).expect("the ID is one of these").0
    }

    pub(super) fn intern(&mut self, life: (HostId, u64)) -> LaneId {
        let entry = self.by_life.entry(life);
        let id = LaneId(entry.index() as u32);
        entry.or_default();
        id
    }

    /// `times` is on the clock of a recording that begins at `start`.
    pub(crate) fn add(&mut self, host: HostId, gaps: &[recording::Gap], start: Nanos, times: &Range<Nanos>) {
        for gap in gaps.iter().filter(|gap| gap.end > times.start && gap.start < times.end) {
            self.gaps += 1;
            if self.is_overfull() {
                return;
            }
            let [start, woken, end] = [gap.start, gap.woken, gap.end].map(|time| time.saturating_add(start));
            let recording::Gap { woken_by, site, is_throttled, follows_loss, .. } = *gap;
            let waker = if gap.waker == 0 { NONE } else { self.intern((host, gap.waker)).0 };
            let gap_in_lane = Gap { start, woken, end, waker, wait: NONE, woken_by, site, is_throttled, follows_loss };
            self.by_life.entry((host, gap.thread)).or_default().gaps.push(gap_in_lane);
        }
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.gaps > self.most_gaps
    }
}

/// Gives each gap that has no recorded wait the last one at the same call, or else the next.
pub(super) fn share_waits(gaps: &mut [Gap]) {
    let mut known = FxHashMap::default();
    for gap in gaps.iter().filter(|gap| gap.wait != NONE) {
        known.entry(gap.site).or_insert(gap.wait);
    }
    for gap in gaps.iter_mut().filter(|gap| gap.woken > gap.start) {
        match known.get_mut(&gap.site) {
            Some(last) if gap.wait == NONE => gap.wait = *last,
            Some(last) => *last = gap.wait,
            None => {}
        }
    }
}

/// Gaps may overlap by their rounding, or by any amount in a file that lies.
pub(super) fn put_in_order(gaps: &mut [Gap]) {
    gaps.sort_unstable_by_key(|gap| (gap.start, gap.end));
    let mut end = 0;
    for gap in gaps {
        gap.start = gap.start.max(end);
        gap.woken = gap.woken.max(gap.start);
        gap.end = gap.end.max(gap.woken);
        end = gap.end;
    }
}

//! Adds up both sides by function and by kind of wait.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::{Estimate, Name, Side};
use crate::profile::{FrameKind, State};
use crate::query::Row;
use crate::query::waits::activities;

#[derive(Clone)]
pub struct Sum {
    pub sides: [Estimate; 2],
    pub by_run: [Vec<f64>; 2],
}

impl Sum {
    fn add(&mut self, side: usize, row: &Row, estimate: Estimate) {
        self.sides[side] += estimate;
        self.by_run[side][row.time as usize] += estimate.weight;
    }
}

#[derive(Clone)]
pub struct Sums {
    pub module: String,
    pub own: Sum,
    pub total: Sum,
    /// The side and row that last added to `total`, so that recursion counts once.
    last_row: Option<(usize, usize)>,
}

/// Returns the total, without idle time, and the sums. A wait is the leaf of its stack, in place of the kernel's frames.
pub fn add_up(sides: &[Side; 2]) -> (Sum, IndexMap<Name, Sums>) {
    let mut totals =
        Sum { sides: Default::default(), by_run: sides.each_ref().map(|it| vec![0.0; it.selection.runs.len()]) };
    let empty = Sums { module: String::new(), own: totals.clone(), total: totals.clone(), last_row: None };
    let mut sums = IndexMap::<Name, Sums>::new();
    let place = |sums: &mut IndexMap<Name, Sums>, name: Name| {
        let entry = sums.entry(name);
        let index = entry.index();
        entry.or_insert_with(|| empty.clone());
        index
    };
    for (which, side) in sides.iter().enumerate() {
        let (profile, activity_of) = (&side.selection.profile, activities(&side.selection));
        let places = Vec::from_iter(side.names.iter().map(|name| place(&mut sums, name.clone())));
        let mut waits = FxHashMap::default();
        for (index, row) in side.selection.rows.iter().enumerate() {
            let (estimate, is_wait) = (side.estimate(row), row.state != State::Running);
            if is_wait {
                let activity = activity_of(row);
                let wait = *waits.entry(activity).or_insert_with(|| place(&mut sums, side.wait_name(&activity)));
                let wait = &mut sums[wait];
                wait.own.add(which, row, estimate);
                wait.total.add(which, row, estimate);
                wait.last_row = Some((which, index));
                if activity.is_idle() {
                    continue;
                }
            }
            totals.add(which, row, estimate);
            let frames = profile.walk(row.stack).map(|frame| &profile[frame]);
            for (depth, frame) in frames.skip_while(|frame| is_wait && frame.kind == FrameKind::Kernel).enumerate() {
                let sums = &mut sums[places[frame.function.index()]];
                if depth == 0 && !is_wait {
                    sums.own.add(which, row, estimate);
                }
                if sums.total.sides[which].weight == 0.0 {
                    sums.module = profile[frame.module].path.clone();
                }
                if sums.last_row.replace((which, index)) != Some((which, index)) {
                    sums.total.add(which, row, estimate);
                }
            }
        }
    }
    sums.retain(|_, sums| sums.last_row.is_some());
    (totals, sums)
}

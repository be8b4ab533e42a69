//! Drops the mappings that a process no longer has. perf reports no unmapping, so /proc is asked now and then.
//!
//! /proc is ahead of the records, some of which still need what it lacks. So one step marks, and the next removes.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use spent_sys::procfs;

use super::{Code, Mapping, Mappings};

/// /proc is read when the mappings have doubled and grown by this many, which keeps the cost linear.
const SLACK: usize = 64;
/// For a deleted file that stays mapped, the pause between two looks doubles from the first to the second.
const PAUSE_NS: Range<u64> = 1_000_000_000..64_000_000_000;

#[derive(Default)]
pub struct Pruning {
    /// The start of each mapping that the last look did not find.
    marked: BTreeSet<u64>,
    /// How many it did find.
    found: usize,
    looked_at: u64,
    pause_ns: u64,
}

impl Pruning {
    /// The process has new code at these addresses.
    pub fn spare(&mut self, addresses: Range<u64>) {
        self.marked.extract_if(addresses, |_| true).for_each(drop);
    }

    /// Every record from before the last step must have been handled. Returns whether it removed any.
    pub fn step(&mut self, tid: u32, mappings: &mut Arc<Mappings>, deleted_files: &FxHashSet<u32>, time: u64) -> bool {
        let marked = std::mem::take(&mut self.marked);
        for &start in &marked {
            Arc::make_mut(mappings).remove(start);
        }
        let is_deleted = |it: &Mapping| matches!(&it.code, Code::File(file) if deleted_files.contains(&file.id));
        let has_grown = mappings.count() > 2 * self.found + SLACK;
        let may_free_file = !deleted_files.is_empty() && time >= self.looked_at + self.pause_ns;
        if has_grown || may_free_file && mappings.iter().any(is_deleted) {
            self.mark(mappings, &Vec::from_iter(procfs::executable_mappings(tid).into_iter().map(|it| it.addresses)));
            self.looked_at = time;
            self.pause_ns =
                if self.marked.is_empty() { (2 * self.pause_ns).clamp(PAUSE_NS.start, PAUSE_NS.end) } else { 0 };
        }
        !marked.is_empty()
    }

    /// `live` is in order, and empty if /proc could not be read.
    fn mark(&mut self, mappings: &Mappings, live: &[Range<u64>]) {
        let is_gone = |addresses: &&Range<u64>| {
            let next = live.get(live.partition_point(|range| range.end <= addresses.start));
            !live.is_empty() && next.is_none_or(|range| range.start >= addresses.end)
        };
        self.marked = mappings.iter().map(|it| &it.addresses).filter(is_gone).map(|gone| gone.start).collect();
        self.found = mappings.count() - self.marked.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_goes_one_step_after_it_is_missed_unless_it_came_back() {
        let mut mappings = Mappings::default();
        for start in [100, 200, 300, 400] {
            mappings.insert(Mapping { addresses: start..start + 100, offset: 0, code: Code::Generated });
        }
        let (mut mappings, mut pruning) = (Arc::new(mappings), Pruning::default());
        pruning.mark(&mappings, &[50..100, 250..300]);
        pruning.spare(400..500);
        assert_eq!(mappings.count(), 4);
        assert!(pruning.step(0, &mut mappings, &FxHashSet::default(), 0));
        assert_eq!(Vec::from_iter(mappings.iter().map(|it| it.addresses.start)), [200, 400]);
    }
}

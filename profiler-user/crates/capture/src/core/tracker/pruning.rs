//! Drops the mappings that a process no longer has. perf reports no unmapping, so /proc is asked now and then.
//!
//! /proc is ahead of the records, some of which still need what it lacks. So a mapping is first marked, and is
//! removed when the records have caught up.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use spent_recording::{Address, MonotonicTime, Nanos};

use crate::process::{FileId, Mapping, Mappings};

/// /proc is read when the mappings have doubled and grown by this many, which keeps the cost linear.
const SLACK: usize = 64;
/// For a deleted file that stays mapped, the pause between two looks doubles from the first to the second.
const PAUSE: Range<Nanos> = 500_000_000..64_000_000_000;

#[derive(Default)]
pub struct Pruning {
    /// The start of each mapping that the last look did not find.
    marked: BTreeSet<Address>,
    /// How many it did find.
    found: usize,
    looked_at: MonotonicTime,
    pause: Nanos,
}

impl Pruning {
    /// The process has new code at these addresses.
    pub fn spare(&mut self, addresses: Range<Address>) {
        self.marked.extract_if(addresses, |_| true).for_each(drop);
    }

    /// Every record up to `time` must have been handled. Returns whether it removed any.
    pub fn remove_marked(&mut self, mappings: &mut Arc<Mappings>, time: MonotonicTime) -> bool {
        if time <= self.looked_at || self.marked.is_empty() {
            return false;
        }
        std::mem::take(&mut self.marked).into_iter().for_each(|start| Arc::make_mut(mappings).remove(start));
        true
    }

    /// Whether /proc should be read again.
    pub fn is_due(&self, mappings: &Mappings, deleted_files: &FxHashSet<FileId>, time: MonotonicTime) -> bool {
        let is_deleted = |mapping: &Mapping| mapping.file().is_some_and(|file| deleted_files.contains(&file.id));
        let has_grown = mappings.count() > 2 * self.found + SLACK;
        let may_free_file = !deleted_files.is_empty() && time >= self.looked_at + self.pause;
        self.marked.is_empty() && (has_grown || may_free_file && mappings.iter().any(is_deleted))
    }

    /// `live` is in order, and empty if /proc could not be read.
    pub fn mark(&mut self, mappings: &Mappings, live: &[Range<Address>], read_at: MonotonicTime) {
        let is_gone = |addresses: &&Range<Address>| {
            let next = live.get(live.partition_point(|range| range.end <= addresses.start));
            !live.is_empty() && next.is_none_or(|range| range.start >= addresses.end)
        };
        self.marked = mappings.iter().map(|it| &it.addresses).filter(is_gone).map(|gone| gone.start).collect();
        self.found = mappings.count() - self.marked.len();
        self.looked_at = read_at;
        self.pause = if self.marked.is_empty() { (2 * self.pause).clamp(PAUSE.start, PAUSE.end) } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use spent_recording::FileOffset;

    use super::*;
    use crate::process::Backing;

    #[test]
    fn a_missing_mapping_goes_when_the_records_have_caught_up_unless_it_came_back() {
        let range = |start, end| Address(start)..Address(end);
        let mut mappings = Mappings::default();
        for start in [100, 200, 300, 400] {
            let addresses = range(start, start + 100);
            mappings.insert(Mapping {
                addresses,
                offset: FileOffset(0),
                backing: Backing::Generated { is_shared: false },
            });
        }
        let (mut mappings, mut pruning) = (Arc::new(mappings), Pruning::default());
        pruning.mark(&mappings, &[range(50, 100), range(250, 300)], MonotonicTime(10));
        pruning.spare(range(400, 500));
        assert!(!pruning.remove_marked(&mut mappings, MonotonicTime(9)));
        assert!(pruning.remove_marked(&mut mappings, MonotonicTime(11)));
        assert_eq!(Vec::from_iter(mappings.iter().map(|it| it.addresses.start.0)), [200, 400]);
    }
}

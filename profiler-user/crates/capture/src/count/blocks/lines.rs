//! Line counts by gcov's rule: how often control came to a line from another, plus the turns of the loops within it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Counts, FlowGraph};

/// An edge between two blocks of one line, and its count.
struct Step {
    from: usize,
    to: usize,
    count: u64,
}

impl FlowGraph {
    /// `lines_at` gives the lines of the instruction at an address: several, if it was inlined.
    pub fn line_counts<Line: Ord, Lines: IntoIterator<Item = Line>>(
        &self,
        counts: &Counts,
        lines_at: impl Fn(u64) -> Lines,
    ) -> Vec<(Line, Option<u64>)> {
        let mut members = BTreeMap::<Line, BTreeSet<usize>>::new();
        for (index, block) in self.blocks.iter().enumerate() {
            for line in block.instructions.iter().flat_map(|&address| lines_at(address)) {
                members.entry(line).or_default().insert(index);
            }
        }
        let mut ways_out = vec![Vec::new(); self.blocks.len()];
        for (edge, &count) in self.edges.iter().zip(&counts.edges) {
            edge.from.into_iter().for_each(|from| ways_out[from].push((edge.to, count)));
        }
        let count_of = |blocks: &BTreeSet<usize>| {
            let runs: u64 = blocks.iter().map(|&block| counts.blocks[block]).sum::<Option<_>>()?;
            let mut steps = Vec::new();
            for &from in blocks {
                for &(to, count) in ways_out[from].iter().filter(|(to, _)| blocks.contains(to)) {
                    steps.push(Step { from, to, count: count? });
                }
            }
            Some(runs.saturating_sub(steps.iter().map(|step| step.count).sum()) + turns(steps))
        };
        members.into_iter().map(|(line, blocks)| (line, count_of(&blocks))).collect()
    }
}

/// Takes whole loops out of the counts until there is none, and says how many it took.
/// The steps are in the order of `from`.
fn turns(mut steps: Vec<Step>) -> u64 {
    let mut turns = 0;
    // A path with no block twice. A step that leads to a dead end is on no loop, and is dropped.
    let mut path: Vec<usize> = Vec::new();
    loop {
        let first = path.last().map_or(0, |&last| steps.partition_point(|step| step.from < steps[last].to));
        let continues = |&index: &usize| path.last().is_none_or(|&last| steps[index].from == steps[last].to);
        let Some(next) = (first..steps.len()).take_while(continues).find(|&index| steps[index].count > 0) else {
            let Some(dead_end) = path.pop() else { return turns };
            steps[dead_end].count = 0;
            continue;
        };
        path.push(next);
        if let Some(start) = path.iter().position(|&index| steps[index].from == steps[next].to) {
            let cycle = path.split_off(start);
            let least = cycle.iter().map(|&index| steps[index].count).min().unwrap_or(0);
            cycle.into_iter().for_each(|index| steps[index].count -= least);
            turns += least;
        }
    }
}

//! From what the probes saw to the count of every block and edge: what enters a block equals its count.

use super::{EdgeKind, FlowGraph};

/// What one probe counted.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Hits {
    pub all: u64,
    /// Those on which its conditional branch was taken.
    pub taken: u64,
}

/// An absent count is unknown.
pub struct Counts {
    pub blocks: Vec<Option<u64>>,
    pub(super) edges: Vec<Option<u64>>,
}

impl Counts {
    /// Less than the first block's count if a loop leads back there.
    pub fn calls(&self) -> Option<u64> {
        self.edges[0]
    }
}

impl FlowGraph {
    /// The blocks whose probes tell the number of calls.
    pub fn blocks_for_calls(&self) -> Vec<usize> {
        let mut blocks: Vec<usize> =
            self.edges.iter().filter(|edge| edge.to == 0).map(|edge| edge.from.unwrap_or(0)).collect();
        blocks.sort_unstable();
        blocks.dedup();
        blocks
    }

    /// `hits` has an entry for each block.
    pub fn solve(&self, hits: &[Option<Hits>]) -> Counts {
        let mut blocks: Vec<_> = hits.iter().map(|hits| hits.map(|hits| hits.all)).collect();
        let measured = self.edges.iter().map(|edge| {
            let from = edge.from?;
            let hits = hits[from].filter(|_| self.blocks[from].site.is_some_and(|site| site.condition.is_some()))?;
            match edge.kind {
                EdgeKind::Taken => Some(hits.taken),
                _ => Some(hits.all.saturating_sub(hits.taken)),
            }
        });
        let mut edges: Vec<_> = measured.collect();
        let mut ways_in = vec![Vec::new(); blocks.len()];
        self.edges.iter().enumerate().for_each(|(index, edge)| ways_in[edge.to].push(index));

        let known = |blocks: &[Option<u64>], edges: &[Option<u64>]| blocks.iter().chain(edges).flatten().count();
        loop {
            let before = known(&blocks, &edges);
            for (edge, count) in self.edges.iter().zip(&mut edges) {
                let Some(from) = edge.from else { continue };
                if edge.kind == EdgeKind::Always {
                    *count = count.or(blocks[from]);
                    blocks[from] = blocks[from].or(*count);
                } else if blocks[from] == Some(0) {
                    count.get_or_insert(0);
                }
            }
            for (count, ways_in) in blocks.iter_mut().zip(&ways_in).filter(|(_, ways_in)| !ways_in.is_empty()) {
                let entered: u64 = ways_in.iter().filter_map(|&edge| edges[edge]).sum();
                let unknown: Vec<usize> = ways_in.iter().copied().filter(|&edge| edges[edge].is_none()).collect();
                // A thread that was under way when counting began has left a block that it never entered.
                match count.map(|count| count.saturating_sub(entered)) {
                    None if unknown.is_empty() => *count = Some(entered),
                    Some(rest) if unknown.len() == 1 || rest == 0 => {
                        unknown.into_iter().for_each(|edge| edges[edge] = Some(rest));
                    }
                    _ => {}
                }
            }
            if known(&blocks, &edges) == before {
                return Counts { blocks, edges };
            }
        }
    }
}

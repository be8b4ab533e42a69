//! The lines to which gcov gives another count than how often they ran.
//!
//! gcov counts the compiler's own blocks, in which neighbouring statements are merged. The machine code shows where
//! that can have happened, but not always whether it did.

use super::{Counts, EdgeKind, FlowGraph};

impl FlowGraph {
    /// Whether the body starts with a label or a loop that was jumped back to. gcov then counts those jumps for the
    /// line that names the function.
    pub fn opens_with_loop<Line: Ord>(&self, counts: &Counts, line_at: impl Fn(u64) -> Option<Line>) -> bool {
        let entry = &self.blocks[0];
        let opening_line = line_at(entry.addresses.start);
        let is_only_prologue = entry.instructions.iter().all(|&address| line_at(address) == opening_line);
        let next = self.edges.iter().find(|edge| edge.from == Some(0) && edge.kind == EdgeKind::Always);
        is_only_prologue && next.is_some_and(|edge| counts.blocks[edge.to] != counts.blocks[0])
    }

    /// The `for (init;; step)` lines whose body runs straight on into the step. gcov may then count the `init` alone.
    pub fn steps_of_endless_loops<Line: Ord>(&self, line_at: impl Fn(u64) -> Option<Line>) -> Vec<Line> {
        let start_of = |block: usize| self.blocks[block].addresses.start;
        let mut lines = Vec::new();
        for edge in self.edges.iter().filter(|edge| edge.kind == EdgeKind::Always) {
            let Some(last) = edge.from.filter(|&from| start_of(edge.to) <= start_of(from)) else { continue };
            // The step is the code that is written above the loop's body, and runs at its end.
            let top_of_body = line_at(start_of(edge.to));
            let is_above_body = |address: &&u64| line_at(**address) < top_of_body;
            let Some(&step) = self.blocks[last].instructions.iter().find(is_above_body) else { continue };

            let mut ways_in = self.edges.iter().filter(|edge| edge.to == last);
            let runs_straight_on = step != start_of(last) || ways_in.all(|edge| edge.kind == EdgeKind::Sometimes);
            let mut before_loop = self.blocks.iter().flat_map(|block| &block.instructions);
            let has_init = before_loop.any(|&at| at < start_of(edge.to) && line_at(at) == line_at(step));
            lines.extend(line_at(step).filter(|_| runs_straight_on && has_init));
        }
        lines
    }
}

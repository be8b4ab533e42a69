//! A function's basic blocks: where a probe may count each, and what those counts say of its calls and lines.
//!
//! A block ends at a call too, since a call need not return. The probe goes on a block's closing
//! branch where there is one: the kernel emulates branches, which is cheap and safe, and the flags
//! tell which way it went. So most edges are counted as well, and line counts need those.

mod counts;
mod declarations;
mod gcov_differences;
mod graph_builder;
mod landing_pads;
mod lines;
mod split;

// The tests are written in machine code.
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;

use std::ops::Range;

pub use counts::{Counts, Hits};
pub use declarations::Declarations;
pub use graph_builder::{GraphBuilder, is_cold_part};

use crate::arch::ProbeSite;

/// The control flow of one function. Addresses are as linked.
pub struct FlowGraph {
    /// The entry comes first.
    pub blocks: Vec<Block>,
    /// The first stands for the function's calls.
    edges: Vec<Edge>,
}

pub struct Block {
    pub addresses: Range<u64>,
    /// Where each instruction starts.
    pub instructions: Vec<u64>,
    /// Absent if no instruction of it is safe to probe.
    pub site: Option<ProbeSite>,
}

#[derive(Clone, Copy)]
struct Edge {
    /// Absent for a way in from other code: a call, or an exception.
    from: Option<usize>,
    to: usize,
    kind: EdgeKind,
}

#[derive(Clone, Copy, PartialEq)]
enum EdgeKind {
    /// The only way out of its block.
    Always,
    Taken,
    NotTaken,
    /// A return from a call, or an indirect jump: only the count at its end tells how often.
    Sometimes,
}

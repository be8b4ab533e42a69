//! A function's basic blocks: where a probe may count each, and what those counts say of its calls and lines.
//!
//! A block ends at a call too, since a call need not return. The probe goes on a block's closing
//! branch where there is one: the kernel emulates branches, which is cheap and safe, and the flags
//! tell which way it went. So most edges are counted as well, and line counts need those.

mod counts;
mod declarations;
mod disputed;
mod jump_tables;
mod landing_pads;
mod lines;
mod safe_sites;
mod split;

#[cfg(test)]
mod tests;

use std::ops::Range;

pub use counts::{Counts, Hits};
pub use declarations::Declarations;
pub use split::{Code, is_cold_part};

/// The control flow of one function. Addresses are as linked.
pub struct Flow {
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
    pub site: Option<Site>,
}

/// An instruction that is safe to probe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Site {
    pub address: u64,
    pub length: u8,
    /// For a conditional branch, the low four bits of its opcode.
    pub condition: Option<u8>,
    /// The kernel does its work for it, and need not single-step a copy.
    pub is_emulated: bool,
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

//! Splits a function's instructions into basic blocks, and joins those with edges.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::{Block, Edge, EdgeKind, FlowGraph};
use crate::arch::instruction::Instruction;
use crate::arch::{ControlFlow, probes};

/// The ways into a function's blocks that its direct jumps don't show.
#[derive(Default)]
pub(super) struct IndirectEntries {
    /// With the address of the indirect jump that leads there.
    pub cases: BTreeMap<u64, u64>,
    pub landing_pads: BTreeSet<u64>,
}

pub(super) fn jump_target(instruction: &Instruction) -> Option<u64> {
    match instruction.control_flow() {
        ControlFlow::Jump { target } | ControlFlow::Branch { target } | ControlFlow::Transaction { target } => {
            (target != 0).then_some(target)
        }
        ControlFlow::Next | ControlFlow::Call | ControlFlow::Unknown => None,
    }
}

pub(super) fn starts_instruction(code: &[Instruction], address: u64) -> bool {
    code.binary_search_by_key(&address, Instruction::address).is_ok()
}

/// The addresses that may follow a block's last instruction.
fn successors(last: &Instruction) -> Vec<(u64, EdgeKind)> {
    let next = last.next_address();
    match last.control_flow() {
        ControlFlow::Next => vec![(next, EdgeKind::Always)],
        ControlFlow::Jump { target } => vec![(target, EdgeKind::Always)],
        ControlFlow::Branch { target } => vec![(target, EdgeKind::Taken), (next, EdgeKind::NotTaken)],
        ControlFlow::Transaction { target } => vec![(target, EdgeKind::Sometimes), (next, EdgeKind::Sometimes)],
        ControlFlow::Call => vec![(next, EdgeKind::Sometimes)],
        ControlFlow::Unknown => Vec::new(),
    }
}

/// `code` is in the order of its addresses.
pub(super) fn split(code: &[Instruction], entry: u64, indirect: &IndirectEntries) -> Result<FlowGraph> {
    ensure!(starts_instruction(code, entry), "it has no code");
    let mut leaders: BTreeSet<u64> = code.iter().filter_map(jump_target).chain([entry]).collect();
    leaders.extend(indirect.cases.keys().chain(&indirect.landing_pads));
    let contains_leader = |instruction: &Instruction| {
        let next_leader = leaders.range(instruction.address() + 1..).next();
        next_leader.is_some_and(|&leader| leader < instruction.next_address())
    };
    ensure!(
        !code.iter().any(contains_leader),
        "it jumps into the middle of an instruction, or has data among its code"
    );

    let continues = |before: &Instruction, after: &Instruction| {
        before.control_flow() == ControlFlow::Next
            && before.next_address() == after.address()
            && !leaders.contains(&after.address())
    };
    let runs: BTreeMap<u64, &[Instruction]> = code.chunk_by(continues).map(|run| (run[0].address(), run)).collect();

    let mut reached = BTreeSet::new();
    let mut pending: Vec<u64> = indirect.cases.keys().chain(&indirect.landing_pads).copied().chain([entry]).collect();
    while let Some(start) = pending.pop() {
        if let Some([.., last]) = runs.get(&start)
            && reached.insert(start)
        {
            pending.extend(successors(last).into_iter().map(|(to, _)| to));
        }
    }
    let is_padding = |run: &[Instruction]| run.iter().all(Instruction::is_padding);
    let mut runs: Vec<_> =
        runs.into_iter().filter(|(start, run)| reached.contains(start) || !is_padding(run)).collect();
    runs.sort_by_key(|&(start, _)| start != entry);

    let starting_at: FxHashMap<u64, usize> = runs.iter().map(|&(start, _)| start).zip(0..).collect();
    let ending_with: FxHashMap<u64, usize> =
        runs.iter().map(|(_, run)| run[run.len() - 1].address()).zip(0..).collect();
    let edge = |from, to: u64, kind| Some(Edge { from, to: *starting_at.get(&to)?, kind });
    let from_outside = [&entry].into_iter().chain(&indirect.landing_pads);
    let mut edges: Vec<Edge> = from_outside.filter_map(|&to| edge(None, to, EdgeKind::Sometimes)).collect();
    let cases = indirect.cases.iter();
    edges.extend(cases.filter_map(|(&to, jump)| edge(ending_with.get(jump).copied(), to, EdgeKind::Sometimes)));

    let mut blocks = Vec::new();
    for (index, (start, run)) in runs.into_iter().enumerate() {
        let last = &run[run.len() - 1];
        edges.extend(successors(last).into_iter().filter_map(|(to, kind)| edge(Some(index), to, kind)));
        blocks.push(Block {
            addresses: start..last.next_address(),
            instructions: run.iter().map(Instruction::address).collect(),
            // What no known path leads to may be data, which a probe would change.
            site: probes::best_site(run).filter(|_| reached.contains(&start)),
        });
    }
    Ok(FlowGraph { blocks, edges })
}

//! Decodes a function, with the parts that the compiler moved away, and cuts it into blocks.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rustc_hash::FxHashMap;
use spent_symbols::binary::{Binary, SymbolTable};

use super::{Block, Edge, EdgeKind, Flow, jump_tables, landing_pads, safe_sites};

const MAX_FUNCTION_BYTES: u64 = 4 << 20;
const MAX_PARTS: usize = 16;

/// The machine code of one file.
pub struct Code<'a> {
    binary: &'a Binary,
    functions: &'a SymbolTable,
    pointers: OnceCell<FxHashMap<u64, u64>>,
}

/// The ways into a function's blocks that its direct jumps don't show.
#[derive(Default)]
pub(super) struct Entrances {
    /// With the address of the indirect jump that leads there.
    pub cases: BTreeMap<u64, u64>,
    pub landing_pads: BTreeSet<u64>,
}

/// Whether a symbol is the rarely run code of a function, which jumps to it and never calls it.
pub fn is_cold_part(symbol: &str) -> bool {
    symbol.split('.').skip(1).any(|mark| mark == "cold")
}

pub(super) fn decode(bytes: &[u8], address: u64) -> Vec<Instruction> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter().collect()
}

fn jump_target(instruction: &Instruction) -> Option<u64> {
    use FlowControl::*;
    let jumps = matches!(instruction.flow_control(), ConditionalBranch | UnconditionalBranch | XbeginXabortXend);
    Some(instruction.near_branch_target()).filter(|&target| jumps && target != 0)
}

fn starts_instruction(code: &[Instruction], address: u64) -> bool {
    code.binary_search_by_key(&address, Instruction::ip).is_ok()
}

impl<'a> Code<'a> {
    pub fn new(binary: &'a Binary, functions: &'a SymbolTable) -> Self {
        Self { binary, functions, pointers: OnceCell::new() }
    }

    pub fn flow(&self, function: Range<u64>) -> Result<Flow> {
        let (mut parts, mut code) = (Vec::<Range<u64>>::new(), Vec::new());
        let mut entrances = Entrances::default();
        let mut next = Some(function.clone());
        while let Some(part) = next {
            ensure!(parts.len() < MAX_PARTS, "its code is in more than {MAX_PARTS} parts");
            code.extend(self.instructions(&part)?);
            code.sort_by_key(Instruction::ip);
            entrances.landing_pads.extend(landing_pads::of(self.binary, part.start));
            parts.push(part);

            let pointer_at =
                |place| self.pointers.get_or_init(|| jump_tables::relocated_pointers(self.binary)).get(&place).copied();
            // A case that cannot happen may point just past the code.
            let is_label = |address| {
                (starts_instruction(&code, address) && address != function.start)
                    || parts.iter().any(|part| part.end == address)
                    || (parts.iter().all(|part| !part.contains(&address))
                        && self.functions.at(address).is_some_and(|symbol| is_cold_part(symbol.name)))
            };
            entrances.cases = jump_tables::targets(self.binary, &code, pointer_at, is_label);
            let targets = code.iter().filter_map(jump_target).chain(entrances.cases.keys().copied());
            let is_new =
                |other: &Range<u64>| parts.iter().all(|part| part.end <= other.start || other.end <= part.start);
            let mut outside = targets.filter(|target| parts.iter().all(|part| !part.contains(target)));
            next = outside.find_map(|target| self.part_at(target, &function).filter(is_new));
        }
        cut(&code, function.start, &entrances)
    }

    fn instructions(&self, part: &Range<u64>) -> Result<Vec<Instruction>> {
        let length = part.end - part.start;
        ensure!(length <= MAX_FUNCTION_BYTES, "it is larger than {} MiB", MAX_FUNCTION_BYTES >> 20);
        Ok(decode(&self.binary.read_at_address(part.start, length).context("its code is not in the file")?, part.start))
    }

    /// The code around the target of a jump, unless that jump is a tail call.
    fn part_at(&self, target: u64, function: &Range<u64>) -> Option<Range<u64>> {
        if let Some(symbol) = self.functions.at(target).filter(|symbol| symbol.is_sized) {
            return is_cold_part(symbol.name).then_some(symbol.start..symbol.end);
        }
        // A stripped part matters only if it jumps back, as it then splits a block.
        let entry = self.binary.cfi().entry_at(target)?;
        let part = entry.start..entry.end();
        let is_inside = |target| function.start < target && target < function.end;
        self.instructions(&part).ok()?.iter().filter_map(jump_target).any(is_inside).then_some(part)
    }
}

/// The successors of a block's last instruction, as addresses.
fn ways_out(last: &Instruction) -> Vec<(u64, EdgeKind)> {
    let (next, target) = (last.next_ip(), last.near_branch_target());
    match last.flow_control() {
        FlowControl::Next => vec![(next, EdgeKind::Always)],
        FlowControl::UnconditionalBranch => vec![(target, EdgeKind::Always)],
        FlowControl::ConditionalBranch => vec![(target, EdgeKind::Taken), (next, EdgeKind::NotTaken)],
        FlowControl::XbeginXabortXend => vec![(target, EdgeKind::Sometimes), (next, EdgeKind::Sometimes)],
        FlowControl::Call | FlowControl::IndirectCall | FlowControl::Interrupt => vec![(next, EdgeKind::Sometimes)],
        FlowControl::IndirectBranch | FlowControl::Return | FlowControl::Exception => Vec::new(),
    }
}

/// `code` is in the order of its addresses.
pub(super) fn cut(code: &[Instruction], entry: u64, entrances: &Entrances) -> Result<Flow> {
    ensure!(starts_instruction(code, entry), "it has no code");
    let mut leaders: BTreeSet<u64> = code.iter().filter_map(jump_target).chain([entry]).collect();
    leaders.extend(entrances.cases.keys().chain(&entrances.landing_pads));
    let splits = |it: &Instruction| leaders.range(it.ip() + 1..).next().is_some_and(|&leader| leader < it.next_ip());
    ensure!(!code.iter().any(splits), "it jumps into the middle of an instruction, or has data among its code");

    let continues = |before: &Instruction, after: &Instruction| {
        before.flow_control() == FlowControl::Next && before.next_ip() == after.ip() && !leaders.contains(&after.ip())
    };
    let runs: BTreeMap<u64, &[Instruction]> = code.chunk_by(continues).map(|run| (run[0].ip(), run)).collect();

    let mut reached = BTreeSet::new();
    let mut pending: Vec<u64> = entrances.cases.keys().chain(&entrances.landing_pads).copied().chain([entry]).collect();
    while let Some(start) = pending.pop() {
        if let Some([.., last]) = runs.get(&start)
            && reached.insert(start)
        {
            pending.extend(ways_out(last).into_iter().map(|(to, _)| to));
        }
    }
    let is_padding = |run: &[Instruction]| run.iter().all(|it| matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3));
    let mut runs: Vec<_> =
        runs.into_iter().filter(|(start, run)| reached.contains(start) || !is_padding(run)).collect();
    runs.sort_by_key(|&(start, _)| start != entry);

    let starting_at: FxHashMap<u64, usize> = runs.iter().map(|&(start, _)| start).zip(0..).collect();
    let ending_with: FxHashMap<u64, usize> = runs.iter().map(|(_, run)| run[run.len() - 1].ip()).zip(0..).collect();
    let edge = |from, to: u64, kind| Some(Edge { from, to: *starting_at.get(&to)?, kind });
    let from_outside = [&entry].into_iter().chain(&entrances.landing_pads);
    let mut edges: Vec<Edge> = from_outside.filter_map(|&to| edge(None, to, EdgeKind::Sometimes)).collect();
    let cases = entrances.cases.iter();
    edges.extend(cases.filter_map(|(&to, jump)| edge(ending_with.get(jump).copied(), to, EdgeKind::Sometimes)));

    let mut blocks = Vec::new();
    for (index, (start, run)) in runs.into_iter().enumerate() {
        let last = &run[run.len() - 1];
        edges.extend(ways_out(last).into_iter().filter_map(|(to, kind)| edge(Some(index), to, kind)));
        blocks.push(Block {
            addresses: start..last.next_ip(),
            instructions: run.iter().map(Instruction::ip).collect(),
            // What no known path leads to may be data, which a probe would change.
            site: safe_sites::best_site(run).filter(|_| reached.contains(&start)),
        });
    }
    Ok(Flow { blocks, edges })
}

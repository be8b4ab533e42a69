//! From the counts of blocks to those of source lines.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use spent_recording::{Frame, LineCount};
use spent_symbols::Symbolizer;
use spent_symbols::binary::source::Source;

use super::blocks::{Counts, FlowGraph};
use super::labels;
use super::plan::{Function, Plan};

/// The source lines of a file's counted instructions.
pub struct LineTable {
    strings: Vec<String>,
    /// By address: the file and line in the function, and then in each call inlined there.
    chains: FxHashMap<u64, Vec<(u32, u32)>>,
    sources: FxHashMap<u32, Option<Source>>,
}

impl LineTable {
    pub fn of(plan: &Plan, symbolizer: &mut Symbolizer) -> Self {
        let blocks = plan.functions.iter().flat_map(|function| &function.flow).flat_map(|flow| &flow.blocks);
        let addresses: Vec<u64> = blocks.flat_map(|block| &block.instructions).copied().collect();
        let frame =
            |&address| Frame { offset: plan.binary.offset_of(address).unwrap_or_default().0, ..Frame::default() };
        let frames: Vec<_> = addresses.iter().map(frame).collect();
        let names = symbolizer.symbolize(std::slice::from_ref(&plan.module), &frames, &[Some(plan.binary.clone())]);

        let (mut chains, mut last) = (FxHashMap::<_, Vec<_>>::default(), Vec::new());
        for name in names.frames {
            let places = name.locations.iter().map(|at| (at.file, at.line));
            let chain: Vec<_> = places.take_while(|&(file, line)| file != 0 && line != 0).collect();
            // Code with no line of its own must not make the line around it look as if it were left.
            if !chain.is_empty() || name.offset_in_function == Some(0) {
                last = chain;
            }
            chains.insert(addresses[name.frame as usize], last.clone());
        }
        let mut sources = FxHashMap::default();
        for &(file, _) in chains.values().filter_map(|chain| chain.first()) {
            sources.entry(file).or_insert_with(|| labels::source_of(plan, &names.strings[file as usize]));
        }
        Self { strings: names.strings, chains, sources }
    }

    pub fn counts(&self, function: &Function, flow: &FlowGraph, counts: &Counts) -> Vec<LineCount> {
        let chain_at = |address| self.chains.get(&address).map_or(&[][..], Vec::as_slice);
        // Each inlined copy of a line is counted by itself, and the copies add up.
        let copies_at = |address| {
            let chain = chain_at(address);
            (1..=chain.len()).map(move |depth| &chain[..depth])
        };
        let mut lines = BTreeMap::new();
        for (chain, count) in flow.line_counts(counts, copies_at) {
            let sum = lines.entry(chain[chain.len() - 1]).or_insert(Some(0));
            *sum = sum.zip(count).map(|(sum, count)| sum + count);
        }
        if let (Some(&(file, first)), Some(line)) = (chain_at(function.entry).first(), function.declared_at)
            && line < first
            && !function.is_split_off
        {
            lines.entry((file, line)).or_insert(counts.calls());
        }
        let mut seen = FxHashSet::default();
        for (block, &count) in flow.blocks.iter().zip(&counts.blocks) {
            let Some(&(file, line)) = chain_at(block.addresses.start).first() else { continue };
            // The labels above a line lead to its first code, if that starts a block.
            if !seen.contains(&(file, line))
                && (count != Some(0) || lines[&(file, line)] == count)
                && let Some(label) = self.sources[&file].as_ref().and_then(|source| labels::above(source, line))
            {
                lines.entry((file, label)).or_insert(count);
            }
            seen.extend(block.instructions.iter().filter_map(|&address| chain_at(address).first().copied()));
        }
        if function.is_unoptimised {
            let line_at = |address| chain_at(address).first().copied();
            let mut disputed = flow.steps_of_endless_loops(line_at);
            if flow.opens_with_loop(counts, line_at) {
                disputed
                    .extend(line_at(function.entry).map(|(file, first)| (file, function.declared_at.unwrap_or(first))));
            }
            disputed.into_iter().for_each(|line| _ = lines.entry(line).and_modify(|count| *count = None));
        }
        let lines = lines.into_iter();
        lines
            .map(|((file, line), count)| LineCount { file: self.strings[file as usize].clone(), line, count })
            .collect()
    }
}

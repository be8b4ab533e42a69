//! Finds all the code of a function, with the parts that the compiler moved away, and builds its flow graph.

use std::cell::OnceCell;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use spent_symbols::binary::{Binary, SymbolTable};

use super::split::{IndirectEntries, jump_target, split, starts_instruction};
use super::{FlowGraph, landing_pads};
use crate::arch::instruction::{Instruction, decode};
use crate::arch::jump_tables;

const MAX_FUNCTION_BYTES: u64 = 4 << 20;
const MAX_PARTS: usize = 16;

/// Builds the flow graphs of one file's functions.
pub struct GraphBuilder<'a> {
    binary: &'a Binary,
    functions: &'a SymbolTable,
    /// Read when the first jump table needs them.
    pointers: OnceCell<FxHashMap<u64, u64>>,
}

/// Whether a symbol is the rarely run code of a function, which jumps to it and never calls it.
pub fn is_cold_part(symbol: &str) -> bool {
    symbol.split('.').skip(1).any(|mark| mark == "cold")
}

impl<'a> GraphBuilder<'a> {
    pub fn new(binary: &'a Binary, functions: &'a SymbolTable) -> Self {
        Self { binary, functions, pointers: OnceCell::new() }
    }

    pub fn build(&self, function: Range<u64>) -> Result<FlowGraph> {
        let (mut parts, mut code) = (Vec::<Range<u64>>::new(), Vec::new());
        let mut entries = IndirectEntries::default();
        let mut next = Some(function.clone());
        while let Some(part) = next {
            ensure!(parts.len() < MAX_PARTS, "its code is in more than {MAX_PARTS} parts");
            code.extend(self.instructions(&part)?);
            code.sort_by_key(Instruction::address);
            entries.landing_pads.extend(landing_pads::of(self.binary, part.start));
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
            entries.cases = jump_tables::targets(self.binary, &code, pointer_at, is_label);
            let targets = code.iter().filter_map(jump_target).chain(entries.cases.keys().copied());
            let is_new =
                |other: &Range<u64>| parts.iter().all(|part| part.end <= other.start || other.end <= part.start);
            let mut outside = targets.filter(|target| parts.iter().all(|part| !part.contains(target)));
            next = outside.find_map(|target| self.part_at(target, &function).filter(is_new));
        }
        split(&code, function.start, &entries)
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

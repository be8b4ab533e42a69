//! What the kernel knows of one process's mappings, and which of its walks that made stale.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;
use spent_ebpf::arch::Rule;
use spent_ebpf::tables::{self, MAX_MAPPINGS};

use crate::process::Process;
use crate::unwind;

const MAX_REPLACEMENTS: usize = 64;

#[derive(Default)]
pub struct Published {
    pub key: Option<u64>,
    pub version: u32,
    pub mappings: Vec<tables::Mapping>,
    /// Addresses that have other code now than in each version up to the one given.
    replaced: VecDeque<(Range<u64>, u32)>,
    pub walks_finished: u32,
    /// By the start of each mapping of generated code.
    generated_rules: FxHashMap<u64, Rule>,
}

fn overlaps(mapping: &tables::Mapping, addresses: &Range<u64>) -> bool {
    mapping.start < addresses.end && addresses.start < mapping.start + mapping.length
}

impl Published {
    pub fn generated_rule(&mut self, process: &Process, tid: u32, address: u64) -> Rule {
        let start = process.mappings.find(address).map_or(0, |mapping| mapping.addresses.start);
        *self.generated_rules.entry(start).or_insert_with(|| {
            let guess = if process.comm.starts_with("python") { Rule::ALIGNING_STUB } else { Rule::FRAME_POINTER };
            unwind::generated_code_rule(tid, address).unwrap_or(guess)
        })
    }

    /// How many of the kernel's frames come before the first that it looked up in a replaced mapping.
    pub fn first_stale(&self, frames: &[u64], version: u32) -> Option<usize> {
        let stale = self.replaced.iter().filter(|(_, last_version)| version <= *last_version);
        stale.filter_map(|(range, _)| frames.iter().position(|address| range.contains(address))).min()
    }

    pub fn has_only_frame_pointers(&self) -> bool {
        self.generated_rules.values().all(|&rule| rule == Rule::FRAME_POINTER)
    }

    pub fn knows(&self, address: u64) -> bool {
        self.mappings.iter().any(|known| overlaps(known, &(address..address + 1)))
    }

    pub fn add(&mut self, range: Range<u64>, offset: u32, file: u32, rule: Rule) {
        self.mappings.retain(|known| !overlaps(known, &range));
        if self.mappings.len() == MAX_MAPPINGS {
            self.mappings.remove(0);
        }
        let (start, length) = (range.start, range.end - range.start);
        self.mappings.push(tables::Mapping { start, length, offset, file, rule, padding: 0 });
    }

    /// Takes back what new code at these addresses makes wrong. Returns whether anything changed.
    pub fn withdraw(&mut self, addresses: Range<u64>, replaced_code: bool, is_file: bool) -> bool {
        // A file may also land in a gap within a run of generated code.
        let is_wrong =
            |known: &tables::Mapping| overlaps(known, &addresses) && (replaced_code || is_file && known.file == 0);
        if !replaced_code && !self.mappings.iter().any(is_wrong) {
            return false;
        }
        self.mappings.retain(|known| !is_wrong(known));
        self.generated_rules.retain(|start, _| !addresses.contains(start));
        self.replaced.retain(|(range, _)| *range != addresses);
        if self.replaced.len() == MAX_REPLACEMENTS {
            // The oldest entry then stands for all addresses.
            self.replaced.pop_front();
            self.replaced[0].0 = 0..u64::MAX;
        }
        self.replaced.push_back((addresses, self.version));
        true
    }
}

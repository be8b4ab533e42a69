//! What the kernel knows of one process's mappings, and which of its walks that made stale.

use std::collections::VecDeque;
use std::ops::Range;

use spent_ebpf::arch::Rule;
use spent_ebpf::tables::{self, MAX_MAPPINGS};

use crate::process::Mappings;
use crate::unwind::{Guesses, Root};

const MAX_REPLACEMENTS: usize = 64;

#[derive(Default)]
pub struct Published {
    pub key: Option<u64>,
    pub version: u32,
    pub mappings: Vec<tables::Mapping>,
    /// Addresses that have other code now than in each version up to the one given.
    replaced: VecDeque<(Range<u64>, u32)>,
    pub walks_finished: u32,
    pub guesses: Guesses,
}

fn overlaps(mapping: &tables::Mapping, addresses: &Range<u64>) -> bool {
    mapping.start < addresses.end && addresses.start < mapping.start + mapping.length
}

impl Published {
    /// How many of the kernel's frames come before the first that it looked up in a replaced mapping.
    pub fn first_stale(&self, frames: &[u64], version: u32) -> Option<usize> {
        let stale = self.replaced.iter().filter(|(_, last_version)| version <= *last_version);
        stale.filter_map(|(range, _)| frames.iter().position(|address| range.contains(address))).min()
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

    /// Makes the kernel's walks end at a root, by cutting its byte out of the mapping. Returns whether it is new.
    pub fn add_root(&mut self, Root { address, rule }: Root) -> bool {
        let byte = address..address + 1;
        let Some(&around) = self.mappings.iter().find(|known| known.file != 0 && overlaps(known, &byte)) else {
            return false;
        };
        self.add(byte.clone(), 0, 0, rule);
        for part in [around.start..byte.start, byte.end..around.start + around.length] {
            if !part.is_empty() {
                let offset = around.offset + (part.start - around.start) as u32;
                self.add(part, offset, around.file, around.rule);
            }
        }
        true
    }

    /// Lets the kernel follow frame pointers where they have come to be trusted, and nowhere else.
    pub fn follow_trust(&mut self) {
        for known in self.mappings.iter_mut().filter(|known| [Rule::FRAME_POINTER, Rule::COMPLEX].contains(&known.rule))
        {
            known.rule = self.guesses.kernel_rule(known.file);
        }
    }

    /// Returns whether the kernel's mappings changed. A run of generated code may have gaps, and stays.
    pub fn keep_only(&mut self, mapped: &Mappings) -> bool {
        let is_mapped = |address| mapped.find(address).is_some();
        self.guesses.forget(|address| !is_mapped(address));
        let before = self.mappings.len();
        self.mappings.retain(|it| it.file == 0 || is_mapped(it.start) && is_mapped(it.start + it.length - 1));
        self.mappings.len() < before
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
        self.guesses.forget(|address| addresses.contains(&address));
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

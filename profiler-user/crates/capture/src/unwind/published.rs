//! What the kernel is told of one process's mappings, and which of its walks a change made stale.

use std::collections::VecDeque;
use std::ops::Range;

use spent_ebpf::arch::Rule;
use spent_ebpf::tables::{self, MAX_MAPPINGS};
use spent_recording::{Address, FileOffset};

use super::{GENERATED, Guesses, Root};
use crate::process::{FileId, Mappings};
use crate::record::KernelWalk;

const MAX_REPLACEMENTS: usize = 64;

#[derive(Default)]
pub struct Published {
    /// Where the programs look for the mappings. Absent until there are any.
    key: Option<u64>,
    mappings: Vec<tables::Mapping>,
    has_changed: bool,
    /// Addresses that have other code now than in each version up to the one given.
    replaced: VecDeque<(Range<Address>, u32)>,
    /// How many walks have been finished from a copy of the stack.
    pub copies_walked: u32,
    pub guesses: Guesses,
}

fn addresses_of(mapping: &tables::Mapping) -> Range<Address> {
    Address(mapping.start)..Address(mapping.start + mapping.length)
}

fn overlaps(mapping: &tables::Mapping, addresses: &Range<Address>) -> bool {
    addresses_of(mapping).start < addresses.end && addresses.start < addresses_of(mapping).end
}

fn is_generated(mapping: &tables::Mapping) -> bool {
    FileId(mapping.file) == GENERATED
}

impl Published {
    /// How many of the kernel's frames come before the first that it looked up in a replaced mapping.
    pub fn first_stale(&self, walk: &KernelWalk) -> Option<usize> {
        let stale = self.replaced.iter().filter(|(_, last_version)| walk.version <= *last_version);
        stale.filter_map(|(range, _)| walk.addresses().position(|address| range.contains(&address))).min()
    }

    pub fn is_empty(&self) -> bool {
        self.mappings.is_empty()
    }

    fn find(&self, address: Address) -> Option<&tables::Mapping> {
        self.mappings.iter().find(|known| addresses_of(known).contains(&address))
    }

    pub fn knows(&self, address: Address) -> bool {
        self.find(address).is_some()
    }

    pub fn knows_as_runtimes(&self, address: Address) -> bool {
        self.find(address).is_some_and(|known| known.rule == Rule::RUNTIME)
    }

    pub fn has_changed(&self) -> bool {
        self.has_changed && self.key.is_some()
    }

    /// The key and the mappings, if the kernel has yet to get them.
    pub fn take_change(&mut self) -> Option<(u64, Vec<tables::Mapping>)> {
        let key = self.key.filter(|_| std::mem::take(&mut self.has_changed))?;
        Some((key, self.mappings.clone()))
    }

    pub fn set_key(&mut self, key: u64) {
        self.has_changed |= self.key.replace(key) != Some(key);
    }

    pub fn add(&mut self, addresses: Range<Address>, offset: FileOffset, file: FileId, rule: Rule) {
        self.mappings.retain(|known| !overlaps(known, &addresses));
        if self.mappings.len() == MAX_MAPPINGS {
            self.mappings.remove(0);
        }
        let (start, length) = (addresses.start.0, addresses.end - addresses.start);
        self.mappings.push(tables::Mapping { start, length, offset: offset.0 as u32, file: file.0, rule, padding: 0 });
        self.has_changed = true;
    }

    /// Gives some addresses one rule, and takes them out of any file's mapping that is around them.
    fn add_within(&mut self, inner: Range<Address>, rule: Rule) {
        let around = self.mappings.iter().find(|known| !is_generated(known) && overlaps(known, &inner)).copied();
        self.add(inner.clone(), FileOffset(0), GENERATED, rule);
        let Some(around) = around else { return };
        let whole = addresses_of(&around);
        for part in [whole.start..inner.start, inner.end..whole.end] {
            if !part.is_empty() {
                let offset = FileOffset(around.offset.into()) + (part.start - whole.start);
                self.add(part, offset, FileId(around.file), around.rule);
            }
        }
    }

    /// Makes the kernel's walks end at a root.
    pub fn add_root(&mut self, Root { address, rule }: Root) {
        if self.find(Address(address)).is_some_and(|known| !is_generated(known)) {
            self.add_within(Address(address)..Address(address) + 1, rule);
        }
    }

    /// Leaves some code to the unwinder of the process's JIT runtime.
    pub fn add_runtime(&mut self, code: Range<Address>) {
        self.add_within(code, Rule::RUNTIME);
    }

    /// Lets the kernel follow frame pointers where they have come to be trusted, and nowhere else.
    pub fn end_walk(&mut self) {
        if self.guesses.end_walk() {
            let goes_by_trust =
                |known: &&mut tables::Mapping| [Rule::FRAME_POINTER, Rule::COMPLEX].contains(&known.rule);
            for known in self.mappings.iter_mut().filter(goes_by_trust) {
                known.rule = self.guesses.kernel_rule(FileId(known.file));
            }
            self.has_changed = true;
        }
    }

    /// A run of generated code may have gaps, and stays.
    pub fn keep_only(&mut self, mapped: &Mappings) {
        let is_mapped = |address| mapped.find(Address(address)).is_some();
        self.guesses.forget(|address| !is_mapped(address));
        let before = self.mappings.len();
        self.mappings.retain(|it| is_generated(it) || is_mapped(it.start) && is_mapped(it.start + it.length - 1));
        self.has_changed |= self.mappings.len() < before;
    }

    /// Takes back what new code at these addresses makes wrong. `version` is the last that the kernel got.
    pub fn withdraw(&mut self, addresses: Range<Address>, replaced_code: bool, is_file: bool, version: u32) {
        // A file may also land in a gap within a run of generated code.
        let is_wrong =
            |known: &tables::Mapping| overlaps(known, &addresses) && (replaced_code || is_file && is_generated(known));
        if !replaced_code && !self.mappings.iter().any(is_wrong) {
            return;
        }
        self.mappings.retain(|known| !is_wrong(known));
        self.guesses.forget(|address| addresses.contains(&Address(address)));
        self.replaced.retain(|(range, _)| *range != addresses);
        if self.replaced.len() == MAX_REPLACEMENTS {
            // The oldest entry then stands for all addresses.
            self.replaced.pop_front();
            self.replaced[0].0 = Address(0)..Address(u64::MAX);
        }
        self.replaced.push_back((addresses, version));
        self.has_changed = true;
    }
}

//! One process's executable mappings.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::MappedFile;

#[derive(Clone)]
pub enum Code {
    File(Arc<MappedFile>),
    /// Memory with no file behind it, where a JIT compiler puts its code.
    Generated,
}

#[derive(Clone)]
pub struct Mapping {
    pub addresses: Range<u64>,
    /// The file offset of the first address.
    pub offset: u64,
    pub code: Code,
}

impl Mapping {
    pub fn file_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.addresses.start).wrapping_add(self.offset)
    }

    fn part(&self, addresses: Range<u64>) -> Self {
        Self { offset: self.file_offset(addresses.start), addresses, code: self.code.clone() }
    }

    /// Whether the two have the same code wherever they overlap.
    fn agrees_with(&self, other: &Self) -> bool {
        match (&self.code, &other.code) {
            (Code::File(own), Code::File(others)) => own.id == others.id && self.file_offset(0) == other.file_offset(0),
            (Code::Generated, Code::Generated) => true,
            _ => false,
        }
    }
}

/// By start address. perf reports no unmapping, so a mapping stays until it is replaced or pruned.
#[derive(Clone, Default)]
pub struct Mappings(BTreeMap<u64, Mapping>);

impl Mappings {
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.at_or_below(address).next().filter(|mapping| mapping.addresses.contains(&address))
    }

    /// Nearest first.
    pub fn at_or_below(&self, address: u64) -> impl Iterator<Item = &Mapping> {
        self.0.range(..=address).rev().map(|(_, mapping)| mapping)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.0.values()
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    pub(super) fn remove(&mut self, start: u64) {
        self.0.remove(&start);
    }

    /// The highest first.
    fn overlapping(&self, addresses: Range<u64>) -> impl Iterator<Item = &Mapping> {
        let below_end = self.0.range(..addresses.end).rev().map(|(_, mapping)| mapping);
        below_end.take_while(move |mapping| mapping.addresses.end > addresses.start)
    }

    /// The mappings, cut to these addresses. The highest comes first.
    pub(super) fn parts_within(&self, addresses: Range<u64>) -> impl Iterator<Item = Mapping> {
        let Range { start, end } = addresses;
        self.overlapping(addresses).map(move |it| it.part(it.addresses.start.max(start)..it.addresses.end.min(end)))
    }

    /// The generated code around an address, up to the files on either side.
    pub fn generated_run(&self, address: u64) -> Range<u64> {
        let is_generated = |mapping: &&Mapping| matches!(mapping.code, Code::Generated);
        let first = self.at_or_below(address).take_while(is_generated).last();
        let start = first.map_or(address, |mapping| mapping.addresses.start);
        let last = self.0.range(start..).map(|(_, mapping)| mapping).take_while(is_generated).last();
        start..last.map_or(address, |mapping| mapping.addresses.end)
    }

    /// Returns whether it took the place of other code.
    pub fn insert(&mut self, new: Mapping) -> bool {
        let Range { start, end } = new.addresses;
        if start >= end {
            return false;
        }
        let mut replaced = false;
        for old in self.overlapping(start..end).cloned().collect::<Vec<_>>() {
            replaced |= !old.agrees_with(&new);
            self.0.remove(&old.addresses.start);
            for rest in [old.addresses.start..start, end..old.addresses.end] {
                if !rest.is_empty() {
                    self.0.insert(rest.start, old.part(rest));
                }
            }
        }
        self.0.insert(start, new);
        replaced
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(id: u32, addresses: Range<u64>, offset: u64) -> Mapping {
        let file = MappedFile { id, ..MappedFile::default() };
        Mapping { addresses, offset, code: Code::File(Arc::new(file)) }
    }

    #[test]
    fn a_mapping_in_the_middle_of_another_leaves_both_ends_their_offsets() {
        let mut mappings = Mappings::default();
        assert!(!mappings.insert(file(1, 100..400, 1000)));
        assert!(!mappings.insert(file(1, 100..150, 1000)));
        assert!(mappings.insert(file(2, 200..300, 0)));
        let offset = |address| mappings.find(address).map(|mapping| mapping.file_offset(address));
        assert_eq!([99, 199, 200, 300, 400].map(offset), [None, Some(1099), Some(0), Some(1200), None]);
    }
}

//! One process's executable mappings.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use spent_recording::{Address, FileOffset, Module};
use spent_symbols::binary::Binary;
use spent_sys::procfs::MappedRange;

use crate::runtimes::Build;

/// A global variable lies no further than this above its file's code.
const MAX_FILE_SPAN: u64 = 1 << 32;

/// Never 0, and never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId(pub u32);

#[derive(Default)]
pub struct MappedFile {
    pub id: FileId,
    pub path: PathBuf,
    /// Absent if it could not be opened.
    pub binary: Option<Arc<Binary>>,
    pub is_vdso: bool,
    /// It was not opened, as too many files were open already.
    pub lacked_descriptor: bool,
    /// How a recording refers to it. Most mapped files are in no stack, so a worker sets this when one is.
    pub module: OnceLock<Module>,
    /// The runtime that it holds, or a warning that this cannot be read. A worker sets it when the file is mapped.
    pub runtime: OnceLock<Option<Result<Arc<Build>, String>>>,
}

#[derive(Clone)]
pub enum Backing {
    File(Arc<MappedFile>),
    /// Memory with no file behind it, where a JIT compiler puts its code.
    Generated {
        is_shared: bool,
    },
}

impl Backing {
    /// For a range that has no file.
    pub fn generated(range: &MappedRange) -> Self {
        Self::Generated { is_shared: range.inode != 0 }
    }
}

#[derive(Clone)]
pub struct Mapping {
    pub addresses: Range<Address>,
    /// Of the first address.
    pub offset: FileOffset,
    pub backing: Backing,
}

impl Mapping {
    pub fn file(&self) -> Option<&Arc<MappedFile>> {
        match &self.backing {
            Backing::File(file) => Some(file),
            Backing::Generated { .. } => None,
        }
    }

    pub fn file_offset(&self, address: Address) -> FileOffset {
        self.offset + (address - self.addresses.start)
    }

    /// What was added to its file's link-time addresses. It reads the file's headers, unless they have been.
    pub fn load_bias(&self) -> Option<u64> {
        // The mapping starts at a page boundary, which may lie before its segment.
        let mapped = self.offset.0..self.file_offset(self.addresses.end).0;
        let mut segments = self.file()?.binary.as_ref()?.code_segments();
        let (offsets, start) =
            segments.find(|(offsets, _)| offsets.start < mapped.end && mapped.start < offsets.end)?;
        Some(self.addresses.start.0.wrapping_sub(mapped.start.wrapping_sub(offsets.start).wrapping_add(start)))
    }

    fn part(&self, addresses: Range<Address>) -> Self {
        Self { offset: self.file_offset(addresses.start), addresses, backing: self.backing.clone() }
    }

    /// Whether the two have the same code wherever they overlap.
    fn agrees_with(&self, other: &Self) -> bool {
        match (self.file(), other.file()) {
            (Some(own), Some(others)) => own.id == others.id && self.file_offset(other.addresses.start) == other.offset,
            (own, others) => own.is_none() && others.is_none(),
        }
    }
}

/// By start address. perf reports no unmapping, so a mapping stays until it is replaced or pruned.
#[derive(Clone, Default)]
pub struct Mappings(BTreeMap<Address, Mapping>);

impl Mappings {
    pub fn find(&self, address: Address) -> Option<&Mapping> {
        self.at_or_below(address).next().filter(|mapping| mapping.addresses.contains(&address))
    }

    /// Nearest first.
    pub fn at_or_below(&self, address: Address) -> impl Iterator<Item = &Mapping> {
        self.0.range(..=address).rev().map(|(_, mapping)| mapping)
    }

    /// The mapping of the file whose global variable may lie at an address.
    pub fn file_before_data(&self, address: Address) -> Option<&Mapping> {
        let mut near =
            self.at_or_below(address).take_while(|mapping| address - mapping.addresses.start < MAX_FILE_SPAN);
        near.find(|mapping| mapping.file().is_some())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.0.values()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn remove(&mut self, start: Address) {
        self.0.remove(&start);
    }

    /// The highest first.
    fn overlapping(&self, addresses: Range<Address>) -> impl Iterator<Item = &Mapping> {
        let below_end = self.0.range(..addresses.end).rev().map(|(_, mapping)| mapping);
        below_end.take_while(move |mapping| mapping.addresses.end > addresses.start)
    }

    /// The mappings, cut to these addresses. The highest comes first.
    pub fn parts_within(&self, addresses: Range<Address>) -> impl Iterator<Item = Mapping> {
        let Range { start, end } = addresses;
        self.overlapping(addresses).map(move |it| it.part(it.addresses.start.max(start)..it.addresses.end.min(end)))
    }

    /// The generated code around an address, up to the files on either side.
    pub fn generated_run(&self, address: Address) -> Range<Address> {
        let is_generated = |mapping: &&Mapping| mapping.file().is_none();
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
        let file = MappedFile { id: FileId(id), ..MappedFile::default() };
        let addresses = Address(addresses.start)..Address(addresses.end);
        Mapping { addresses, offset: FileOffset(offset), backing: Backing::File(Arc::new(file)) }
    }

    #[test]
    fn a_mapping_in_the_middle_of_another_leaves_both_ends_their_offsets() {
        let mut mappings = Mappings::default();
        assert!(!mappings.insert(file(1, 100..400, 1000)));
        assert!(!mappings.insert(file(1, 100..150, 1000)));
        assert!(mappings.insert(file(2, 200..300, 0)));
        let offset = |address| mappings.find(Address(address)).map(|mapping| mapping.file_offset(Address(address)).0);
        assert_eq!([99, 199, 200, 300, 400].map(offset), [None, Some(1099), Some(0), Some(1200), None]);
    }
}

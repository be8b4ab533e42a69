//! What a process has in memory where a file's probes go.

use indexmap::IndexMap;
use spent_recording::{Address, FileOffset, Tid};
use spent_symbols::binary::Binary;
use spent_sys::procfs::MappedRange;
use spent_sys::task::read_memory;

use super::file_key::FileKey;
use super::plan::PlannedProbe;
use crate::arch::probes::BREAKPOINT;

/// The code of one file in one process.
pub struct MappedCode<'a> {
    /// The thread through which the memory is read.
    tid: Tid,
    /// Never empty.
    ranges: Vec<&'a MappedRange>,
}

impl<'a> MappedCode<'a> {
    /// The code of each file, in the order of their addresses.
    pub fn by_file(tid: Tid, mappings: &'a [MappedRange]) -> IndexMap<FileKey, Self> {
        let mut files = IndexMap::new();
        for range in mappings.iter().filter(|range| range.inode != 0) {
            files.entry(FileKey::of(tid, range)).or_insert(Self { tid, ranges: Vec::new() }).ranges.push(range);
        }
        files
    }

    pub fn first_range(&self) -> &MappedRange {
        self.ranges[0]
    }

    pub fn start(&self) -> Address {
        self.first_range().addresses.start
    }

    fn address_of(&self, offset: FileOffset) -> Option<Address> {
        self.ranges.iter().find_map(|range| {
            let address = Address(range.addresses.start.0.checked_add(offset.0.checked_sub(range.offset.0)?)?);
            range.addresses.contains(&address).then_some(address)
        })
    }

    fn instruction(&self, planned: &PlannedProbe) -> Option<Vec<u8>> {
        let address = self.address_of(planned.probe.offset)?;
        let mut bytes = vec![0; planned.site.length.into()];
        read_memory(self.tid, address, &mut bytes).then_some(bytes)
    }

    /// Whether the process has changed the instruction. A probe would undo that, as the kernel runs the file's
    /// instruction in a probe's place. A breakpoint is no change: it may be another probe's.
    pub fn is_patched(&self, binary: &Binary, planned: &PlannedProbe) -> bool {
        let Some(in_memory) = self.instruction(planned) else { return false };
        let Some(in_file) = binary.read_at_address(planned.site.address, planned.site.length.into()) else {
            return false;
        };
        match in_memory.strip_prefix(BREAKPOINT) {
            Some(rest) => !in_file.ends_with(rest),
            None => in_memory != in_file,
        }
    }

    /// False if the memory cannot be read.
    pub fn lacks_breakpoint(&self, planned: &PlannedProbe) -> bool {
        self.instruction(planned).is_some_and(|bytes| !bytes.starts_with(BREAKPOINT))
    }
}

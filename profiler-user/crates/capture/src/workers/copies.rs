//! Recognizes a file's code that a process has replaced with an anonymous copy, as it does to get huge pages.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use spent_recording::{Address, FileOffset, Tid};
use spent_sys::procfs::MappedRange;
use spent_sys::task;

use crate::process::{Backing, Mapping, Process};
use crate::request::NewMapping;

const PROBES: u64 = 8;
const PROBE_BYTES: usize = 128;
/// Breakpoints and relocations change a few bytes of a true copy.
const LEAST_PERCENT_EQUAL: usize = 90;

/// Whether the process's memory holds the file's bytes. Unknown if it can't be read, or is not yet filled.
pub fn is_copy(tid: Tid, original: &Mapping) -> Option<bool> {
    let Some(file) = original.file() else { return Some(false) };
    let binary = file.binary.as_ref()?;
    let step = (original.addresses.end - original.addresses.start) / PROBES;
    let (mut filled, mut equal) = (0, 0);
    for address in (0..PROBES).map(|probe| original.addresses.start + probe * step) {
        let (mut in_memory, mut in_file) = ([0; PROBE_BYTES], [0; PROBE_BYTES]);
        task::read_memory(tid, address, &mut in_memory).then_some(())?;
        binary.file.read_at(&mut in_file, original.file_offset(address).0).ok()?;
        for (byte, expected) in in_memory.into_iter().zip(in_file).filter(|&(byte, _)| byte != 0) {
            filled += 1;
            equal += usize::from(byte == expected);
        }
    }
    (filled > 0).then_some(100 * equal >= LEAST_PERCENT_EQUAL * filled)
}

/// The parts of new anonymous memory that are not copies of what was mapped there.
///
/// A library may have been unloaded to make room, so it takes proof. The program is never unloaded, and takes none.
pub fn generated_parts(new: &NewMapping, process: &Process) -> Vec<Mapping> {
    let Range { start, mut end } = new.range.addresses;
    let mut parts = Vec::new();
    for old in process.mappings.parts_within(start..end) {
        if let Some(file) = old.file()
            && is_copy(new.tid, &old).unwrap_or(process.program == Some(file.id))
        {
            parts.push(old.addresses.end..end);
            end = old.addresses.start;
        }
    }
    parts.push(start..end);
    let generated =
        |addresses| Mapping { addresses, offset: new.range.offset, backing: Backing::generated(&new.range) };
    parts.into_iter().filter(|part| !part.is_empty()).map(generated).collect()
}

/// Finds executable anonymous memory between two mappings of one file. Gives it with that file's first mapping.
pub fn holes_in_files(all: &[MappedRange]) -> Vec<(Range<Address>, &MappedRange)> {
    let (mut holes, mut since_last_file) = (Vec::new(), Vec::new());
    let mut first: Option<&MappedRange> = None;
    for range in all {
        if range.is_anonymous() {
            since_last_file.extend(range.is_executable.then(|| range.addresses.clone()));
        } else if let Some(first) = first.filter(|first| (first.device, first.inode) == (range.device, range.inode)) {
            holes.extend(since_last_file.drain(..).map(|hole| (hole, first)));
        } else {
            since_last_file.clear();
            first = Some(range).filter(|range| range.offset == FileOffset(0));
        }
    }
    holes
}

/// What the loader put in a hole, if it loaded the file's first byte at `base`.
pub fn original_in(hole: Range<Address>, backing: Backing, base: Address) -> Option<Mapping> {
    let Backing::File(file) = &backing else { return None };
    let binary = file.binary.as_ref()?;
    let (bias, page) = (base - binary.address_of(FileOffset(0))?, rustix::param::page_size() as u64);
    binary.code_segments().find_map(|(offsets, linked_at)| {
        let start = bias + linked_at;
        let end = Address(start.0.checked_add(offsets.end - offsets.start)?.checked_next_multiple_of(page)?);
        let addresses = hole.start.max(start - start.0 % page)..hole.end.min(end);
        let offset = FileOffset(offsets.start) + (addresses.start - start);
        (!addresses.is_empty()).then(|| Mapping { addresses, offset, backing: backing.clone() })
    })
}

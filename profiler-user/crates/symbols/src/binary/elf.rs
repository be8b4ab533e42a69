//! An ELF file, held open since a process mapped it.
//!
//! It is read and not mapped: its owner may truncate it, and a mapping would then kill the profiler.
//!
//! Every address in this crate is a link-time address, as the file's own tables give it, and is a plain `u64`.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::OnceLock;

use object::CompressionFormat;
use spent_recording::FileOffset;
use spent_sys::files::Root;
use spent_sys::procfs;

use super::compression::{decompress, decompress_into};
use super::layout::{Cursor, Layout, SectionHeader};
use super::stamp::Stamp;
use super::{Cfi, SymbolTable, catch_panic};
use crate::arch::Arch;

/// So much may be read at once from any file.
const ALWAYS_READ_BYTES: u64 = 256 << 20;
/// More is read only from a file that takes this share of it on disk: one that is sparse, or
/// compressed beyond reason, could claim all memory at no cost to its owner.
const MAX_EXPANSION: u64 = 16;

pub struct Binary {
    /// As the process saw it.
    pub path: PathBuf,
    pub file: File,
    /// The root directory of the process that mapped it, where its debug files may be.
    pub root: Root,
    stamp: Stamp,
    layout: OnceLock<Layout>,
    cfi: OnceLock<Cfi>,
    pub(super) variables: OnceLock<SymbolTable>,
}

// Workers share binaries.
const _: () = {
    const fn is_send_and_sync<T: Send + Sync>() {}
    is_send_and_sync::<Binary>();
};

pub struct Section {
    pub address: u64,
    pub data: Vec<u8>,
}

impl Binary {
    /// Parses nothing yet: most mapped files never appear in a stack.
    pub fn new(file: File, path: PathBuf, root: Root) -> io::Result<Self> {
        Ok(Self {
            stamp: Stamp::of(&file)?,
            path,
            file,
            root,
            layout: OnceLock::new(),
            cfi: OnceLock::new(),
            variables: OnceLock::new(),
        })
    }

    /// A file that exists only in memory.
    pub fn from_bytes(bytes: &[u8], path: PathBuf) -> io::Result<Self> {
        let file = File::from(rustix::fs::memfd_create("spent", rustix::fs::MemfdFlags::CLOEXEC)?);
        file.write_all_at(bytes, 0)?;
        Self::new(file, path, Root::own()?)
    }

    /// This process's vDSO, which is that of every 64-bit process.
    pub fn vdso() -> io::Result<Self> {
        let vdso = procfs::own_mappings().into_iter().find(|range| range.path.as_os_str() == "[vdso]");
        let addresses = vdso.ok_or_else(|| io::Error::other("this kernel maps no vDSO"))?.addresses;
        let mut image = vec![0; (addresses.end - addresses.start) as usize];
        File::open("/proc/self/mem")?.read_exact_at(&mut image, addresses.start.0)?;
        Self::from_bytes(&image, "[vdso]".into())
    }

    pub fn modified_ns(&self) -> u64 {
        self.stamp.modified_ns()
    }

    /// Tells apart files that have no build ID.
    pub fn fingerprint(&self) -> u32 {
        self.stamp.fingerprint
    }

    /// Frees what was parsed for unwinding, which is read again if it is needed.
    pub fn forget_tables(&mut self) {
        (self.cfi, self.variables) = Default::default();
    }

    /// Whether the file's contents changed since it was opened, and so may not be the code that ran.
    pub fn is_overwritten(&self) -> bool {
        self.stamp.has_changed(&self.file)
    }

    /// False for a file that is damaged, or no ELF file at all.
    pub fn is_elf(&self) -> bool {
        !self.layout().segments.is_empty()
    }

    /// Empty if it has none.
    pub fn build_id(&self) -> &[u8] {
        &self.layout().build_id
    }

    pub fn entry_address(&self) -> u64 {
        self.layout().entry
    }

    /// The link-time address of a file offset. Segments may share offsets; code wins.
    pub fn address_of(&self, FileOffset(offset): FileOffset) -> Option<u64> {
        let holders = self.layout().segments.iter().filter(|segment| segment.offsets.contains(&offset));
        let segment = holders.max_by_key(|segment| segment.executable)?;
        Some(segment.address.wrapping_add(offset - segment.offsets.start))
    }

    /// In a debug file, the [`Binary::code_segments`] of the binary that it was split from.
    /// objcopy drops the offsets, so this lays the segments out again as linkers do.
    pub fn original_code_segments(&self) -> Vec<(Range<u64>, u64)> {
        let mut end = 0u64;
        let segments = self.layout().segments.iter().filter_map(|segment| {
            let start = match segment.offsets.end - segment.offsets.start == segment.memory_size {
                true if segment.executable => segment.offsets.start,
                _ => end.checked_add(segment.address.wrapping_sub(end) % segment.alignment.max(1))?,
            };
            end = start.saturating_add(segment.memory_size);
            segment.executable.then_some((start..end, segment.address))
        });
        segments.collect()
    }

    pub fn offset_of(&self, address: u64) -> Option<FileOffset> {
        self.offsets_from(address).map(|offsets| FileOffset(offsets.start))
    }

    /// The file offsets from a link-time address to the end of its segment.
    fn offsets_from(&self, address: u64) -> Option<Range<u64>> {
        self.layout().segments.iter().find_map(|segment| {
            let offset = segment.offsets.start.checked_add(address.checked_sub(segment.address)?)?;
            segment.offsets.contains(&offset).then_some(offset..segment.offsets.end)
        })
    }

    /// The executable segments: the file offsets of each, and the address of the first.
    pub fn code_segments(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        let code = self.layout().segments.iter().filter(|segment| segment.executable);
        code.map(|segment| (segment.offsets.clone(), segment.address))
    }

    /// Up to `length` bytes from a link-time address, and no further than its segment.
    pub fn read_at_address(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let offsets = self.offsets_from(address)?;
        self.read(offsets.start, length.min(offsets.end - offsets.start))
    }

    /// A section's contents, decompressed.
    pub fn section(&self, name: &str) -> Option<Section> {
        self.contents(self.section_header(name)?)
    }

    pub fn sections(&self) -> &[SectionHeader] {
        &self.layout().sections
    }

    /// The header of a section that has contents in this file.
    pub fn section_header(&self, name: &str) -> Option<&SectionHeader> {
        self.sections().iter().find(|section| section.name == name && section.stored.uncompressed_size > 0)
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.section_header(name).is_some()
    }

    pub fn has_dwarf(&self) -> bool {
        self.has_section(".debug_info")
    }

    /// Whether it is a program that is not position-independent.
    pub fn has_fixed_addresses(&self) -> bool {
        self.layout().has_fixed_addresses
    }

    pub(crate) fn arch(&self) -> Arch {
        self.layout().arch
    }

    pub fn is_64(&self) -> bool {
        self.layout().is_64
    }

    /// Whether it is an object file, as a kernel module is.
    pub fn is_relocatable(&self) -> bool {
        self.layout().is_relocatable
    }

    pub fn contents(&self, section: &SectionHeader) -> Option<Section> {
        let (address, range) = (section.addresses.start, section.stored);
        if range.uncompressed_size == 0 || !self.may_read(range.uncompressed_size) {
            return None;
        }
        let data = match range.format {
            CompressionFormat::None => self.read(range.offset, range.compressed_size)?,
            _ => decompress(Cursor::new(&self.file, range.offset, self.stamp.size()), range)?,
        };
        Some(Section { address, data })
    }

    pub(super) fn inflate_into(&self, section: &SectionHeader, out: &mut impl io::Write) -> Option<()> {
        decompress_into(Cursor::new(&self.file, section.stored.offset, self.stamp.size()), section.stored, out)
    }

    /// Some bytes of a section that is not compressed.
    pub fn part_of(&self, section: &SectionHeader, range: Range<u64>) -> Option<Vec<u8>> {
        self.read(section.stored.offset.checked_add(range.start)?, range.end - range.start)
    }

    pub(super) fn eh_frame_hdr_address(&self) -> Option<u64> {
        self.layout().eh_frame_hdr
    }

    pub fn cfi(&self) -> &Cfi {
        self.cfi.get_or_init(|| Cfi::of(self))
    }

    fn may_read(&self, length: u64) -> bool {
        let on_disk = || self.file.metadata().map_or(0, |status| status.blocks().saturating_mul(512));
        length <= ALWAYS_READ_BYTES || length / MAX_EXPANSION <= on_disk()
    }

    fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        if length > self.stamp.size() || !self.may_read(length) {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }

    fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| {
            self.stamp.remember_contents(&self.file);
            let Some(layout) = catch_panic(|| Layout::read(&self.file, self.stamp.size())) else {
                return Layout::default();
            };
            // The build ID would be that of another program than the one that was mapped.
            if self.is_overwritten() {
                return Layout::default();
            }
            layout.inspect_err(|error| log::debug!("cannot parse {:?}: {error}", self.path)).unwrap_or_default()
        })
    }
}

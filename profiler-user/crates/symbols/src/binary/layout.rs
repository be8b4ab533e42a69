//! What an ELF file's headers say: its build ID, its segments and its sections.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{ElfFile, FileHeader, ProgramHeader, SectionHeader as _};
use object::{CompressedFileRange, Endianness, Object, ObjectSection, ReadCache, ReadRef};

use crate::arch::Arch;

/// The most that is read at once of the headers, symbols and notes.
const MAX_HEADER_BYTES: u64 = 256 << 20;

pub struct SectionHeader {
    pub name: String,
    pub index: usize,
    /// An object file's sections have no addresses, so they are given some that don't overlap.
    pub addresses: Range<u64>,
    pub is_code: bool,
    pub(super) stored: CompressedFileRange,
}

impl SectionHeader {
    /// Of its contents in this file, once they are decompressed.
    pub fn size(&self) -> u64 {
        self.stored.uncompressed_size
    }

    pub fn is_compressed(&self) -> bool {
        self.stored.format != object::CompressionFormat::None
    }
}

#[derive(Default)]
pub struct Layout {
    pub build_id: Vec<u8>,
    pub entry: u64,
    pub segments: Vec<Segment>,
    pub sections: Vec<SectionHeader>,
    pub arch: Arch,
    pub is_64: bool,
    pub has_fixed_addresses: bool,
    pub is_relocatable: bool,
    /// The address of `.eh_frame_hdr`, which leads to the CFI when the section headers are gone.
    pub eh_frame_hdr: Option<u64>,
}

pub struct Segment {
    pub offsets: Range<u64>,
    pub address: u64,
    pub memory_size: u64,
    pub alignment: u64,
    pub executable: bool,
}

impl Layout {
    pub fn read(file: &File, size: u64) -> Result<Self> {
        let cache = ReadCache::new(Cursor::new(file, 0, size));
        let data = Bounded(&cache);
        match object::FileKind::parse(data) {
            Ok(object::FileKind::Elf32) => Self::parse::<FileHeader32<_>>(data),
            _ => Self::parse::<FileHeader64<_>>(data),
        }
    }

    fn parse<'data, Elf: FileHeader<Endian = Endianness>>(data: impl ReadRef<'data>) -> Result<Self> {
        let header = Elf::parse(data)?;
        let endian = header.endian()?;
        let programs = header.program_headers(endian, data)?;
        ensure!(programs.len() <= 1024, "too many segments");
        let of_type = |wanted| programs.iter().filter(move |program| program.p_type(endian) == wanted);
        let segments = of_type(elf::PT_LOAD).map(|program| {
            let (offset, size) = program.file_range(endian);
            Segment {
                offsets: offset..offset.saturating_add(size),
                address: program.p_vaddr(endian).into(),
                memory_size: program.p_memsz(endian).into(),
                alignment: program.p_align(endian).into(),
                executable: program.p_flags(endian) & elf::PF_X != 0,
            }
        });
        let notes = of_type(elf::PT_NOTE).take(8).filter_map(|program| program.notes(endian, data).ok()?);
        let mut notes = notes.flat_map(|notes| notes.map_while(Result::ok));
        let in_segments =
            notes.find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID);
        // A program runs without its section headers, so they may be damaged.
        let whole = ElfFile::<Elf, _>::parse(data).ok();
        let in_sections = whole.as_ref().and_then(|whole| whole.build_id().ok()?);
        Ok(Self {
            build_id: in_sections
                .or(in_segments.map(|note| note.desc()))
                .filter(|id| id.len() <= 64)
                .unwrap_or_default()
                .to_vec(),
            entry: header.e_entry(endian).into(),
            segments: segments.collect(),
            sections: whole.as_ref().map(sections).unwrap_or_default(),
            arch: Arch::of_elf(header.e_machine(endian)),
            is_64: header.is_type_64(),
            has_fixed_addresses: header.e_type(endian) == elf::ET_EXEC,
            is_relocatable: header.e_type(endian) == elf::ET_REL,
            eh_frame_hdr: of_type(elf::PT_GNU_EH_FRAME).next().map(|program| program.p_vaddr(endian).into()),
        })
    }
}

fn sections<'data, Elf: FileHeader>(file: &ElfFile<'data, Elf, impl ReadRef<'data>>) -> Vec<SectionHeader> {
    let sections = file.sections().filter_map(|section| {
        let flags: u64 = section.elf_section_header().sh_flags(file.endian()).into();
        let has = |flag: u32| flags & u64::from(flag) != 0;
        let index = section.index().0;
        let is_placed = file.kind() == object::ObjectKind::Relocatable && has(elf::SHF_ALLOC);
        let address = if is_placed { (index as u64) << 32 } else { section.address() };
        Some(SectionHeader {
            // GNU's older way to compress a section renames it.
            name: section.name().ok().filter(|name| name.len() <= 256)?.replace(".zdebug_", ".debug_"),
            index,
            addresses: address..address.saturating_add(section.size()),
            is_code: has(elf::SHF_EXECINSTR),
            stored: section.compressed_file_range().ok()?,
        })
    });
    sections.collect()
}

/// Reads a shared file without moving its offset.
pub struct Cursor<'a> {
    file: &'a File,
    position: u64,
    size: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a File, position: u64, size: u64) -> Self {
        Self { file, position, size }
    }
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.position)?;
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::End(offset) => self.size.wrapping_add_signed(offset),
            SeekFrom::Current(offset) => self.position.wrapping_add_signed(offset),
        };
        Ok(self.position)
    }
}

/// Refuses the huge tables that a sparse file can claim at no cost.
#[derive(Clone, Copy)]
pub struct Bounded<R>(pub R);

impl<'a, R: ReadRef<'a>> ReadRef<'a> for Bounded<R> {
    fn len(self) -> Result<u64, ()> {
        self.0.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        if size > MAX_HEADER_BYTES { Err(()) } else { self.0.read_bytes_at(offset, size) }
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        self.0.read_bytes_at_until(range, delimiter)
    }
}

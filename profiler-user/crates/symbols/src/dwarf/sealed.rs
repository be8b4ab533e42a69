//! An ELF file in memory that cannot be changed, and so is safe to map.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::{LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice};
use rustix::fs::{MemfdFlags, SealFlags};

const PAGE: usize = 4096;
/// Small parts that lie close together are written at once, up to this much.
const BATCH_BYTES: usize = 64 << 10;

/// A section that is zero between its parts. Those bytes take no memory.
pub struct SparseSection<'a> {
    pub name: &'static str,
    pub size: usize,
    pub parts: Vec<(usize, Cow<'a, [u8]>)>,
}

impl<'a> SparseSection<'a> {
    pub fn new(name: &'static str) -> Self {
        Self { name, size: 0, parts: Vec::new() }
    }

    pub fn whole(name: &'static str, bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        let mut section = Self::new(name);
        section.put(0, bytes);
        section
    }

    /// Parts may overlap only where they agree.
    pub fn put(&mut self, offset: usize, bytes: impl Into<Cow<'a, [u8]>>) {
        let bytes = bytes.into();
        self.size = self.size.max(offset + bytes.len());
        self.parts.push((offset, bytes));
    }

    fn write(&self, file: &File, section_start: usize) -> io::Result<()> {
        let write = |bytes: &[u8], offset: usize| file.write_all_at(bytes, (section_start + offset) as u64);
        let mut parts = Vec::from_iter(&self.parts);
        parts.sort_by_key(|(offset, _)| *offset);
        let (mut batch, mut batch_start, mut end) = (Vec::new(), 0, 0);
        for (offset, bytes) in parts {
            // Leaves out what overlaps an earlier part.
            let (offset, bytes) = (end.max(*offset), bytes.get(end.saturating_sub(*offset)..).unwrap_or_default());
            if offset - end >= PAGE || offset - batch_start + bytes.len() > BATCH_BYTES {
                write(&std::mem::take(&mut batch), batch_start)?;
                batch_start = offset;
            }
            end = offset + bytes.len();
            if bytes.len() > BATCH_BYTES {
                write(bytes, offset)?;
                batch_start = end;
            } else {
                batch.resize(offset - batch_start, 0);
                batch.extend_from_slice(bytes);
            }
        }
        write(&batch, batch_start)
    }
}

/// blazesym gives lines only within a function or a symbol, so one nameless symbol spans all addresses.
fn symbol_table() -> Vec<u8> {
    let everything = Sym64 {
        st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
        st_shndx: U16::new(LE, elf::SHN_ABS),
        st_value: U64::new(LE, 1),
        st_size: U64::new(LE, u64::MAX - 1),
        ..Sym64::default()
    };
    bytes_of_slice(&[Sym64::default(), everything]).to_vec()
}

pub fn elf_file(sections: &[SparseSection]) -> io::Result<File> {
    let file = File::from(rustix::fs::memfd_create("spent", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    // Section 1 has the names of the sections and of the symbol.
    let mut names = b"\0.strtab\0.symtab\0".to_vec();
    names.extend(sections.iter().flat_map(|section| section.name.bytes().chain([0])));
    let own = [SparseSection::whole(".strtab", names), SparseSection::whole(".symtab", symbol_table())];

    let zeros = [0; size_of::<FileHeader64<LE>>()];
    let blank: SectionHeader64<LE> = *object::from_bytes(&zeros).expect("a header is 64 bytes").0;
    let (mut headers, mut name, mut offset) = (vec![blank], 1, PAGE);
    for section in own.iter().chain(sections) {
        section.write(&file, offset)?;
        let (kind, link, entry_size) = match section.name {
            ".strtab" => (elf::SHT_STRTAB, 0, 0),
            ".symtab" => (elf::SHT_SYMTAB, 1, size_of::<Sym64<LE>>()),
            _ => (elf::SHT_PROGBITS, 0, 0),
        };
        headers.push(SectionHeader64 {
            sh_name: U32::new(LE, name as u32),
            sh_type: U32::new(LE, kind),
            sh_offset: U64::new(LE, offset as u64),
            sh_size: U64::new(LE, section.size as u64),
            sh_link: U32::new(LE, link),
            sh_entsize: U64::new(LE, entry_size as u64),
            ..blank
        });
        name += section.name.len() + 1;
        offset += section.size.next_multiple_of(8);
    }
    file.write_all_at(bytes_of_slice(&headers), offset as u64)?;

    let mut header: FileHeader64<LE> = *object::from_bytes(&zeros).expect("a header is 64 bytes").0;
    (header.e_ident.magic, header.e_ident.class) = (elf::ELFMAG, elf::ELFCLASS64);
    (header.e_ident.data, header.e_ident.version) = (elf::ELFDATA2LSB, elf::EV_CURRENT);
    header.e_type.set(LE, elf::ET_EXEC);
    header.e_shoff.set(LE, offset as u64);
    header.e_shentsize.set(LE, size_of::<SectionHeader64<LE>>() as u16);
    header.e_shnum.set(LE, headers.len() as u16);
    header.e_shstrndx.set(LE, 1);
    file.write_all_at(bytes_of(&header), 0)?;

    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE | SealFlags::SEAL)?;
    Ok(file)
}

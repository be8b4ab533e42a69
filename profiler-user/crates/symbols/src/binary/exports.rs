//! Finds a few known symbols, without the cost of a symbol table.

use std::ops::Range;

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, ReadCache};

use super::layout::{Bounded, Cursor};
use super::symtab::{raw_symbols, string_at};
use super::{Binary, catch_panic};

/// What a few small reads tell of a file. It is cheap enough to ask of every file that is mapped.
#[derive(Default)]
pub struct Glance {
    /// `.gnu.hash`, which has the hash of each exported name, but for its lowest bit.
    hashes: Vec<u8>,
    section_names: Vec<u8>,
}

impl Glance {
    /// It may be wrong when it says yes.
    pub fn may_export(&self, name: &str) -> bool {
        let wanted = elf::gnu_hash(name.as_bytes()) | 1;
        self.hashes.as_chunks().0.iter().any(|&hash| u32::from_le_bytes(hash) | 1 == wanted)
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.section_names.split(|&byte| byte == 0).any(|own| own == name.as_bytes())
    }
}

impl Binary {
    /// Empty for all but a 64-bit ELF file with section headers.
    pub fn glance(&self) -> Glance {
        let read = || {
            let cache = ReadCache::new(Cursor::new(&self.file, 0, self.file.metadata().ok()?.len()));
            let (data, endian) = (Bounded(&cache), LittleEndian);
            let header = FileHeader64::<LittleEndian>::parse(data).ok()?;
            let sections = header.section_headers(endian, data).ok()?;
            let hashes = sections.iter().find(|section| section.sh_type(endian) == elf::SHT_GNU_HASH);
            let names = sections.get(header.shstrndx(endian, data).ok()? as usize);
            let [hashes, section_names] = [hashes, names]
                .map(|section| section.and_then(|it| it.data(endian, data).ok()).unwrap_or_default().to_vec());
            Some(Glance { hashes, section_names })
        };
        catch_panic(read).flatten().unwrap_or_default()
    }

    /// The addresses of the symbols in `table` that it defines, and for whose names `pick` has something.
    pub fn pick_symbols<T>(&self, table: &str, pick: impl Fn(&[u8]) -> Option<T>) -> Vec<(Range<u64>, T)> {
        let strings = self.section(if table == ".dynsym" { ".dynstr" } else { ".strtab" });
        let strings = strings.map(|section| section.data).unwrap_or_default();
        let defined = raw_symbols(self, table).into_iter().filter(|symbol| symbol.section != elf::SHN_UNDEF);
        let picked = defined.filter_map(|symbol| {
            let value = pick(string_at(&strings, symbol.name as usize)?)?;
            Some((symbol.address..symbol.address.saturating_add(symbol.size), value))
        });
        picked.collect()
    }

    /// The addresses of the symbols that it defines. They are those that it exports, if the first is one of those.
    pub fn find_symbols<const N: usize>(&self, names: [&str; N]) -> [Option<Range<u64>>; N] {
        let find_in = |table| {
            let mut found = [const { None }; N];
            for (addresses, index) in self.pick_symbols(table, |own| names.iter().position(|it| own == it.as_bytes())) {
                found[index] = Some(addresses);
            }
            found
        };
        let exported = find_in(".dynsym");
        if exported[0].is_some() { exported } else { find_in(".symtab") }
    }
}

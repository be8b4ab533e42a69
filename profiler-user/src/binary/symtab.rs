//! ELF symbol tables: which function or variable holds an address, and its best-known name.

use std::io::Read;
use std::ops::Range;

use object::LittleEndian;
use object::elf::{self, Sym32, Sym64};
use object::read::elf::Sym;

use super::{Binary, DebugSearch};

/// The most that `.gnu_debugdata` may unpack to.
const MAX_MINI_DEBUG_BYTES: u64 = 256 << 20;
/// How many symbols back the one that encloses an address may be.
const MAX_NESTING: usize = 32;

#[derive(Default)]
pub struct SymbolTable {
    names: String,
    /// Sorted by address, and then with the best-known alias first.
    entries: Vec<Entry>,
}

#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    size: u32,
    name_start: u32,
    name_length: u32,
    obscurity: u8,
    is_sized: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    /// Mangled, and without its version.
    pub name: &'a str,
    pub start: u64,
    /// For a label that states no size, the next symbol or the end of its section.
    pub end: u64,
    pub is_sized: bool,
    /// Orders aliases: the lowest is the name that people know.
    pub obscurity: u8,
}

/// One entry of `.symtab` or `.dynsym`.
pub(super) struct RawSymbol {
    pub name: u32,
    pub address: u64,
    size: u64,
    kind: u8,
    is_local: bool,
    section: u16,
}

pub(super) fn raw_symbols(binary: &Binary, table: &str) -> Vec<RawSymbol> {
    fn parse<S: Sym<Endian = LittleEndian>>(bytes: &[u8], relocatable: bool) -> Vec<RawSymbol> {
        let symbols = object::pod::slice_from_all_bytes::<S>(bytes).unwrap_or_default();
        let raw = symbols.iter().map(|symbol| {
            let (section, value) = (symbol.st_shndx(LittleEndian), symbol.st_value(LittleEndian).into());
            RawSymbol {
                name: symbol.st_name(LittleEndian),
                address: if relocatable { value.wrapping_add(u64::from(section) << 32) } else { value },
                size: symbol.st_size(LittleEndian).into(),
                kind: symbol.st_type(),
                is_local: symbol.st_bind() == elf::STB_LOCAL,
                section,
            }
        });
        raw.collect()
    }
    match binary.section(table) {
        Some(table) if binary.is_64() => parse::<Sym64<_>>(&table.data, binary.is_relocatable()),
        Some(table) => parse::<Sym32<_>>(&table.data, binary.is_relocatable()),
        None => Vec::new(),
    }
}

/// The NUL-terminated string at an offset.
pub(super) fn string_at(strings: &[u8], offset: usize) -> Option<&[u8]> {
    Some(std::ffi::CStr::from_bytes_until_nul(strings.get(offset..)?).ok()?.to_bytes())
}

/// The symbols that Fedora and its relatives keep, compressed, in a stripped file.
fn mini_debug_file(binary: &Binary) -> Option<Binary> {
    let packed = binary.section(".gnu_debugdata")?;
    let stream = xz2::stream::Stream::new_stream_decoder(MAX_MINI_DEBUG_BYTES, 0).ok()?;
    let mut image = Vec::new();
    xz2::read::XzDecoder::new_stream(&*packed.data, stream).take(MAX_MINI_DEBUG_BYTES).read_to_end(&mut image).ok()?;
    Binary::from_bytes(&image, binary.path.clone()).ok()
}

impl SymbolTable {
    /// The functions of a binary and its debug file.
    pub fn functions<'a>(files: impl IntoIterator<Item = &'a Binary>) -> Self {
        Self::of(files, |symbol, in_code| {
            in_code && matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE)
        })
    }

    fn of<'a>(files: impl IntoIterator<Item = &'a Binary>, wanted: fn(&RawSymbol, bool) -> bool) -> Self {
        let mut table = Self::default();
        for file in files {
            table.add(file, ".symtab", ".strtab", wanted);
            table.add(file, ".dynsym", ".dynstr", wanted);
            if let Some(mini) = mini_debug_file(file) {
                table.add(&mini, ".symtab", ".strtab", wanted);
            }
        }
        table.sort();
        table
    }

    fn add(&mut self, file: &Binary, table: &str, strings: &str, wanted: fn(&RawSymbol, bool) -> bool) {
        let Some(strings) = file.section(strings) else { return };
        // Entries may share the bytes of their names, but not without limit.
        let most = (self.names.len() + 4 * strings.data.len() + 4096).min(u32::MAX as usize / 2);
        for symbol in raw_symbols(file, table) {
            let index = file.sections().binary_search_by_key(&symbol.section.into(), |section| section.index);
            let Ok(section) = index.map(|index| &file.sections()[index]) else { continue };
            if !wanted(&symbol, section.is_code) || !section.addresses.contains(&symbol.address) {
                continue;
            }
            if self.names.len() > most {
                break;
            }
            let name = String::from_utf8_lossy(string_at(&strings.data, symbol.name as usize).unwrap_or_default());
            let (name, version) = name.split_once('@').unwrap_or((&name, "@"));
            // Exported symbols are too sparse for the next one to show where a label's code ends.
            if name.is_empty() || name.starts_with(".L") || (symbol.size == 0 && table == ".dynsym") {
                continue;
            }
            let is_retired = !version.starts_with('@');
            let underscores = name.bytes().take(15).take_while(|&byte| byte == b'_').count() as u8;
            let is_label = symbol.kind == elf::STT_NOTYPE;
            let size = if symbol.size == 0 { section.addresses.end - symbol.address } else { symbol.size };
            self.entries.push(Entry {
                start: symbol.address,
                size: size.try_into().unwrap_or(u32::MAX),
                name_start: self.names.len() as u32,
                name_length: name.len() as u32,
                obscurity: u8::from(is_label) << 6
                    | u8::from(symbol.is_local) << 5
                    | u8::from(is_retired) << 4
                    | underscores,
                is_sized: symbol.size != 0,
            });
            self.names.push_str(name);
        }
    }

    fn sort(&mut self) {
        self.entries.sort_unstable_by_key(|entry| {
            (entry.start, !entry.is_sized, entry.obscurity, entry.name_length, entry.name_start)
        });
        // A label inside a function is no function of its own.
        let mut covered_until = 0;
        self.entries.retain(|entry| {
            if entry.is_sized {
                covered_until = covered_until.max(entry.start.saturating_add(entry.size.into()));
            }
            entry.is_sized || entry.start >= covered_until
        });
        let (mut start, mut next_start) = (u64::MAX, u64::MAX);
        for entry in self.entries.iter_mut().rev() {
            if entry.start < start {
                (start, next_start) = (entry.start, start);
            }
            if !entry.is_sized {
                entry.size = entry.size.min((next_start - start).try_into().unwrap_or(u32::MAX));
            }
        }
    }

    fn symbol(&self, entry: &Entry) -> Symbol<'_> {
        Symbol {
            name: &self.names[entry.name_start as usize..][..entry.name_length as usize],
            start: entry.start,
            end: entry.start.saturating_add(entry.size.into()),
            is_sized: entry.is_sized,
            obscurity: entry.obscurity,
        }
    }

    /// Every symbol, aliases too, in the order of their addresses.
    pub fn iter(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.entries.iter().map(|entry| self.symbol(entry))
    }

    /// The aliases of the innermost symbol that holds an address, the best-known one first.
    pub fn aliases_at(&self, address: u64) -> impl Iterator<Item = Symbol<'_>> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.start <= address)];
        let holds = move |entry: &&Entry| address - entry.start < entry.size.into();
        let aliases =
            before.iter().rev().take(MAX_NESTING).find(holds).map_or(0..0, |entry| self.starting_at(entry.start));
        self.entries[aliases].iter().filter(holds).map(|entry| self.symbol(entry))
    }

    pub fn at(&self, address: u64) -> Option<Symbol<'_>> {
        self.aliases_at(address).next()
    }

    fn starting_at(&self, start: u64) -> Range<usize> {
        self.entries.partition_point(|entry| entry.start < start)
            ..self.entries.partition_point(|entry| entry.start <= start)
    }
}

impl Binary {
    /// Its variables, from itself and from a debug file on this machine.
    pub fn variables(&self, search: &DebugSearch) -> &SymbolTable {
        self.variables.get_or_init(|| {
            let debug_file = if self.has_section(".symtab") { None } else { search.local_debug_file(&self.into()) };
            let files = [self].into_iter().chain(&debug_file);
            SymbolTable::of(files, |symbol, _| symbol.kind == elf::STT_OBJECT && symbol.size > 0)
        })
    }
}

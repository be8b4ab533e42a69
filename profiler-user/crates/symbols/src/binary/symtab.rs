//! ELF symbol tables: which function or variable holds an address, and its best-known name.

use std::io::Read;
use std::ops::Range;

use object::LittleEndian;
use object::elf::{self, Sym32, Sym64};
use object::read::elf::Sym;

use super::{Binary, DebugSearch, catch_panic};

/// The most that `.gnu_debugdata` may unpack to.
const MAX_MINI_DEBUG_BYTES: u64 = 256 << 20;
const MAX_FILE_NAME_BYTES: usize = 256;
/// How many symbols back the one that encloses an address may be.
const MAX_NESTING: usize = 32;
/// The bit of a symbol's rank for a version that only old programs link to.
const RETIRED: u8 = 1 << 4;

#[derive(Default)]
pub struct SymbolTable {
    names: String,
    /// Sorted by address, and then with the best-known alias first.
    entries: Vec<Entry>,
    /// Where in `names` each run of symbols with one source file starts, and that file.
    source_files: Vec<(u32, String)>,
}

#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    size: u32,
    name_start: u32,
    name_length: u32,
    rank: u8,
    is_sized: bool,
    is_weak: bool,
    is_local_label: bool,
}

impl Entry {
    fn name<'a>(&self, names: &'a str) -> &'a str {
        &names[self.name_start as usize..][..self.name_length as usize]
    }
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
    pub rank: u8,
    pub is_weak: bool,
    /// Of a static symbol, as the compiler was given it; else empty.
    pub source_file: &'a str,
}

impl Symbol<'_> {
    pub fn is_retired(&self) -> bool {
        self.rank & RETIRED != 0
    }
}

/// One entry of `.symtab` or `.dynsym`.
pub(super) struct RawSymbol {
    pub name: u32,
    pub address: u64,
    pub size: u64,
    kind: u8,
    is_local: bool,
    is_weak: bool,
    pub section: u16,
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
                is_weak: symbol.st_bind() == elf::STB_WEAK,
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
        catch_panic(|| Self::read(files, wanted)).unwrap_or_default()
    }

    fn read<'a>(files: impl IntoIterator<Item = &'a Binary>, wanted: fn(&RawSymbol, bool) -> bool) -> Self {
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
        let mut source_file = &[][..];
        // In `.symtab` a version is part of the name. For `.dynsym` it is in a table of its own.
        let versions = file.section(".gnu.version").filter(|_| table == ".dynsym").map_or(Vec::new(), |it| it.data);
        for (number, symbol) in raw_symbols(file, table).into_iter().enumerate() {
            // Static symbols follow the name of their file, and the others come last.
            if symbol.kind == elf::STT_FILE {
                source_file = string_at(&strings.data, symbol.name as usize).unwrap_or_default();
            } else if !symbol.is_local {
                source_file = &[];
            }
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
            // nasm's labels within macros start with `..@`.
            if name == ".." || file.arch().is_mapping_symbol(name) {
                continue;
            }
            let source_file = String::from_utf8_lossy(&source_file[..source_file.len().min(MAX_FILE_NAME_BYTES)]);
            if self.source_files.last().is_none_or(|last| last.1 != source_file) {
                self.source_files.push((self.names.len() as u32, source_file.into_owned()));
            }
            let version_index = versions.as_chunks().0.get(number).map_or(0, |&bytes| u16::from_le_bytes(bytes));
            let is_retired = !version.starts_with('@') || version_index & elf::VERSYM_HIDDEN != 0;
            let underscores = name.bytes().take(15).take_while(|&byte| byte == b'_').count() as u8;
            let is_label = symbol.kind == elf::STT_NOTYPE;
            let size = if symbol.size == 0 { section.addresses.end - symbol.address } else { symbol.size };
            self.entries.push(Entry {
                start: symbol.address,
                size: size.try_into().unwrap_or(u32::MAX),
                name_start: self.names.len() as u32,
                name_length: name.len() as u32,
                rank: u8::from(is_label) << 6
                    | u8::from(symbol.is_local) << 5
                    | if is_retired { RETIRED } else { 0 }
                    | underscores,
                is_sized: symbol.size != 0,
                is_weak: symbol.is_weak,
                is_local_label: is_label && symbol.is_local,
            });
            self.names.push_str(name);
        }
    }

    fn sort(&mut self) {
        self.entries.sort_unstable_by_key(|entry| {
            (entry.start, !entry.is_sized, entry.rank, entry.name_length, entry.name_start)
        });
        // A label inside a function is no function of its own.
        let mut covered_until = 0;
        self.entries.retain(|entry| {
            if entry.is_sized {
                covered_until = covered_until.max(entry.start.saturating_add(entry.size.into()));
            }
            entry.is_sized || entry.start >= covered_until
        });
        self.drop_local_labels();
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

    /// nasm writes the label `.loop` in the function `blend` as `blend.loop`, and gives neither a size.
    fn drop_local_labels(&mut self) {
        let (mut function_start, mut function_names) = (None, Vec::new());
        self.entries.retain(|entry| {
            let name = entry.name(&self.names);
            let is_within = |function: &&str| name.strip_prefix(*function).is_some_and(|label| label.starts_with('.'));
            if entry.is_local_label && function_names.iter().take(MAX_NESTING).any(is_within) {
                return false;
            }
            if function_start.replace(entry.start) != Some(entry.start) {
                function_names.clear();
            }
            function_names.push(name);
            true
        });
    }

    fn symbol(&self, entry: &Entry) -> Symbol<'_> {
        let run = self.source_files.partition_point(|(start, _)| *start <= entry.name_start);
        Symbol {
            name: entry.name(&self.names),
            is_weak: entry.is_weak,
            source_file: &self.source_files[run - 1].1,
            start: entry.start,
            end: entry.start.saturating_add(entry.size.into()),
            is_sized: entry.is_sized,
            rank: entry.rank,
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

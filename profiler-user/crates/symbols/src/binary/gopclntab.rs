//! Go's own table of functions, stack depths, lines and inlined calls, which stripping leaves in place.
//!
//! It reads the layouts of Go 1.18 and later, for 64-bit programs.

use std::ops::Range;

use super::Binary;
use super::relocations::relocated;
use super::symtab::string_at;

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
/// Which of a function's value tables, and which of its data, describe inlining.
const INLINE_INDEX_TABLE: usize = 2;
const INLINE_TREE_DATA: usize = 3;
const MAX_INLINE_DEPTH: usize = 64;
/// The word of the runtime's `moduledata` with the address of its code.
const MODULE_TEXT_WORD: usize = 22;

pub struct GoTable {
    bytes: Vec<u8>,
    is_1_20: bool,
    instruction_bytes: u64,
    text: u64,
    count: usize,
    /// Where each part starts in `bytes`.
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    functions: usize,
    /// The address of the data that functions refer to, if it is known.
    function_data: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct GoFunction<'a> {
    table: &'a GoTable,
    record: &'a [u8],
    pub start: u64,
    /// Where the next function starts.
    pub end: u64,
}

/// A function, and a line in it. What is unknown is empty or 0.
pub struct GoLocation<'a> {
    pub function: &'a [u8],
    pub file: &'a [u8],
    pub line: u32,
    /// The line of its `func` keyword, from Go 1.20 on.
    pub start_line: u32,
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn word(bytes: &[u8], index: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(index * 8..)?.first_chunk()?))
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    prost::encoding::decode_varint(bytes).ok()?.try_into().ok()
}

fn is_header(bytes: &[u8]) -> bool {
    matches!(u32_at(bytes, 0), Some(MAGIC_1_18 | MAGIC_1_20)) && matches!(bytes.get(4..8), Some([0, 0, 1 | 2 | 4, 8]))
}

impl GoTable {
    /// A Go program has one of these.
    pub const SECTIONS: [&str; 3] = [".gopclntab", ".go.buildinfo", ".note.go.buildid"];

    /// Reads the whole table, which is about a quarter of a stripped program.
    pub fn of(binary: &Binary) -> Option<Self> {
        if !Self::SECTIONS.iter().any(|name| binary.has_section(name)) {
            return None;
        }
        // An external linker merges the table of a position-independent program into other data.
        let homes = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
        let mut section = homes.iter().find_map(|name| binary.section(name))?;
        let skipped = (0..section.data.len()).step_by(8).find(|&offset| is_header(&section.data[offset..]))?;
        section.data.drain(..skipped);
        let address = section.address.checked_add(skipped as u64)?;
        let mut table = Self::parse(section.data)?;
        table.read_module(binary, address);
        (table.text != 0).then_some(table)
    }

    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let offset = |index| word(&bytes, index).filter(|&at| at <= bytes.len() as u64).map(|at| at as usize);
        let table = Self {
            is_1_20: u32_at(&bytes, 0)? == MAGIC_1_20,
            instruction_bytes: (*bytes.get(6)?).into(),
            count: offset(1)?,
            text: word(&bytes, 3)?,
            names: offset(4)?,
            units: offset(5)?,
            files: offset(6)?,
            values: offset(7)?,
            functions: offset(8)?,
            function_data: None,
            bytes,
        };
        (is_header(&table.bytes) && table.functions + table.count * 8 + 4 <= table.bytes.len()).then_some(table)
    }

    /// Finds the runtime's `moduledata`, which begins with the addresses of this table and of its names.
    fn read_module(&mut self, binary: &Binary, address: u64) -> Option<()> {
        let has_own_section = binary.has_section(".go.module");
        let data = relocated(binary, if has_own_section { ".go.module" } else { ".noptrdata" })?;
        let begins = [Some(address), address.checked_add(self.names as u64)];
        let mut candidates = (0..data.len()).step_by(8).map(|offset| &data[offset..]);
        let module = candidates.find(|rest| [word(rest, 0), word(rest, 1)] == begins)?;
        self.text = word(module, MODULE_TEXT_WORD)?;
        self.function_data = match (has_own_section, self.is_1_20) {
            // From Go 1.26 on the field moves about, but the data lies inside the table.
            (true, _) => (40..48)
                .filter_map(|index| word(module, index))
                .find(|at| at.checked_sub(address).is_some_and(|offset| offset < self.bytes.len() as u64)),
            (false, true) => word(module, 40),
            (false, false) => word(module, 38),
        };
        Some(())
    }

    /// Each function's offset in the code, and that of its record.
    fn index(&self) -> &[[u8; 8]] {
        self.bytes[self.functions..][..self.count * 8].as_chunks().0
    }

    fn function(&self, index: usize) -> Option<GoFunction<'_>> {
        let field = |offset| u32_at(&self.bytes, self.functions + index * 8 + offset);
        Some(GoFunction {
            table: self,
            record: self.bytes.get(self.functions + field(4)? as usize..)?,
            start: self.text.checked_add(field(0)?.into())?,
            end: self.text.checked_add(field(8)?.into())?,
        })
    }

    /// The functions that cover any of these link-time addresses, in order.
    pub fn functions_in(&self, addresses: Range<u64>) -> impl Iterator<Item = GoFunction<'_>> {
        let first = addresses.start.saturating_sub(self.text);
        let after = self.index().partition_point(|entry| u32_at(entry, 0).is_some_and(|at| u64::from(at) <= first));
        (after.saturating_sub(1)..self.count)
            .map_while(|index| self.function(index))
            .take_while(move |function| function.start < addresses.end)
            .filter(move |function| function.end > addresses.start)
    }

    pub fn function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        self.functions_in(address..address.saturating_add(1)).next()
    }

    fn string(&self, part: usize, offset: Option<u32>) -> &[u8] {
        offset.and_then(|offset| string_at(&self.bytes, part + offset as usize)).unwrap_or_default()
    }
}

impl<'a> GoFunction<'a> {
    pub fn name(&self) -> &'a [u8] {
        self.table.string(self.table.names, u32_at(self.record, 4))
    }

    /// Where the record's fixed part ends. Its last bytes are the ID, the flags, padding and a count of data.
    fn fixed_bytes(&self) -> usize {
        if self.table.is_1_20 { 44 } else { 40 }
    }

    fn has_flag(&self, flag: u8) -> bool {
        self.record.get(self.fixed_bytes() - 3).is_some_and(|flags| flags & flag != 0)
    }

    /// Whether it is the outermost frame of a stack, as `runtime.goexit` is.
    pub fn is_top_frame(&self) -> bool {
        self.has_flag(1)
    }

    /// Whether it sets the stack pointer in a way that [`GoFunction::stack_depths`] can't express.
    pub fn switches_stacks(&self) -> bool {
        self.has_flag(2)
    }

    /// For each run of addresses, how far the stack pointer is below its value at the entry.
    pub fn stack_depths(&self) -> impl Iterator<Item = (Range<u64>, i32)> + use<'a> {
        self.runs(16)
    }

    /// Decodes the table that a field of the record points to: pairs of a change in value and a length.
    fn runs(&self, field: usize) -> impl Iterator<Item = (Range<u64>, i32)> + use<'a> {
        let (table, end) = (self.table, self.end);
        let offset = u32_at(self.record, field).filter(|&offset| offset != 0);
        let mut rest = offset.and_then(|offset| table.bytes.get(table.values + offset as usize..)).unwrap_or_default();
        let (mut address, mut value, mut is_first) = (self.start, -1i32, true);
        let runs = std::iter::from_fn(move || {
            let change = varint(&mut rest).filter(|&change| (change != 0 || is_first) && address < end)?;
            is_first = false;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let start = address;
            address = address.saturating_add(u64::from(varint(&mut rest)?) * table.instruction_bytes).min(end);
            Some((start..address, value))
        });
        runs.fuse()
    }

    fn value_at(&self, field: usize, address: u64) -> Option<u32> {
        self.runs(field).find(|(addresses, _)| addresses.contains(&address))?.1.try_into().ok()
    }

    fn location(&self, function: &'a [u8], start_line: Option<u32>, address: u64) -> GoLocation<'a> {
        let table = self.table;
        let file = self.value_at(20, address).and_then(|file| {
            u32_at(&table.bytes, table.units + (u32_at(self.record, 32)? as usize + file as usize) * 4)
        });
        let (line, start_line) =
            (self.value_at(24, address).unwrap_or(0), start_line.filter(|_| table.is_1_20).unwrap_or(0));
        GoLocation { function, file: table.string(table.files, file), line, start_line }
    }

    /// The innermost function inlined at an address, and an address that stands for its call.
    fn inlined_at(&self, address: u64, read: &impl Fn(u64, u64) -> Option<Vec<u8>>) -> Option<(GoLocation<'a>, u64)> {
        let fixed = self.fixed_bytes();
        let (tables, data) = (u32_at(self.record, 28)? as usize, usize::from(*self.record.get(fixed - 1)?));
        if tables <= INLINE_INDEX_TABLE || data <= INLINE_TREE_DATA {
            return None;
        }
        let index = self.value_at(fixed + 4 * INLINE_INDEX_TABLE, address)?;
        let tree = u32_at(self.record, fixed + 4 * (tables + INLINE_TREE_DATA)).filter(|&tree| tree != u32::MAX)?;
        let (size, name) = if self.table.is_1_20 { (16, 4) } else { (20, 12) };
        let call = read(self.table.function_data?.checked_add(u64::from(tree) + u64::from(index) * size)?, size)?;
        let call_address = self.start.checked_add(u32_at(&call, name + 4)?.into())?;
        let function = self.table.string(self.table.names, u32_at(&call, name));
        Some((self.location(function, u32_at(&call, 12), address), call_address))
    }

    /// The function, then each function inlined in it. `read` gives bytes at a link-time address.
    pub fn locations(&self, mut address: u64, read: impl Fn(u64, u64) -> Option<Vec<u8>>) -> Vec<GoLocation<'a>> {
        let mut locations = Vec::new();
        while locations.len() < MAX_INLINE_DEPTH
            && let Some((location, call_address)) = self.inlined_at(address, &read)
        {
            locations.push(location);
            address = call_address;
        }
        locations.push(self.location(self.name(), u32_at(self.record, 36), address));
        locations.reverse();
        locations
    }
}

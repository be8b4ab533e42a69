//! The parts of a file's DWARF that blazesym needs for some addresses.
//!
//! Every part keeps its offset, so references between them stay valid. What lies between is never
//! written: a header that blazesym passes over spans the units left out, and one entry with a long
//! attribute spans the entries left out.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use gimli::{Section as _, UnitOffset};
use rustc_hash::{FxHashMap, FxHashSet};

use super::declarations::MAX_LINKS;
use super::line_table;
use super::sealed::SparseSection;
use super::section::Bytes;
use super::units::{MAIN, Position, Unit, Units};

/// An abbreviation code that no compiler reaches, in LEB128.
const GAP_CODE: [u8; 3] = [0xff, 0xff, 0x7f];
/// The rest of that abbreviation: a variable with no children, whose value is a block with a 4-byte length.
const GAP_FORM: [u8; 6] =
    [gimli::DW_TAG_variable.0 as u8, 0, gimli::DW_AT_const_value.0 as u8, gimli::DW_FORM_block4.0 as u8, 0, 0];
/// The header of a DWARF 5 partial unit, after its length. Such a unit is read only if something refers to it.
const GAP_HEADER: [u8; 8] = [5, 0, gimli::DW_UT_partial.0, 8, 0, 0, 0, 0];
/// Every unit claims this address, which no code has, or else blazesym would read the unit's own ranges.
const NO_CODE: u64 = 1;

#[derive(Default)]
pub struct Excerpt<'a> {
    /// By offset: each unit, and the ranges of its bytes that are needed.
    units: BTreeMap<usize, (Rc<Unit<'a>>, Vec<Range<usize>>)>,
    /// The offset of each address's unit.
    addresses: FxHashMap<u64, usize>,
    linked_entries: FxHashSet<Position>,
}

/// The bytes of an entry without its children.
fn extent_of(unit: &Unit, offset: UnitOffset) -> Option<Range<usize>> {
    let mut entries = unit.parsed.entries_raw(Some(offset)).ok()?;
    let form = entries.read_abbreviation().ok()??;
    entries.skip_attributes(form.attributes()).ok()?;
    Some(offset.0..entries.next_offset().0)
}

impl<'a> Excerpt<'a> {
    fn add_bytes(&mut self, units: &mut Units<'a>, unit: &Rc<Unit<'a>>, bytes: Range<usize>) {
        let (_, ranges) = self.units.entry(unit.position.offset).or_insert_with(|| {
            // Reading a string is what puts it in the excerpt.
            units.root_string(unit, gimli::DW_AT_comp_dir);
            units.root_string(unit, gimli::DW_AT_name);
            for table in unit.parsed.line_program.iter().map(|program| program.header()) {
                let names = table.file_names().iter().map(|file| file.path_name());
                for name in names.chain(table.include_directories().iter().copied()) {
                    if matches!(name, gimli::AttributeValue::DebugStrRef(_)) {
                        units.string(unit, name);
                    }
                }
            }
            (unit.clone(), Vec::from_iter(extent_of(unit, unit.parsed.header.root_offset())))
        });
        ranges.extend(Some(bytes).filter(|bytes| !bytes.is_empty()));
    }

    pub fn add_address(&mut self, units: &mut Units<'a>, unit: &Rc<Unit<'a>>, address: u64) {
        self.add_bytes(units, unit, 0..0);
        self.addresses.insert(address, unit.position.offset);
    }

    /// Adds a function's tree of entries, and the entries from which the calls in it take their names.
    pub fn add_function(
        &mut self,
        units: &mut Units<'a>,
        unit: &Rc<Unit<'a>>,
        tree: Range<usize>,
        calls: &[UnitOffset],
    ) {
        if unit.position.file != MAIN {
            return;
        }
        self.add_bytes(units, unit, tree);
        for &call in calls {
            let mut next = unit.parsed.entry(call).ok().and_then(|entry| unit.link(&entry));
            for _ in 0..MAX_LINKS {
                let position = next.filter(|&link| link.file == MAIN && self.linked_entries.insert(link));
                let Some((unit, entry)) = position.and_then(|position| units.entry(position)) else { break };
                self.add_bytes(units, &unit, extent_of(&unit, entry.offset()).unwrap_or_default());
                next = unit.link(&entry);
            }
        }
    }

    pub fn sections<'s>(mut self, units: &'s Units<'a>) -> Vec<SparseSection<'s>> {
        let main = &units.files[MAIN];
        let mut info = SparseSection::new(".debug_info");
        let mut abbreviations = SparseSection::new(".debug_abbrev");

        let all_tables = main.dwarf.debug_abbrev.reader().slice();
        let mut table_starts = Vec::from_iter(main.extents.iter().map(|(_, table)| all_tables.len().min(*table)));
        table_starts.sort_unstable();
        let mut moved_tables = FxHashMap::default();
        for (unit, ranges) in self.units.values_mut() {
            let start = unit.parsed.header.debug_abbrev_offset().0;
            let table = *moved_tables.entry(start).or_insert_with(|| {
                let next = table_starts.get(table_starts.partition_point(|&other| other <= start));
                let moved = abbreviations.size;
                abbreviations.put(moved, [&GAP_CODE[..], &GAP_FORM].concat());
                abbreviations.put(abbreviations.size, &all_tables[start..*next.unwrap_or(&all_tables.len())]);
                moved
            });
            put_unit(&mut info, unit, ranges, table);
        }

        let mut strings = SparseSection { size: main.strings.size(), ..SparseSection::new(".debug_str") };
        units.used_strings.iter().for_each(|(offset, string)| strings.put(*offset, &**string));
        let whole = |name, bytes: &Bytes<'a>| SparseSection::whole(name, bytes.slice());
        vec![
            info,
            abbreviations,
            self.line_tables(units),
            strings,
            SparseSection::whole(".debug_aranges", self.address_tables()),
            whole(".debug_addr", main.dwarf.debug_addr.reader()),
            whole(".debug_line_str", main.dwarf.debug_line_str.reader()),
            whole(".debug_ranges", main.dwarf.ranges.debug_ranges().reader()),
            whole(".debug_rnglists", main.dwarf.ranges.debug_rnglists().reader()),
            whole(".debug_str_offsets", main.dwarf.debug_str_offsets.reader()),
        ]
    }

    /// Each unit's line table, with only the sequences that its addresses need.
    fn line_tables<'s>(&self, units: &'s Units<'a>) -> SparseSection<'s> {
        // By offset, since units may share a table.
        let mut tables = FxHashMap::default();
        for (address, unit) in &self.addresses {
            if let Some(header) = self.units[unit].0.parsed.line_program.as_ref().map(|program| program.header()) {
                tables.entry(header.offset().0).or_insert((header, Vec::new())).1.push(*address);
            }
        }
        // Of a unit that only lends names, blazesym still reads the table's header.
        let programs = self.units.values().filter_map(|(unit, _)| unit.parsed.line_program.as_ref());
        for header in programs.map(|program| program.header()) {
            tables.entry(header.offset().0).or_insert((header, Vec::new()));
        }

        let whole = units.files[MAIN].dwarf.debug_line.reader().slice();
        let mut section = SparseSection::new(".debug_line");
        for (offset, (header, mut addresses)) in tables {
            addresses.sort_unstable();
            // Without its table the unit fails to parse, and that is reported as damage.
            if let Some(table) = line_table::shortened(&whole[offset..], header, &addresses, units.code_start) {
                section.put(offset, table);
            }
        }
        section
    }

    /// A `.debug_aranges` that leads each address to its unit and to no other.
    fn address_tables(&self) -> Vec<u8> {
        let mut by_unit = BTreeMap::from_iter(self.units.keys().map(|&unit| (unit, vec![NO_CODE])));
        self.addresses.iter().for_each(|(&address, &unit)| by_unit.entry(unit).or_default().push(address));
        let mut tables = Vec::new();
        for (unit, addresses) in by_unit {
            // In 64-bit DWARF: the length, version 2, the unit, 8-byte addresses, no segments, and padding.
            let length = 20 + 16 * (addresses.len() as u64 + 1);
            let header =
                [&[0xff; 4][..], &length.to_le_bytes(), &[2, 0], &(unit as u64).to_le_bytes(), &[8, 0], &[0; 8]];
            tables.extend(header.concat());
            let ranges = addresses.into_iter().flat_map(|address| [address, 1]).chain([0, 0]);
            tables.extend(ranges.flat_map(u64::to_le_bytes));
        }
        tables
    }
}

/// Appends a unit, with only these ranges of its entries, and with its abbreviations at `table`.
fn put_unit<'a>(info: &mut SparseSection<'a>, unit: &Unit<'a>, ranges: &mut [Range<usize>], table: usize) {
    let (start, header) = (unit.position.offset, &unit.parsed.header);
    let skipped = (start - info.size) as u64;
    match skipped.checked_sub(4) {
        Some(length @ ..0xffff_fff0) => info.put(info.size, [&(length as u32).to_le_bytes()[..], &GAP_HEADER].concat()),
        Some(_) => {
            let length = (skipped - 12).to_le_bytes();
            info.put(info.size, [&[0xff; 4][..], &length, &GAP_HEADER, &[0; 4]].concat());
        }
        None => {}
    }

    let mut head = unit.bytes[..header.header_size()].to_vec();
    let field = usize::from(header.format().initial_length_size()) + if header.version() >= 5 { 4 } else { 2 };
    let word = usize::from(header.format().word_size());
    head[field..field + word].copy_from_slice(&(table as u64).to_le_bytes()[..word]);
    info.put(start, head);

    ranges.sort_unstable_by_key(|range| range.start);
    let mut end = header.header_size();
    for range in ranges.iter().chain([&(unit.bytes.len()..unit.bytes.len())]) {
        // A gap that is too short for an entry stays zero, which is padding.
        let gap = range.start.checked_sub(end + GAP_CODE.len() + 4).and_then(|length| u32::try_from(length).ok());
        if let Some(length) = gap {
            info.put(start + end, [&GAP_CODE[..], &length.to_le_bytes()].concat());
        }
        info.put(start + range.start, &unit.bytes[range.clone()]);
        end = end.max(range.end);
    }
}

//! What DWARF says of functions beyond their code: which were inlined, the line that names each, and how it was built.

use gimli::{AttributeValue, Dwarf, EndianSlice, LittleEndian, SectionId, Unit};
use rustc_hash::{FxHashMap, FxHashSet};
use spent_symbols::binary::Binary;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
/// An offset in `.debug_info`, and whether that is the one of dwz's supplement.
type EntryId = (usize, bool);

/// An inlined copy leads to its function, and that to its declaration in a class.
const MAX_LINKS: usize = 4;

#[derive(Default)]
pub struct Declarations {
    /// The symbol of each function that was inlined, and in how many places.
    pub inlined: FxHashMap<String, u64>,
    /// By the address of a function's entry.
    pub lines: FxHashMap<u64, u32>,
    /// The entries of the functions that GCC built without optimisation, whose lines gcov can be compared with.
    pub unoptimised: FxHashSet<u64>,
}

#[derive(Default)]
struct Entry<'a> {
    name: Option<Bytes<'a>>,
    symbol: Option<Bytes<'a>>,
    link: Option<EntryId>,
    address: Option<u64>,
    line: Option<u32>,
}

#[derive(Default)]
struct Scan<'a> {
    functions: FxHashMap<EntryId, Entry<'a>>,
    copies: FxHashMap<EntryId, u64>,
    unoptimised: FxHashSet<u64>,
}

/// GCC names itself, and then its flags.
fn is_unoptimised_gcc(producer: &str) -> bool {
    let level = producer.split(' ').rfind(|flag| flag.starts_with("-O"));
    producer.starts_with("GNU ") && level.is_none_or(|level| level == "-O0")
}

fn sections(file: Option<&Binary>) -> gimli::Result<gimli::DwarfSections<Vec<u8>>> {
    use SectionId::*;
    gimli::DwarfSections::load(|id| {
        let is_needed =
            matches!(id, DebugInfo | DebugAbbrev | DebugStr | DebugStrOffsets | DebugLine | DebugLineStr | DebugAddr);
        Ok(file.filter(|_| is_needed).and_then(|file| file.section(id.name())).map(|it| it.data).unwrap_or_default())
    })
}

impl Declarations {
    /// Damage to a unit costs only the rest of that unit.
    pub fn of(file: &Binary, supplement: Option<&Binary>) -> Self {
        let (Ok(own), Ok(shared)) = (sections(Some(file)), sections(supplement)) else { return Self::default() };
        let dwarf = own.borrow_with_sup(Some(&shared), |data| EndianSlice::new(data, LittleEndian));
        let mut scan = Scan::default();
        for (dwarf, is_shared) in [(&dwarf, false)].into_iter().chain(dwarf.sup().map(|shared| (shared, true))) {
            if let Err(error) = scan.add(dwarf, is_shared) {
                log::debug!("cannot read the DWARF of {:?}: {error}", file.path);
            }
        }

        let mut found = Self { unoptimised: scan.unoptimised, ..Self::default() };
        for (id, places) in &scan.copies {
            let chain = std::iter::successors(scan.functions.get(id), |entry| scan.functions.get(&entry.link?));
            let mut chain = chain.take(MAX_LINKS);
            if let Some(name) = chain.clone().find_map(|entry| entry.symbol).or_else(|| chain.find_map(|it| it.name)) {
                *found.inlined.entry(name.to_string_lossy().into_owned()).or_default() += places;
            }
        }
        found.lines.extend(scan.functions.values().filter_map(|entry| entry.address.zip(entry.line)));
        found
    }
}

impl<'a> Scan<'a> {
    fn add(&mut self, dwarf: &Dwarf<Bytes<'a>>, is_shared: bool) -> gimli::Result<()> {
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            if let Err(error) = dwarf.unit(header).and_then(|unit| self.add_unit(dwarf, &unit, is_shared)) {
                log::debug!("cannot read a unit of DWARF: {error}");
            }
        }
        Ok(())
    }

    fn add_unit(&mut self, dwarf: &Dwarf<Bytes<'a>>, unit: &Unit<Bytes<'a>>, is_shared: bool) -> gimli::Result<()> {
        let in_unit = |offset: gimli::UnitOffset| (unit.header.offset().0.wrapping_add(offset.0), is_shared);
        let producer = unit.entries_tree(None)?.root()?.entry().attr_value(gimli::DW_AT_producer);
        let producer = producer.and_then(|value| dwarf.attr_string(unit, value).ok());
        let is_unoptimised = producer.is_some_and(|producer| is_unoptimised_gcc(&producer.to_string_lossy()));
        let mut entries = unit.entries_raw(None)?;
        while !entries.is_empty() {
            let id = in_unit(entries.next_offset());
            let Some(form) = entries.read_abbreviation()? else { continue };
            if !matches!(form.tag(), gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine) {
                entries.skip_attributes(form.attributes())?;
                continue;
            }
            let mut entry = Entry::default();
            for &specification in form.attributes() {
                let attribute = entries.read_attribute(specification)?;
                let text = || dwarf.attr_string(unit, attribute.value()).ok();
                match attribute.name() {
                    gimli::DW_AT_name => entry.name = text(),
                    gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => entry.symbol = text(),
                    gimli::DW_AT_low_pc => entry.address = dwarf.attr_address(unit, attribute.value())?,
                    gimli::DW_AT_decl_line => entry.line = attribute.udata_value().map(|line| line as u32),
                    gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                        entry.link = match attribute.value() {
                            AttributeValue::UnitRef(offset) => Some(in_unit(offset)),
                            AttributeValue::DebugInfoRef(offset) => Some((offset.0, is_shared)),
                            AttributeValue::DebugInfoRefSup(offset) => Some((offset.0, true)),
                            _ => None,
                        }
                    }
                    _ => {}
                }
            }
            if form.tag() == gimli::DW_TAG_subprogram {
                self.unoptimised.extend(entry.address.filter(|_| is_unoptimised));
                self.functions.insert(id, entry);
            } else if let Some(function) = entry.link {
                *self.copies.entry(function).or_default() += 1;
            }
        }
        Ok(())
    }
}

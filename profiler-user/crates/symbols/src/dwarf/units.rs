//! The units of a binary's DWARF, of dwz's shared file and of split DWARF. Each is read when it is first needed.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use gimli::{Abbreviations, AttributeValue, DebugInfo, DebuggingInformationEntry, Dwarf, LittleEndian};
use gimli::{Section as _, SectionId, UnitHeader, UnitOffset};
use rustc_hash::FxHashMap;

use super::functions::Scope;
use super::section::{Buffers, Bytes, Section};
use crate::binary::Binary;

/// Indexes of [`Units::files`]. Those of split DWARF follow.
pub const MAIN: usize = 0;
const SUPPLEMENT: usize = 1;
/// Holds any unit's header, and nearly any unit's first entry.
const HEAD_BYTES: usize = 256;

pub type Entry<'a> = DebuggingInformationEntry<Bytes<'a>>;

/// Where a unit or an entry is: a file, and an offset in its `.debug_info`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Position {
    pub file: usize,
    pub offset: usize,
}

pub struct File<'a> {
    /// Lacks `info` and `strings`, which are most of its bytes.
    pub dwarf: Rc<Dwarf<Bytes<'a>>>,
    pub info: Section<'a>,
    pub strings: Section<'a>,
    /// Where each unit lies in `info`, and where its abbreviations start.
    pub extents: Vec<(Range<usize>, usize)>,
}

pub struct Unit<'a> {
    pub position: Position,
    pub bytes: &'a [u8],
    pub dwarf: Rc<Dwarf<Bytes<'a>>>,
    pub parsed: gimli::Unit<Bytes<'a>>,
    /// Of a split unit, the one that stands for it in the binary, and has its line table.
    pub skeleton: Option<Rc<Unit<'a>>>,
    pub scopes: OnceCell<Vec<Scope>>,
}

pub struct Units<'a> {
    pub files: Vec<File<'a>>,
    /// The lowest address of any code. Linkers give discarded code the address 0, or one near it.
    pub code_start: u64,
    pub is_damaged: bool,
    /// The strings that were read from the main file, by their offset.
    pub used_strings: Vec<(usize, Vec<u8>)>,
    buffers: &'a Buffers,
    loaded: FxHashMap<Position, Option<Rc<Unit<'a>>>>,
    abbreviations: FxHashMap<Position, Arc<Abbreviations>>,
    paths: FxHashMap<(Position, u64), Rc<str>>,
}

/// The start of the unit at `offset`, changed to look like a whole unit, and the length of the real one.
fn head(info: Section, offset: usize) -> Option<(Vec<u8>, usize)> {
    let mut head = info.copy(offset, HEAD_BYTES)?;
    let (length, format) = gimli::Reader::read_initial_length(&mut Bytes::new(&head, LittleEndian)).ok()?;
    let (prefix, word) = (usize::from(format.initial_length_size()), usize::from(format.word_size()));
    let shortened = length.min(head.len() - prefix) as u64;
    head[prefix - word..prefix].copy_from_slice(&shortened.to_le_bytes()[..word]);
    Some((head, length.checked_add(prefix)?))
}

fn header(unit: &[u8]) -> Option<UnitHeader<Bytes<'_>>> {
    DebugInfo::new(unit, LittleEndian).units().next().ok()?
}

impl<'a> File<'a> {
    fn new(dwarf: Dwarf<Bytes<'a>>, info: Section<'a>, strings: Section<'a>) -> Self {
        let (mut extents, mut start) = (Vec::new(), 0);
        // A length of 0 is no unit, and is all that the holes of a sparse file hold.
        while let Some((head, length)) = head(info, start).filter(|head| (5..=info.size() - start).contains(&head.1)) {
            extents.extend(header(&head).map(|header| (start..start + length, header.debug_abbrev_offset().0)));
            start += length;
        }
        Self { dwarf: Rc::new(dwarf), info, strings, extents }
    }

    fn open(file: Option<&'a Binary>, buffers: &'a Buffers) -> Option<Self> {
        use SectionId::*;
        let dwarf = Dwarf::load(|id| {
            let is_needed = matches!(id, DebugAbbrev | DebugAddr | DebugAranges | DebugLine | DebugLineStr)
                || matches!(id, DebugRanges | DebugRngLists | DebugStrOffsets);
            let section = file.filter(|_| is_needed).map(|file| Section::open(file, id.name(), buffers));
            gimli::Result::Ok(Bytes::new(
                section.and_then(|it| it.read(0..it.size())).unwrap_or_default(),
                LittleEndian,
            ))
        });
        let [info, strings] = [DebugInfo, DebugStr]
            .map(|id| file.map_or(Section::InMemory(&[]), |file| Section::open(file, id.name(), buffers)));
        Some(Self::new(dwarf.ok()?, info, strings))
    }
}

impl<'a> Unit<'a> {
    pub fn at(&self, offset: UnitOffset) -> Position {
        Position { offset: self.position.offset.saturating_add(offset.0), ..self.position }
    }

    pub fn root(&self) -> Option<Entry<'a>> {
        self.parsed.entry(self.parsed.header.root_offset()).ok()
    }

    /// The entry from which this one inherits: a copy leads to its function, and that to its declaration.
    pub fn link(&self, entry: &Entry<'a>) -> Option<Position> {
        match entry.attr_value(gimli::DW_AT_abstract_origin).or_else(|| entry.attr_value(gimli::DW_AT_specification))? {
            AttributeValue::UnitRef(offset) => Some(self.at(offset)),
            AttributeValue::DebugInfoRef(offset) => Some(Position { offset: offset.0, ..self.position }),
            AttributeValue::DebugInfoRefSup(offset) => Some(Position { file: SUPPLEMENT, offset: offset.0 }),
            _ => None,
        }
    }
}

impl<'a> Units<'a> {
    pub fn open(file: &'a Binary, supplement: Option<&'a Binary>, buffers: &'a Buffers) -> Option<Self> {
        let main = File::open(Some(file), buffers)?;
        let code = file.sections().iter().filter(|section| section.is_code && !section.addresses.is_empty());
        Some(Self {
            is_damaged: main.extents.last()?.0.end != main.info.size(),
            files: vec![main, File::open(supplement, buffers)?],
            code_start: code.map(|section| section.addresses.start).min()?,
            used_strings: Vec::new(),
            buffers,
            loaded: FxHashMap::default(),
            abbreviations: FxHashMap::default(),
            paths: FxHashMap::default(),
        })
    }

    /// Notes that there was damage, if there is no value.
    pub fn check<T>(&mut self, value: Option<T>) -> Option<T> {
        self.is_damaged |= value.is_none();
        value
    }

    fn parse(&mut self, position: Position, bytes: &'a [u8]) -> Option<Unit<'a>> {
        let (dwarf, header) = (self.files[position.file].dwarf.clone(), header(bytes)?);
        let table = Position { offset: header.debug_abbrev_offset().0, ..position };
        let abbreviations = self.abbreviations.get(&table).cloned().or_else(|| dwarf.abbreviations(&header).ok())?;
        // Units may share a table. Those of which only the head is read are many, so theirs are not kept.
        if bytes.len() > HEAD_BYTES {
            self.abbreviations.insert(table, abbreviations.clone());
        }
        let parsed = gimli::Unit::new_with_abbreviations(&dwarf, header, abbreviations).ok()?;
        Some(Unit { position, bytes, dwarf, parsed, skeleton: None, scopes: OnceCell::new() })
    }

    /// A unit of the main file, of which only the first entry may be used.
    pub fn head_at(&mut self, offset: usize) -> Option<Rc<Unit<'a>>> {
        let position = Position { file: MAIN, offset };
        let head = self.buffers.alloc(head(self.files[MAIN].info, offset)?.0);
        self.parse(position, head).map(Rc::new).or_else(|| self.holding(position))
    }

    /// The unit in which a position lies.
    pub fn holding(&mut self, position: Position) -> Option<Rc<Unit<'a>>> {
        let file = &self.files[position.file];
        let extent = file.extents.get(file.extents.partition_point(|unit| unit.0.end <= position.offset))?.0.clone();
        let (start, info) = (Position { offset: extent.start, ..position }, file.info);
        if let Some(known) = self.loaded.get(&start) {
            return known.clone();
        }
        let unit = info.read(extent).and_then(|bytes| self.parse(start, bytes)).map(Rc::new);
        self.loaded.insert(start, unit.clone());
        self.check(unit)
    }

    pub fn entry(&mut self, position: Position) -> Option<(Rc<Unit<'a>>, Entry<'a>)> {
        let unit = self.holding(position)?;
        let entry = unit.parsed.entry(UnitOffset(position.offset.checked_sub(unit.position.offset)?));
        Some((unit, self.check(entry.ok())?))
    }

    /// Adds a file of split DWARF, and returns the unit for which `skeleton` stands, if that is in it.
    pub fn add_split(&mut self, dwarf: Dwarf<Bytes<'a>>, skeleton: &Rc<Unit<'a>>) -> Option<Rc<Unit<'a>>> {
        let info = Section::InMemory(dwarf.debug_info.reader().slice());
        let strings = Section::InMemory(dwarf.debug_str.reader().slice());
        let file = self.files.len();
        self.files.push(File::new(dwarf, info, strings));
        let mut unit = self.files[file].extents.clone().into_iter().find_map(|(extent, _)| {
            let unit = self.parse(Position { file, offset: extent.start }, info.read(extent)?)?;
            (unit.parsed.dwo_id == skeleton.parsed.dwo_id).then_some(unit)
        })?;
        unit.parsed.copy_relocated_attributes(&skeleton.parsed);
        let unit = Rc::new(Unit { skeleton: Some(skeleton.clone()), ..unit });
        self.loaded.insert(unit.position, Some(unit.clone()));
        Some(unit)
    }

    pub fn string(&mut self, unit: &Unit<'a>, value: AttributeValue<Bytes<'a>>) -> Option<String> {
        let (file, offset) = match value {
            AttributeValue::DebugStrRef(offset) => (unit.position.file, offset),
            AttributeValue::DebugStrRefSup(offset) => (SUPPLEMENT, offset),
            AttributeValue::DebugStrOffsetsIndex(index) => {
                (unit.position.file, unit.dwarf.string_offset(&unit.parsed, index).ok()?)
            }
            _ => return Some(unit.dwarf.attr_string(&unit.parsed, value).ok()?.to_string_lossy().into_owned()),
        };
        let bytes = self.files[file].strings.string_at(offset.0)?;
        let text = String::from_utf8_lossy(&bytes[..bytes.len() - 1]).into_owned();
        if file == MAIN {
            self.used_strings.push((offset.0, bytes));
        }
        Some(text)
    }

    /// A string of the unit's first entry.
    pub fn root_string(&mut self, unit: &Unit<'a>, name: gimli::DwAt) -> Option<String> {
        self.string(unit, unit.root()?.attr_value(name)?)
    }

    /// The path of the source file to which an attribute refers; empty if it is unknown.
    pub fn path(&mut self, unit: &Unit<'a>, value: Option<AttributeValue<Bytes<'a>>>) -> Rc<str> {
        let unit = unit.skeleton.as_deref().unwrap_or(unit);
        let Some(AttributeValue::FileIndex(index)) = value else { return Rc::default() };
        if let Some(known) = self.paths.get(&(unit.position, index)) {
            return known.clone();
        }
        let table = unit.parsed.line_program.as_ref().map(|program| program.header());
        let path = table.filter(|table| index > 0 || table.version() >= 5).and_then(|table| {
            let file = table.file(index)?;
            let mut path = PathBuf::from(self.root_string(unit, gimli::DW_AT_comp_dir).unwrap_or_default());
            // Directory 0 is the unit's own.
            if let Some(directory) = file.directory(table).filter(|_| file.directory_index() != 0) {
                path.push(self.string(unit, directory)?);
            }
            Some(path.join(self.string(unit, file.path_name())?))
        });
        let path: Rc<str> = path.unwrap_or_default().to_string_lossy().into();
        self.paths.insert((unit.position, index), path.clone());
        path
    }
}

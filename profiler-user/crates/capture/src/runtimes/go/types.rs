//! Go's own descriptions of its types, which the collector needs and so stripping leaves in place.

use spent_symbols::binary::{Binary, relative_relocations};

const KIND_OFFSET: u64 = 23;
const KIND_BITS: u8 = 31;
/// What follows the part that all types share: a pointer's or a slice's element, a map's key, a struct's package.
const FIRST_PART: u64 = 48;
const FIELD_BYTES: u64 = 24;
const MAX_FIELDS: u64 = 128;

mod kind {
    pub const MAP: u8 = 21;
    pub const POINTER: u8 = 22;
    pub const SLICE: u8 = 23;
    pub const STRING: u8 = 24;
    pub const STRUCT: u8 = 25;
}

/// The link-time address of a description.
#[derive(Clone, Copy)]
pub struct Type(pub u64);

pub struct Field {
    pub name: Vec<u8>,
    pub of: Type,
    pub offset: u64,
}

pub struct Types<'a> {
    binary: &'a Binary,
    /// In the order of their places.
    relocations: Vec<(u64, u64)>,
}

impl<'a> Types<'a> {
    pub fn new(binary: &'a Binary) -> Self {
        let mut relocations = Vec::from_iter(relative_relocations(binary));
        relocations.sort_unstable();
        Self { binary, relocations }
    }

    fn word(&self, base: u64, offset: u64) -> Option<u64> {
        let address = base.checked_add(offset)?;
        match self.relocations.binary_search_by_key(&address, |&(place, _)| place) {
            Ok(index) => Some(self.relocations[index].1),
            Err(_) => Some(u64::from_le_bytes(self.binary.read_at_address(address, 8)?.try_into().ok()?)),
        }
    }

    /// The word at this index after the shared part, if the type is of this kind.
    fn part(&self, of: Type, kind: u8, index: u64) -> Option<u64> {
        self.is(of, kind).then(|| self.word(of.0, FIRST_PART + 8 * index))?
    }

    fn is(&self, Type(address): Type, kind: u8) -> bool {
        self.word(address, KIND_OFFSET).is_some_and(|word| word as u8 & KIND_BITS == kind)
    }

    /// A name is a byte of flags, its length, and its text. No name that is wanted needs two bytes for its length.
    fn name(&self, address: u64) -> Option<Vec<u8>> {
        let length = self.word(address, 1)? as u8;
        self.binary.read_at_address(address.checked_add(2)?, length.into())
    }

    pub fn fields(&self, of: Type) -> Option<Vec<Field>> {
        let (first, count) = (self.part(of, kind::STRUCT, 1)?, self.part(of, kind::STRUCT, 2)?);
        let field = |index| {
            let word = |offset| self.word(first, index * FIELD_BYTES + offset);
            Some(Field { name: self.name(word(0)?)?, of: Type(word(8)?), offset: word(16)? })
        };
        (count <= MAX_FIELDS).then(|| (0..count).map(field).collect())?
    }

    pub fn pointee(&self, of: Type) -> Option<Type> {
        self.part(of, kind::POINTER, 0).map(Type)
    }

    pub fn is_map_of_strings(&self, of: Type) -> bool {
        [0, 1]
            .into_iter()
            .all(|index| self.part(of, kind::MAP, index).is_some_and(|it| self.is(Type(it), kind::STRING)))
    }

    /// Whether it is a slice of pairs of strings, inside a few structs that hold nothing else.
    pub fn is_list_of_string_pairs(&self, of: Type) -> bool {
        let only_field = |outer: &Type| Some(<[Field; 1]>::try_from(self.fields(*outer)?).ok()?[0].of);
        let inner = std::iter::successors(Some(of), only_field).take(4).last().unwrap_or(of);
        let pair = self.part(inner, kind::SLICE, 0).and_then(|element| self.fields(Type(element)));
        pair.is_some_and(|pair| pair.len() == 2 && pair.iter().all(|field| self.is(field.of, kind::STRING)))
    }
}

//! Reads the objects in V8's heap. A pointer to one has 1 added to it, or 3 if it is weak.

use bytemuck::Pod;
use spent_ebpf::runtimes::jit::v8::is_pointer;

use super::layout::Layout;
use crate::runtimes::ProcessMemory;
use crate::runtimes::code::MAX_NAME_BYTES;

const ARRAY_LENGTH: u64 = 8;
pub const ARRAY_DATA: u64 = 16;
/// The largest function's tables are far smaller.
const MAX_ARRAY_BYTES: u32 = 16 << 20;

/// Bits of a string's type.
const FIRST_NON_STRING: u16 = 0x80;
const REPRESENTATION: u16 = 7;
const IS_ONE_BYTE: u16 = 8;
const IS_UNCACHED: u16 = 16;
const SEQUENTIAL: u16 = 0;
const CONCATENATED: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const THIN: u16 = 5;

const STRING_LENGTH: u64 = 12;
/// The characters, or the two fields that lead to them.
const STRING_FIRST: u64 = 16;
const STRING_SECOND: u64 = 24;
const MAX_STRING_PARTS: usize = 1 << 12;
const BLOCK_CHARACTERS: u32 = 1 << 16;

pub struct Heap<'a> {
    pub layout: &'a Layout,
    pub memory: &'a mut ProcessMemory,
}

impl Heap<'_> {
    pub fn field<T: Pod>(&mut self, object: u64, offset: u64) -> Option<T> {
        is_pointer(object).then(|| self.memory.get(object - 1, offset))?
    }

    /// A small integer is the high half of its word.
    pub fn integer(&mut self, object: u64, offset: u64) -> Option<i32> {
        let [tag, value]: [i32; 2] = self.field(object, offset)?;
        (tag == 0).then_some(value)
    }

    pub fn type_of(&mut self, object: u64) -> Option<u16> {
        let map = self.field(object, 0)?;
        self.field(map, self.layout.map_type)
    }

    pub fn is(&mut self, object: u64, wanted: u16) -> bool {
        self.type_of(object) == Some(wanted)
    }

    /// Machine code has pointers to other objects in it, whose bytes may look like any type.
    pub fn is_map(&mut self, object: u64) -> bool {
        // Only the map of maps is its own.
        self.field::<u64>(object, 0).is_some_and(|map| self.field(map, 0) == Some(map))
    }

    pub fn length(&mut self, array: u64) -> Option<u32> {
        self.integer(array, ARRAY_LENGTH)?.try_into().ok()
    }

    pub fn element(&mut self, array: u64, index: u64) -> Option<u64> {
        let is_within = index < self.length(array)?.into();
        Some(self.field::<u64>(array, ARRAY_DATA + 8 * index).filter(|_| is_within)? & !2)
    }

    /// The contents of an array of bytes, which start at `offset`.
    pub fn bytes_from(&mut self, array: u64, offset: u64) -> Option<Vec<u8>> {
        let length = self.length(array).filter(|&length| length <= MAX_ARRAY_BYTES)?;
        self.memory.bytes((array - 1).wrapping_add(offset), length as usize)
    }

    pub fn bytes(&mut self, array: u64) -> Option<Vec<u8>> {
        self.bytes_from(array, ARRAY_DATA)
    }

    pub fn string_length(&mut self, string: u64) -> Option<u32> {
        (self.type_of(string)? < FIRST_NON_STRING).then(|| self.field(string, STRING_LENGTH))?
    }

    /// Passes on no more than the first `most` characters of a string, in blocks, each with the bytes in a character.
    pub fn visit_string(&mut self, string: u64, most: u32, mut visit: impl FnMut(&[u8], usize)) -> Option<()> {
        let mut parts = vec![(string, 0..self.string_length(string)?.min(most))];
        for _ in 0..MAX_STRING_PARTS {
            let Some((string, range)) = parts.pop() else { return Some(()) };
            let kind = self.type_of(string).filter(|&kind| kind < FIRST_NON_STRING)?;
            let characters: u64 = match kind & REPRESENTATION {
                _ if range.is_empty() => continue,
                SEQUENTIAL => string - 1 + STRING_FIRST,
                EXTERNAL if kind & IS_UNCACHED == 0 => self.field(string, STRING_SECOND)?,
                CONCATENATED => {
                    let [first, second] = self.field(string, STRING_FIRST)?;
                    let split = self.string_length(first)?;
                    parts.push((second, range.start.saturating_sub(split)..range.end.saturating_sub(split)));
                    parts.push((first, range.start.min(split)..range.end.min(split)));
                    continue;
                }
                representation @ (SLICED | THIN) => {
                    let skipped = if representation == THIN { 0 } else { self.integer(string, STRING_SECOND)? as u32 };
                    let range = range.start.checked_add(skipped)?..range.end.checked_add(skipped)?;
                    parts.push((self.field(string, STRING_FIRST)?, range));
                    continue;
                }
                _ => return None,
            };
            let width = if kind & IS_ONE_BYTE != 0 { 1 } else { 2 };
            for start in range.clone().step_by(BLOCK_CHARACTERS as usize) {
                let (address, count) =
                    (characters.wrapping_add(u64::from(start) * width), (range.end - start).min(BLOCK_CHARACTERS));
                visit(&self.memory.bytes(address, count as usize * width as usize)?, width as usize);
            }
        }
        None
    }

    /// `None` if it is no string.
    pub fn name(&mut self, string: u64) -> Option<String> {
        let mut units = Vec::new();
        self.visit_string(string, MAX_NAME_BYTES as u32, |bytes, width| units.extend(code_units(bytes, width)))?;
        Some(String::from_utf16_lossy(&units))
    }
}

pub fn code_units(bytes: &[u8], width: usize) -> impl Iterator<Item = u16> {
    bytes.chunks_exact(width).map(|unit| u16::from_le_bytes([unit[0], unit.get(1).copied().unwrap_or(0)]))
}

//! Reads a `Script`: its file, and where its lines start.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustc_hash::FxHashMap;
use spent_ebpf::runtimes::jit::v8::SCRIPT_ID;

use super::heap::{Heap, code_units};

const SOURCE: u64 = 8;
const NAME: u64 = 16;
const LINE_OFFSET: u64 = 24;

/// Code further on has no line.
const MAX_CHARACTERS: u32 = 256 << 20;
const MAX_LINES: usize = 4 << 20;
const MAX_SCRIPTS: usize = 1 << 14;
const NO_FILE: &str = "<eval>";

pub struct Script {
    pub file: String,
    /// The number of its first line, which is not 1 if it is part of a larger file.
    first_line: u32,
    /// The offset of each line's last character, and then the end of what was read.
    line_ends: Vec<u32>,
}

impl Script {
    /// 0 if it is not known.
    pub fn line_at(&self, offset: u32) -> u32 {
        let index = self.line_ends.partition_point(|&end| end < offset);
        if index < self.line_ends.len() { self.first_line.saturating_add(index as u32) } else { 0 }
    }
}

/// V8 has its own table of these only once something has asked it for a line.
fn line_ends(heap: &mut Heap, source: u64) -> Option<Vec<u32>> {
    let (mut ends, mut start, mut after_return) = (Vec::new(), 0, None);
    heap.visit_string(source, MAX_CHARACTERS, |bytes, width| {
        let mut add = |index: usize, character: u16| {
            let offset = start + index as u32;
            ends.pop_if(|_| character == u16::from(b'\n') && after_return == Some(offset));
            after_return = (character == u16::from(b'\r')).then_some(offset + 1);
            ends.extend((ends.len() < MAX_LINES).then_some(offset));
        };
        if width == 1 {
            memchr::memchr2_iter(b'\n', b'\r', bytes).for_each(|index| add(index, bytes[index].into()));
        } else {
            let units = code_units(bytes, width).enumerate();
            units
                .filter(|(_, unit)| matches!(unit, 0xa | 0xd | 0x2028 | 0x2029))
                .for_each(|(index, unit)| add(index, unit));
        }
        start += (bytes.len() / width) as u32;
    })?;
    ends.extend((ends.len() < MAX_LINES).then_some(start));
    Some(ends)
}

/// By ID, length and name, which stay the same when a script is moved.
#[derive(Default)]
pub struct Scripts {
    known: FxHashMap<(i32, Option<u32>, String), Arc<Script>>,
    lines: usize,
}

impl Scripts {
    pub fn get(&mut self, heap: &mut Heap, script: u64) -> Option<Arc<Script>> {
        let (source, name) = (heap.field(script, SOURCE)?, heap.field(script, NAME)?);
        let name = heap.name(name).filter(|name| !name.is_empty()).unwrap_or_else(|| NO_FILE.to_owned());
        let key = (heap.integer(script, SCRIPT_ID.into())?, heap.string_length(source), name);
        if let Some(known) = self.known.get(&key) {
            return Some(known.clone());
        }
        if self.known.len() >= MAX_SCRIPTS || self.lines >= 2 * MAX_LINES {
            *self = Self::default();
        }
        // An ES module is named by its URL.
        let path = key.2.strip_prefix("file://").map(|path| percent_decode_str(path).decode_utf8_lossy());
        let first_line = 1u32.saturating_add_signed(heap.integer(script, LINE_OFFSET)?);
        let line_ends = line_ends(heap, source).unwrap_or_default();
        self.lines += line_ends.len();
        let script = Script { file: path.map_or_else(|| key.2.clone(), Into::into), first_line, line_ends };
        Some(self.known.entry(key).or_insert(Arc::new(script)).clone())
    }

    pub fn forget_unused(&mut self) {
        self.known.retain(|_, script| Arc::strong_count(script) > 1);
        self.lines = self.known.values().map(|script| script.line_ends.len()).sum();
    }
}

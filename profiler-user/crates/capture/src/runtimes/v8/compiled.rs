//! Finds the machine code around an address, and reads what it was compiled from.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use spent_ebpf::records::MEMORY_PAGE;
use spent_ebpf::runtimes::jit::v8::is_pointer;
use spent_recording::MonotonicTime;

use super::functions::Functions;
use super::heap::{ARRAY_DATA, Heap};
use super::layout::Layout;
use super::scopes::Scopes;
use super::{bailouts, positions};
use crate::runtimes::Code;
use crate::runtimes::jit::Reader;
use crate::runtimes::jit::cache::{Cache, Cached, Evidence};
use crate::runtimes::jit::inlining::{Inlining, ScopeId};
use crate::stack::RawFrame;

/// Code further than this from its start is not found.
const MAX_CODE_BYTES: u64 = 1 << 20;
const MAX_PLACES: usize = 1 << 16;
const KIND: u32 = 15;
/// In what holds machine code, and in what wraps a function.
const FIRST_FIELD: u64 = 8;

pub enum Source {
    Optimized {
        function: Arc<Code>,
        inlining: Inlining,
        outermost: ScopeId,
    },
    /// By offset in the code, the offset in the bytecode.
    Baseline {
        bytecode: u64,
        places: Vec<(u32, u32)>,
    },
    /// Optimized code that was given up before it was read, and no longer tells what it was.
    Deoptimized,
    RegExp,
    /// A wrapper, or a copy of a built-in.
    Other,
}

pub struct Compiled {
    pub code: Range<u64>,
    pub source: Source,
    pub read_at: MonotonicTime,
}

impl Cached for Compiled {
    fn bytes(&self) -> usize {
        match &self.source {
            Source::Optimized { inlining, .. } => inlining.bytes(),
            Source::Baseline { places, .. } => size_of_val(&places[..]),
            Source::Deoptimized | Source::RegExp | Source::Other => 0,
        }
    }

    /// The caller checks that it is the code of the frame's own function, which a regular expression lacks.
    fn is_like(&self, other: &Self) -> bool {
        matches!(self.source, Source::RegExp) == matches!(other.source, Source::RegExp)
    }
}

impl Compiled {
    /// Adds the functions that optimized code runs at an address.
    pub fn add_inlined(&self, address: u64, to: &mut Vec<RawFrame>) {
        if let Source::Optimized { inlining, outermost, .. } = &self.source {
            to.extend(inlining.frames(last_before(&inlining.places, address - self.code.start).unwrap_or(*outermost)));
        }
    }
}

pub fn last_before<T: Copy>(places: &[(u32, T)], offset: u64) -> Option<T> {
    Some(places[..places.partition_point(|place| u64::from(place.0) <= offset)].last()?.1)
}

/// What is the same for all the code of one process.
pub struct Context<'a> {
    pub layout: &'a Layout,
    pub bytecode_sizes: &'a [u8],
    pub functions: &'a mut Functions,
}

impl Context<'_> {
    /// `maglev` is the start and the size of the machine code, if that compiler made it.
    fn optimized(&mut self, data: u64, table: u64, maglev: Option<(u64, u32)>, reader: &mut Reader) -> Option<Source> {
        let (layout, mut heap) = (self.layout, Heap { layout: self.layout, memory: &mut reader.memory });
        let shared = heap.element(data, layout.deopt_shared)?;
        let shared = if heap.is(shared, layout.types.shared) { shared } else { heap.field(shared, FIRST_FIELD)? };
        let outermost = self.functions.get(shared, reader.began, layout, reader)?;
        let (function, mut heap) = (outermost.code.clone(), Heap { layout, memory: &mut reader.memory });
        let mut scopes = Scopes::new(layout, self.functions, outermost, data, &mut heap)?;
        let positions = heap.bytes(table).unwrap_or_default();
        match maglev.filter(|_| positions.is_empty() && layout.has_known_bailouts) {
            Some((start, size)) => scopes.add_bailouts(bailouts::read(&mut heap, data, start, size)?, reader)?,
            None => scopes.add_positions(&positions, reader)?,
        }
        let (inlining, outermost) = scopes.finish(reader)?;
        Some(Source::Optimized { function, inlining, outermost })
    }

    /// `holder` is the object that holds the machine code.
    fn read(&mut self, holder: u64, reader: &mut Reader, evidence: &mut Evidence) -> Option<Compiled> {
        let (layout, mut heap) = (self.layout, Heap { layout: self.layout, memory: &mut reader.memory });
        let [_map, first]: [u64; 2] = evidence.get(heap.memory, holder - 1, 0)?;
        let code = if layout.types.instructions == layout.types.code { holder } else { first };
        if !heap.is(holder, layout.types.instructions) || !heap.is(code, layout.types.code) {
            return None;
        }
        let [data, table]: [u64; 2] = evidence.get(heap.memory, code - 1, layout.code_deopt_data)?;
        let size: u32 = evidence.get(heap.memory, code - 1, layout.code_size)?;
        let start = (holder - 1).wrapping_add(layout.instructions_start);
        let source = match heap.field::<u32>(code, layout.code_flags)? & KIND {
            kind if kind == layout.regexp_kind => Source::RegExp,
            kind if kind < layout.baseline_kind => Source::Other,
            kind if kind > layout.baseline_kind && heap.length(data) == Some(0) => Source::Deoptimized,
            kind if kind > layout.baseline_kind => {
                // No other compilation has the same number.
                evidence.get::<u64>(heap.memory, data.wrapping_sub(1), ARRAY_DATA + 8 * layout.deopt_id)?;
                let is_maglev = kind == layout.baseline_kind + 1 && u64::from(size) <= MAX_CODE_BYTES;
                self.optimized(data, table, is_maglev.then_some((start, size)), reader)?
            }
            _ => {
                let bytecode = if heap.is(data, layout.types.bytecode) { data } else { heap.field(data, FIRST_FIELD)? };
                let (lengths, bytes) = (heap.bytes(table)?, heap.bytes_from(bytecode, layout.bytecode_data)?);
                Source::Baseline { bytecode, places: positions::baseline(&lengths, &bytes, self.bytecode_sizes) }
            }
        };
        Some(Compiled { code: start..start.wrapping_add(size.into()), source, read_at: reader.began })
    }
}

#[derive(Default)]
pub struct CodeSpace {
    cache: Cache<Compiled>,
    /// By the end of its code, where each starts and the object that holds it.
    places: BTreeMap<u64, (u64, u64)>,
    /// By page, the highest address from which a search found nothing, as in WebAssembly or in a page's header.
    foreign_pages: FxHashMap<u64, u64>,
}

/// No table leads from an address to its object, so this looks back for the map with which that starts.
fn find_holder(heap: &mut Heap, address: u64) -> Option<u64> {
    for page in (address.saturating_sub(MAX_CODE_BYTES) / MEMORY_PAGE..=address / MEMORY_PAGE).rev() {
        let start = page * MEMORY_PAGE;
        let words: [u64; MEMORY_PAGE as usize / 8] = heap.memory.get(start, 0)?;
        let places = words.into_iter().enumerate().rev().map(|(index, word)| (start + 8 * index as u64, word));
        let mut maps =
            places.filter(|&(at, word)| at < address && is_pointer(word) && (1 << 24..1 << 48).contains(&word));
        if let Some((at, _)) =
            maps.find(|&(at, map)| heap.is(at + 1, heap.layout.types.instructions) && heap.is_map(map))
        {
            return Some(at + 1);
        }
    }
    None
}

impl CodeSpace {
    pub fn at(
        &mut self,
        address: u64,
        time: MonotonicTime,
        context: &mut Context,
        reader: &mut Reader,
    ) -> Option<Arc<Compiled>> {
        let mut get = |holder, reader: &mut Reader| {
            let compiled =
                self.cache.get(holder, time, reader, |reader, evidence| context.read(holder, reader, evidence));
            compiled.filter(|compiled| compiled.code.contains(&address))
        };
        let known = self.places.range(address.wrapping_add(1)..).next().filter(|(_, (start, _))| *start <= address);
        if let Some((&end, &(_, holder))) = known {
            if let Some(compiled) = get(holder, reader) {
                return Some(compiled);
            }
            self.places.remove(&end);
        }
        if self.foreign_pages.get(&(address / MEMORY_PAGE)).is_some_and(|&highest| address <= highest) {
            return None;
        }
        let Some(holder) = find_holder(&mut Heap { layout: context.layout, memory: &mut reader.memory }, address)
        else {
            self.foreign_pages.insert(address / MEMORY_PAGE, address);
            return None;
        };
        let compiled =
            self.cache.get(holder, time, reader, |reader, evidence| context.read(holder, reader, evidence))?;
        if self.places.len() + self.foreign_pages.len() >= MAX_PLACES {
            self.forget_unused();
        }
        self.places.insert(compiled.code.end, (compiled.code.start, holder));
        Some(compiled).filter(|compiled| compiled.code.contains(&address))
    }

    pub fn forget_unused(&mut self) {
        self.cache.forget_unused();
        self.places.retain(|_, (_, holder)| self.cache.has(*holder));
        self.foreign_pages.clear();
    }
}

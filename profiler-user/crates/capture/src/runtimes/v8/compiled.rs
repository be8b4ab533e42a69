//! Finds the machine code around an address, and reads what it was compiled from.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use spent_ebpf::records::MEMORY_PAGE;
use spent_ebpf::runtimes::jit::v8::is_pointer;
use spent_recording::MonotonicTime;

use super::functions::{Function, Functions};
use super::heap::{ARRAY_DATA, Heap};
use super::layout::Layout;
use super::positions::{self, Position};
use crate::runtimes::Code;
use crate::runtimes::jit::Reader;
use crate::runtimes::jit::cache::{Cache, Cached, Evidence};
use crate::runtimes::jit::inlining::{Inlining, MAX_DEPTH, ScopeId};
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
            Source::RegExp | Source::Other => 0,
        }
    }

    /// The caller checks that it is the code of the frame's own function.
    fn is_like(&self, other: &Self) -> bool {
        self.code == other.code && self.bytes() == other.bytes()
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

/// Turns the positions of one piece of optimized code into an [`Inlining`].
struct Scopes<'a> {
    layout: &'a Layout,
    functions: &'a mut Functions,
    outermost: Arc<Function>,
    literals: u64,
    /// For each inlined call: its position, and the index of the callee among the literals.
    calls: Vec<u8>,
    callees: FxHashMap<u32, (Arc<Function>, ScopeId)>,
    known: FxHashMap<(Option<u32>, u32), ScopeId>,
    inlining: Inlining,
}

impl Scopes<'_> {
    /// The function of an inlined call, and the place that calls it.
    fn callee(&mut self, index: u32, depth: usize, reader: &mut Reader) -> Option<(Arc<Function>, ScopeId)> {
        if let Some(known) = self.callees.get(&index) {
            return Some(known.clone());
        }
        let call = self.calls.as_chunks::<16>().0.get(index as usize).filter(|_| depth < MAX_DEPTH)?;
        let [position, literal]: [u64; 2] = bytemuck::pod_read_unaligned(call);
        let function = match u64::try_from(literal as i32) {
            Err(_) => self.outermost.clone(),
            Ok(index) => {
                let shared = Heap { layout: self.layout, memory: &mut reader.memory }.element(self.literals, index)?;
                self.functions.get(shared, reader.began, self.layout, reader)?
            }
        };
        let callee = (function, self.at(position.into(), depth + 1, reader)?);
        Some(self.callees.entry(index).or_insert(callee).clone())
    }

    fn at(&mut self, position: Position, depth: usize, reader: &mut Reader) -> Option<ScopeId> {
        let (function, caller) = match position.inlining {
            Some(index) => self.callee(index, depth, reader).map(|(function, caller)| (function, Some(caller)))?,
            None => (self.outermost.clone(), None),
        };
        let line = position.offset.zip(function.script.as_ref()).map(|(offset, script)| script.line_at(offset));
        let line = line.unwrap_or(function.code.first_line);
        let add = || self.inlining.add_scope(function.code.clone(), line, caller);
        Some(*self.known.entry((position.inlining, line)).or_insert_with(add))
    }
}

/// What is the same for all the code of one process.
pub struct Context<'a> {
    pub layout: &'a Layout,
    pub bytecode_sizes: &'a [u8],
    pub functions: &'a mut Functions,
}

impl Context<'_> {
    fn optimized(&mut self, deopt_data: u64, positions: &[u8], reader: &mut Reader) -> Option<Source> {
        let (layout, mut heap) = (self.layout, Heap { layout: self.layout, memory: &mut reader.memory });
        let shared = heap.element(deopt_data, layout.deopt_shared)?;
        let shared = if heap.is(shared, layout.types.shared) { shared } else { heap.field(shared, FIRST_FIELD)? };
        let literals = heap.element(deopt_data, layout.deopt_literals)?;
        let calls = heap.element(deopt_data, layout.deopt_inlinings).and_then(|calls| heap.bytes(calls))?;
        let outermost = self.functions.get(shared, reader.began, layout, reader)?;
        let (function, functions) = (outermost.code.clone(), &mut *self.functions);
        let (callees, known, inlining) = (FxHashMap::default(), FxHashMap::default(), Inlining::default());
        let mut scopes = Scopes { layout, functions, outermost, literals, calls, callees, known, inlining };
        for (offset, position) in positions::table(positions, layout.has_position_flags) {
            let scope = scopes.at(position, 0, reader)?;
            scopes.inlining.places.push((offset.max(0) as u32, scope));
        }
        let outermost = scopes.at(Position { offset: None, inlining: None }, 0, reader)?;
        Some(Source::Optimized { function, inlining: scopes.inlining, outermost })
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
        let source = match heap.field::<u32>(code, layout.code_flags)? & KIND {
            kind if kind == layout.regexp_kind => Source::RegExp,
            kind if kind < layout.baseline_kind => Source::Other,
            kind if kind > layout.baseline_kind => {
                // No other compilation has the same number.
                evidence.get::<u64>(heap.memory, data.wrapping_sub(1), ARRAY_DATA + 8 * layout.deopt_id)?;
                let positions = heap.bytes(table).unwrap_or_default();
                self.optimized(data, &positions, reader)?
            }
            _ => {
                let bytecode = if heap.is(data, layout.types.bytecode) { data } else { heap.field(data, FIRST_FIELD)? };
                let (lengths, bytes) = (heap.bytes(table)?, heap.bytes_from(bytecode, layout.bytecode_data)?);
                Source::Baseline { bytecode, places: positions::baseline(&lengths, &bytes, self.bytecode_sizes) }
            }
        };
        let start = (holder - 1).wrapping_add(layout.instructions_start);
        Some(Compiled { code: start..start.wrapping_add(size.into()), source, read_at: reader.began })
    }
}

#[derive(Default)]
pub struct CodeSpace {
    cache: Cache<Compiled>,
    /// By the end of its code, where each starts and the object that holds it.
    places: BTreeMap<u64, (u64, u64)>,
    /// Pages in which a search found nothing, such as those of WebAssembly.
    foreign_pages: FxHashSet<u64>,
}

/// No table leads from an address to its object, so this looks back for the map with which that starts.
fn find_holder(heap: &mut Heap, address: u64) -> Option<u64> {
    for page in (address.saturating_sub(MAX_CODE_BYTES) / MEMORY_PAGE..=address / MEMORY_PAGE).rev() {
        let start = page * MEMORY_PAGE;
        let words: [u64; MEMORY_PAGE as usize / 8] = heap.memory.get(start, 0)?;
        let places = words.into_iter().enumerate().rev().map(|(index, word)| (start + 8 * index as u64, word));
        let mut maps =
            places.filter(|&(at, word)| at < address && is_pointer(word) && (1 << 24..1 << 48).contains(&word));
        if let Some((at, _)) = maps.find(|&(at, _)| heap.is(at + 1, heap.layout.types.instructions)) {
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
        if self.foreign_pages.contains(&(address / MEMORY_PAGE)) {
            return None;
        }
        let Some(holder) = find_holder(&mut Heap { layout: context.layout, memory: &mut reader.memory }, address)
        else {
            self.foreign_pages.insert(address / MEMORY_PAGE);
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

//! Reads an `nmethod`: the code that was compiled for one method, and the methods that were inlined in it.

use rustc_hash::FxHashMap;
use spent_ebpf::runtimes::chain::NO_POSITION;
use spent_ebpf::runtimes::jit::flag;
use spent_ebpf::runtimes::jit::hotspot::{Layout, Place};
use spent_ebpf::runtimes::mix;

use super::flow;
use super::layout::place;
use super::methods::Methods;
use super::stream::Coding;
use super::tables::Tables;
use crate::runtimes::ProcessMemory;
use crate::runtimes::jit::cache::{Cache, Cached, Evidence};
use crate::runtimes::jit::inlining::{Inlining, MAX_DEPTH, ScopeId};
use crate::runtimes::jit::{NotedFrame, Reader};
use crate::stack::RawFrame;

/// The largest that the compilers make have a few hundred kilobytes.
const MAX_TABLE_BYTES: u64 = 8 << 20;
/// Past this many, all are dropped and searched for again.
const MAX_NEXT_PLACES: usize = 1 << 14;

struct Compiled {
    /// The offsets count from the start of the `nmethod`.
    inlining: Inlining,
    /// The method itself, at its first line.
    outermost: ScopeId,
}

impl Cached for Compiled {
    fn bytes(&self) -> usize {
        self.inlining.bytes()
    }

    fn is_like(&self, _: &Self) -> bool {
        true
    }
}

/// Where the list of the methods that it refers to is.
enum Metadata {
    /// This many bytes after what another field tells, or after the `nmethod`'s start.
    InBlob { offset: u64, data_offset: Option<u64> },
    /// From Java 25.
    AfterRelocations { mutable_data: u64, relocation_size: u64 },
}

/// Where the places and their scopes are.
enum DebugData {
    InBlob {
        scopes: Place,
        end: u64,
    },
    /// From Java 23.
    Immutable {
        data: u64,
        size: u64,
        scopes: u64,
    },
}

struct Offsets {
    method: u64,
    code_begin: Place,
    places: u64,
    debug_data: DebugData,
    metadata: Metadata,
    place_bytes: usize,
    place_pc: usize,
    place_scope: usize,
    coding: Coding,
}

pub struct NMethods {
    offsets: Offsets,
    cache: Cache<Compiled>,
    /// By the `nmethod`'s key and the sample's offset. A search decodes instructions, which costs many samples' time.
    next_places: FxHashMap<(u64, u32), Option<usize>>,
}

/// Turns the scopes of one `nmethod` into an [`Inlining`].
struct Scopes<'a> {
    bytes: &'a [u8],
    metadata: u64,
    coding: Coding,
    methods: &'a mut Methods,
    by_offset: FxHashMap<u32, ScopeId>,
    /// Most scopes differ only in where their variables are.
    by_place: FxHashMap<[u32; 3], ScopeId>,
    inlining: Inlining,
}

impl Scopes<'_> {
    fn at(&mut self, offset: u32, depth: usize, reader: &mut Reader) -> Option<ScopeId> {
        if let Some(&known) = self.by_offset.get(&offset) {
            return Some(known);
        }
        let mut bytes = self.bytes.get(offset as usize..).filter(|_| depth < MAX_DEPTH)?;
        let mut next = || self.coding.unsigned(&mut bytes);
        let place @ [caller, method, index] = [next()?, next()?, next()?];
        let scope = match self.by_place.get(&place) {
            Some(&known) => known,
            None => {
                let caller = if caller == 0 { None } else { Some(self.at(caller, depth + 1, reader)?) };
                let method = reader.memory.get(self.metadata, 8 * u64::from(method.checked_sub(1)?))?;
                let code = self.methods.get(method, reader.began, reader)?.code.clone();
                let line = code.line_at(index.checked_sub(1).unwrap_or(NO_POSITION));
                self.inlining.add_scope(code, line, caller)
            }
        };
        self.by_place.insert(place, scope);
        self.by_offset.insert(offset, scope);
        Some(scope)
    }
}

impl Offsets {
    /// The table of places, and the scopes.
    fn debug_data(&self, memory: &mut ProcessMemory, nmethod: u64) -> Option<[Vec<u8>; 2]> {
        let mut number = |field| memory.get::<u32>(nmethod, field);
        let places = number(self.places)?;
        let (base, ranges) = match self.debug_data {
            DebugData::InBlob { scopes, end } => {
                (nmethod, [places..number(end)?, scopes.offset(number(scopes.field.into())?, nmethod)..places])
            }
            DebugData::Immutable { data, size, scopes } => {
                let (scopes, size) = (number(scopes)?, number(size)?);
                (memory.get(nmethod, data)?, [places..scopes, scopes..size])
            }
        };
        let [places, scopes] = ranges.map(|range| {
            let bytes = Some(range.len()).filter(|&bytes| bytes as u64 <= MAX_TABLE_BYTES)?;
            memory.bytes(base.wrapping_add(range.start.into()), bytes)
        });
        Some([places?, scopes?])
    }

    fn metadata(&self, memory: &mut ProcessMemory, nmethod: u64) -> Option<u64> {
        let (base, offset): (u64, u32) = match self.metadata {
            Metadata::InBlob { offset, data_offset: None } => (nmethod, memory.get(nmethod, offset)?),
            Metadata::InBlob { offset, data_offset: Some(data) } => (
                nmethod.wrapping_add(memory.get::<u32>(nmethod, data)?.into()),
                memory.get::<u16>(nmethod, offset)?.into(),
            ),
            Metadata::AfterRelocations { mutable_data, relocation_size } => {
                (memory.get(nmethod, mutable_data)?, memory.get(nmethod, relocation_size)?)
            }
        };
        Some(base.wrapping_add(offset.into()))
    }

    fn read(&self, nmethod: u64, methods: &mut Methods, reader: &mut Reader) -> Option<Compiled> {
        let memory = &mut reader.memory;
        let ([places, bytes], metadata) = (self.debug_data(memory, nmethod)?, self.metadata(memory, nmethod)?);
        let code_begin = self.code_begin.offset(memory.get(nmethod, self.code_begin.field.into())?, nmethod);
        let code = methods.get(memory.get(nmethod, self.method)?, reader.began, reader)?.code.clone();
        let (mut inlining, first_line) = (Inlining::default(), code.first_line);
        let outermost = inlining.add_scope(code, first_line, None);

        let (by_offset, by_place) = (FxHashMap::default(), FxHashMap::default());
        let mut scopes =
            Scopes { bytes: &bytes, metadata, coding: self.coding, methods, by_offset, by_place, inlining };
        for place in places.chunks_exact(self.place_bytes) {
            let field = |at: usize| Some(u32::from_le_bytes(*place.get(at..)?.first_chunk()?));
            // The first and the last only mark the ends of the code.
            if let scope @ 1.. = field(self.place_scope)? {
                let scope = scopes.at(scope, 0, reader)?;
                scopes.inlining.places.push((code_begin.wrapping_add(field(self.place_pc)?), scope));
            }
        }
        Some(Compiled { inlining: scopes.inlining, outermost })
    }
}

impl NMethods {
    pub fn new(tables: &Tables, coding: Coding) -> Result<Self, &'static str> {
        let is_immutable = tables.has("nmethod::_immutable_data");
        let debug_data = match is_immutable {
            true => DebugData::Immutable {
                data: tables.get("nmethod::_immutable_data")?,
                size: tables.get("nmethod::_immutable_data_size")?,
                scopes: tables.get("nmethod::_scopes_data_offset")?,
            },
            false => DebugData::InBlob {
                scopes: place(tables, "CompiledMethod::_scopes_data_begin", "nmethod::_scopes_data_offset")?,
                end: tables.get("nmethod::_dependencies_offset")?,
            },
        };
        let metadata = match tables.get("CodeBlob::_mutable_data") {
            Ok(mutable_data) => {
                Metadata::AfterRelocations { mutable_data, relocation_size: tables.get("CodeBlob::_relocation_size")? }
            }
            Err(_) => Metadata::InBlob {
                offset: tables.get("nmethod::_metadata_offset")?,
                data_offset: is_immutable.then(|| tables.get("CodeBlob::_data_offset")).transpose()?,
            },
        };
        let offsets = Offsets {
            method: tables.get("nmethod::_method CompiledMethod::_method")?,
            code_begin: place(tables, "CodeBlob::_code_begin", "CodeBlob::_code_offset")?,
            places: tables.get("nmethod::_scopes_pcs_offset")?,
            debug_data,
            metadata,
            place_bytes: tables.get("PcDesc")?.max(1) as usize,
            place_pc: tables.get("PcDesc::_pc_offset")? as usize,
            place_scope: tables.get("PcDesc::_scope_decode_offset")? as usize,
            coding,
        };
        Ok(Self { offsets, cache: Cache::default(), next_places: FxHashMap::default() })
    }

    /// `None` if the `nmethod` is gone.
    pub fn add_frames(
        &mut self,
        NotedFrame { note, time, .. }: NotedFrame,
        (layout, methods): (&Layout, &mut Methods),
        reader: &mut Reader,
        to: &mut Vec<RawFrame>,
    ) -> Option<()> {
        let read = |reader: &mut Reader, evidence: &mut Evidence| {
            let block = note.code.wrapping_sub(layout.block_header_bytes.into());
            let is_used = evidence.get::<u8>(&mut reader.memory, block, layout.block_is_used.into())? == 1;
            let compile_id = evidence.get::<u32>(&mut reader.memory, block, layout.compile_id.into())?;
            (is_used && note.detail == u64::from(compile_id)).then(|| self.offsets.read(note.code, methods, reader))?
        };
        let key = mix(note.code, note.detail << 32);
        let known = if note.has(flag::IS_CACHED) { None } else { self.cache.get_unchecked(key) };
        let compiled = known.or_else(|| self.cache.get(key, time, reader, read))?;

        let places = &compiled.inlining.places;
        let next = match places.binary_search_by_key(&note.position, |place| place.0) {
            Ok(exact) => Some(exact),
            Err(_) => {
                if self.next_places.len() >= MAX_NEXT_PLACES {
                    self.next_places.clear();
                }
                let search = || flow::next_place(places, note.code, note.position, &mut reader.memory);
                *self.next_places.entry((key, note.position)).or_insert_with(search)
            }
        };
        let scope = next.and_then(|index| places.get(index)).map_or(compiled.outermost, |place| place.1);
        to.extend(compiled.inlining.frames(scope));
        Some(())
    }

    pub fn forget_unused(&mut self) {
        self.cache.forget_unused();
        self.next_places = FxHashMap::default();
    }
}

//! Names the code that the VM generates for itself: intrinsics, adapters and calls into its runtime.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use spent_ebpf::runtimes::jit::hotspot::{Layout, Span};
use spent_recording::Address;

use super::tables::Tables;
use crate::runtimes::ProcessMemory;

const MAX_BLOBS: usize = 1 << 12;
const MAX_ROUTINES: usize = 1 << 12;
/// The VM's variables take about a megabyte.
const MAX_VARIABLE_BYTES: u64 = 8 << 20;

pub struct Stubs {
    blob_name: u64,
    by_blob: FxHashMap<u64, Arc<str>>,
    /// The addresses of the VM's zero-initialized variables.
    variables: Span,
    /// Those that share a blob. Absent until one is in a stack.
    routines: Option<Vec<(Range<u64>, Arc<str>)>>,
    /// Where the list of those starts.
    first_routine_at: Option<u64>,
}

/// A `StubCodeDesc`: the next in their list, its name, and its code.
fn routine(memory: &mut ProcessMemory, layout: &Layout, at: u64) -> Option<(u64, u64, Range<u64>)> {
    let words: [u64; 6] = bytemuck::pod_read_unaligned(&memory.fresh(&[(Address(at), 48)])?);
    // Java 8 has a number before the addresses.
    let &[begin, end] =
        if words[3] as u32 as usize <= MAX_ROUTINES { words.last_chunk() } else { words[3..].first_chunk() }?;
    (layout.code.contains(begin) && layout.code.contains(end) && begin <= end).then_some((
        words[0],
        words[2],
        begin..end,
    ))
}

fn routines_from(memory: &mut ProcessMemory, layout: &Layout, mut next: u64) -> Vec<(Range<u64>, Arc<str>)> {
    let listed = std::iter::from_fn(|| {
        let (after, name, code) = routine(memory, layout, next)?;
        next = after;
        Some((code, memory.c_string(name)?.into()))
    });
    listed.take(MAX_ROUTINES).collect()
}

impl Stubs {
    pub fn new(tables: &Tables, variables: Span) -> Result<Self, &'static str> {
        let blob_name = tables.get("CodeBlob::_name")?;
        Ok(Self { blob_name, by_blob: FxHashMap::default(), variables, routines: None, first_routine_at: None })
    }

    /// The VM's tables leave out the variable that holds their list. It is the one whose list has the call stub.
    fn find_list(&self, memory: &mut ProcessMemory, layout: &Layout) -> Option<u64> {
        let Span { start, end } = self.variables;
        let bytes = memory.bytes(start, end.wrapping_sub(start).min(MAX_VARIABLE_BYTES) as usize)?;
        let words = (start..).step_by(8).zip(bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
        let is_from_malloc = |word: u64| word.is_multiple_of(16) && (1 << 32..1 << 48).contains(&word);
        let candidates = words.filter(|&(_, word)| is_from_malloc(word) && !layout.code.contains(word));
        let has_call_stub = |(code, _): &(Range<u64>, _)| code.contains(&layout.call_stub_return);
        let lists = candidates.map(|(at, first)| (at, routines_from(memory, layout, first)));
        Some(lists.filter(|(_, list)| list.iter().any(has_call_stub)).max_by_key(|(_, list)| list.len())?.0)
    }

    fn routine_at(&mut self, address: u64, layout: &Layout, memory: &mut ProcessMemory) -> Option<Arc<str>> {
        if self.routines.is_none() {
            self.first_routine_at = self.first_routine_at.or_else(|| self.find_list(memory, layout));
            let first = self.first_routine_at.and_then(|at| memory.get(at, 0));
            self.routines = Some(routines_from(memory, layout, first.unwrap_or(0)));
        }
        self.routines.iter().flatten().find(|(code, _)| code.contains(&address)).map(|(_, name)| name.clone())
    }

    pub fn name(
        &mut self,
        blob: u64,
        Address(address): Address,
        layout: &Layout,
        memory: &mut ProcessMemory,
    ) -> Arc<str> {
        if layout.interpreter.contains(address) {
            return "Interpreter".into();
        }
        if address.wrapping_add(1) == layout.call_stub_return {
            return "call_stub".into();
        }
        if self.by_blob.len() >= MAX_BLOBS {
            self.by_blob.clear();
        }
        let read = || memory.get(blob, self.blob_name).and_then(|name| memory.c_string(name));
        let Some(name) = self.by_blob.get(&blob).cloned().or_else(|| Some({ read }()?.into())) else {
            return "[stub]".into();
        };
        self.by_blob.insert(blob, name.clone());
        name.starts_with("StubRoutines").then(|| self.routine_at(address, layout, memory)).flatten().unwrap_or(name)
    }

    /// The VM adds routines for a while after it has started, and frees a few kinds of blob.
    pub fn forget(&mut self) {
        self.by_blob.clear();
        self.routines.take_if(|_| self.first_routine_at.is_some());
    }
}

//! Finds the functions and the lines that optimized code runs at each of its places.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use spent_ebpf::runtimes::chain::NO_POSITION;

use super::bailouts::Call;
use super::functions::{Function, Functions};
use super::heap::Heap;
use super::layout::Layout;
use super::positions::{self, Position};
use crate::runtimes::jit::Reader;
use crate::runtimes::jit::inlining::{Inlining, MAX_DEPTH, ScopeId};

const NOWHERE: Position = Position { offset: None, inlining: None };

/// Builds the [`Inlining`] of one piece of code.
pub struct Scopes<'a> {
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

impl<'a> Scopes<'a> {
    pub fn new(
        layout: &'a Layout,
        functions: &'a mut Functions,
        outermost: Arc<Function>,
        data: u64,
        heap: &mut Heap,
    ) -> Option<Self> {
        let literals = heap.element(data, layout.deopt_literals)?;
        let calls = heap.element(data, layout.deopt_inlinings).and_then(|calls| heap.bytes(calls))?;
        let (callees, known, inlining) = (FxHashMap::default(), FxHashMap::default(), Inlining::default());
        Some(Self { layout, functions, outermost, literals, calls, callees, known, inlining })
    }

    fn literal(&mut self, index: u64, reader: &mut Reader) -> Option<Arc<Function>> {
        let shared = Heap { layout: self.layout, memory: &mut reader.memory }.element(self.literals, index)?;
        self.functions.get(shared, reader.began, self.layout, reader)
    }

    /// The function of an inlined call, and the place that calls it.
    fn callee(&mut self, index: u32, depth: usize, reader: &mut Reader) -> Option<(Arc<Function>, ScopeId)> {
        if let Some(known) = self.callees.get(&index) {
            return Some(known.clone());
        }
        let call = self.calls.as_chunks::<16>().0.get(index as usize).filter(|_| depth < MAX_DEPTH)?;
        let [position, literal]: [u64; 2] = bytemuck::pod_read_unaligned(call);
        let function = match u64::try_from(literal as i32) {
            Err(_) => self.outermost.clone(),
            Ok(index) => self.literal(index, reader)?,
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

    pub fn add_positions(&mut self, table: &[u8], reader: &mut Reader) -> Option<()> {
        for (offset, position) in positions::table(table, self.layout.has_position_flags) {
            let scope = self.at(position, 0, reader)?;
            self.inlining.places.push((offset.max(0) as u32, scope));
        }
        Some(())
    }

    /// A check follows what it checks, so each stands for the code since the one before.
    pub fn add_bailouts(&mut self, bailouts: Vec<(u32, Vec<Call>)>, reader: &mut Reader) -> Option<()> {
        let (mut start, mut known) = (0, FxHashMap::default());
        for (end, calls) in bailouts {
            let mut scope = None;
            for call in calls.into_iter().take(MAX_DEPTH) {
                let code = self.literal(call.literal.into(), reader)?.code.clone();
                let (caller, line) = (scope, code.line_at(call.bytecode_offset.unwrap_or(NO_POSITION)));
                let add = || self.inlining.add_scope(code, line, caller);
                scope = Some(*known.entry((caller, call.literal, line)).or_insert_with(add));
            }
            self.inlining.places.push((std::mem::replace(&mut start, end), scope?));
        }
        let rest = self.at(NOWHERE, 0, reader)?;
        self.inlining.places.push((start, rest));
        Some(())
    }

    /// Also returns the scope of the code before the first place.
    pub fn finish(mut self, reader: &mut Reader) -> Option<(Inlining, ScopeId)> {
        let outermost = self.at(NOWHERE, 0, reader)?;
        Some((self.inlining, outermost))
    }
}

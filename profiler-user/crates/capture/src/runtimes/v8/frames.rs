//! Decides which functions a frame runs, from its pc and from the function that its frame pointer leads to.

use std::sync::Arc;

use spent_ebpf::arch;
use spent_ebpf::records::Leaf;
use spent_ebpf::runtimes::chain::NO_POSITION;
use spent_ebpf::runtimes::jit::{Note, flag, kind};
use spent_recording::{Address, BUILT_IN, MonotonicTime, Runtime as RuntimeId, Tier};

use super::V8;
use super::compiled::{CodeSpace, Compiled, Context, Source, last_before};
use super::functions::Function;
use crate::runtimes::Code;
use crate::runtimes::code::Lines;
use crate::runtimes::jit::{Naming, NotedFrame, Reader};
use crate::stack::RawFrame;

pub struct Namer<'a, 'b> {
    pub context: Context<'a>,
    pub code_space: &'a mut CodeSpace,
    pub regexp: &'a Arc<Code>,
    pub reader: &'a mut Reader<'b>,
    pub to: &'a mut Vec<RawFrame>,
}

/// It stands for all compiled regular expressions.
pub fn regexp() -> Arc<Code> {
    Arc::new(Code::new(&V8, "RegExp".to_owned(), BUILT_IN.to_owned(), 0, Lines::Table(Vec::new())))
}

/// Where code with no frame of its own may have its return address.
fn return_addresses(leaf: &Leaf) -> impl Iterator<Item = u64> {
    let words = (leaf.cursor.fp.wrapping_sub(leaf.cursor.sp) / 8) as usize;
    arch::jit::link_register(&leaf.cursor).into_iter().chain(leaf.stack.into_iter().take(words))
}

impl Namer<'_, '_> {
    fn add(&mut self, code: &Arc<Code>, position: u32, tier: Tier) {
        self.to.push(RawFrame::Script { code: code.clone(), line: code.line_at(position), tier });
    }

    fn compiled_at(&mut self, address: u64, time: MonotonicTime) -> Option<Arc<Compiled>> {
        self.reader.process.mappings.find(Address(address)).filter(|mapping| mapping.file().is_none())?;
        self.code_space.at(address, time, &mut self.context, self.reader)
    }

    /// Returns false if the code is not that function's.
    fn add_compiled(&mut self, compiled: &Compiled, address: u64, function: &Function) -> bool {
        match &compiled.source {
            Source::Optimized { function: own, .. } if own.is_like(&function.code) => {
                compiled.add_inlined(address, self.to)
            }
            Source::Baseline { bytecode, places } if *bytecode == function.bytecode => {
                let position = last_before(places, address - compiled.code.start);
                self.add(&function.code, position.unwrap_or(NO_POSITION), Tier::Compiled);
            }
            // It has not been freed, so what the kernel cached for it still holds.
            Source::Deoptimized => self.add(&function.code, NO_POSITION, Tier::Compiled),
            _ => return false,
        }
        true
    }

    /// For code that has yet to build its frame, or has taken it down.
    fn add_frameless(&mut self, compiled: &Compiled, address: u64, time: MonotonicTime) {
        match &compiled.source {
            // With no frame to check it by, code that was read only afterwards may not be what ran.
            Source::Optimized { .. } if compiled.read_at < time => compiled.add_inlined(address, self.to),
            Source::RegExp => self.add(self.regexp, NO_POSITION, Tier::Compiled),
            _ => self.to.push(RawFrame::Stub(RuntimeId::V8, "[prologue]".into())),
        }
    }

    /// For a function's frame when the pc is not in that function's compiled code. False if it may be another's.
    fn add_owner(&mut self, NotedFrame { note, time, leaf, .. }: NotedFrame, function: &Function) -> bool {
        if function.script.is_none() {
            let has_name = !function.code.name.is_empty();
            has_name.then(|| self.add(&function.code, NO_POSITION, Tier::Compiled));
            return true;
        }
        let Note { detail: bytecode, position, .. } = note;
        if bytecode == function.bytecode && position != NO_POSITION {
            // It counts from the pointer to the array. It is below the first bytecode at the function's entry.
            let offset = position.checked_sub(self.context.layout.bytecode_data as u32 - 1);
            self.add(&function.code, offset.unwrap_or(NO_POSITION), Tier::Interpreted);
            return true;
        }
        for address in leaf.into_iter().flat_map(return_addresses).map(|address| address.wrapping_sub(1)) {
            if self.compiled_at(address, time).is_some_and(|code| self.add_compiled(&code, address, function)) {
                return true;
            }
        }
        let is_sure = !note.has(flag::IS_CACHED | flag::IS_LATE) || bytecode == function.bytecode;
        is_sure.then(|| self.add(&function.code, NO_POSITION, Tier::Compiled)).is_some()
    }

    pub fn add_functions(&mut self, frame: NotedFrame) -> Naming {
        let NotedFrame { address: Address(address), note, time, .. } = frame;
        let is_call = note.has(flag::IS_CALL);
        let compiled = self.compiled_at(address, time);
        let function = (note.kind == kind::FUNCTION).then(|| {
            let function = self.context.functions.get(note.code, time, self.context.layout, self.reader);
            function.filter(|function| function.fingerprint == note.fingerprint)
        });
        let mut naming = Naming::Kept;
        if let Some(compiled) = compiled.filter(|compiled| !matches!(compiled.source, Source::Other)) {
            if function.iter().flatten().any(|function| self.add_compiled(&compiled, address, function)) {
                return Naming::Replaced;
            }
            // In some versions its frame looks as if it had a function.
            let is_regexp_frame = matches!(compiled.source, Source::RegExp) && !matches!(function, Some(Some(_)));
            // If the frame's function is gone, so may be the code that was read at this address.
            if is_regexp_frame || !is_call && !matches!(function, Some(None)) {
                self.add_frameless(&compiled, address, time);
                naming = Naming::Replaced;
            }
            if is_regexp_frame {
                return naming;
            }
        }
        let Some(function) = function else { return naming };
        let added_before = self.to.len();
        if !function.is_some_and(|function| self.add_owner(frame, &function)) {
            return Naming::Gone;
        }
        let is_generated = self.reader.process.mappings.find(frame.address).is_none_or(|it| it.file().is_none());
        // The interpreter's entry, or a built-in's own code, would only say the same again.
        let is_same = is_call && self.to.len() > added_before;
        if is_same || is_generated { Naming::Replaced } else { naming }
    }
}

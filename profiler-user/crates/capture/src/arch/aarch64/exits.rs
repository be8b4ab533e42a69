//! Finds the frame of code whose function has no known start, as generated code has not.
//!
//! Forwards, the way to a `ret` tells where the return address is. Backwards, a prologue that leads here
//! tells that the frame pointer is this frame's own.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;
use spent_ebpf::arch::{Rule, Saved};

use super::decode::{FP, INSTRUCTION_BYTES, LR, Operation, Register, SP, Transfer, operation_at};
use crate::arch::{Ahead, Exit};
use crate::unwind::text::ReadCode;

/// How many instructions one search follows.
const MAX_STEPS: usize = 2000;
/// How many instructions before an address its prologue is looked for.
const REACH: u64 = 4096;
/// How many of the nearest prologues are tried.
const MAX_PROLOGUES: usize = 2;

/// Bytes above what a register held at the start.
#[derive(Clone, Copy, PartialEq)]
struct Place(Register, i64);

/// What the frame pointer or the link register holds.
#[derive(Clone, Copy, PartialEq)]
enum Value {
    /// What it held at the start.
    Own,
    LoadedFrom(Place),
    PointsAt(Place),
    Unknown,
}

#[derive(Clone, Copy)]
struct Tracked {
    value: Value,
    /// Where this path has saved the value that it held at the start.
    saved_at: Option<Place>,
}

#[derive(Clone, Copy)]
struct Path {
    address: u64,
    sp: Option<Place>,
    fp: Tracked,
    lr: Tracked,
    passed_call: bool,
    touched_stack: bool,
}

impl Place {
    fn plus(self, bytes: i64) -> Self {
        Self(self.0, self.1 + bytes)
    }
}

impl Path {
    fn place_in(&self, register: Register) -> Option<Place> {
        match (register, self.fp.value) {
            (SP, _) => self.sp,
            (FP, Value::Own) => Some(Place(FP, 0)),
            (FP, Value::PointsAt(place)) => Some(place),
            _ => None,
        }
    }

    fn write(&mut self, register: Register, place: Option<Place>) {
        match register {
            SP => self.sp = place,
            FP => self.fp.value = place.map_or(Value::Unknown, Value::PointsAt),
            LR => self.lr.value = Value::Unknown,
            _ => return,
        }
        self.touched_stack = true;
    }

    fn transfer(&mut self, transfer: Transfer) {
        let base = self.place_in(transfer.base);
        for (register, tracked) in [(FP, &mut self.fp), (LR, &mut self.lr)] {
            if !transfer.registers.contains(&Some(register)) {
                continue;
            }
            self.touched_stack = true;
            match (transfer.is_load, base.zip(transfer.offset_of(register)).map(|(base, bytes)| base.plus(bytes))) {
                (true, Some(place)) if tracked.saved_at == Some(place) => tracked.value = Value::Own,
                (true, place) => tracked.value = place.map_or(Value::Unknown, Value::LoadedFrom),
                (false, place) if tracked.value == Value::Own => tracked.saved_at = tracked.saved_at.or(place),
                (false, _) => {}
            }
        }
        if transfer.writeback != 0 {
            self.write(transfer.base, base.map(|base| base.plus(transfer.writeback)));
        }
    }

    fn apply(&mut self, operation: Operation) {
        match operation {
            Operation::Call(_) => {
                self.write(LR, None);
                self.passed_call = true;
            }
            Operation::Add { to, from, bytes } => self.write(to, self.place_in(from).map(|place| place.plus(bytes))),
            Operation::Transfer(transfer) => self.transfer(transfer),
            Operation::Other(Some(register)) => self.write(register, None),
            _ => {}
        }
    }

    /// For a path that has come to a `ret`.
    fn exit(&self) -> Option<Exit> {
        let passes_call = self.passed_call;
        // A runtime may drop its arguments too, so the record counts even if sp goes elsewhere.
        if self.lr.value == Value::LoadedFrom(Place(FP, 8)) {
            return Some(Exit { rule: Rule::FRAMED, passes_call, leaves_sp_at_cfa: self.sp == Some(Place(FP, 16)) });
        }
        let Some(Place(SP, cfa)) = self.sp else { return None };
        let below_cfa = |value| match value {
            Value::Own => Some(None),
            Value::LoadedFrom(Place(SP, at)) => Some(Some(cfa - at)),
            _ => None,
        };
        let saved = Saved { lr: below_cfa(self.lr.value)?, fp: below_cfa(self.fp.value)? };
        let rule = Some(Rule::from_sp(cfa, saved)).filter(|rule| rule.is_plain())?;
        // If the frame pointer is taken in the rule's place, it finds the CFA only for a record at the top.
        Some(Exit { rule, passes_call, leaves_sp_at_cfa: saved.fp.is_none_or(|fp| fp == 16) })
    }
}

pub fn look_ahead(code: &mut impl ReadCode, address: u64) -> Ahead {
    let own = Tracked { value: Value::Own, saved_at: None };
    let start = Path { address, sp: Some(Place(SP, 0)), fp: own, lr: own, passed_call: false, touched_stack: false };
    let (mut ahead, mut paths, mut seen) = (Ahead::default(), VecDeque::from([start]), FxHashSet::default());
    while let Some(mut path) = paths.pop_front().filter(|_| seen.len() < MAX_STEPS) {
        let Some(operation) = seen.insert(path.address).then(|| operation_at(code, path.address)).flatten() else {
            continue;
        };
        match operation {
            Operation::Return if path.exit().is_some() => return Ahead { exit: path.exit(), ..ahead },
            Operation::IndirectJump => ahead.only_jumps |= !path.touched_stack,
            _ => path.apply(operation),
        }
        for address in operation.successors(path.address) {
            // A way out that passes no call is the surer one.
            if path.passed_call {
                paths.push_back(Path { address, ..path })
            } else {
                paths.push_front(Path { address, ..path })
            }
        }
    }
    ahead
}

/// Whether a prologue just before `address` sets the frame pointer, and leads there without changing it.
pub fn follows_prologue(code: &mut impl ReadCode, address: u64) -> bool {
    let earlier = (1..=REACH).map_while(|count| address.checked_sub(count * INSTRUCTION_BYTES));
    let operations = earlier.map_while(|at| Some((at, operation_at(code, at)?)));
    let prologues = operations.filter(|(_, operation)| matches!(operation, Operation::Add { to: FP, from: SP, .. }));
    let starts = Vec::from_iter(prologues.take(MAX_PROLOGUES).map(|(at, _)| at + INSTRUCTION_BYTES));
    starts.into_iter().any(|start| leads_to(code, start, address))
}

fn leads_to(code: &mut impl ReadCode, start: u64, goal: u64) -> bool {
    let (mut pending, mut seen) = (vec![start], FxHashSet::default());
    while let Some(address) = pending.pop().filter(|_| seen.len() < MAX_STEPS) {
        if address == goal {
            return true;
        }
        let operation = seen.insert(address).then(|| operation_at(code, address)).flatten();
        // After a call that does not return comes the next function, which starts by saving the link register.
        let saves_lr =
            |it: &Operation| matches!(it, Operation::Transfer(it) if !it.is_load && it.offset_of(LR).is_some());
        let stays = operation.filter(|operation| !operation.writes(FP) && !saves_lr(operation));
        pending.extend(stays.into_iter().flat_map(|operation| operation.successors(address)));
    }
    false
}

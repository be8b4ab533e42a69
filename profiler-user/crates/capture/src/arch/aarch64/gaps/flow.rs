//! Carries the state of a frame along every path from a start, and keeps the result only if it is consistent.

use std::collections::{BTreeMap, BTreeSet};

use spent_ebpf::arch::Rule;

use super::super::decode::{Code, INSTRUCTION_BYTES, Operation};
use super::super::idioms;
use super::state::State;

/// How often each instruction may be visited, on average, by attempts that fail.
const STEPS_PER_INSTRUCTION: usize = 16;

pub struct Flow<'a> {
    pub code: Code<'a>,
    /// For each instruction.
    visits: Vec<Option<Visit>>,
    /// The instructions that were visited, in order, so that an attempt can be undone.
    trail: Vec<usize>,
    /// The addresses that this code calls.
    pub functions: BTreeSet<u64>,
    steps_left: usize,
    /// It is following a new thread's code, in which it looks for no further thread. That bounds the recursion.
    is_in_child: bool,
    /// The state at each indirect jump, which may be a `switch`.
    pub switches: BTreeMap<u64, State>,
}

#[derive(Clone, Copy)]
struct Visit {
    state: State,
    is_assumed: bool,
    /// Its place in the trail.
    turn: usize,
}

/// How sure it is that code is entered in some state. A path that returns, or joins known code, confirms it.
#[derive(Clone, Copy, PartialEq)]
pub enum Belief {
    Sure,
    IfConfirmed,
    /// Unless it is confirmed, its rules are marked as guesses.
    Assumed,
}

/// What an attempt found.
#[derive(Default)]
struct Paths {
    /// One returns, or joins code that is already known.
    is_confirmed: bool,
    /// Where each call returns to, if it does.
    after_calls: Vec<(u64, State)>,
    switches: Vec<(u64, State)>,
}

impl<'a> Flow<'a> {
    pub fn new(code: Code<'a>) -> Self {
        let calls = code.operations().filter_map(|(_, operation)| match operation {
            Operation::Call(target) => target.filter(|target| code.addresses().contains(target)),
            _ => None,
        });
        let count = ((code.addresses().end - code.start) / INSTRUCTION_BYTES) as usize + 1;
        Self {
            code,
            visits: vec![None; count],
            trail: Vec::new(),
            functions: calls.collect(),
            steps_left: count * STEPS_PER_INSTRUCTION,
            is_in_child: false,
            switches: BTreeMap::new(),
        }
    }

    fn index(&self, address: u64) -> Option<usize> {
        self.code.word_at(address).map(|_| ((address - self.code.start) / INSTRUCTION_BYTES) as usize)
    }

    pub fn state_at(&self, address: u64) -> Option<State> {
        Some(self.visits[self.index(address)?]?.state)
    }

    pub fn rule_at(&self, address: u64) -> Option<Rule> {
        let Visit { state, is_assumed, .. } = self.visits[self.index(address)?]?;
        let guess = Some(state.rule().assumed()).filter(|rule| rule.is_guess()).unwrap_or(Rule::FRAME_POINTER);
        Some(if is_assumed { guess } else { state.rule() })
    }

    /// Returns false, and changes nothing, if the code cannot be entered in this state.
    pub fn enter(&mut self, address: u64, state: State, belief: Belief) -> bool {
        let first = self.trail.len();
        let Some(mut paths) = self.attempt(address, state) else { return false };
        // A call may not return, and then what follows it is other code. So each return is an attempt of its own.
        while let Some((address, state)) = paths.after_calls.pop() {
            if let Some(mut more) = (!self.is_function(address)).then(|| self.attempt(address, state)).flatten() {
                paths.is_confirmed |= more.is_confirmed;
                paths.after_calls.append(&mut more.after_calls);
                paths.switches.append(&mut more.switches);
            }
        }
        if belief == Belief::IfConfirmed && !paths.is_confirmed {
            self.undo(first);
            return false;
        }
        self.switches.extend(paths.switches);
        if belief == Belief::Assumed && !paths.is_confirmed {
            for &index in &self.trail[first..] {
                // Code that has gone on to save the link register has shown that it is a function.
                let is_doubted = |visit: &&mut Visit| state != State::ENTRY || !visit.state.has_saved_lr();
                self.visits[index].iter_mut().filter(is_doubted).for_each(|visit| visit.is_assumed = true);
            }
        }
        true
    }

    /// The rest of a function that has made a call cannot pass for a function: it has to restore the link register.
    fn is_function(&mut self, address: u64) -> bool {
        let first = self.trail.len();
        let as_function = self.attempt(address, State::ENTRY);
        let has_prologue =
            self.trail[first..].iter().any(|&index| self.visits[index].is_some_and(|it| it.state.has_saved_lr()));
        self.undo(first);
        self.functions.contains(&address) || as_function.is_some_and(|paths| paths.is_confirmed || has_prologue)
    }

    fn undo(&mut self, first: usize) {
        self.trail.drain(first..).for_each(|index| self.visits[index] = None);
    }

    fn attempt(&mut self, address: u64, state: State) -> Option<Paths> {
        let first = self.trail.len();
        let paths = self.follow(address, state, first);
        if paths.is_none() {
            self.undo(first);
        }
        paths
    }

    fn follow(&mut self, start: u64, state: State, first: usize) -> Option<Paths> {
        let (mut paths, mut pending) = (Paths::default(), vec![(start, state)]);
        while let Some((address, state)) = pending.pop() {
            let (Some(index), Some(operation)) = (self.index(address), self.code.at(address)) else { continue };
            self.steps_left = self.steps_left.checked_sub(1)?;
            if let Some(known) = self.visits[index] {
                if !state.is_outermost && known.state.rule() != state.rule() {
                    return None;
                }
                paths.is_confirmed = paths.is_confirmed || !known.is_assumed && known.turn < first;
                continue;
            }
            self.visits[index] = Some(Visit { state, is_assumed: false, turn: self.trail.len() });
            self.trail.push(index);
            let after = state.after(operation)?;
            let next = address.wrapping_add(INSTRUCTION_BYTES);
            match operation {
                Operation::Return => paths.is_confirmed = true,
                Operation::Call(_) => paths.after_calls.push((next, after)),
                // Stubs and tail calls jump through x16 or x17, and a `switch` never does.
                Operation::IndirectJump if self.code.word_at(address).is_some_and(|word| word >> 6 & 15 == 8) => {}
                Operation::IndirectJump => paths.switches.push((address, after)),
                // It goes on in a function that has a frame of its own.
                Operation::Jump(_) if state.is_outermost => {}
                _ => {
                    let child = idioms::thread_start(&self.code, address)
                        .filter(|_| state == State::ENTRY && !self.is_in_child);
                    if let Some((_, child)) = child {
                        self.is_in_child = true;
                        self.enter(child, State::OUTERMOST, Belief::Sure);
                        self.is_in_child = false;
                    }
                    let is_child = |to: &u64| self.state_at(*to).is_some_and(|it| it.is_outermost);
                    pending.extend(operation.successors(address).filter(|to| !is_child(to)).map(|to| (to, after)));
                }
            }
        }
        Some(paths)
    }
}

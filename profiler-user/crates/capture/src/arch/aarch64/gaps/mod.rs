//! Rules for code that has no CFI, worked out from its instructions. On arm64 that includes the vDSO and the PLT.
//!
//! The state of the frame is carried forward from the start of each function. Code that no path reaches is a
//! function that is not called from nearby, or a case of a `switch`. The wrong one of the two soon loses the link
//! register or returns at another depth. Where nothing fits, the frame pointer is the guess.

mod flow;
mod state;
#[cfg(test)]
mod tests;

use std::ops::Range;

use spent_ebpf::arch::Rule;

use self::flow::{Belief, Flow};
use self::state::State;
pub use super::decode::Code;
use super::decode::{INSTRUCTION_BYTES, NOP, Operation};
use super::idioms;
use crate::unwind::page::{Rules, overlay};

/// How much code is read on each side of a page, to find the ends of the functions that cross into it.
pub const MARGIN: u64 = 32 << 10;
/// The most that lies between two functions that are aligned as compilers do by default.
pub const USUAL_PADDING: u64 = 15;

/// The rules for `wanted`, which lies in `code`. Padding gets none.
pub fn rules(code: Code, wanted: Range<u64>, entry_point: u64) -> Rules {
    if code.operations().all(|(address, _)| is_padding(&code, address)) {
        return Rules::new();
    }
    let mut flow = Flow::new(code);
    flow.enter(entry_point, State::OUTERMOST, Belief::Sure);
    for function in flow.functions.clone() {
        flow.enter(function, State::ENTRY, Belief::Sure);
    }
    follow_the_rest(&mut flow, wanted.end, true);
    let rules = rules_of(&flow, wanted.clone(), |_| Rule::FRAME_POINTER);
    overlay(rules, idioms::overrides(code, |address| flow.rule_at(address)), wanted)
}

/// The rules of one whole function that has CFI, if its instructions agree with that at every call.
/// `by_cfi` gives the CFI's rule, which also holds wherever no path leads.
pub fn rules_of_function(function: Code, wanted: Range<u64>, by_cfi: impl Fn(u64) -> Rule) -> Option<Rules> {
    let flow = follow_function(function)?;
    let mut calls = function.operations().filter(|(_, operation)| matches!(operation, Operation::Call(_)));
    let agrees = |address| flow.state_at(address).is_none_or(|state| state.rules().any(|it| it == by_cfi(address)));
    calls.all(|(address, _)| agrees(address)).then(|| rules_of(&flow, wanted, &by_cfi))
}

/// Whether a path from the start of a function leads to this address, and finds the frame as the rule does.
pub fn confirms(function: Code, address: u64, rule: Rule) -> bool {
    let state = follow_function(function).and_then(|flow| flow.state_at(address - address % INSTRUCTION_BYTES));
    state.is_some_and(|state| state.rules().any(|found| found == rule))
}

fn follow_function(function: Code) -> Option<Flow> {
    let mut flow = Flow::new(function);
    flow.enter(function.start, State::ENTRY, Belief::Sure).then_some(())?;
    follow_the_rest(&mut flow, u64::MAX, false);
    Some(flow)
}

fn is_padding(code: &Code, address: u64) -> bool {
    matches!(code.word_at(address), Some(0 | NOP))
}

fn follow_the_rest(flow: &mut Flow, end: u64, may_be_functions: bool) {
    // The start of the last function that was found here, and whether this block is one that nothing fitted.
    let (mut function_start, mut is_unknown) = (flow.code.start, false);
    for (address, operation) in flow.code.operations().take_while(|(address, _)| *address < end) {
        if flow.functions.contains(&address) {
            function_start = address;
        }
        if flow.state_at(address).is_some() {
            is_unknown = false;
        } else if is_unknown {
            is_unknown = operation.falls_through();
        } else if !is_padding(&flow.code, address) {
            // A jump with no frame is a tail call or a stub as a rule, and its cases have no frame either.
            let mut switches = flow.switches.range(function_start..address).rev().map(|(_, &state)| state);
            let switch = switches.find(|&state| state != State::ENTRY);
            let is_case = |flow: &mut Flow, belief| switch.is_some_and(|state| flow.enter(address, state, belief));
            if is_case(flow, Belief::IfConfirmed) {
                continue;
            }
            if may_be_functions && flow.enter(address, State::ENTRY, Belief::Assumed) {
                function_start = address;
            } else if !(may_be_functions && is_case(flow, Belief::Assumed)) {
                is_unknown = operation.falls_through();
            }
        }
    }
}

fn rules_of(flow: &Flow, wanted: Range<u64>, otherwise: impl Fn(u64) -> Rule) -> Rules {
    let mut rules = Rules::new();
    for address in (wanted.start - wanted.start % INSTRUCTION_BYTES..wanted.end).step_by(INSTRUCTION_BYTES as usize) {
        let rule = flow.rule_at(address).unwrap_or_else(|| otherwise(address));
        if rules.last().is_none_or(|last| last.1 != rule) {
            rules.push((address.max(wanted.start), rule));
        }
    }
    rules
}

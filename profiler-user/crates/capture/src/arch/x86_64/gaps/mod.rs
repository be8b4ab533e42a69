//! Rules for code that has no CFI, worked out from its instructions.
//!
//! The depth of the stack is carried forward from the start of each function. Code that no path reaches is a
//! function that is not called from nearby, or a case of a `switch`: each is assumed in turn, and the depth at
//! its `ret`s decides. Symbols are not needed. Where nothing fits, the frame pointer is the guess.

mod code;
mod flow;
mod idioms;
mod state;
#[cfg(test)]
mod tests;

use std::ops::Range;

use spent_ebpf::arch::Rule;

pub use self::code::{Code, ends_block};
use self::flow::{Evidence, Flow};
use self::state::State;
pub use self::state::writes;
use crate::unwind::page::{Rules, overlay};

/// How much code is read on each side of a page, to find the ends of the functions that cross into it.
pub const MARGIN: u64 = 32 << 10;
/// The most that lies between two functions that are aligned as compilers do by default.
pub const USUAL_PADDING: u64 = 15;

/// The rules for `wanted`, which lies in `code`. Padding gets none.
pub fn rules(mut code: Code, wanted: Range<u64>, entry_point: u64) -> Rules {
    if code.skip_padding(code.start) >= wanted.end {
        return Rules::new();
    }
    let mut flow = Flow::new(code);
    let first_function = flow.landmarks.call_targets.range(..=wanted.start).next_back();
    let relevant = first_function.copied().unwrap_or(flow.code.start)..wanted.end;
    follow_functions(&mut flow, relevant.clone(), entry_point);
    follow_the_rest(&mut flow, relevant);

    let mut rules = Rules::new();
    let mut address = wanted.start;
    while address < wanted.end {
        let (end, rule) = match flow.visit_at(address) {
            Some(visit) => (visit.end(), Some(visit.rule())),
            None => match flow.code.at(address) {
                Some(padding) if code::is_padding(&padding) && flow.visit_at(padding.next_ip() - 1).is_none() => {
                    (padding.next_ip(), rules.is_empty().then_some(Rule::FRAME_POINTER))
                }
                _ => (address + 1, Some(Rule::FRAME_POINTER)),
            },
        };
        let is_new = |rule: &Rule| rules.last().is_none_or(|last| last.1 != *rule);
        rules.extend(rule.filter(is_new).map(|rule| (address, rule)));
        address = end;
    }
    let overrides = idioms::overrides(&flow.code).into_iter();
    overlay(rules, overrides.map(|(addresses, rule)| (addresses.clone(), vec![(addresses.start, rule)])), wanted)
}

/// Whether a path from the start of a function leads to this address, and finds the frame as the rule does.
pub fn confirms(function: Code, address: u64, rule: Rule) -> bool {
    rule_in_function(function, address).is_some_and(|found| found.has_same_cfa(rule))
}

fn rule_in_function(function: Code, address: u64) -> Option<Rule> {
    let start = function.start;
    let mut flow = Flow::new(function);
    flow.attempt(start, State::ENTRY)?;
    flow.keep();
    if flow.visit_at(address).is_none() && !flow.switches.is_empty() {
        follow_the_rest(&mut flow, start..address + 1);
    }
    flow.visit_at(address).map(|visit| visit.state.rule())
}

fn follow_functions(flow: &mut Flow, addresses: Range<u64>, entry_point: u64) {
    let binders = flow.landmarks.lazy_binders.iter().map(|&address| (address, State::at_depth(8)));
    let functions = flow.landmarks.call_targets.range(addresses).map(|&address| (address, State::ENTRY));
    let starts: Vec<_> = [(entry_point, State::Outermost)].into_iter().chain(binders).chain(functions).collect();
    for (address, state) in starts {
        if flow.visit_at(address).is_none() && flow.attempt(address, state).is_some() {
            flow.keep();
        }
    }
}

fn follow_the_rest(flow: &mut Flow, addresses: Range<u64>) {
    let mut address = addresses.start;
    let mut in_unknown_block = false;
    while let Some(instruction) = flow.code.at(address).filter(|_| address < addresses.end) {
        if let Some(visit) = flow.visit_at(address) {
            (address, in_unknown_block) = (visit.end(), false);
        } else if code::is_padding(&instruction) {
            (address, in_unknown_block) = (instruction.next_ip(), false);
        } else if flow.code.bytes_from(address).starts_with(&[0]) {
            address += 1;
        } else if in_unknown_block || !follow_fragment(flow, address) {
            (address, in_unknown_block) = (instruction.next_ip(), !ends_block(&instruction));
        }
    }
}

/// Keeps the most credible account of code that nothing is known to reach, if there is one.
fn follow_fragment(flow: &mut Flow, address: u64) -> bool {
    let before = flow.switches.range(..address).rev().take(2);
    let mut states = vec![State::ENTRY];
    states.extend(before.chain(flow.switches.range(address..).take(1)).map(|(_, switch)| switch.state));
    states.dedup();
    let enclosing = flow.switches.range(..address).next_back().filter(|(jump, switch)| {
        address < switch.end && flow.landmarks.call_targets.range(**jump..address).next().is_none()
    });
    let enclosing = enclosing.map(|(_, switch)| switch.state);
    let mut best: Option<(u8, State)> = None;
    for state in states {
        let credit = match flow.attempt(address, state) {
            Some(Evidence { confirmed: true, breaks_abi: false, .. }) => {
                flow.keep();
                return true;
            }
            Some(Evidence { confirmed: true, .. }) => 3,
            None | Some(Evidence { breaks_abi: true, .. } | Evidence { misaligns_call: true, .. }) => continue,
            Some(_) if enclosing == Some(state) => 2,
            // The cold part of a distant function jumps back to it, and is not aligned as a function is.
            Some(Evidence { escapes, .. }) if state == State::ENTRY && (!escapes || address.is_multiple_of(16)) => 1,
            Some(_) => continue,
        };
        best = best.filter(|best| best.0 >= credit).or(Some((credit, state)));
    }
    flow.discard();
    let is_found = best.is_some_and(|(_, state)| flow.attempt(address, state).is_some());
    if best.is_some_and(|(credit, _)| credit == 1) {
        flow.mark_assumed();
    }
    flow.keep();
    is_found
}

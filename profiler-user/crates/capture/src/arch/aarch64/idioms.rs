//! The few instruction sequences whose rule neither CFI nor the flow of the stack pointer can tell.

use std::ops::Range;

use spent_ebpf::arch::Rule;

use super::decode::{Code, INSTRUCTION_BYTES, Operation};
use crate::unwind::page::Rules;

const SVC: u32 = 0xd400_0001;
/// `mov x8, #139`
const LOAD_SIGRETURN: u32 = 0xd280_1168;
/// `mov x8, #220` and `mov x8, #435`
const LOAD_CLONE: [u32; 2] = [0xd280_1b88, 0xd280_3668];
/// `cmp x0, #0`, and Go's `cmp x0, xzr`
const TEST_RESULT: [u32; 2] = [0xf100_001f, 0xeb1f_001f];
/// The most instructions between the two halves of such a sequence.
const REACH: u64 = 8;

fn following(address: u64) -> impl Iterator<Item = u64> {
    (1..=REACH).map(move |count| address.wrapping_add(count * INSTRUCTION_BYTES))
}

/// If a thread is started by the system call at this address: the code that both threads run, and where the new
/// one goes on. `fork` and `vfork` make the same call, but do not branch on its result at once.
pub fn thread_start(code: &Code, address: u64) -> Option<(Range<u64>, u64)> {
    let next = address.checked_add(INSTRUCTION_BYTES).filter(|_| code.word_at(address) == Some(SVC))?;
    let earlier = (1..=REACH).filter_map(|count| code.word_at(address.checked_sub(count * INSTRUCTION_BYTES)?));
    earlier.into_iter().find(|word| LOAD_CLONE.contains(word))?;
    let branch_at = if TEST_RESULT.contains(&code.word_at(next)?) { next + INSTRUCTION_BYTES } else { next };
    let Operation::Branch(child) = code.at(branch_at)? else { return None };
    following(branch_at).find(|&at| code.at(at) == Some(Operation::Return))?;
    Some((next..branch_at + INSTRUCTION_BYTES, child))
}

/// `rule_at` is what holds without them.
pub fn overrides(code: Code, rule_at: impl Fn(u64) -> Option<Rule>) -> Vec<(Range<u64>, Rules)> {
    let calls = code.operations().filter(|(_, operation)| *operation == Operation::SystemCall);
    let found = calls.filter_map(|(address, _)| {
        let before = address.checked_sub(INSTRUCTION_BYTES)?;
        if code.word_at(before) == Some(LOAD_SIGRETURN) {
            // A handler returns to the first instruction, and a return address is looked up by the byte before it.
            // During the call itself, the pc is past the end, unless another function starts there.
            let after = address + INSTRUCTION_BYTES;
            let end = after + u64::from(rule_at(after).is_none_or(Rule::is_guess));
            return Some((before.saturating_sub(1)..end, Rule::SIGNAL));
        }
        let (shared, _) = thread_start(&code, address).filter(|_| rule_at(address) == Some(Rule::LEAF))?;
        Some((shared, Rule::CLONE))
    });
    found.map(|(addresses, rule)| (addresses.clone(), vec![(addresses.start, rule)])).collect()
}

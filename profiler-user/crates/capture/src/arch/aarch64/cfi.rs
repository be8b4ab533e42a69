//! Turns DWARF's call frame information into the compact rules that the kernel can follow.

use std::ops::Range;

use gimli::{AArch64, CfaRule, RegisterRule};
use spent_ebpf::arch::{Rule, Saved};
use spent_symbols::binary::{Binary, Cfi, CfiEntry};

use super::decode::Code;
use super::{gaps, idioms};
use crate::arch::dwarf::{self, Row};
use crate::unwind::page::{Rules, overlay, rule_at};

/// The wrapper of a system call is no longer.
const MAX_WRAPPER_BYTES: u64 = 128;
/// A longer function keeps its CFI as it is.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;

/// The rules of one entry, as far as they touch `wanted`.
pub fn rules(binary: &Binary, cfi: &Cfi, entry: &CfiEntry, wanted: Range<u64>) -> Rules {
    let length = entry.end() - entry.start;
    if length > MAX_FUNCTION_BYTES {
        return dwarf::rules(cfi, entry, wanted, compact);
    }
    let mut rules = dwarf::rules(cfi, entry, entry.start..entry.end(), compact);
    // `_start` has a `nop` or a `bti` before its CFI says that it is outermost, and every process faults there.
    if matches!(rules[..], [(_, Rule::LEAF), (second, Rule::OUTERMOST), ..] if second - entry.start <= 8) {
        rules[0].1 = Rule::OUTERMOST;
    }
    let wanted = wanted.start.max(entry.start)..wanted.end.min(entry.end());
    let lacks_epilogues = lacks_epilogues(&rules);
    if lacks_epilogues || length <= MAX_WRAPPER_BYTES {
        let bytes = binary.read_at_address(entry.start, length).unwrap_or_default();
        let (code, by_cfi) = (Code::new(entry.start, &bytes), |address| rule_at(&rules, address));
        let overrides = idioms::overrides(code, |address| Some(by_cfi(address)));
        let exact = lacks_epilogues.then(|| gaps::rules_of_function(code, wanted.clone(), by_cfi)).flatten();
        rules = overlay(exact.unwrap_or(rules), overrides, wanted.clone());
    }
    let first = rules.partition_point(|rule| rule.0 <= wanted.start).saturating_sub(1);
    rules.split_off(first)
}

/// Before version 15, LLVM's CFI is exact only at calls: it describes the prologue as a whole, and no epilogue.
fn lacks_epilogues(rules: &Rules) -> bool {
    let mut in_frame = rules.iter().skip_while(|(_, rule)| *rule == Rule::LEAF).peekable();
    in_frame.peek().is_some() && in_frame.all(|(_, rule)| rule.is_plain() && *rule != Rule::LEAF)
}

fn compact(row: &Row) -> Rule {
    if row.register(row.return_address) == Some(RegisterRule::Undefined) {
        return Rule::OUTERMOST;
    }
    if row.is_signal || row.return_address != AArch64::X30 || row.register(AArch64::SP).is_some() {
        return Rule::COMPLEX;
    }
    let below_cfa = |register| match row.register(register) {
        None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(None),
        Some(RegisterRule::Offset(offset @ ..0)) => offset.checked_neg().map(Some),
        _ => None,
    };
    let (Some(lr), Some(fp)) = (below_cfa(AArch64::X30), below_cfa(AArch64::X29)) else { return Rule::COMPLEX };
    match *row.cfa() {
        CfaRule::RegisterAndOffset { register: AArch64::SP, offset } => Rule::from_sp(offset, Saved { lr, fp }),
        CfaRule::RegisterAndOffset { register: AArch64::X29, offset } => Rule::from_fp(offset, Saved { lr, fp }),
        _ => Rule::COMPLEX,
    }
}

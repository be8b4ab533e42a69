//! Turns DWARF's call frame information into the compact rules that the kernel can follow.

use std::ops::Range;

use gimli::{CfaRule, Encoding, Expression, Format, LittleEndian, Operation, RegisterRule, X86_64};
use spent_ebpf::arch::{Indirect, Rule};
use spent_symbols::binary::{Binary, Cfi, CfiEntry};

use crate::arch::dwarf::{self, Bytes, Row};
use crate::unwind::page::Rules;

/// `rsp + 8 + ((rip & 15) >= 11) << 3`
const PLT_CFA: &[u8] = b"\x77\x08\x80\x00\x3f\x1a\x3b\x2a\x33\x24\x22";
/// `*(rsp + 160)`, the interrupted stack pointer in a signal frame.
const SIGNAL_CFA: &[u8] = b"\x77\xa0\x01\x06";
/// `rbp + 0`
const AT_FP: &[u8] = b"\x76\x00";

/// The rules of one entry, as far as they touch `wanted`.
pub fn rules(_: &Binary, cfi: &Cfi, entry: &CfiEntry, wanted: Range<u64>) -> Rules {
    dwarf::rules(cfi, entry, wanted, compact)
}

fn compact(row: &Row) -> Rule {
    let bytes = |expression: &gimli::UnwindExpression<usize>| row.bytes(expression);
    match (row.register(row.return_address), row.cfa()) {
        (Some(RegisterRule::Undefined), _) => return Rule::OUTERMOST,
        (_, CfaRule::Expression(cfa)) if row.is_signal && bytes(cfa) == SIGNAL_CFA => return Rule::SIGNAL,
        // OCaml marks its switches of stack as signal frames, to get debuggers past them.
        (Some(RegisterRule::Offset(-8)), _) if row.register(X86_64::RSP).is_none() => {}
        _ => return Rule::COMPLEX,
    }
    let below_cfa = |register| match row.register(register) {
        None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(0),
        Some(RegisterRule::Offset(offset @ ..0)) => offset.checked_neg(),
        _ => None,
    };
    let rule = match (row.cfa(), below_cfa(X86_64::RBP)) {
        (&CfaRule::RegisterAndOffset { register, offset }, Some(fp)) => match register {
            X86_64::RSP => Rule::from_sp(offset, fp),
            X86_64::RBP => Rule::from_fp(offset, fp),
            X86_64::RBX => Rule::from_register(register.0, offset, fp),
            _ => Rule::COMPLEX,
        },
        (CfaRule::Expression(cfa), Some(0)) if bytes(cfa) == PLT_CFA => return Rule::PLT,
        (CfaRule::Expression(cfa), Some(fp)) => {
            indirect(bytes(cfa)).map_or(Rule::COMPLEX, |cfa| Rule::indirect(cfa, fp))
        }
        (CfaRule::Expression(cfa), None) => match (bytes(cfa), row.register(X86_64::RBP)) {
            // `*(rbp - n)`, where the one byte of -n is a signed LEB128.
            (&[0x76, offset @ 0x40..0x80, 0x06], Some(RegisterRule::Expression(fp))) if bytes(&fp) == AT_FP => {
                Rule::realigned(0x80 - i64::from(offset))
            }
            _ => Rule::COMPLEX,
        },
        _ => Rule::COMPLEX,
    };
    rule.with_bx(below_cfa(X86_64::RBX))
}

/// An expression that loads the CFA through one pointer or two, as OCaml's and OpenSSL's assembly has.
fn indirect(expression: &[u8]) -> Option<Indirect> {
    use Operation::{Deref, PlusConstant, RegisterOffset};
    let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
    let mut operations = Expression(Bytes::new(expression, LittleEndian)).operations(encoding);
    let RegisterOffset { register: base @ (X86_64::RSP | X86_64::RBX), offset, .. } = operations.next().ok()?? else {
        return None;
    };
    // What is added before each load, and after the last.
    let mut offsets = vec![offset];
    while let Some(operation) = operations.next().ok()? {
        match operation {
            Deref { size: 8, space: false, .. } if offsets.len() < 3 => offsets.push(0),
            PlusConstant { value } => *offsets.last_mut()? = offsets.last()?.checked_add_unsigned(value)?,
            _ => return None,
        }
    }
    let from_bx = base == X86_64::RBX;
    match offsets[..] {
        [first, last] => Some(Indirect { from_bx, first, second: None, last }),
        [first, second, last] => Some(Indirect { from_bx, first, second: Some(second), last }),
        _ => None,
    }
}

//! The unwind step, on stacks that the tests lay out themselves.

#![cfg(target_arch = "x86_64")]

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spent_ebpf::arch::{Cursor, Indirect, Rule, Step, step};

/// Makes a call as a compiler would for this style of frame, and returns the callee's rule.
fn call(memory: &mut HashMap<u64, u64>, cursor: &mut Cursor, style: u8, words: u64) -> Rule {
    let cfa = cursor.sp;
    memory.insert(cfa - 8, cursor.pc);
    memory.insert(cfa - 16, cursor.fp);
    let size = 16 + words * 8;
    cursor.pc += 0x100;
    cursor.sp = cfa - size;
    match style {
        0 => Rule::from_sp(size as i64, 0),
        1 => {
            cursor.fp = 0xdead;
            Rule::from_sp(size as i64, 16)
        }
        2 | 3 => {
            cursor.fp = cfa - 16;
            if style == 2 { Rule::from_fp(16, 16) } else { Rule::FRAME_POINTER }
        }
        _ => {
            let fp = (cfa - 64) & !63;
            memory.insert(fp, cursor.fp);
            memory.insert(fp - 8, cfa);
            (cursor.fp, cursor.sp) = (fp, fp - size);
            Rule::realigned(8)
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn stepping_undoes_any_chain_of_calls(calls in prop::collection::vec((0..5u8, 0..5000u64), 1..40)) {
        let mut memory = HashMap::new();
        let mut cursor = Cursor { pc: 0x1000, sp: 1 << 40, pc_is_return_address: 1, ..Cursor::default() };
        let mut frames = Vec::new();
        for (style, words) in calls {
            frames.push((cursor, call(&mut memory, &mut cursor, style, words)));
        }
        for (caller, rule) in frames.into_iter().rev() {
            prop_assert_eq!(step(&mut cursor, rule, |address| memory.get(&address).copied()), Step::Caller);
            prop_assert_eq!(cursor, caller);
        }
    }

    #[test]
    fn any_rule_moves_the_stack_pointer_or_nothing(bits: u32, kind in 0..16u32, words: [u64; 4], seed: u64) {
        let rule: Rule = bytemuck::cast(bits & !15 | kind);
        let before = Cursor { pc: words[0], sp: words[1] & !7, fp: words[2] & !7, ..Cursor::default() };
        let mut cursor = before;
        match step(&mut cursor, rule, |address| (address ^ seed > words[3] / 4).then_some(address ^ seed)) {
            Step::Caller => prop_assert!(cursor.sp != before.sp || rule == Rule::SIGNAL),
            _ => prop_assert_eq!(cursor, before),
        }
    }
}

#[test]
fn a_signal_frame_restores_the_interrupted_registers_exactly() {
    let mut cursor = Cursor { pc: 1, sp: 0x9000, fp: 2, pc_is_return_address: 1, ..Cursor::default() };
    let memory = HashMap::from([(0x9078, 0x111), (0x90a0, 0x2000), (0x90a8, 0x333)]);
    assert_eq!(step(&mut cursor, Rule::SIGNAL, |address| memory.get(&address).copied()), Step::Caller);
    assert_eq!((cursor.fp, cursor.sp, cursor.address(), cursor.bx_at), (0x111, 0x2000, 0x333, 0x9080));
}

#[test]
fn a_plt_stub_is_one_word_deeper_after_its_push() {
    for (pc, caller_sp) in [(0x1020, 0x9008), (0x1026, 0x9008), (0x102b, 0x9010)] {
        let mut cursor = Cursor { pc, sp: 0x9000, ..Cursor::default() };
        assert_eq!(step(&mut cursor, Rule::PLT, Some), Step::Caller);
        assert_eq!((cursor.sp, cursor.pc), (caller_sp, caller_sp - 8));
    }
}

#[test]
fn a_rule_that_does_not_fit_is_left_to_user_space() {
    for rule in [Rule::from_sp(12, 0), Rule::from_sp(8 << 20, 0), Rule::from_fp(-8, 0), Rule::from_sp(16, 4096)] {
        assert_eq!(rule, Rule::COMPLEX);
    }
}

#[test]
fn a_return_address_of_zero_is_never_outermost_by_itself() {
    let start = Cursor { pc: 1, sp: 0x9000, fp: 0x9010, ..Cursor::default() };
    let outcome = |rule| step(&mut start.clone(), rule, |_| Some(0));
    assert_eq!(outcome(Rule::from_sp(16, 0)), Step::NoReturnAddress);
    for rule in [Rule::LEAF, Rule::from_sp(16, 0).assumed(), Rule::FRAME_POINTER] {
        assert_eq!(outcome(rule), Step::Implausible);
    }
}

#[test]
fn a_frame_that_is_found_by_rbx_uses_the_value_that_its_callee_saved() {
    let memory = HashMap::from([(0x9000, 0x5000), (0x9008, 0x111), (0x5008, 0x222)]);
    let read = |address| memory.get(&address).copied();
    for (bx, outcome) in [(Some(16), Step::Caller), (None, Step::NeedsRegisters)] {
        let mut cursor = Cursor { sp: 0x9000, bx_at: Cursor::BX_IS_HERE, bx: 7, ..Cursor::default() };
        assert_eq!(step(&mut cursor, Rule::from_sp(16, 0).with_bx(bx), read), Step::Caller);
        assert_eq!(step(&mut cursor, Rule::from_register(3, 16, 0), read), outcome);
        assert_eq!(cursor.pc, if bx.is_some() { 0x222 } else { 0x111 });
    }
}

#[test]
fn a_cfa_is_found_through_one_pointer_or_two() {
    let memory = HashMap::from([(0x9038, 0x4000), (0x4000, 0x2000), (0x4008, 0x111), (0x2008, 0x222)]);
    for (second, caller) in [(None, (0x4010, 0x111)), (Some(0), (0x2010, 0x222))] {
        let mut cursor = Cursor { sp: 0x9000, ..Cursor::default() };
        let rule = Rule::indirect(Indirect { from_bx: false, first: 56, second, last: 16 }, 0);
        assert_eq!(step(&mut cursor, rule, |address| memory.get(&address).copied()), Step::Caller);
        assert_eq!((cursor.sp, cursor.pc), caller);
    }
}

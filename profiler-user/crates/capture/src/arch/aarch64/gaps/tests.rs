//! The compiler's own CFI is the answer: the analysis gets the same code without it.

use std::fs::File;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spent_ebpf::arch::{self, Cursor, Rule, Saved, Step};
use spent_symbols::binary::Binary;
use spent_sys::files::Root;

use super::{Code, MARGIN, is_padding, rules, rules_of_function};
use crate::arch::cfi;
use crate::unwind::page::rule_at;

const RET: u32 = 0xd65f_03c0;
const CALL_FAR: u32 = 0x9400_1000;

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn each_rule(words: &[u32]) -> Vec<Rule> {
    let found = rules(Code::new(0, &bytes(words)), 0..4 * words.len() as u64, u64::MAX);
    (0..words.len() as u64).map(|index| rule_at(&found, 4 * index)).collect()
}

/// Whether two rules find the same frame. Around a save or a restore, the return address is in both of its places.
fn agree(rules: [Rule; 2]) -> bool {
    const BASE: u64 = 1 << 32;
    let found = rules.map(|rule| {
        let mut cursor = Cursor { pc: 4, sp: BASE, fp: BASE, lr: 8, address_mask: u64::MAX, ..Cursor::default() };
        let is_found = arch::step(&mut cursor, rule, Some) == Step::Caller;
        is_found.then(|| (cursor.sp, (cursor.pc != 8).then(|| cursor.sp - cursor.pc)))
    });
    let [Some((cfa, slot)), Some((other_cfa, other_slot))] = found else { return false };
    let have_same_base = rules[0].is_from_sp() == rules[1].is_from_sp();
    if have_same_base {
        cfa == other_cfa && slot.zip(other_slot).is_none_or(|(a, b)| a == b)
    } else {
        slot == other_slot
    }
}

#[test]
fn the_rules_for_the_c_library_agree_with_its_cfi() {
    let mut paths = spent_sys::procfs::own_mappings().into_iter().map(|range| range.path);
    let path = paths.find(|path| path.to_string_lossy().contains("/libc.so")).unwrap();
    let binary = Binary::new(File::open(&path).unwrap(), path, Root::own().unwrap()).unwrap();
    let text = binary.section(".text").unwrap();
    let whole = Code::new(text.address, &text.data);
    let (mut all, mut right, mut wrong) = (0.0, 0.0, 0.0);
    for start in whole.addresses().step_by(1 << 16) {
        let wanted = start..(start + (1 << 14)).min(whole.addresses().end);
        let nearby = start.saturating_sub(MARGIN).max(text.address)..(wanted.end + MARGIN).min(whole.addresses().end);
        let code = &text.data[(nearby.start - text.address) as usize..(nearby.end - text.address) as usize];
        let found = rules(Code::new(nearby.start, code), wanted.clone(), 0);
        for entry in binary.cfi().entries_in(wanted.clone()) {
            let stated = cfi::rules(&binary, binary.cfi(), entry, wanted.clone());
            for address in (entry.start.max(wanted.start)..entry.end().min(wanted.end)).step_by(4) {
                let (stated, found) = (rule_at(&stated, address), rule_at(&found, address));
                if stated.is_plain() && !is_padding(&whole, address) {
                    let is_right = agree([found, stated]);
                    all += 1.0;
                    right += f64::from(is_right && !found.is_guess());
                    wrong += f64::from(!is_right && !found.is_guess());
                }
            }
        }
    }
    println!("of {all} instructions, {right} have the right rule and {wrong} a wrong one");
    // The rest are guesses, which are checked when they are used: landing pads, and cases of a distant `switch`.
    // CFI is sometimes an instruction late, and that counts as wrong here.
    assert!(right / all > 0.97 && wrong / all < 0.001);
}

#[test]
fn a_signal_trampoline_covers_the_byte_before_it() {
    let code = bytes(&[RET, 0xd503_201f, 0xd280_1168, 0xd400_0001]);
    let found = rules(Code::new(0, &code), 0..16, u64::MAX);
    assert_eq!([0, 7, 8, 12].map(|at| rule_at(&found, at)), [Rule::LEAF, Rule::SIGNAL, Rule::SIGNAL, Rule::SIGNAL]);
}

#[test]
fn the_stubs_after_a_plts_header_have_no_frame() {
    // adrp x16; ldr x17, [x16]; add x16, x16; br x17. The header first has: stp x16, x30, [sp, #-16]!
    let stub = [0xf000_00f0, 0xf940_0e11, 0x9100_6210, 0xd61f_0220];
    let found = each_rule(&[&[0xa9bf_7bf0][..], &stub, &stub, &stub].concat());
    assert_eq!(found[5..], [Rule::LEAF.assumed(); 8]);
}

#[test]
fn a_new_thread_has_no_caller() {
    // mov x8, #220; svc #0; cbz x0, child; ret; child: ldp x1, x0, [sp], #16; blr x1; brk #0
    let found = each_rule(&[0xd280_1b88, 0xd400_0001, 0xb400_0040, RET, 0xa8c1_03e1, 0xd63f_0020, 0xd420_0000]);
    assert_eq!(found[1..6], [Rule::LEAF, Rule::CLONE, Rule::LEAF, Rule::OUTERMOST, Rule::OUTERMOST]);
}

#[test]
fn threads_that_start_threads_without_end_do_not_overflow_the_stack() {
    let nested = [0xd280_1b88, 0xd400_0001, 0xb400_0040, RET, 0xd63f_0020].repeat(4000);
    assert_eq!(each_rule(&nested)[..3], [Rule::LEAF, Rule::LEAF, Rule::CLONE]);
}

#[test]
fn a_function_after_a_call_that_never_returns_has_its_own_frame() {
    // str x30, [sp, #-16]!; bl; and then: sub sp, sp, #32; add sp, sp, #32; ret
    let found = each_rule(&[0xf81f_0ffe, CALL_FAR, 0xd100_83ff, 0x9100_83ff, RET]);
    assert_eq!(found[1], Rule::from_sp(16, Saved { lr: Some(16), fp: None }));
    assert_eq!(found[2..], [Rule::LEAF, Rule::from_sp(32, Saved::default()), Rule::LEAF]);
}

#[test]
fn cfi_that_is_exact_only_at_calls_gets_its_prologue_and_epilogue() {
    // sub sp, sp, #32; str x30, [sp, #16]; bl; ldr x30, [sp, #16]; add sp, sp, #32; ret
    let code = bytes(&[0xd100_83ff, 0xf900_0bfe, CALL_FAR, 0xf940_0bfe, 0x9100_83ff, RET]);
    let (body, unsaved) = (Rule::from_sp(32, Saved { lr: Some(16), fp: None }), Rule::from_sp(32, Saved::default()));
    let found = rules_of_function(Code::new(0, &code), 0..24, |at| if at < 8 { Rule::LEAF } else { body });
    assert_eq!(found.unwrap(), [(0, Rule::LEAF), (4, unsaved), (8, body), (16, unsaved), (20, Rule::LEAF)]);
    assert_eq!(rules_of_function(Code::new(0, &code), 0..24, |_| Rule::FRAMED), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_give_rules_in_order(words in prop::collection::vec(any::<u32>(), 0..200), start in 0..64u64) {
        let found = rules(Code::new(start, &bytes(&words)), start..start + 4 * words.len() as u64, start);
        prop_assert!(found.is_sorted_by_key(|rule| rule.0));
    }
}

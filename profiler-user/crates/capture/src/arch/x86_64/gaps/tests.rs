//! The compiler's own CFI is the answer: the analysis gets the same code without it.

use std::fs::File;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spent_ebpf::arch::{self, Cursor, Rule, Step};
use spent_symbols::binary::Binary;
use spent_sys::files::Root;

use super::code::is_padding;
use super::{Code, MARGIN, rules};
use crate::arch::cfi;
use crate::unwind::page::Rules;

fn rule_at(rules: &Rules, address: u64) -> Rule {
    rules[..rules.partition_point(|rule| rule.0 <= address)].last().map_or(Rule::FRAME_POINTER, |rule| rule.1)
}

/// Where a rule finds the return address.
fn cfa(rule: Rule) -> Option<u64> {
    let mut cursor = Cursor { pc: 1, sp: 1 << 32, fp: (1 << 32) + (1 << 19), ..Cursor::default() };
    (arch::step(&mut cursor, rule, Some) == Step::Caller).then_some(cursor.sp)
}

/// The shares of a file's instructions whose rule is right, and is wrong without being marked as a guess.
fn agreement(path: &str, pages: usize) -> (f64, f64) {
    let binary = Binary::new(File::open(path).unwrap(), path.into(), Root::own().unwrap()).unwrap();
    let text = binary.section(".text").unwrap();
    let mut whole = Code::new(text.address, &text.data);
    let (mut all, mut right, mut wrong) = (0.0, 0.0, 0.0);
    for start in whole.addresses().step_by(1 << 14).take(pages) {
        let (wanted, first) = (start..start + (1 << 14), start.saturating_sub(MARGIN).max(text.address));
        let bytes = whole.bytes_from(first);
        let bytes = &bytes[..bytes.len().min((wanted.end + MARGIN - first) as usize)];
        let found = rules(Code::new(first, bytes), wanted.clone(), 0);
        for entry in binary.cfi().entries_in(wanted.clone()) {
            let stated = cfi::rules(&binary, binary.cfi(), entry, wanted.clone());
            let mut address = entry.start;
            while let Some(instruction) = whole.at(address).filter(|_| address < entry.end()) {
                let (found, stated) = (rule_at(&found, address), rule_at(&stated, address));
                if wanted.contains(&address) && !is_padding(&instruction) && cfa(stated).is_some() {
                    all += 1.0;
                    right += f64::from(cfa(found) == cfa(stated));
                    wrong += f64::from(cfa(found) != cfa(stated) && found != Rule::FRAME_POINTER);
                }
                address = instruction.next_ip();
            }
        }
    }
    (right / all, wrong / all)
}

#[test]
fn the_analysis_agrees_with_the_cfi_of_the_c_library() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let libc = maps.split_whitespace().find(|word| word.contains("/libc.so")).unwrap();
    let (right, wrong) = agreement(libc, 64);
    assert!(right > 0.97 && wrong < 0.01, "{right} of the rules are right, and {wrong} are wrong");
}

#[test]
fn a_plt_without_cfi_counts_the_words_that_it_pushes() {
    let header = b"\xff\x35\x02\x10\0\0\xff\x25\x04\x10\0\0\x0f\x1f\x40\0";
    let stub = b"\xff\x25\x02\x10\0\0\x68\0\0\0\0\xe9\xe0\xff\xff\xff";
    let found = rules(Code::new(0x1000, &[*header, *stub].concat()), 0x1000..0x1020, 0);
    for (address, cfa) in [(0x1000, 16), (0x1006, 24), (0x1010, 8), (0x1016, 8), (0x101b, 16)] {
        assert!(rule_at(&found, address).has_same_cfa(Rule::from_sp(cfa, 0)), "at {address:x}");
    }
}

#[test]
fn a_function_is_not_taken_for_the_rest_of_one_that_ends_in_a_call() {
    // push rbx; call abort; then push rbp; pop rbp; ret
    let found = rules(Code::new(0x1000, b"\x53\xe8\0\0\x01\0\x55\x5d\xc3"), 0x1000..0x1009, 0);
    let after_push = Rule::from_sp(16, 0).with_bx(Some(16)).assumed();
    let expected = [Rule::LEAF.assumed(), after_push, Rule::LEAF, Rule::from_sp(16, 16), Rule::LEAF];
    assert_eq!([0x1000, 0x1005, 0x1006, 0x1007, 0x1008].map(|address| rule_at(&found, address)), expected);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_bytes_give_ordered_rules_within_the_range(
        bytes in prop::collection::vec(
            prop_oneof![any::<u8>(), prop::sample::select(&b"\0\0\0\x55\x5d\xc3\xe8\xeb\x74\x48\x83\xec\x90\x0f\x05"[..])],
            1..600,
        ),
        start in prop::sample::select(&[0, 0x1000, u64::MAX - 600][..]),
    ) {
        let wanted = start..start + bytes.len() as u64;
        let found = rules(Code::new(start, &bytes), wanted.clone(), start + 1);
        prop_assert!(found.is_sorted_by_key(|rule| rule.0) && found.iter().all(|rule| wanted.contains(&rule.0)));
    }
}

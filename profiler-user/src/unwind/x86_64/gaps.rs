//! Rules for code that has no CFI.

use std::ops::Range;

use spent_ebpf::arch::Rule;

use crate::binary::Binary;
use crate::unwind::page::Rules;

pub struct Gaps;

impl Gaps {
    pub fn of(_: &Binary) -> Self {
        Self
    }

    /// `addresses` lies within one page, and may be only a part of the gap.
    pub fn rules(&mut self, binary: &Binary, addresses: Range<u64>) -> Rules {
        // glibc ends the CFI of `clone` just before the system call.
        if binary.read_at_address(addresses.start, 5).is_some_and(|code| code == b"\x0f\x05\x48\x85\xc0") {
            return vec![(addresses.start, Rule::LEAF), (addresses.start + 2, Rule::CLONE)];
        }
        // The dynamic loader's entry has none.
        let entry = binary.entry_address();
        let mut rules = vec![(addresses.start, Rule::FRAME_POINTER)];
        if addresses.contains(&entry) {
            rules.push((entry, Rule::OUTERMOST));
            rules.extend(Some((entry + 64, Rule::FRAME_POINTER)).filter(|rule| rule.0 < addresses.end));
        }
        rules
    }
}

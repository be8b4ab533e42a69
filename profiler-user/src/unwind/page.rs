//! Compiles one page of a binary's table, from whatever says how to unwind each part of its code.

use std::ops::Range;

use spent_ebpf::arch::Rule;
use spent_ebpf::tables::{PAGE_SHIFT, Row};

use super::x86_64::{cfi, gaps};
use crate::binary::Binary;

/// Rules by link-time address, in rising order. Each holds up to the next.
pub type Rules = Vec<(u64, Rule)>;

/// What compiling a page needs, and is worth keeping from one page of a binary to the next.
pub struct Sources {
    gaps: gaps::Gaps,
}

impl Sources {
    pub fn of(binary: &Binary) -> Self {
        Self { gaps: gaps::Gaps::of(binary) }
    }
}

/// The first row starts where the page does, and there is at most one row for each byte.
pub fn compile_page(binary: &Binary, sources: &mut Sources, page: u32) -> Vec<Row> {
    let page = u64::from(page) << PAGE_SHIFT..(u64::from(page) + 1) << PAGE_SHIFT;
    let mut rows = vec![Row { offset: page.start as u32, rule: Rule::FRAME_POINTER }];
    for (segment, segment_address) in binary.code_segments() {
        let offsets = segment.start.max(page.start)..segment.end.min(page.end);
        let start = segment_address.saturating_add(offsets.start - segment.start);
        let Some(end) = start.checked_add(offsets.end.saturating_sub(offsets.start)).filter(|&end| end > start) else {
            continue;
        };
        for (address, rule) in rules(binary, sources, start..end).into_iter().filter(|rule| rule.0 < end) {
            add(&mut rows, Row { offset: (offsets.start + address.saturating_sub(start)) as u32, rule });
        }
    }
    rows
}

fn rules(binary: &Binary, sources: &mut Sources, addresses: Range<u64>) -> Rules {
    let mut rules = Rules::new();
    let mut covered = addresses.start;
    for entry in binary.cfi().entries_in(addresses.clone()) {
        if covered < entry.start {
            rules.extend(sources.gaps.rules(binary, covered..entry.start));
        }
        rules.extend(cfi::rules(binary.cfi(), entry, addresses.clone()));
        covered = entry.end();
    }
    if covered < addresses.end {
        rules.extend(sources.gaps.rules(binary, covered..addresses.end));
    }
    rules
}

fn add(rows: &mut Vec<Row>, row: Row) {
    match rows.last() {
        Some(last) if row.offset < last.offset => return,
        Some(last) if row.offset == last.offset => drop(rows.pop()),
        _ => {}
    }
    if rows.last().is_none_or(|last| last.rule != row.rule) {
        rows.push(row);
    }
}

//! Compiles one page of a binary's table, from whatever says how to unwind each part of its code.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::OnceLock;

use spent_ebpf::arch::Rule;
use spent_ebpf::tables::{PAGE_SHIFT, Row};
use spent_symbols::binary::{Binary, Cfi, DebugSearch, GoTable, Wanted, catch_panic};

use super::go;
use crate::arch::cfi;
use crate::arch::gaps::{self, Code, MARGIN, USUAL_PADDING};

/// Go's runtime comes first in a program, and has about 2,000 functions in 30 pages.
pub const MAX_GO_RUNTIME_FUNCTIONS: usize = 8192;
const MAX_URGENT_PAGES: usize = 64;

/// Rules by link-time address, in rising order. Each holds up to the next.
pub type Rules = Vec<(u64, Rule)>;

/// The rule that holds at an address.
pub fn rule_at(rules: &Rules, address: u64) -> Rule {
    rules[..rules.partition_point(|rule| rule.0 <= address)].last().map_or(Rule::COMPLEX, |rule| rule.1)
}

/// What compiling a page needs, and is worth keeping from one page of a binary to the next.
pub struct Sources {
    go: Option<GoTable>,
    search: DebugSearch,
    /// The CFI with that of the debug file, which is looked for when code turns up that has none.
    fuller_cfi: OnceLock<Option<Cfi>>,
    /// Code that runs on another stack than its callers. A copy holds one stack, so only the kernel can walk both.
    pub(super) urgent_pages: Vec<u32>,
}

impl Sources {
    pub fn of(binary: &Binary, search: &DebugSearch) -> Self {
        let go = catch_panic(|| GoTable::of(binary)).flatten();
        let functions = go.iter().flat_map(|table| table.functions_in(0..u64::MAX)).take(MAX_GO_RUNTIME_FUNCTIONS);
        let in_runtime = functions.filter(|function| go::is_runtime(function.name()));
        let offsets = in_runtime.filter_map(|function| binary.offset_of(function.start));
        let pages = BTreeSet::from_iter(offsets.map(|offset| (offset.0 >> PAGE_SHIFT) as u32));
        let urgent_pages = pages.into_iter().take(MAX_URGENT_PAGES).collect();
        Self { go, search: search.clone(), fuller_cfi: OnceLock::new(), urgent_pages }
    }

    pub fn is_go(&self, address: u64) -> bool {
        self.go.as_ref().is_some_and(|table| table.function_at(address).is_some())
    }

    /// The CFI that the pages so far were compiled from.
    pub fn cfi<'a>(&'a self, binary: &'a Binary) -> &'a Cfi {
        self.fuller_cfi.get().and_then(Option::as_ref).unwrap_or_else(|| binary.cfi())
    }

    /// `strip` moves `.debug_frame` to the debug file. A download would hold up the capture, so none is made.
    fn add_cfi_of_debug_file(&self, binary: &Binary) {
        self.fuller_cfi.get_or_init(|| {
            if binary.has_section(".debug_frame") || self.go.is_some() {
                return None;
            }
            let debug_frame = self.search.local_debug_file(&Wanted::from(binary))?.section(".debug_frame")?;
            Some(Cfi::with_debug_frame(binary, Some(debug_frame)))
        });
    }
}

/// The first row starts where the page does, and there is at most one row for each byte.
pub fn compile_page(binary: &Binary, sources: &Sources, page: u32) -> Vec<Row> {
    let page = u64::from(page) << PAGE_SHIFT..(u64::from(page) + 1) << PAGE_SHIFT;
    let mut rows = vec![Row { offset: page.start as u32, rule: Rule::FRAME_POINTER }];
    for (segment, segment_address) in binary.code_segments() {
        let offsets = segment.start.max(page.start)..segment.end.min(page.end);
        let start = segment_address.saturating_add(offsets.start - segment.start);
        let Some(end) = start.checked_add(offsets.end.saturating_sub(offsets.start)).filter(|&end| end > start) else {
            continue;
        };
        let rules = catch_panic(|| rules(binary, sources, segment_address, start..end));
        let rules = rules.unwrap_or_else(|| vec![(start, Rule::COMPLEX)]);
        for (address, rule) in rules.into_iter().filter(|rule| rule.0 < end) {
            add(&mut rows, Row { offset: (offsets.start + address.saturating_sub(start)) as u32, rule });
        }
    }
    rows
}

fn rules(binary: &Binary, sources: &Sources, segment_start: u64, wanted: Range<u64>) -> Rules {
    let go = sources.go.as_ref().map_or(Vec::new(), |table| go::rules(binary, table, wanted.clone()));
    // Most pages of a Go program hold nothing else, but for the padding between functions.
    let functions = sources.go.iter().flat_map(|table| table.functions_in(wanted.clone())).take(go.len() + 1);
    let is_all_go = sources.is_go(wanted.start) && sources.is_go(wanted.end - 1) && functions.count() <= go.len();
    let others = if is_all_go { Rules::new() } else { native_rules(binary, sources, segment_start, wanted.clone()) };
    overlay(others, go, wanted)
}

/// The stretches of `nearby` that have no CFI, as far as they touch `wanted`.
fn gaps_in(cfi: &Cfi, nearby: &Range<u64>, wanted: &Range<u64>) -> Vec<Range<u64>> {
    let entries = cfi.entries_in(nearby.clone());
    let starts = [nearby.start].into_iter().chain(entries.iter().map(|entry| entry.end()));
    let gaps = starts.zip(entries.iter().map(|entry| entry.start).chain([nearby.end])).map(|(start, end)| start..end);
    gaps.filter(|gap| gap.start.max(wanted.start) < gap.end.min(wanted.end)).collect()
}

fn native_rules(binary: &Binary, sources: &Sources, segment_start: u64, wanted: Range<u64>) -> Rules {
    let nearby = wanted.start.saturating_sub(MARGIN).max(segment_start)..wanted.end.saturating_add(MARGIN);
    if gaps_in(sources.cfi(binary), &nearby, &wanted).iter().any(|gap| gap.end - gap.start > USUAL_PADDING) {
        sources.add_cfi_of_debug_file(binary);
    }
    let cfi = sources.cfi(binary);
    let gaps = gaps_in(cfi, &nearby, &wanted);

    let mut rules = Rules::new();
    if let (Some(first), Some(last)) = (gaps.first(), gaps.last()) {
        let bytes = binary.read_at_address(first.start, last.end - first.start).unwrap_or_default();
        for gap in &gaps {
            let at = |address: u64| ((address - first.start) as usize).min(bytes.len());
            let code = Code::new(gap.start, &bytes[at(gap.start)..at(gap.end)]);
            let part = gap.start.max(wanted.start)..gap.end.min(wanted.end);
            rules.extend(gaps::rules(code, part, binary.entry_address()));
        }
    }
    for entry in cfi.entries_in(wanted.clone()) {
        rules.extend(cfi::rules(binary, cfi, entry, wanted.clone()));
    }
    rules.sort_by_key(|rule| rule.0);
    rules
}

/// Replaces the rules in each range by those given with it, as far as they lie in `wanted`.
pub fn overlay(below: Rules, above: impl IntoIterator<Item = (Range<u64>, Rules)>, wanted: Range<u64>) -> Rules {
    let mut rules = Rules::new();
    let mut done = 0;
    for (range, replacements) in above {
        if range.end <= wanted.start || range.start >= wanted.end {
            continue;
        }
        let before = below.partition_point(|rule| rule.0 < range.start).max(done);
        rules.extend(&below[done..before]);
        rules.truncate(rules.partition_point(|rule| rule.0 < range.start));
        let within = replacements.into_iter().filter(|rule| rule.0 < range.end.min(wanted.end));
        rules.extend(within.map(|(address, rule)| (address.max(wanted.start), rule)));
        done = below.partition_point(|rule| rule.0 <= range.end).max(done);
        rules.extend(below[..done].last().filter(|_| range.end < wanted.end).map(|rule| (range.end, rule.1)));
    }
    rules.extend(&below[done..]);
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

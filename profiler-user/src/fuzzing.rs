//! What the targets in fuzz/ call: each parser of untrusted bytes, and enough use of its result to reach its faults.
//!
//! Each returns how much it found, so that a test can tell that well-formed input gets all the way through.

use std::hint::black_box;
use std::io;

use spent_analysis::export::{folded, jsonl};
use spent_analysis::profile::{Recordings, Source};
use spent_analysis::query::{self, Select, Split};
use spent_analysis::view::info;
use spent_analysis::view::report::{Layout, screen};
use spent_capture::unwind;
use spent_ebpf::tables::{MAX_PAGES, PAGE_SHIFT};
use spent_symbols::binary::{Binary, GoTable};
use spent_symbols::{self as symbols, CodeMap};

pub fn recording(bytes: &[u8]) -> Option<usize> {
    let recordings = Recordings::new(vec![Source::memory("input", bytes).ok()?]).ok()?;
    let selection = query::run(&recordings, &Select::default(), Split { cpus: true, ..Split::default() }).ok()?;
    let out = &mut io::sink();
    black_box(info::json(&selection));
    info::text(&selection, out).ok()?;
    screen::write(&selection, &Layout::default(), out).ok()?;
    folded::write(&selection, out).ok()?;
    jsonl::write(&selection, out).ok()?;
    Some(selection.rows.len())
}

/// Takes an ELF file.
pub fn cfi(bytes: &[u8]) -> Option<usize> {
    let binary = Binary::from_bytes(bytes, "input".into()).ok()?;
    let sources = unwind::Sources::of(&binary, &Default::default());
    let pages = binary.code_segments().flat_map(|(offsets, _)| offsets.start >> PAGE_SHIFT..=offsets.end >> PAGE_SHIFT);
    let pages = pages.take(8).filter(|page| *page < MAX_PAGES.into());
    let tables = pages.map(|page| unwind::compile_page(&binary, &sources, page as u32));
    // The kernel's binary search relies on the order.
    Some(tables.inspect(|rows| assert!(rows.is_sorted_by(|a, b| a.offset < b.offset))).map(|rows| rows.len()).sum())
}

pub fn perf_map(bytes: &[u8]) -> usize {
    look_up(&symbols::parse_perf_map(bytes))
}

pub fn jitdump(bytes: &[u8]) -> usize {
    look_up(&symbols::parse_jitdump(bytes))
}

fn look_up(code: &CodeMap) -> usize {
    let addresses = (0..u64::BITS).map(|bit| 1 << bit).chain([0, u64::MAX]);
    addresses.flat_map(|address| [0, 1 << 40, u64::MAX].map(|time| code.at(address, time))).flatten().count()
}

pub fn gopclntab(bytes: &[u8]) -> Option<usize> {
    let table = GoTable::parse(bytes.to_vec())?;
    // The inline trees are in another section of a real binary; here the input stands in for it.
    let read = |address: u64, length: u64| {
        Some(bytes[address as usize % bytes.len()..].iter().copied().take(length as usize).collect())
    };
    let functions = table.functions_in(0..u64::MAX).take(64).inspect(|function| {
        black_box((function.name(), function.is_top_frame(), function.switches_stacks()));
        let last = function.stack_depths().last().map_or(function.start, |(addresses, _)| addresses.start);
        black_box((table.function_at(last).is_some(), function.locations(last, read)));
    });
    Some(functions.count())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_real_binary_gets_through_the_cfi_target() {
        assert!(super::cfi(&std::fs::read("/bin/sh").unwrap()).unwrap() > 100);
    }

    #[test]
    fn a_line_of_a_perf_map_is_found() {
        assert!(super::perf_map(b"1000 80 main\n") > 0);
    }
}

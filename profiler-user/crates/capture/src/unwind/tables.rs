//! The pages compiled so far, shared by all processes that map a file.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use spent_ebpf::arch::Rule;
use spent_ebpf::tables::{PAGE_SHIFT, Row};
use spent_recording::FileOffset;
use spent_symbols::binary::{Binary, Cfi, CfiEntry, DebugSearch};

use super::{Sources, compile_page};
use crate::arch::calls;
use crate::arch::gaps::{self, Code};
use crate::process::MappedFile;

/// Past this, all pages are dropped, and compiled again as they are needed.
const MAX_ROWS: usize = 1 << 21;
/// No more of one function is read to check its CFI or its jumps.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;

struct FileTable {
    file: Weak<MappedFile>,
    sources: Sources,
    pages: FxHashMap<u32, Vec<Row>>,
    /// By offset, the answers of [`Tables::is_certain`].
    certain: FxHashMap<u64, bool>,
}

#[derive(Default)]
pub struct Tables {
    files: FxHashMap<u32, FileTable>,
    pub search: DebugSearch,
}

impl Tables {
    /// `None` for a file that cannot be read as the code that was mapped.
    pub fn page(&mut self, file: &Arc<MappedFile>, page: u32) -> Option<&[Row]> {
        let binary = file.binary.as_ref().filter(|binary| binary.is_elf())?;
        let table = self.files.entry(file.id).or_insert_with(|| FileTable {
            file: Arc::downgrade(file),
            sources: Sources::of(binary, &self.search),
            certain: FxHashMap::default(),
            pages: FxHashMap::default(),
        });
        if !table.pages.contains_key(&page) && binary.is_overwritten() {
            return None;
        }
        Some(table.pages.entry(page).or_insert_with(|| compile_page(binary, &mut table.sources, page)))
    }

    /// The pages that the kernel should have before any stack needs them, of a file that has been used.
    pub fn urgent_pages(&self, file: &MappedFile) -> &[u32] {
        self.files.get(&file.id).map_or(&[], |table| &table.sources.urgent_pages)
    }

    pub fn rule(&mut self, file: &Arc<MappedFile>, offset: u64) -> Option<Rule> {
        let offset = u32::try_from(offset).ok()?;
        let rows = self.page(file, offset >> PAGE_SHIFT)?;
        Some(rows[rows.partition_point(|row| row.offset <= offset) - 1].rule)
    }

    /// The CFI that covers an offset, and the offset's link-time address.
    pub fn cfi_at<'a>(&'a self, file: &'a MappedFile, offset: u64) -> Option<(&'a Cfi, &'a CfiEntry, u64)> {
        let binary = file.binary.as_ref()?;
        let sources = self.files.get(&file.id).map(|table| &table.sources);
        // Go's DWARF knows nothing of its switches of stack.
        let address =
            binary.address_of(FileOffset(offset)).filter(|&at| sources.is_none_or(|sources| !sources.is_go(at)))?;
        let cfi = sources.map_or_else(|| binary.cfi(), |sources| sources.cfi(binary));
        Some((cfi, cfi.entry_at(address)?, address))
    }

    /// Whether the rule at an offset surely finds the slot of the return address. Hand-written CFI may not,
    /// so the function's own instructions have to agree with it.
    pub fn is_certain(&mut self, file: &Arc<MappedFile>, offset: u64) -> bool {
        let Some(rule) = self.rule(file, offset).filter(|rule| rule.is_plain()) else { return false };
        if let Some(&known) = self.files.get(&file.id).and_then(|table| table.certain.get(&offset)) {
            return known;
        }
        let is_certain =
            self.cfi_at(file, offset).zip(file.binary.as_ref()).is_none_or(|((_, entry, address), binary)| {
                gaps::rule_in_function(Code::new(entry.start, &code_of(binary, entry)), address)
                    .is_some_and(|found| found.has_same_cfa(rule))
            });
        self.files.entry(file.id).and_modify(|table| _ = table.certain.insert(offset, is_certain));
        is_certain
    }

    /// Whether a function with CFI starts at the offset, and never jumps to other code.
    pub fn is_closed_function(&self, file: &MappedFile, offset: u64) -> bool {
        self.cfi_at(file, offset).zip(file.binary.as_ref()).is_some_and(|((_, entry, address), binary)| {
            entry.start == address && !calls::jumps_out(Code::new(entry.start, &code_of(binary, entry)))
        })
    }

    /// Drops the tables of files that are closed.
    pub fn tidy(&mut self) {
        self.files.retain(|_, table| table.file.strong_count() > 0);
        if self.files.values().flat_map(|table| table.pages.values()).map(Vec::len).sum::<usize>() > MAX_ROWS {
            self.files.clear();
        }
    }
}

fn code_of(binary: &Binary, function: &CfiEntry) -> Vec<u8> {
    let length = (function.end() - function.start).min(MAX_FUNCTION_BYTES);
    binary.read_at_address(function.start, length).unwrap_or_default()
}

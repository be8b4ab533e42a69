//! The pages compiled so far, shared by all processes that map a file.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use spent_ebpf::arch::Rule;
use spent_ebpf::tables::{PAGE_SHIFT, Row};

use super::{Sources, compile_page};
use crate::process::MappedFile;

/// Past this, all pages are dropped, and compiled again as they are needed.
const MAX_ROWS: usize = 1 << 21;

struct FileTable {
    file: Weak<MappedFile>,
    sources: Sources,
    pages: FxHashMap<u32, Vec<Row>>,
}

#[derive(Default)]
pub struct Tables {
    files: FxHashMap<u32, FileTable>,
}

impl Tables {
    /// `None` for a file that cannot be read as the code that was mapped.
    pub fn page(&mut self, file: &Arc<MappedFile>, page: u32) -> Option<&[Row]> {
        let binary = file.binary.as_ref().filter(|binary| binary.is_elf())?;
        let table = self.files.entry(file.id).or_insert_with(|| FileTable {
            file: Arc::downgrade(file),
            sources: Sources::of(binary),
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

    /// Drops the tables of files that are closed.
    pub fn tidy(&mut self) {
        self.files.retain(|_, table| table.file.strong_count() > 0);
        if self.files.values().flat_map(|table| table.pages.values()).map(Vec::len).sum::<usize>() > MAX_ROWS {
            self.files.clear();
        }
    }
}

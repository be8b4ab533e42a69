//! The pages compiled so far, shared by all processes that map a file.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use rustc_hash::FxHashMap;
use spent_ebpf::arch::Rule;
use spent_ebpf::tables::{PAGE_SHIFT, Row};
use spent_recording::FileOffset;
use spent_symbols::binary::{Binary, Cfi, CfiEntry, DebugSearch};

use super::{Sources, compile_page};
use crate::arch::calls;
use crate::arch::gaps::{self, Code};
use crate::lock;
use crate::process::{FileId, MappedFile};

/// Past this, all pages are dropped, and compiled again as they are needed.
const MAX_ROWS: usize = 1 << 21;
/// No more of one function is read to check its CFI or its jumps.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;

/// No lock is held while a file is read, so a slow file holds up only the walks that need it.
pub struct Tables {
    files: Mutex<FxHashMap<FileId, Arc<FileTable>>>,
    search: DebugSearch,
}

struct FileTable {
    file: Weak<MappedFile>,
    sources: OnceLock<Sources>,
    pages: Mutex<FxHashMap<u32, Arc<[Row]>>>,
    /// The answers of [`Tables::is_certain`].
    certain: Mutex<FxHashMap<FileOffset, bool>>,
}

/// `None` past the 4 GiB that a table covers.
pub fn page_of(offset: FileOffset) -> Option<u32> {
    Some(u32::try_from(offset.0).ok()? >> PAGE_SHIFT)
}

impl Tables {
    pub fn new(search: DebugSearch) -> Self {
        Self { files: Mutex::default(), search }
    }

    fn table(&self, file: &Arc<MappedFile>) -> Arc<FileTable> {
        let new = || FileTable {
            file: Arc::downgrade(file),
            sources: OnceLock::new(),
            pages: Mutex::default(),
            certain: Mutex::default(),
        };
        lock(&self.files).entry(file.id).or_insert_with(|| Arc::new(new())).clone()
    }

    /// `None` for a file that cannot be read as the code that was mapped.
    pub fn page(&self, file: &Arc<MappedFile>, page: u32) -> Option<Arc<[Row]>> {
        let table = self.table(file);
        if let Some(rows) = lock(&table.pages).get(&page) {
            return Some(rows.clone());
        }
        let rows: Arc<[Row]> = self.compile(file, page)?.into();
        lock(&table.pages).insert(page, rows.clone());
        Some(rows)
    }

    /// As [`Tables::page`], for a page that is not worth keeping.
    pub fn compile(&self, file: &Arc<MappedFile>, page: u32) -> Option<Vec<Row>> {
        let binary = file.binary.as_ref().filter(|binary| binary.is_elf() && !binary.is_overwritten())?;
        Some(compile_page(binary, self.table(file).sources.get_or_init(|| Sources::of(binary, &self.search)), page))
    }

    /// The pages that the kernel should have before any stack needs them, of a file that has been used.
    pub fn urgent_pages(&self, file: &Arc<MappedFile>) -> Vec<u32> {
        self.table(file).sources.get().map(|sources| sources.urgent_pages.clone()).unwrap_or_default()
    }

    pub fn rule(&self, file: &Arc<MappedFile>, offset: FileOffset) -> Option<Rule> {
        let rows = self.page(file, page_of(offset)?)?;
        Some(rows[rows.partition_point(|row| u64::from(row.offset) <= offset.0) - 1].rule)
    }

    /// Calls `use_it` with the CFI that covers an offset, if any does, and with the offset's link-time address.
    pub fn with_cfi<T>(
        &self,
        file: &Arc<MappedFile>,
        offset: FileOffset,
        use_it: impl FnOnce(&Binary, &Cfi, &CfiEntry, u64) -> T,
    ) -> Option<T> {
        let (binary, table) = (file.binary.as_ref()?, self.table(file));
        let sources = table.sources.get();
        // Go's DWARF knows nothing of its switches of stack.
        let address = binary.address_of(offset).filter(|&at| sources.is_none_or(|sources| !sources.is_go(at)))?;
        let cfi = sources.map_or_else(|| binary.cfi(), |sources| sources.cfi(binary));
        Some(use_it(binary, cfi, cfi.entry_at(address)?, address))
    }

    /// Whether the rule at an offset surely finds the slot of the return address. Hand-written CFI may not,
    /// so the function's own instructions have to agree with it.
    pub fn is_certain(&self, file: &Arc<MappedFile>, offset: FileOffset) -> bool {
        let Some(rule) = self.rule(file, offset).filter(|rule| rule.is_plain()) else { return false };
        let table = self.table(file);
        if let Some(&known) = lock(&table.certain).get(&offset) {
            return known;
        }
        let agrees = self.with_cfi(file, offset, |binary, _, entry, address| {
            gaps::confirms(Code::new(entry.start, &code_of(binary, entry)), address, rule)
        });
        *lock(&table.certain).entry(offset).or_insert(agrees.unwrap_or(true))
    }

    /// Whether a function with CFI starts at the offset, and never jumps to other code.
    pub fn is_closed_function(&self, file: &Arc<MappedFile>, offset: FileOffset) -> bool {
        let is_closed = self.with_cfi(file, offset, |binary, _, entry, address| {
            entry.start == address && !calls::jumps_out(Code::new(entry.start, &code_of(binary, entry)))
        });
        is_closed == Some(true)
    }

    /// Drops the tables of files that are closed.
    pub fn tidy(&self) {
        let mut files = lock(&self.files);
        files.retain(|_, table| table.file.strong_count() > 0);
        let rows_in = |table: &Arc<FileTable>| lock(&table.pages).values().map(|rows| rows.len()).sum::<usize>();
        if files.values().map(rows_in).sum::<usize>() > MAX_ROWS {
            files.clear();
        }
    }
}

fn code_of(binary: &Binary, function: &CfiEntry) -> Vec<u8> {
    let length = (function.end() - function.start).min(MAX_FUNCTION_BYTES);
    binary.read_at_address(function.start, length).unwrap_or_default()
}

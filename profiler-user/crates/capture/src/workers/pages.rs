//! Gives the kernel the pages of unwind tables that its walks lacked.
//!
//! A compiler runs thousands of pages of code on a stack that is larger than the kernel's copy, so each first
//! visit to a page would cost a whole stack. Such a file has its whole table loaded.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;
use spent_ebpf::tables::PageKey;
use spent_recording::FileOffset;

use super::KernelMaps;
use crate::lock;
use crate::process::{FileId, MappedFile};
use crate::unwind::{Tables, page_of};

/// So many stacks that are truncated for want of a page show that a file is worth loading whole.
const ENOUGH_TRUNCATIONS: u32 = 3;

#[derive(PartialEq)]
pub enum Page {
    WasLoaded,
    WasMissing,
    Unreadable,
}

pub struct Pages {
    kernel: Arc<dyn KernelMaps>,
    truncations: Mutex<FxHashMap<FileId, (Weak<MappedFile>, u32)>>,
    is_stopped: AtomicBool,
}

impl Pages {
    pub fn new(kernel: Arc<dyn KernelMaps>) -> Self {
        Self { kernel, truncations: Mutex::default(), is_stopped: AtomicBool::new(false) }
    }

    pub fn load(&self, file: &Arc<MappedFile>, page: u32, tables: &Tables) -> Page {
        let key = PageKey { file: file.id.0, page };
        if self.kernel.has_page(key) {
            return Page::WasLoaded;
        }
        let Some(rows) = tables.page(file, page) else { return Page::Unreadable };
        self.kernel.add_page(key, &rows);
        Page::WasMissing
    }

    /// Returns true once for each file, when it becomes worth loading whole.
    pub fn count_truncation(&self, file: &Arc<MappedFile>) -> bool {
        let mut truncations = lock(&self.truncations);
        let (_, count) = truncations.entry(file.id).or_insert_with(|| (Arc::downgrade(file), 0));
        *count += 1;
        *count == ENOUGH_TRUNCATIONS
    }

    pub fn load_whole_table(&self, file: &Arc<MappedFile>, tables: &Tables) {
        let page_at = |offset: u64| page_of(FileOffset(offset.min(u32::MAX.into()))).unwrap_or_default();
        let segments = file.binary.iter().flat_map(|binary| binary.code_segments());
        let pages = segments.flat_map(|(offsets, _)| page_at(offsets.start)..=page_at(offsets.end));
        for page in pages.take_while(|_| !self.is_stopped.load(Relaxed)) {
            let key = PageKey { file: file.id.0, page };
            if !self.kernel.has_page(key) {
                let Some(rows) = tables.compile(file, page) else { return };
                self.kernel.add_page(key, &rows);
            }
        }
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    pub fn tidy(&self) {
        lock(&self.truncations).retain(|_, (file, _)| file.strong_count() > 0);
    }
}

//! Loads the whole table of a file whose pages keep turning up missing.
//!
//! A compiler runs thousands of pages of code on a stack that is larger than the kernel's copy, so
//! each first visit to a page would cost a whole stack.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use spent_ebpf::tables::{PAGE_SHIFT, PageKey};
use spent_symbols::binary::DebugSearch;

use crate::bpf::KernelTables;
use crate::process::MappedFile;
use crate::unwind::{Sources, compile_page};

/// So many stacks cut for want of a page show that a file is worth loading whole.
const ENOUGH_CUTS: u32 = 3;
/// The rings are drained between two slices of this work.
const SLICE: Duration = Duration::from_millis(12);

struct Job {
    file: Arc<MappedFile>,
    sources: Sources,
    pages: Range<u32>,
}

#[derive(Default)]
pub struct Prefetch {
    cuts: FxHashMap<u32, (Weak<MappedFile>, u32)>,
    jobs: VecDeque<Job>,
}

impl Prefetch {
    pub fn page_was_missing(&mut self, file: &Arc<MappedFile>, stack_was_cut: bool, search: &DebugSearch) {
        let Some(binary) = file.binary.as_ref().filter(|_| stack_was_cut) else { return };
        let (_, cuts) = self.cuts.entry(file.id).or_insert_with(|| (Arc::downgrade(file), 0));
        *cuts += 1;
        if *cuts == ENOUGH_CUTS {
            let page = |offset: u64| (offset.min(u32::MAX.into()) >> PAGE_SHIFT) as u32;
            self.jobs.extend(binary.code_segments().map(|(offsets, _)| Job {
                file: file.clone(),
                sources: Sources::of(binary, search),
                pages: page(offsets.start)..page(offsets.end) + 1,
            }));
        }
    }

    /// Returns whether there is more to load.
    pub fn load_some(&mut self, kernel: &mut KernelTables) -> bool {
        let start = Instant::now();
        while let Some(job) = self.jobs.front_mut().filter(|_| start.elapsed() < SLICE) {
            let binary = job.file.binary.as_ref().filter(|binary| !binary.is_overwritten());
            let Some((binary, page)) = binary.zip(job.pages.next()) else {
                self.jobs.pop_front();
                continue;
            };
            let key = PageKey { file: job.file.id, page };
            if !kernel.has_page(key) {
                kernel.add_page(key, &compile_page(binary, &mut job.sources, page));
            }
        }
        !self.jobs.is_empty()
    }

    pub fn tidy(&mut self) {
        self.cuts.retain(|_, (file, _)| file.strong_count() > 0);
    }
}

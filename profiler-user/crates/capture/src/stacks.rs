//! Turns a record into a whole user stack, and gives the kernel what it lacked to do that itself.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use spent_ebpf::arch::{RED_ZONE, Rule};
use spent_ebpf::records::{ending, kind};
use spent_ebpf::tables::{PAGE_SHIFT, PageKey};
use spent_recording::Cut;
use spent_symbols::binary::DebugSearch;

use super::prefetch::Prefetch;
use super::published::Published;
use crate::bpf::{KernelTables, Record};
use crate::process::{Code, Mapping, Process, ProcessKey};
use crate::unwind::{CopiedStack, GENERATED, LiveStack, Tables, Text, Walker};

/// A JIT compiler reuses addresses, so what its code showed is forgotten after so many flushes.
const FLUSHES_PER_REREADING: u32 = 30;

#[derive(Clone, Default)]
pub struct UserStack {
    /// Leaf first.
    pub addresses: Vec<u64>,
    pub cut: Option<Cut>,
}

#[derive(Default)]
pub struct Stacks {
    tables: Tables,
    processes: FxHashMap<ProcessKey, Published>,
    changed: FxHashSet<ProcessKey>,
    pub prefetch: Prefetch,
    max_frames: usize,
    tidyings: u32,
}

impl Stacks {
    pub fn new(max_frames: u32) -> Self {
        Self { max_frames: max_frames as usize, ..Self::default() }
    }

    /// Where to look for the debug files that hold unwind data.
    pub fn with_debug_search(mut self, search: DebugSearch) -> Self {
        self.tables.search = search;
        self
    }

    pub fn user_stack(&mut self, record: &Record, process: &Process, kernel: &mut KernelTables) -> UserStack {
        let header = record.header();
        let published = self.processes.entry(process.key).or_default();
        let mut addresses = Vec::from_iter(record.user_frames().iter().map(|frame| frame.address()));
        let stale = published.first_stale(&addresses, header.version);
        let mut walker = Walker {
            tables: &mut self.tables,
            guesses: &mut published.guesses,
            text: Text::new(process, header.task.tid, record.leaf()),
            max_frames: self.max_frames,
            root: None,
        };
        let cut = finish(record, stale, &mut walker, &mut addresses).err();
        let (stack, root) = (UserStack { addresses, cut }, walker.root);

        if published.guesses.end_walk() {
            published.follow_trust();
            self.changed.insert(process.key);
        }
        if record.unfinished().is_some() {
            // Most processes are seen once or never. A stack that outgrew its copy cannot wait, though.
            published.walks_finished += u32::from(header.kind != kind::THREAD);
            if (published.walks_finished > 1 || stack.cut == Some(Cut::CopyLimit)) && process.exit.is_none() {
                self.publish(&stack, process, header.task, kernel);
                if root.is_some_and(|root| self.processes.entry(process.key).or_default().add_root(root)) {
                    self.changed.insert(process.key);
                }
                // Until the kernel has these mappings, every sample sends a copy of the stack. Send them now.
                self.update_kernel(kernel);
            }
        }
        stack
    }

    fn publish(
        &mut self,
        stack: &UserStack,
        process: &Process,
        task: spent_ebpf::records::Task,
        kernel: &mut KernelTables,
    ) {
        let published = self.processes.entry(process.key).or_default();
        if let Some(old) = published.key.replace(task.image).filter(|&old| old != task.image) {
            kernel.remove_image(old);
            self.changed.insert(process.key);
        }
        // Go calls the vDSO on another stack, so a copy could not make up for its absence.
        let is_vdso = |mapping: &&Mapping| matches!(&mapping.code, Code::File(file) if file.is_vdso);
        let vdso = published.mappings.is_empty().then(|| process.mappings.at_or_below(u64::MAX).find(is_vdso));
        for address in stack.addresses.iter().copied().chain(vdso.flatten().map(|vdso| vdso.addresses.start)) {
            let Some(mapping) = process.mappings.find(address) else { continue };
            let is_known = published.knows(address);
            let (range, file, rule) = match &mapping.code {
                Code::File(file) if mapping.file_offset(mapping.addresses.end) <= u32::MAX.into() => {
                    let key = PageKey { file: file.id, page: (mapping.file_offset(address) >> PAGE_SHIFT) as u32 };
                    if !kernel.has_page(key) {
                        let Some(rows) = self.tables.page(file, key.page) else { continue };
                        kernel.add_page(key, rows);
                        self.prefetch.page_was_missing(file, stack.cut == Some(Cut::CopyLimit), &self.tables.search);
                    }
                    if !is_known {
                        for page in self.tables.urgent_pages(file).to_vec() {
                            let key = PageKey { file: file.id, page };
                            if let Some(rows) = self.tables.page(file, page).filter(|_| !kernel.has_page(key)) {
                                kernel.add_page(key, rows);
                            }
                        }
                    }
                    (mapping.addresses.clone(), file.id, published.guesses.kernel_rule(file.id))
                }
                Code::Generated if !is_known => match published.guesses.generated_rule(process, task.tid, address) {
                    // A JIT compiler has hundreds of small mappings, side by side.
                    Rule::FRAME_POINTER if published.guesses.has_no_trampolines() => {
                        (process.mappings.generated_run(address), GENERATED, published.guesses.kernel_rule(GENERATED))
                    }
                    Rule::FRAME_POINTER => {
                        (mapping.addresses.clone(), GENERATED, published.guesses.kernel_rule(GENERATED))
                    }
                    rule => (mapping.addresses.clone(), GENERATED, rule),
                },
                _ => continue,
            };
            if is_known {
                continue;
            }
            published.add(range, mapping.offset as u32, file, rule);
            self.changed.insert(process.key);
        }
    }

    /// Takes new code at these addresses into account.
    pub fn mapped(&mut self, process: ProcessKey, addresses: Range<u64>, replaced_code: bool, is_file: bool) {
        let published = self.processes.get_mut(&process).filter(|published| published.key.is_some());
        if published.is_some_and(|published| published.withdraw(addresses, replaced_code, is_file)) {
            self.changed.insert(process);
        }
    }

    /// Forgets the code that the process has unmapped. No later stack has it, so no walk is stale.
    pub fn unmapped(&mut self, process: &Process) {
        if self.processes.get_mut(&process.key).is_some_and(|published| published.keep_only(&process.mappings)) {
            self.changed.insert(process.key);
        }
    }

    /// Sends the mappings that changed since the last call.
    pub fn update_kernel(&mut self, kernel: &mut KernelTables) {
        for process in self.changed.drain() {
            if let Some(published @ &mut Published { key: Some(key), .. }) = self.processes.get_mut(&process) {
                published.version += 1;
                kernel.set_image(key, published.version, &published.mappings);
            }
        }
    }

    pub fn ended(&mut self, process: ProcessKey, kernel: &mut KernelTables) {
        if let Some(key) = self.processes.get_mut(&process).and_then(|published| published.key.take()) {
            kernel.remove_image(key);
        }
    }

    pub fn forget(&mut self, process: ProcessKey) {
        self.processes.remove(&process);
    }

    pub fn tidy(&mut self) {
        self.tables.tidy();
        self.prefetch.tidy();
        self.tidyings += 1;
        if self.tidyings.is_multiple_of(FLUSHES_PER_REREADING) {
            self.processes.values_mut().for_each(|published| published.guesses.forget_code());
        }
    }
}

/// Checks the kernel's part of a walk, which `addresses` holds, and adds the rest. `stale` is the first of
/// those frames whose mapping has been replaced.
fn finish(record: &Record, stale: Option<usize>, walker: &mut Walker, addresses: &mut Vec<u64>) -> Result<(), Cut> {
    let header = record.header();
    let unfinished = record.unfinished();
    if let Some((unfinished, copy)) = unfinished {
        if header.kind == kind::THREAD {
            return walker.walk(unfinished, &LiveStack::new(header.task.tid), addresses);
        }
        let is_copied_from_leaf = unfinished.leaf.sp.wrapping_sub(unfinished.copy_start) <= RED_ZONE + 8;
        if is_copied_from_leaf && !copy.is_empty() {
            let mut redone = Vec::new();
            let result = walker.walk(unfinished, &CopiedStack::new(unfinished, copy), &mut redone);
            // The kernel may have come back through another stack, which the copy lacks.
            if result != Err(Cut::CopyLimit) || redone.len() > addresses.len() || stale.is_some() {
                *addresses = redone;
                return result;
            }
        }
    }
    if let Some(stale) = stale {
        // That frame's own address is right; the step from it was not.
        addresses.truncate(stale + 1);
        return Err(Cut::ReplacedMapping);
    }
    let next = unfinished.map(|(unfinished, _)| unfinished.cursor.pc);
    walker.check(record.user_frames(), next, record.leaf(), addresses)?;
    match (unfinished, header.ending) {
        (Some((unfinished, copy)), _) => walker.resume(unfinished, &CopiedStack::new(unfinished, copy), addresses),
        (None, ending::COMPLETE) => Ok(()),
        (None, ending::NO_RETURN_ADDRESS) => walker.end_without_return_address(addresses),
        (None, ending::TOO_DEEP) => Err(Cut::TooDeep),
        (None, ending::COMPAT) => Err(Cut::Compat),
        (None, _) => Err(Cut::CopyLimit),
    }
}

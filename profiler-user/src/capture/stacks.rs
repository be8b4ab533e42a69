//! Turns a record into a whole user stack, and gives the kernel what it lacked to do that itself.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use spent_ebpf::arch::Rule;
use spent_ebpf::records::{ending, kind};
use spent_ebpf::tables::{PAGE_SHIFT, PageKey};

use super::prefetch::Prefetch;
use super::published::Published;
use crate::bpf::{KernelTables, Record};
use crate::process::{Code, Mapping, Process, ProcessKey};
use crate::recording::Cut;
use crate::unwind::{CopiedStack, LiveStack, Tables, Walker, restore_caller};

#[derive(Clone, Default)]
pub struct UserStack {
    /// Leaf first.
    pub addresses: Vec<u64>,
    pub cut: Option<Cut>,
}

pub struct Stacks {
    tables: Tables,
    processes: FxHashMap<ProcessKey, Published>,
    changed: FxHashSet<ProcessKey>,
    pub prefetch: Prefetch,
    max_frames: usize,
}

impl Stacks {
    pub fn new(max_frames: u32) -> Self {
        let (tables, processes, changed, prefetch) = Default::default();
        Self { tables, processes, changed, prefetch, max_frames: max_frames as usize }
    }

    pub fn user_stack(&mut self, record: &Record, process: &Process, kernel: &mut KernelTables) -> UserStack {
        let header = record.header();
        let mut addresses = record.user_frames().to_vec();
        let published = self.processes.entry(process.key).or_default();
        let stale = published.first_stale(&addresses, header.version);
        let redo = record.unfinished().filter(|(unfinished, copy)| {
            let copied_from_leaf =
                unfinished.leaf.sp.wrapping_sub(unfinished.copy_start) <= spent_ebpf::arch::RED_ZONE + 8;
            header.kind == kind::THREAD || copied_from_leaf && !copy.is_empty()
        });
        if let (Some(stale), None) = (stale, redo) {
            // That frame's own address is right; the step from it was not.
            addresses.truncate(stale + 1);
            return UserStack { addresses, cut: Some(Cut::ReplacedMapping) };
        }
        let is_generated =
            |address| process.mappings.find(address).is_some_and(|it| matches!(it.code, Code::Generated));
        if let Some(leaf) = record.leaf().filter(|leaf| redo.is_none() && is_generated(leaf.cursor.pc))
            && published.generated_rule(process, header.task.tid, leaf.cursor.pc) == Rule::FRAME_POINTER
            && let Err(cut) = restore_caller(leaf, &process.mappings, &mut addresses)
        {
            return UserStack { addresses, cut: Some(cut) };
        }
        let Some((unfinished, copy)) = record.unfinished() else {
            let cut = match header.ending {
                ending::COMPLETE => None,
                ending::TOO_DEEP => Some(Cut::TooDeep),
                ending::COMPAT => Some(Cut::Compat),
                _ => Some(Cut::CopyLimit),
            };
            return UserStack { addresses, cut };
        };

        let mut walker = Walker {
            tables: &mut self.tables,
            mappings: &process.mappings,
            generated: &mut |address| published.generated_rule(process, header.task.tid, address),
            leaf_code: record.leaf().map_or(&[], |leaf| &leaf.code),
            max_frames: self.max_frames,
        };
        let copy = CopiedStack::new(unfinished, copy);
        let result = if header.kind == kind::THREAD {
            walker.walk(&unfinished.leaf, &LiveStack::new(header.task.tid), &mut addresses)
        } else if redo.is_some() {
            addresses.clear();
            walker.walk(&unfinished.leaf, &copy, &mut addresses)
        } else {
            walker.resume(unfinished.cursor, &copy, &mut addresses)
        };
        let stack = UserStack { addresses, cut: result.err() };

        // Most processes are seen once or never. A stack that outgrew its copy cannot wait, though.
        published.walks_finished += u32::from(header.kind != kind::THREAD);
        if (published.walks_finished > 1 || stack.cut == Some(Cut::CopyLimit)) && process.exit.is_none() {
            self.publish(&stack, process, header.task, kernel);
            // Copies keep coming until the kernel has the mappings, so this can't wait for the round's end.
            self.update_kernel(kernel);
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
                        log_failure(kernel.add_page(key, rows));
                        self.prefetch.page_was_missing(file, stack.cut == Some(Cut::CopyLimit));
                    }
                    if !is_known {
                        for page in self.tables.urgent_pages(file).to_vec() {
                            let key = PageKey { file: file.id, page };
                            if let Some(rows) = self.tables.page(file, page).filter(|_| !kernel.has_page(key)) {
                                log_failure(kernel.add_page(key, rows));
                            }
                        }
                    }
                    (mapping.addresses.clone(), file.id, Rule::COMPLEX)
                }
                Code::Generated if !is_known => match published.generated_rule(process, task.tid, address) {
                    // A JIT compiler has hundreds of small mappings, side by side.
                    Rule::FRAME_POINTER if published.has_only_frame_pointers() => {
                        (process.mappings.generated_run(address), 0, Rule::FRAME_POINTER)
                    }
                    rule => (mapping.addresses.clone(), 0, rule),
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

    /// Sends the mappings that changed since the last call.
    pub fn update_kernel(&mut self, kernel: &mut KernelTables) {
        for process in self.changed.drain() {
            if let Some(published @ &mut Published { key: Some(key), .. }) = self.processes.get_mut(&process) {
                published.version += 1;
                log_failure(kernel.set_image(key, published.version, &published.mappings));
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
    }
}

/// With a full map, the walks are only slower: user space goes on finishing them.
pub fn log_failure(result: anyhow::Result<()>) {
    if let Err(error) = result {
        log::debug!("cannot give the kernel an unwind table: {error:#}");
    }
}

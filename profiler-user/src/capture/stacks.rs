//! Turns a record into a whole user stack, and gives the kernel what it lacked to do that itself.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use spent_ebpf::arch::Rule;
use spent_ebpf::records::{ending, kind};
use spent_ebpf::tables::{self, MAX_MAPPINGS, PAGE_SHIFT, PageKey};

use super::prefetch::Prefetch;
use crate::bpf::{KernelTables, Record};
use crate::process::{Code, Mapping, Process, ProcessKey};
use crate::recording::Cut;
use crate::unwind::{self, CopiedStack, LiveStack, Tables, Walker};

const MAX_REPLACEMENTS: usize = 64;

#[derive(Clone, Default)]
pub struct UserStack {
    /// Leaf first.
    pub addresses: Vec<u64>,
    pub cut: Option<Cut>,
}

/// What the kernel knows of one process.
#[derive(Default)]
struct Published {
    key: Option<u64>,
    version: u32,
    mappings: Vec<tables::Mapping>,
    /// Addresses that have other code now than in each version up to the one given.
    replaced: VecDeque<(Range<u64>, u32)>,
    walks_finished: u32,
    /// By the start of each mapping of generated code.
    generated_rules: FxHashMap<u64, Rule>,
}

pub struct Stacks {
    tables: Tables,
    processes: FxHashMap<ProcessKey, Published>,
    changed: FxHashSet<ProcessKey>,
    pub prefetch: Prefetch,
    max_frames: usize,
}

impl Published {
    fn generated_rule(&mut self, process: &Process, tid: u32, address: u64) -> Rule {
        let start = process.mappings.find(address).map_or(0, |mapping| mapping.addresses.start);
        *self.generated_rules.entry(start).or_insert_with(|| {
            let guess = if process.comm.starts_with("python") { Rule::ALIGNING_STUB } else { Rule::FRAME_POINTER };
            unwind::generated_code_rule(tid, address).unwrap_or(guess)
        })
    }

    /// How many of the kernel's frames come before the first that it looked up in a replaced mapping.
    fn first_stale(&self, frames: &[u64], version: u32) -> Option<usize> {
        let stale = self.replaced.iter().filter(|(_, last_version)| version <= *last_version);
        stale.filter_map(|(range, _)| frames.iter().position(|address| range.contains(address))).min()
    }
}

fn overlaps(mapping: &tables::Mapping, addresses: &Range<u64>) -> bool {
    mapping.start < addresses.end && addresses.start < mapping.start + mapping.length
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
            let is_known = published.mappings.iter().any(|known| overlaps(known, &(address..address + 1)));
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
                    Rule::FRAME_POINTER
                        if published.generated_rules.values().all(|&rule| rule == Rule::FRAME_POINTER) =>
                    {
                        (process.mappings.generated_run(address), 0, Rule::FRAME_POINTER)
                    }
                    rule => (mapping.addresses.clone(), 0, rule),
                },
                _ => continue,
            };
            if is_known {
                continue;
            }
            published.mappings.retain(|known| !overlaps(known, &range));
            if published.mappings.len() == MAX_MAPPINGS {
                published.mappings.remove(0);
            }
            let (start, length, offset) = (range.start, range.end - range.start, mapping.offset as u32);
            published.mappings.push(tables::Mapping { start, length, offset, file, rule, padding: 0 });
            self.changed.insert(process.key);
        }
    }

    /// Takes new code at these addresses into account.
    pub fn mapped(&mut self, process: ProcessKey, addresses: Range<u64>, replaced_code: bool, is_file: bool) {
        let Some(published) = self.processes.get_mut(&process).filter(|published| published.key.is_some()) else {
            return;
        };
        // A file may also land in a gap within a run of generated code.
        let is_wrong =
            |known: &tables::Mapping| overlaps(known, &addresses) && (replaced_code || is_file && known.file == 0);
        if !replaced_code && !published.mappings.iter().any(is_wrong) {
            return;
        }
        published.mappings.retain(|known| !is_wrong(known));
        published.generated_rules.retain(|start, _| !addresses.contains(start));
        published.replaced.retain(|(range, _)| *range != addresses);
        if published.replaced.len() == MAX_REPLACEMENTS {
            // The oldest entry then stands for all addresses.
            published.replaced.pop_front();
            published.replaced[0].0 = 0..u64::MAX;
        }
        published.replaced.push_back((addresses, published.version));
        self.changed.insert(process);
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

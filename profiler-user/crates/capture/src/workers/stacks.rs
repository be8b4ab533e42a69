//! Turns the kernel's walk into a whole user stack, and gives the kernel what it lacked to do that itself.

use std::sync::Arc;

use spent_ebpf::arch::Rule;
use spent_recording::{Address, Module, ModuleKind, Truncation};
use spent_symbols::module_of;

use super::Workers;
use super::jit::JitFrames;
use super::pages::Page;
use crate::process::{Backing, MappedFile, Mapping, Process};
use crate::record::{KernelWalk, StackMemory, Task};
use crate::request::{StackAnswer, StackQuestion, UnwindState, Unwound};
use crate::stack::{RawFrame, UserStack, bare_module};
use crate::unwind::{GENERATED, Published, Text, Walker, page_of};

/// A walk that is over, before its addresses are looked up.
struct Walked {
    /// Leaf first.
    addresses: Vec<u64>,
    truncation: Option<Truncation>,
}

/// One batch of a process's walks.
struct Unwinder<'a> {
    workers: &'a Workers,
    process: &'a Process,
    published: &'a mut Published,
    hot_files: Vec<Arc<MappedFile>>,
}

impl Workers {
    pub(super) fn unwind(
        &self,
        process: &Process,
        questions: Vec<StackQuestion>,
        mut state: Box<UnwindState>,
    ) -> Unwound {
        let mut unwinder = Unwinder { workers: self, process, published: &mut state.published, hot_files: Vec::new() };
        let mut jit = JitFrames::new(process, &mut state.jit_source);
        let mut stacks = Vec::new();
        for StackQuestion { task, time, walk, lock } in questions {
            let stack = walk.map(|walk| {
                let Walked { addresses, truncation } = unwinder.walk(&walk, &task);
                let frame = |address| process.frame(address).unwrap_or_else(|| jit.frame(address, time));
                UserStack {
                    frames: addresses.into_iter().map(Address).map(frame).inspect(identify_file).collect(),
                    truncation,
                }
            });
            stacks.push(StackAnswer { stack, lock_name: lock.map(|address| self.locks.name(process, address)) });
            // Until the kernel has the new mappings, every sample sends a copy of the stack. Let the core send them.
            if unwinder.published.has_changed() {
                break;
            }
        }
        Unwound { stacks, hot_files: unwinder.hot_files, state }
    }
}

fn identify_file(frame: &RawFrame) {
    let RawFrame::Native { file, .. } = frame else { return };
    let kind = if file.is_vdso { ModuleKind::Vdso } else { ModuleKind::File };
    file.module.get_or_init(|| match &file.binary {
        Some(binary) => Module { kind: kind.into(), ..module_of(binary) },
        None => bare_module(kind, &file.path.to_string_lossy()),
    });
}

impl Unwinder<'_> {
    fn walk(&mut self, walk: &KernelWalk, task: &Task) -> Walked {
        let stale = self.published.first_stale(walk);
        let mut walker = Walker {
            tables: &self.workers.tables,
            guesses: &mut self.published.guesses,
            text: Text::new(self.process, task.tid, walk.leaf.as_deref()),
            max_frames: self.workers.options.max_frames,
            root: None,
        };
        let mut addresses = Vec::from_iter(walk.addresses().map(|address| address.0));
        let truncation = walker.complete(walk, stale, &mut addresses).err();
        let (mut walked, root) = (Walked { addresses, truncation }, walker.root);
        self.published.end_walk();

        let Some((_, memory)) = &walk.rest else { return walked };
        if let &StackMemory::Live { ledger_key, arrivals } = memory
            && self.workers.kernel.arrivals(ledger_key) != Some(arrivals)
        {
            walked.addresses.truncate(1);
            return Walked { truncation: Some(Truncation::ThreadMoved), ..walked };
        }
        // Most processes are seen once or never. A stack that outgrew its copy cannot wait, though.
        self.published.copies_walked += u32::from(matches!(memory, StackMemory::Copy(_)));
        if (self.published.copies_walked > 1 || truncation == Some(Truncation::CopyLimit)) && !self.process.has_ended()
        {
            self.publish(&walked, task);
            root.into_iter().for_each(|root| self.published.add_root(root));
        }
        walked
    }

    fn publish(&mut self, walked: &Walked, task: &Task) {
        self.published.set_key(task.mappings_key);
        let mappings = &self.process.mappings;
        // Go calls the vDSO on another stack, so a copy could not make up for its absence.
        let is_vdso = |mapping: &&Mapping| mapping.file().is_some_and(|file| file.is_vdso);
        let vdso = self.published.is_empty().then(|| mappings.at_or_below(Address(u64::MAX)).find(is_vdso)).flatten();
        for address in walked.addresses.iter().copied().map(Address).chain(vdso.map(|vdso| vdso.addresses.start)) {
            match mappings.find(address) {
                Some(mapping @ Mapping { backing: Backing::File(file), .. }) => {
                    self.publish_file(mapping, file, address, walked.truncation == Some(Truncation::CopyLimit));
                }
                Some(mapping) if !self.published.knows(address) => self.publish_generated(mapping, address, task),
                _ => {}
            }
        }
    }

    fn publish_file(&mut self, mapping: &Mapping, file: &Arc<MappedFile>, address: Address, outgrew_copy: bool) {
        let Workers { pages, tables, .. } = self.workers;
        let is_within_table = page_of(mapping.file_offset(mapping.addresses.end)).is_some();
        let Some(page) = page_of(mapping.file_offset(address)).filter(|_| is_within_table) else { return };
        match pages.load(file, page, tables) {
            Page::Unreadable => return,
            Page::WasMissing if outgrew_copy && pages.count_truncation(file) => self.hot_files.push(file.clone()),
            Page::WasMissing | Page::WasLoaded => {}
        }
        if !self.published.knows(address) {
            tables.urgent_pages(file).into_iter().for_each(|page| _ = pages.load(file, page, tables));
            let rule = self.published.guesses.kernel_rule(file.id);
            self.published.add(mapping.addresses.clone(), mapping.offset, file.id, rule);
        }
    }

    fn publish_generated(&mut self, mapping: &Mapping, address: Address, task: &Task) {
        let guesses = &mut self.published.guesses;
        let (addresses, rule) = match guesses.generated_rule(self.process, task.tid, address.0) {
            // A JIT compiler has hundreds of small mappings, side by side.
            Rule::FRAME_POINTER if guesses.has_no_trampolines() => {
                (self.process.mappings.generated_run(address), guesses.kernel_rule(GENERATED))
            }
            Rule::FRAME_POINTER => (mapping.addresses.clone(), guesses.kernel_rule(GENERATED)),
            rule => (mapping.addresses.clone(), rule),
        };
        self.published.add(addresses, mapping.offset, GENERATED, rule);
    }
}

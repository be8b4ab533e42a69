//! Turns the kernel's walk into a whole user stack, and gives the kernel what it lacked to do that itself.

use std::sync::Arc;

use spent_ebpf::arch::Rule;
use spent_ebpf::runtimes::Thread;
use spent_ebpf::runtimes::jit::kind;
use spent_recording::{Address, Module, ModuleKind, Truncation};
use spent_symbols::module_of;

use super::Workers;
use super::jit::JitFrames;
use super::pages::Page;
use crate::process::{Backing, MappedFile, Mapping, Process};
use crate::record::{KernelWalk, StackMemory, Task};
use crate::request::{StackAnswer, StackQuestion, UnwindState, Unwound};
use crate::runtimes::{Chain, JitBatch, LiveProcess, merge};
use crate::stack::{RawFrame, UserStack, bare_module};
use crate::unwind::{GENERATED, Published, Text, WalkedFrame, Walker, page_of};

/// A walk that is over, before its addresses are looked up.
struct Walked {
    /// Leaf first.
    frames: Vec<WalkedFrame>,
    truncation: Option<Truncation>,
    /// For a thread that is stuck, of which the kernel took none.
    chain: Option<Chain>,
}

/// One batch of a process's walks.
struct Unwinder<'a> {
    workers: &'a Workers,
    process: &'a Process,
    published: &'a mut Published,
    hot_files: Vec<Arc<MappedFile>>,
    live: LiveProcess,
    jit: Option<JitBatch<'a>>,
}

impl Workers {
    pub(super) fn unwind(
        &self,
        process: &Process,
        questions: Vec<StackQuestion>,
        mut state: Box<UnwindState>,
    ) -> Unwound {
        let (published, hot_files, live) = (&mut state.published, Vec::new(), LiveProcess::default());
        let jit = JitBatch::new(process, &mut state.jit);
        let mut unwinder = Unwinder { workers: self, process, published, hot_files, live, jit };
        let mut generated = JitFrames::new(process, &mut state.jit_source);
        let mut stacks = Vec::new();
        for question in questions {
            let stack = question.walk.as_ref().map(|walk| unwinder.stack(walk, &question, &mut generated));
            let lock = question.lock;
            stacks.push(StackAnswer { stack, lock_name: lock.map(|address| self.locks.name(process, address)) });
            // Until the kernel has the new mappings, every sample sends a copy of the stack. Let the core send them.
            if unwinder.published.has_changed() {
                break;
            }
        }
        Unwound { stacks, hot_files: unwinder.hot_files, state }
    }
}

pub(super) fn make_ready(frame: &RawFrame, process: &Process) {
    match frame {
        RawFrame::Native { file, .. } => _ = file.module.get_or_init(|| identify(file)),
        RawFrame::Script { code, .. } => code.qualify(process),
        _ => {}
    }
}

fn identify(file: &MappedFile) -> Module {
    let kind = if file.is_vdso { ModuleKind::Vdso } else { ModuleKind::File };
    let Some(binary) = &file.binary else { return bare_module(kind, &file.path.to_string_lossy()) };
    let runtime = file.runtime.get().and_then(|found| Some(found.as_ref()?.as_ref().ok()?.runtime()));
    Module { kind: kind.into(), runtime: runtime.unwrap_or_default().into(), ..module_of(binary) }
}

impl Unwinder<'_> {
    fn stack(&mut self, walk: &KernelWalk, question: &StackQuestion, generated: &mut JitFrames) -> UserStack {
        let (process, &StackQuestion { task, time, futex, wait_start, .. }) = (self.process, question);
        if let Some(batch) = &mut self.jit {
            batch.reader.memory.threads = [process.pid().main_thread(), task.tid];
            batch.saved_words.clone_from(&walk.saved_words);
        }
        let Walked { frames: walked, truncation, chain } = self.walk(walk, &task, futex);
        let trouble = self.jit.as_ref().and_then(|batch| batch.jit.trouble().map(str::to_owned));
        let by_address =
            |address| process.frame(address).unwrap_or_else(|| generated.frame(address, time, trouble.as_deref()));
        let stack = if let Some(batch) = &mut self.jit {
            let stack = batch.stack(&walked, (time, walk.leaf.as_deref()), by_address);
            walk.collections.into_iter().for_each(|state| batch.jit.note_collections(state, time));
            let wait_object = futex.and_then(|_| batch.jit.wait_object(wait_start, &walked, &stack.frames));
            UserStack { truncation: truncation.or(stack.truncation), wait_object, ..stack }
        } else {
            let frames = walked.iter().map(|frame| Address(frame.address)).map(by_address).collect();
            let native = UserStack { frames, truncation, ..UserStack::default() };
            merge(process, chain.as_ref().or(walk.chain.as_deref()), &walked, native)
        };
        stack.all_frames().for_each(|frame| make_ready(frame, process));
        stack
    }

    fn walk(&mut self, walk: &KernelWalk, task: &Task, futex: Option<Address>) -> Walked {
        let stale = self.published.first_stale(walk);
        let mut walker = Walker {
            tables: &self.workers.tables,
            guesses: &mut self.published.guesses,
            text: Text::new(self.process, task.tid, walk.leaf.as_deref()),
            jit: self.jit.as_mut(),
            max_frames: self.workers.options.max_frames,
            root: None,
        };
        let mut frames = walk.walked_frames();
        let truncation = walker.complete(walk, stale, &mut frames).err();
        let (mut walked, root) = (Walked { frames, truncation, chain: None }, walker.root);
        self.published.end_walk();

        if let Some(address) = walk.chain.as_ref().and_then(|chain| chain.unreadable) {
            self.live.touch(task.tid, address);
        }
        let Some((start, memory)) = &walk.rest else { return walked };
        if let &StackMemory::Live { ledger_key, arrivals } = memory {
            let thread =
                Thread { pointer: start.thread_pointer, futex: futex.map_or(0, |it| it.0), ..Thread::default() };
            let max_frames = self.workers.options.max_frames as u32;
            let interpreter = self.process.interpreter.as_ref();
            walked.chain = interpreter.and_then(|it| self.live.chain(it, task.tid, &thread, max_frames));
            if self.workers.kernel.arrivals(ledger_key) != Some(arrivals) {
                walked.frames.truncate(1);
                return Walked { truncation: Some(Truncation::ThreadMoved), chain: None, ..walked };
            }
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
        let (native, runtimes): (Vec<&WalkedFrame>, _) =
            walked.frames.iter().partition(|frame| frame.note.kind == kind::NATIVE);
        let addresses = native.iter().map(|frame| Address(frame.address));
        for address in addresses.chain(vdso.map(|vdso| vdso.addresses.start)) {
            match mappings.find(address) {
                Some(mapping @ Mapping { backing: Backing::File(file), .. }) => {
                    self.publish_file(mapping, file, address, walked.truncation == Some(Truncation::CopyLimit));
                }
                Some(mapping) if !self.published.knows(address) => self.publish_generated(mapping, address, task),
                _ => {}
            }
        }
        for address in runtimes.iter().map(|frame| Address(frame.address)) {
            if !self.published.knows_as_runtimes(address)
                && let Some(code) = self.jit.as_mut().and_then(|batch| batch.code_around(address))
            {
                self.published.add_runtime(code);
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
            Rule::FRAME_POINTER if guesses.has_no_trampolines() && self.jit.is_none() => {
                (self.process.mappings.generated_run(address), guesses.kernel_rule(GENERATED))
            }
            Rule::FRAME_POINTER => (mapping.addresses.clone(), guesses.kernel_rule(GENERATED)),
            // YJIT makes its pages executable one by one.
            rule if self.process.interpreter.as_ref().is_some_and(|it| it.compiled_code_rule(mapping).is_some())
                && matches!(mapping.backing, Backing::Generated { is_shared: false }) =>
            {
                (self.process.mappings.generated_run(address), rule)
            }
            rule => (mapping.addresses.clone(), rule),
        };
        self.published.add(addresses, mapping.offset, GENERATED, rule);
    }
}

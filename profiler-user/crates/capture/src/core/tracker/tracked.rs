//! One process between two execs, as the core keeps it.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use spent_ebpf::exec::Exec;
use spent_ebpf::runtimes as kernel;
use spent_recording::{Address, MonotonicTime, Tid};

use super::context::Context;
use super::pruning::Pruning;
use crate::core::Effect;
use crate::core::reorder::Entry;
use crate::process::{Description, Life, Mapping, Process};
use crate::record::Task;
use crate::request::{ExecFacts, Scan, UnwindState};
use crate::runtimes::Interpreter;

pub struct Tracked {
    pub process: Process,
    pub threads: FxHashSet<Tid>,
    /// Its first scan has yet to be answered.
    pub is_unscanned: bool,
    /// The time of the record that described its exec.
    exec_record: Option<MonotonicTime>,
    /// With the origin of the window that it was read for.
    description: Option<(MonotonicTime, Arc<Description>)>,
    pruning: Pruning,
    /// Empty while a worker has it.
    pub(super) unwind: UnwindState,
    /// The key under which the kernel has its mappings, and their version.
    kernel_key: Option<u64>,
    kernel_version: u32,
    /// The runtime that the kernel has for it.
    kernel_interpreter: Option<Box<kernel::Interpreter>>,
    /// What a worker has read of its JIT runtime.
    pub(super) jit_layout: Option<Box<kernel::Layout>>,
    /// By the address of the interpreter's state for each.
    pub(super) interpreter_threads: FxHashMap<u64, Task>,
    pub(super) lock_names: FxHashMap<Address, Arc<str>>,
    pub(super) has_unnamed_code: bool,
    /// Up to when its goroutines have been accounted for, once they are watched.
    pub(super) looked_at: Option<MonotonicTime>,
}

impl Tracked {
    /// With a single thread.
    pub fn new(process: Process) -> Self {
        Self {
            threads: FxHashSet::from_iter([process.pid().main_thread()]),
            process,
            is_unscanned: false,
            exec_record: None,
            description: None,
            pruning: Pruning::default(),
            unwind: UnwindState::default(),
            kernel_key: None,
            kernel_version: 0,
            kernel_interpreter: None,
            jit_layout: None,
            interpreter_threads: FxHashMap::default(),
            lock_names: FxHashMap::default(),
            has_unnamed_code: false,
            looked_at: None,
        }
    }

    pub fn fork(&self, life: Arc<Life>, time: MonotonicTime) -> Self {
        let parent = &self.process;
        life.set_forked_from(&parent.life, time);
        Self::new(Process {
            life,
            parent_pid: parent.pid(),
            generation: 0,
            user: parent.inheritable_user(),
            ..parent.clone()
        })
    }

    pub fn after_exec(old: &Process, life: Arc<Life>, comm: &str) -> Self {
        Self::new(Process {
            parent_pid: old.parent_pid,
            generation: old.generation + u32::from(!old.comm.is_empty()),
            comm: comm.into(),
            user: old.inheritable_user(),
            ..Process::new(life, old.root.clone())
        })
    }

    /// Returns whether the record is new.
    pub fn note_exec_record(&mut self, exec: &Exec) -> bool {
        let time = Some(MonotonicTime(exec.header.time));
        let is_new = std::mem::replace(&mut self.exec_record, time) != time;
        self.description.take_if(|_| is_new);
        is_new
    }

    pub fn learn_of_exec(&mut self, facts: ExecFacts) {
        let process = &mut self.process;
        if let Some(root) = facts.root {
            process.root = root;
        }
        process.cgroup = facts.cgroup.or(process.cgroup.take());
        process.user = facts.user.map(Arc::new).or(process.user.take());
        process.command_line = facts.command_line.map(Arc::new).or(process.command_line.take());
    }

    pub fn learn_from_scan(&mut self, scan: Scan, context: &mut Context) {
        self.process = Process { mappings: std::mem::take(&mut self.process.mappings), ..scan.process };
        (self.threads, self.is_unscanned) = (scan.threads, false);
        scan.mappings.into_iter().for_each(|mapping| self.insert(mapping));
        if self.threads.is_empty() {
            self.end(scan.time, context);
        }
    }

    /// The one for the current window.
    pub fn description(&self, context: &Context) -> Option<Arc<Description>> {
        let (_, description) = self.description.as_ref().filter(|(window, _)| *window == context.window_origin)?;
        Some(description.clone())
    }

    pub fn last_description(&self) -> Option<Arc<Description>> {
        self.description.as_ref().map(|(_, description)| description.clone())
    }

    pub fn set_description(&mut self, description: Description, context: &Context) {
        self.description = Some((context.window_origin, Arc::new(description)));
    }

    /// A process may replace a file's code with an anonymous copy, to get huge pages.
    pub fn may_be_copy_of_file(&self, new: &Mapping) -> bool {
        let mut replaced = self.process.mappings.parts_within(new.addresses.clone());
        new.file().is_none() && replaced.any(|old| old.file().is_some())
    }

    /// An extension may bring in a second copy of a runtime, which nothing uses.
    fn add_runtime(&mut self, found: Arc<Interpreter>) {
        let Process { interpreter, go, .. } = &mut self.process;
        if found.is_go() && go.as_ref().is_none_or(|known| known.file == found.file) {
            *go = Some(found.clone());
        }
        if interpreter.as_ref().is_none_or(|known| known.file == found.file || known.is_go() && !found.is_go()) {
            *interpreter = Some(found);
        }
    }

    pub fn insert(&mut self, mapping: Mapping) {
        let (addresses, file) = (mapping.addresses.clone(), mapping.file().map(|file| file.id));
        self.process.program = self.process.program.or(file);
        Interpreter::in_mapping(&mapping).into_iter().for_each(|found| self.add_runtime(Arc::new(found)));
        self.pruning.spare(addresses.clone());
        let replaced_code = Arc::make_mut(&mut self.process.mappings).insert(mapping);
        if file.is_some() || replaced_code {
            self.lock_names.clear();
        }
        self.unwind.published.withdraw(addresses, replaced_code, file.is_some(), self.kernel_version);
    }

    /// For when it is not known what the process has mapped. No walk that the kernel has made so far is trusted.
    pub fn forget_mappings(&mut self, context: &mut Context) {
        self.remove_from_kernel(context);
        (self.process.mappings, self.pruning, self.unwind) = Default::default();
        self.lock_names.clear();
        self.unwind.published.withdraw(Address(0)..Address(u64::MAX), true, true, self.kernel_version);
    }

    fn update_interpreter(&mut self, context: &mut Context) {
        let interpreter = self.process.interpreter.as_deref().filter(|_| !self.process.has_ended());
        let wanted = interpreter.and_then(|interpreter| interpreter.for_kernel(self.jit_layout.as_deref().copied()));
        if self.kernel_interpreter.as_deref() != wanted.as_ref() {
            self.kernel_interpreter = wanted.map(Box::new);
            context.effects.push(Effect::SetInterpreter(self.process.pid(), self.kernel_interpreter.clone()));
        }
    }

    /// Sends the kernel the interpreter and the mappings, if they have changed.
    pub fn update_kernel(&mut self, context: &mut Context) {
        self.update_interpreter(context);
        let Some((key, mappings)) = self.unwind.published.take_change() else { return };
        if self.kernel_key != Some(key) {
            self.remove_from_kernel(context);
        }
        if !self.process.has_ended() {
            (self.kernel_key, self.kernel_version) = (Some(key), self.kernel_version + 1);
            context.effects.push(Effect::SetMappings { key, version: self.kernel_version, mappings });
        }
    }

    fn remove_from_kernel(&mut self, context: &mut Context) {
        context.effects.extend(self.kernel_key.take().map(|key| Effect::RemoveMappings { key }));
    }

    /// Returns whether the process has ended.
    pub fn end_thread(&mut self, tid: Tid, time: MonotonicTime, context: &mut Context) -> bool {
        self.threads.remove(&tid);
        self.interpreter_threads.retain(|_, task| task.tid != tid);
        if self.threads.is_empty() {
            self.end(time, context);
        }
        self.process.has_ended()
    }

    fn end(&mut self, time: MonotonicTime, context: &mut Context) {
        self.process.life.set_end(time);
        self.update_interpreter(context);
        self.remove_from_kernel(context);
    }

    pub fn forget(mut self, time: MonotonicTime, context: &mut Context) -> Process {
        self.end(time, context);
        if self.has_unnamed_code {
            context.buffer.push(Entry::Forgotten(self.process.life.key));
        }
        self.process
    }

    /// Drops the code that was found to be unmapped. Returns a thread if it is time to look for more.
    pub fn tidy(&mut self, time: MonotonicTime, forgets_code: bool, context: &Context) -> Option<Tid> {
        if forgets_code {
            self.unwind.published.guesses.forget_code();
            self.unwind.jit_source = None;
            self.unwind.jit.iter_mut().for_each(|jit| jit.forget_unused());
        }
        let &tid = self.threads.iter().next()?;
        if self.pruning.remove_marked(&mut self.process.mappings, time) {
            // No later stack has that code, so no walk is stale.
            self.unwind.published.keep_only(&self.process.mappings);
            self.lock_names.clear();
        }
        self.pruning.is_due(&self.process.mappings, &context.deleted_files, time).then_some(tid)
    }

    pub fn mark_unmapped(&mut self, code: &[Range<Address>], read_at: MonotonicTime) {
        self.pruning.mark(&self.process.mappings, code, read_at);
    }
}

//! Names generated code by the files that its process writes, or by those of the process that forked it.

use std::fs::File;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;
use spent_recording::{FrameId, Module, ModuleId, ModuleKind};
use spent_symbols::{Author, JitSymbols};
use spent_sys::procfs;
use spent_sys::task::{monotonic_ns, monotonic_offset};

use super::bare_module;
use crate::process::{Life, Process, ProcessKey};
use crate::window::Window;

struct Jit {
    /// It is kept while anything refers to the process, as a child does.
    life: Weak<Life>,
    symbols: JitSymbols,
    /// Each with the time of its fork.
    ancestors: Vec<(ProcessKey, u64)>,
    /// Whether its files were read in this round of records.
    is_fresh: bool,
    /// Frames of the current window that had no name, with when they were seen.
    unnamed: FxHashMap<u64, (FrameId, u64)>,
    /// Their module. An address means something in one process only, so each has its own.
    module: Option<ModuleId>,
}

#[derive(Default)]
pub struct Jits(FxHashMap<ProcessKey, Jit>);

impl Jit {
    /// `life` is that of `process`, or of an ancestor, which is taken to have its root.
    fn new(life: &Arc<Life>, process: &Process) -> Self {
        let status = procfs::status(life.pid);
        let uid = status.as_ref().map(|status| status.uid).or_else(|| Some(process.user()?.uid));
        let age = procfs::origin(life.pid).and_then(|origin| procfs::time_since(origin.start_ticks));
        let age = age.or(life.start.map(|start| Duration::from_nanos(monotonic_ns().saturating_sub(start))));
        let own_pid = status.map_or(life.pid, |status| status.own_pid);
        let mut author = Author::new(uid, age);
        author.clock_offset = monotonic_offset(life.pid).unwrap_or(0);
        Self {
            life: Arc::downgrade(life),
            symbols: JitSymbols::new(process.root.clone(), own_pid, author),
            ancestors: life.ancestors().map(|(ancestor, forked)| (ancestor.key, *forked)).collect(),
            is_fresh: false,
            unnamed: FxHashMap::default(),
            module: None,
        }
    }

    fn unnamed_frame(&mut self, window: &mut Window, process: &Process, address: u64, time: u64) -> FrameId {
        if self.unnamed.is_empty() && self.symbols.is_past_limit() {
            let (comm, pid) = (&process.comm, process.pid);
            window.totals.warnings.push(format!(
                "the perf map or jitdump of {comm} (pid {pid}) is too large to read whole, \
                so some of its code has no name: restart it"
            ));
        }
        let module = *self.module.get_or_insert_with(|| {
            let owner = JitSymbols::owner(process.pid, &process.root);
            window.writer.module(Module { modified_ns: process.key.0, owner, ..jit_module() })
        });
        self.unnamed.entry(address).or_insert_with(|| (window.writer.frame(module, address, ""), time)).0
    }
}

fn jit_module() -> Module {
    bare_module(ModuleKind::Jit, "[jit]")
}

impl Jits {
    fn of(&mut self, life: &Arc<Life>, process: &Process) -> &mut Jit {
        self.0.entry(life.key).or_insert_with(|| Jit::new(life, process))
    }

    pub fn frame(&mut self, window: &mut Window, process: &Process, address: u64, time: u64) -> FrameId {
        let inherited = process.life.ancestors().map(|(ancestor, forked)| (ancestor, *forked));
        for (life, time) in [(&process.life, time)].into_iter().chain(inherited) {
            let jit = self.of(life, process);
            if !std::mem::replace(&mut jit.is_fresh, true) {
                jit.symbols.refresh();
            }
            if let Some((name, offset)) = jit.symbols.resolve(address, time) {
                let module = window.writer.module(jit_module());
                return window.writer.frame(module, offset, name);
            }
        }
        self.of(&process.life, process).unnamed_frame(window, process, address, time)
    }

    pub fn add_jitdump(&mut self, process: &Process, file: File) {
        self.of(&process.life, process).symbols.add_jitdump(file);
    }

    pub fn start_round(&mut self) {
        self.0.retain(|_, jit| {
            jit.is_fresh = false;
            jit.life.strong_count() > 0 || !jit.unnamed.is_empty()
        });
    }

    /// A runtime may buffer its map, or write it only as it exits.
    pub fn name_late(&mut self, window: &mut Window, process: ProcessKey) {
        let Some(jit) = self.0.get_mut(&process).filter(|jit| !jit.unnamed.is_empty()) else { return };
        let (unnamed, ancestors) = (std::mem::take(&mut jit.unnamed), jit.ancestors.clone());
        let lineage = |time| [(process, time)].into_iter().chain(ancestors.iter().copied());
        for (key, _) in lineage(0) {
            self.0.entry(key).and_modify(|jit| jit.symbols.refresh());
        }
        for (address, (frame, time)) in unnamed {
            let name = lineage(time).find_map(|(key, time)| self.0.get(&key)?.symbols.resolve_at_last(address, time));
            window.late_names.add(frame, name);
        }
    }

    pub fn close_window(&mut self, window: &mut Window) {
        for process in Vec::from_iter(self.0.keys().copied()) {
            self.name_late(window, process);
        }
        self.0.values_mut().for_each(|jit| jit.module = None);
    }
}

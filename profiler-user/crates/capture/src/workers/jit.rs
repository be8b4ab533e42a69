//! Names generated code by the files that its process writes, or by those of the process that forked it.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use spent_recording::{Address, FrameId, MonotonicTime};
use spent_symbols::{Author, JitSymbols, LateNames};
use spent_sys::procfs;
use spent_sys::task::{monotonic_now, monotonic_offset};

use super::describe;
use crate::lock;
use crate::process::{Life, Process, ProcessKey};
use crate::request::{LateLookup, LookupState};
use crate::stack::{JitSource, RawFrame};

/// `life` is that of `process`, or of an ancestor, which is taken to have its root.
fn symbols_for(life: &Life, process: &Process) -> JitSymbols {
    let status = procfs::status(life.pid.main_thread());
    let uid = status.as_ref().map(|status| status.uid).or_else(|| Some(describe::user(process)?.uid));
    let age = procfs::origin(life.pid).and_then(|origin| procfs::time_since(origin.start_ticks));
    let age = age.or(life.start.map(|start| Duration::from_nanos(monotonic_now() - start)));
    let mut author = Author::new(uid, age);
    author.clock_offset = monotonic_offset(life.pid).unwrap_or(0);
    JitSymbols::new(process.root.clone(), status.map_or(life.pid, |status| status.own_pid), author)
}

/// The process at `time`, and then each ancestor at the time of its fork.
fn lineage(life: &Life, time: MonotonicTime) -> impl Iterator<Item = (&Life, MonotonicTime)> {
    [(life, time)].into_iter().chain(life.ancestors().map(|(ancestor, forked)| (&**ancestor, *forked)))
}

pub fn add_jitdump(process: &Process, file: File) {
    lock(&process.life.jit).get_or_insert_with(|| symbols_for(&process.life, process)).add_jitdump(file);
}

/// For one batch of a process's stacks. Each file is read once for it, after all of them were taken.
pub struct JitFrames<'a> {
    process: &'a Process,
    source: &'a mut Option<Arc<JitSource>>,
    refreshed: Vec<ProcessKey>,
}

impl<'a> JitFrames<'a> {
    pub fn new(process: &'a Process, source: &'a mut Option<Arc<JitSource>>) -> Self {
        Self { process, source, refreshed: Vec::new() }
    }

    pub fn frame(&mut self, address: Address, time: MonotonicTime, trouble: Option<&str>) -> RawFrame {
        let process = self.process;
        let mut is_past_limit = false;
        for (life, time) in lineage(&process.life, time) {
            let mut symbols = lock(&life.jit);
            let symbols = symbols.get_or_insert_with(|| symbols_for(life, process));
            if !self.refreshed.contains(&life.key) {
                self.refreshed.push(life.key);
                symbols.refresh();
            }
            if let Some((name, offset)) = symbols.resolve(address, time) {
                return RawFrame::Jit { name: name.into(), offset };
            }
            is_past_limit |= life.key == process.life.key && symbols.is_past_limit();
        }
        self.source.take_if(|source| (source.is_past_limit, source.trouble.as_deref()) != (is_past_limit, trouble));
        let read = || {
            Arc::new(JitSource {
                owner: JitSymbols::owner(process.pid(), &process.root),
                is_past_limit,
                trouble: trouble.map(str::to_owned),
            })
        };
        RawFrame::UnnamedJit { address, source: self.source.get_or_insert_with(read).clone() }
    }
}

impl LateLookup {
    pub fn complete(&self) {
        let mut state = lock(&self.0);
        if let LookupState::Pending(life, frames) = &*state {
            *state = LookupState::Done(look_again(life, frames));
        }
    }

    /// Completes it if no worker has.
    pub fn take_names(&self) -> LateNames {
        self.complete();
        match &mut *lock(&self.0) {
            LookupState::Done(names) => std::mem::take(names),
            LookupState::Pending(..) => LateNames::default(),
        }
    }
}

fn look_again(life: &Life, frames: &[(FrameId, Address, MonotonicTime)]) -> LateNames {
    for (life, _) in lineage(life, MonotonicTime::MAX) {
        lock(&life.jit).iter_mut().for_each(JitSymbols::refresh);
    }
    let mut names = LateNames::default();
    for &(frame, address, time) in frames {
        let name = lineage(life, time)
            .find_map(|(life, time)| lock(&life.jit).as_ref()?.resolve_at_last(address, time).map(str::to_owned));
        names.add(frame, name.as_deref());
    }
    names
}

//! Names for generated code that come after its frames were written: as a window closes, or in `spent symbolize`.

use rustc_hash::FxHashSet;
use spent_recording::{Address, Definitions, Frame, FrameId, MonotonicTime, Names, Owner, Pid};
use spent_sys::files::Root;
use spent_sys::procfs::{self, Origin};

use super::{Author, JitSymbols};

#[derive(Default)]
pub struct LateNames(Vec<(FrameId, String)>);

fn stack_checksum(origin: Origin) -> u32 {
    crc32fast::hash(&origin.stack_start.to_le_bytes())
}

impl JitSymbols {
    /// How a recording refers to a live process, so that its perf map can be found later.
    pub fn owner(pid: Pid, root: &Root) -> Option<Owner> {
        let (status, origin) = (procfs::status(pid.main_thread())?, procfs::origin(pid)?);
        let is_in_container = status.own_pid != pid || Root::own().ok()? != *root;
        // A fork skips the PIDs that are in use, which are taken to be half of them at most.
        let unique_until_forks = || Some(procfs::forks()? + procfs::pids_before(pid)? / 2).filter(|_| !is_in_container);
        Some(Owner {
            pid: pid.0,
            pid_space: procfs::pid_space()?,
            start_ticks: origin.start_ticks,
            stack_checksum: stack_checksum(origin),
            uid: status.uid,
            unique_until_forks: unique_until_forks().unwrap_or(0),
        })
    }
}

/// Absent unless the perf map that has the owner's PID can only be the owner's.
fn symbols_of(owner: &Owner) -> Option<JitSymbols> {
    procfs::pid_space().filter(|space| *space == owner.pid_space)?;
    let author = Author::new(Some(owner.uid), Some(procfs::time_since(owner.start_ticks)?));
    let pid = Pid(owner.pid);
    match procfs::origin(pid).zip(procfs::status(pid.main_thread())) {
        Some((origin, _)) if origin.start_ticks != owner.start_ticks => None,
        Some((origin, status)) if !status.is_zombie => {
            let root =
                Root::of_thread(pid.main_thread()).ok().filter(|_| stack_checksum(origin) == owner.stack_checksum)?;
            Some(JitSymbols::new(root, status.own_pid, author))
        }
        _ => {
            let root =
                Root::own().ok().filter(|_| procfs::forks().is_some_and(|now| now < owner.unique_until_forks))?;
            Some(JitSymbols::new(root, pid, author))
        }
    }
}

/// If so, the recorder has read its last perf map, and a newer one is another program's.
fn has_ended(owner: &Owner, definitions: &Definitions) -> bool {
    let exits = definitions.exits.iter().filter(|exit| definitions.processes[exit.process as usize].pid == owner.pid);
    let latest = definitions.processes.iter().rposition(|process| process.pid == owner.pid);
    definitions.is_finished() && exits.map(|exit| Some(exit.process as usize)).any(|ended| ended == latest)
}

impl LateNames {
    /// From the perf maps that a recording's processes have by now.
    pub fn for_recording(definitions: &Definitions) -> Self {
        let mut by_module = vec![Vec::new(); definitions.modules.len()];
        for (id, frame) in (0..).zip(&definitions.frames) {
            by_module[frame.module as usize].push((FrameId(id), Address(frame.offset)));
        }
        let mut names = Self::default();
        for (module, frames) in definitions.modules.iter().zip(by_module) {
            let owner = module.owner.as_ref().filter(|owner| !has_ended(owner, definitions));
            let Some(mut symbols) = owner.and_then(symbols_of) else { continue };
            symbols.refresh();
            for (frame, address) in frames {
                names.add(frame, symbols.resolve_at_last(address, MonotonicTime::MAX));
            }
        }
        names
    }

    pub fn add(&mut self, frame: FrameId, name: Option<&str>) {
        self.0.extend(name.map(|name| (frame, name.to_owned())));
    }

    pub fn append(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    /// Lets the symbolizer see that these frames need no remedy.
    pub fn fill_in(&self, frames: &mut [Frame]) {
        self.0.iter().for_each(|(frame, name)| frames[frame.index()].symbol.clone_from(name));
    }

    /// Corrects what the symbolizer made of them: their offsets are addresses, and not within a function.
    pub fn correct(self, names: &mut Names) {
        let late: FxHashSet<u32> = self.0.iter().map(|(frame, _)| frame.0).collect();
        names
            .frames
            .iter_mut()
            .filter(|name| late.contains(&name.frame))
            .for_each(|name| name.offset_in_function = None);
    }
}

//! Which processes there are, and what each has mapped.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use spent_ebpf::exec::Exec;
use spent_sys::files::Root;
use spent_sys::procfs::{self, MappedRange};
use spent_sys::task;

use super::files::{self, Files};
use super::{Code, Life, Mapping, Process, ProcessKey, copies};

/// A process takes samples for a little while after perf reports its exit.
const KEEP_EXITED_NS: u64 = 1_500_000_000;

/// What others who keep state about a process must know.
pub enum Change {
    Mapped {
        process: ProcessKey,
        addresses: Range<u64>,
        replaced_code: bool,
        is_file: bool,
    },
    /// Some of its mappings are gone.
    Unmapped {
        pid: u32,
    },
    MappedJitdump {
        pid: u32,
        file: File,
    },
    Ended {
        process: ProcessKey,
        time: u64,
    },
    /// Nothing will refer to it again.
    Forgotten(ProcessKey),
}

pub struct Tracker {
    processes: FxHashMap<u32, Process>,
    files: Files,
    own_root: Root,
    last_key: u64,
    changes: Vec<Change>,
}

impl Tracker {
    pub fn new() -> io::Result<Self> {
        let own_root = Root::own()?;
        Ok(Self { processes: FxHashMap::default(), files: Files::new(), own_root, last_key: 0, changes: Vec::new() })
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub fn get(&self, pid: u32) -> Option<&Process> {
        self.processes.get(&pid)
    }

    pub fn live(&self) -> impl Iterator<Item = &Process> {
        self.processes.values().filter(|process| process.exit.is_none())
    }

    /// Reads a process from /proc if it is new here. If it is gone, it gets no mappings.
    pub fn get_or_scan(&mut self, pid: u32, time: u64) -> &Process {
        if !self.processes.contains_key(&pid) {
            self.expect(pid);
            self.scan(pid, time);
            self.find_fork_parent(pid, time);
        }
        &self.processes[&pid]
    }

    /// For a process that was forked unseen, and whose generated code may be its parent's.
    fn find_fork_parent(&mut self, pid: u32, time: u64) -> Option<()> {
        let child = &self.processes[&pid];
        let is_generated = |mapping: &&Mapping| matches!(mapping.code, Code::Generated);
        // The vsyscall page counts as generated, and lies in the kernel's half.
        child.mappings.at_or_below(i64::MAX as u64).find(is_generated)?;
        let (life, parent_pid) = (child.life.clone(), child.parent_pid);
        let origin = procfs::origin(pid).filter(|origin| origin.is_fork && origin.stack_start != 0)?;
        procfs::origin(parent_pid).filter(|parent| parent.stack_start == origin.stack_start)?;
        if !self.processes.contains_key(&parent_pid) {
            self.expect(parent_pid);
            self.scan(parent_pid, time);
        }
        life.set_forked_from(&self.processes[&parent_pid].life, time);
        Some(())
    }

    /// Starts to track a process whose exec is among the records to come.
    pub fn expect(&mut self, pid: u32) {
        let life = Life::new(self.next_key(), pid, None);
        self.processes.insert(pid, Process::new(life, self.own_root.clone()));
    }

    fn next_key(&mut self) -> ProcessKey {
        self.last_key += 1;
        ProcessKey(self.last_key)
    }

    /// Brings a tracked process up to date from /proc.
    pub fn scan(&mut self, pid: u32, time: u64) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let status = procfs::status(pid);
        process.threads = procfs::tids(pid).into_iter().collect();
        if status.as_ref().is_none_or(|status| status.is_zombie) {
            process.threads.remove(&pid);
        }
        if let Some(status) = status {
            process.parent_pid = status.parent_pid;
            process.user = Some(Arc::new(status.user));
        }
        // A main thread that has exited shows no mappings, so any live thread will do.
        let Some(&tid) = process.threads.iter().min() else { return self.exited(pid, pid, time) };
        process.comm = procfs::comm(pid).unwrap_or_default();
        process.root = root_of(tid, &process.root);
        let (root, all) = (process.root.clone(), procfs::all_mappings(tid));
        for (hole, first) in copies::holes_in_files(&all) {
            let original =
                copies::original_in(hole, self.files.code_of(tid, first, &root, time), first.addresses.start);
            if let Some(original) = original.filter(|original| copies::is_copy(tid, original) == Some(true)) {
                self.insert(pid, original);
            }
        }
        for range in all.iter().filter(|range| range.is_executable) {
            self.mapped(pid, tid, range, time);
        }
    }

    /// Reads the live processes from /proc again, after some of their records may have been missed.
    pub fn scan_all_again(&mut self, time: u64) {
        for pid in Vec::from_iter(self.live().map(|process| process.pid)) {
            let process = &self.processes[&pid];
            // A new name alone may be a rename.
            if let Some(comm) = procfs::comm(pid).filter(|now| *now != process.comm && has_new_program(process)) {
                self.executed(pid, comm, time);
            }
            self.scan(pid, time);
        }
    }

    pub fn mapped(&mut self, pid: u32, tid: u32, range: &MappedRange, time: u64) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let name = range.path.file_name().and_then(|name| name.to_str());
        if name.is_some_and(|name| name.starts_with("jit-") && name.ends_with(".dump")) {
            self.changes.extend(files::open(tid, range, &process.root).map(|file| Change::MappedJitdump { pid, file }));
            return;
        }
        let (addresses, code) = (range.addresses.clone(), self.files.code_of(tid, range, &process.root, time));
        process.pruning.spare(addresses.clone());
        if let Code::File(file) = &code {
            process.program.get_or_insert(file.id);
            return self.insert(pid, Mapping { addresses, offset: range.offset, code });
        }
        for addresses in copies::generated_parts(tid, addresses, &process.mappings, process.program) {
            self.insert(pid, Mapping { addresses, offset: range.offset, code: Code::Generated });
        }
    }

    fn insert(&mut self, pid: u32, mapping: Mapping) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let (addresses, is_file) = (mapping.addresses.clone(), matches!(mapping.code, Code::File(_)));
        let replaced_code = Arc::make_mut(&mut process.mappings).insert(mapping);
        self.changes.push(Change::Mapped { process: process.key, addresses, replaced_code, is_file });
    }

    pub fn forked(&mut self, pid: u32, tid: u32, parent_pid: u32, time: u64) {
        if tid != pid {
            if let Some(process) = self.processes.get_mut(&pid) {
                process.threads.insert(tid);
            }
            return;
        }
        let key = self.next_key();
        if let Some(parent) = self.processes.get_mut(&parent_pid) {
            let child = parent.fork(key, pid, time);
            self.forget(pid, time);
            self.processes.insert(pid, child);
        } else if let Some(known) = self.processes.get_mut(&pid) {
            if known.exit.is_some() {
                self.forget(pid, time);
            } else {
                known.parent_pid = parent_pid;
            }
        }
    }

    pub fn executed(&mut self, pid: u32, comm: String, time: u64) {
        let Some(old) = self.forget(pid, time) else { return };
        let mut process = Process::new(Life::new(self.next_key(), pid, Some(time)), root_of(pid, &old.root));
        process.parent_pid = old.parent_pid;
        process.generation = old.generation + u32::from(!old.comm.is_empty());
        process.comm = comm;
        process.cgroup = procfs::cgroup(pid).map(Arc::from);
        process.user = old.inheritable_user();
        self.processes.insert(pid, process);
    }

    /// Adds what the kernel says of a process's latest exec. Returns whether that is news.
    pub fn describe(&mut self, exec: &Exec) -> bool {
        self.processes.get_mut(&exec.header.task.pid).is_some_and(|process| process.describe(exec, &self.own_root))
    }

    pub fn exited(&mut self, pid: u32, tid: u32, time: u64) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.threads.remove(&tid);
        if process.threads.is_empty() && process.exit.is_none() {
            process.exit = Some(time);
            process.life.set_end(time);
            self.changes.push(Change::Ended { process: process.key, time });
        }
    }

    fn forget(&mut self, pid: u32, time: u64) -> Option<Process> {
        let process = self.processes.remove(&pid)?;
        if process.exit.is_none() {
            process.life.set_end(time);
            self.changes.push(Change::Ended { process: process.key, time });
        }
        self.changes.push(Change::Forgotten(process.key));
        Some(process)
    }

    /// Forgets the processes that exited a while ago and the code that was unmapped, and closes their files.
    /// Every record up to `time` must have been handled, and `time` must be later than the last call.
    pub fn tidy(&mut self, time: u64) {
        // Freeing a large process's memory takes seconds, and newer kernels report the exit before that.
        let is_exiting = |pid| task::exists(pid, pid) && procfs::status(pid).is_some_and(|status| !status.is_zombie);
        let gone = self.processes.extract_if(|&pid, process| {
            process.exit.is_some_and(|exit| exit + KEEP_EXITED_NS < time) && !is_exiting(pid)
        });
        self.changes.extend(gone.map(|(_, process)| Change::Forgotten(process.key)));

        let deleted = self.files.deleted();
        for process in self.processes.values_mut() {
            if let Some(&tid) = process.threads.iter().next()
                && process.pruning.step(tid, &mut process.mappings, &deleted, time)
            {
                self.changes.push(Change::Unmapped { pid: process.pid });
            }
        }
        self.files.close_unused(&deleted, time);
    }
}

/// Whether its lowest code, which is the program's own, is not what was known to be there.
fn has_new_program(process: &Process) -> bool {
    procfs::executable_mappings(process.pid).first().is_some_and(|range| {
        let known = process.mappings.find(range.addresses.start).map(|mapping| &mapping.code);
        let name = files::without_deleted_mark(&range.path).file_name();
        !matches!(known, Some(Code::File(file)) if file.path.file_name() == name)
    })
}

/// Most processes have the root that they inherited, and so can share its descriptor.
fn root_of(tid: u32, inherited: &Root) -> Root {
    Root::of_thread(tid).ok().filter(|root| root != inherited).unwrap_or_else(|| inherited.clone())
}

//! Which processes there are, and what each has mapped.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::files::{self, Files};
use super::{Code, Mapping, Mappings};
use crate::sys::files::Root;
use crate::sys::procfs::{self, MappedRange};
use crate::sys::task;

/// A process takes samples for a little while after perf reports its exit.
const KEEP_EXITED_NS: u64 = 1_500_000_000;

/// Names one process between two execs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessKey(pub u64);

/// Times are on the monotonic clock.
pub struct Process {
    pub key: ProcessKey,
    pub pid: u32,
    pub parent_pid: u32,
    pub start: Option<u64>,
    pub exit: Option<u64>,
    pub generation: u32,
    pub comm: String,
    /// Each ended by a NUL.
    pub arguments: Option<Arc<[u8]>>,
    /// As of the last exec, for when /proc no longer has it.
    pub cgroup: Option<Arc<str>>,
    pub root: Root,
    /// Shared with the parent until either maps something.
    pub mappings: Arc<Mappings>,
    pub threads: FxHashSet<u32>,
}

impl Process {
    /// The process as it is now, without its threads.
    pub fn snapshot(&self) -> Self {
        let (comm, arguments, root) = (self.comm.clone(), self.arguments.clone(), self.root.clone());
        let (cgroup, mappings) = (self.cgroup.clone(), self.mappings.clone());
        Self { comm, arguments, cgroup, root, mappings, threads: FxHashSet::default(), ..*self }
    }
}

/// What others who keep state about a process must know.
pub enum Change {
    Mapped {
        process: ProcessKey,
        addresses: Range<u64>,
        replaced_code: bool,
        is_file: bool,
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
        }
        &self.processes[&pid]
    }

    /// Starts to track a process whose exec is among the records to come.
    pub fn expect(&mut self, pid: u32) {
        let process = Process {
            key: self.next_key(),
            pid,
            parent_pid: 0,
            start: None,
            exit: None,
            generation: 0,
            comm: String::new(),
            arguments: None,
            cgroup: None,
            root: self.own_root.clone(),
            mappings: Arc::default(),
            threads: FxHashSet::from_iter([pid]),
        };
        self.processes.insert(pid, process);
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
        process.parent_pid = status.map_or(process.parent_pid, |status| status.parent_pid);
        // A main thread that has exited shows no mappings, so any live thread will do.
        let Some(&tid) = process.threads.iter().min() else { return self.exited(pid, pid, time) };
        process.comm = procfs::comm(pid).unwrap_or_default();
        process.root = root_of(tid, &process.root);
        for range in procfs::executable_mappings(tid) {
            self.mapped(pid, tid, &range, time);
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

    pub fn keys(&self) -> impl Iterator<Item = ProcessKey> {
        self.processes.values().map(|process| process.key)
    }

    pub fn mapped(&mut self, pid: u32, tid: u32, range: &MappedRange, time: u64) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let name = range.path.file_name().and_then(|name| name.to_str());
        if name.is_some_and(|name| name.starts_with("jit-") && name.ends_with(".dump")) {
            self.changes.extend(files::open(tid, range, &process.root).map(|file| Change::MappedJitdump { pid, file }));
            return;
        }
        let code = self.files.code_of(tid, range, &process.root, time);
        let is_file = matches!(code, Code::File(_));
        let mapping = Mapping { addresses: range.addresses.clone(), offset: range.offset, code };
        let replaced_code = Arc::make_mut(&mut process.mappings).insert(mapping);
        self.changes.push(Change::Mapped {
            process: process.key,
            addresses: range.addresses.clone(),
            replaced_code,
            is_file,
        });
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
            if parent.arguments.is_none() {
                parent.arguments = procfs::command_line(parent_pid).map(Arc::from);
            }
            let threads = FxHashSet::from_iter([pid]);
            let child = Process {
                key,
                pid,
                parent_pid,
                start: Some(time),
                exit: None,
                generation: 0,
                threads,
                ..parent.snapshot()
            };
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
        let process = Process {
            key: self.next_key(),
            start: Some(time),
            exit: None,
            generation: old.generation + u32::from(!old.comm.is_empty()),
            comm,
            arguments: None,
            cgroup: procfs::cgroup(pid).map(Arc::from),
            root: root_of(pid, &old.root),
            mappings: Arc::default(),
            threads: FxHashSet::from_iter([pid]),
            ..old
        };
        self.processes.insert(pid, process);
    }

    pub fn set_arguments(&mut self, pid: u32, arguments: &[u8]) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.arguments = Some(arguments.into());
        }
    }

    pub fn exited(&mut self, pid: u32, tid: u32, time: u64) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.threads.remove(&tid);
        if process.threads.is_empty() && process.exit.is_none() {
            process.exit = Some(time);
            self.changes.push(Change::Ended { process: process.key, time });
        }
    }

    fn forget(&mut self, pid: u32, time: u64) -> Option<Process> {
        let process = self.processes.remove(&pid)?;
        if process.exit.is_none() {
            self.changes.push(Change::Ended { process: process.key, time });
        }
        self.changes.push(Change::Forgotten(process.key));
        Some(process)
    }

    /// Forgets the processes that exited a while ago, and closes their files.
    pub fn tidy(&mut self, time: u64) {
        // Freeing a large process's memory takes seconds, and newer kernels report the exit before that.
        let is_exiting = |pid| task::exists(pid, pid) && procfs::status(pid).is_some_and(|status| !status.is_zombie);
        let gone = self.processes.extract_if(|&pid, process| {
            process.exit.is_some_and(|exit| exit + KEEP_EXITED_NS < time) && !is_exiting(pid)
        });
        self.changes.extend(gone.map(|(_, process)| Change::Forgotten(process.key)));
        self.files.close_unused(time);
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

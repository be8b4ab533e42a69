//! What is known of a process. The core keeps it up to date, and gives a copy to each worker that needs one.

mod arguments;
mod life;
mod mappings;

use std::sync::Arc;

pub use arguments::{Argv, CommandLine};
pub use life::{Life, ProcessKey};
pub use mappings::{Backing, FileId, MappedFile, Mapping, Mappings};
use spent_recording::{Address, Labels, Pid};
use spent_sys::files::Root;
use spent_sys::identity::Identity;

use crate::runtimes::Interpreter;
use crate::stack::RawFrame;

/// One process between two execs. It is cheap to copy.
#[derive(Clone)]
pub struct Process {
    pub life: Arc<Life>,
    pub parent_pid: Pid,
    /// How many execs its PID was seen to make before.
    pub generation: u32,
    /// Empty if it was gone before anything was learned of it.
    pub comm: Arc<str>,
    /// As of the last exec, for when /proc no longer has it.
    pub cgroup: Option<Arc<Cgroup>>,
    pub root: Root,
    /// Shared with the parent until either maps something.
    pub mappings: Arc<Mappings>,
    pub command_line: Option<Arc<CommandLine>>,
    pub user: Option<Arc<Identity>>,
    /// The first file that it mapped, which is its executable.
    pub program: Option<FileId>,
    /// The first runtime that it mapped, but Go only if there is no other.
    pub interpreter: Option<Arc<Interpreter>>,
    pub go: Option<Arc<Interpreter>>,
}

#[derive(Debug)]
pub struct Cgroup {
    /// In cgroup v2, or empty.
    pub path: String,
    pub labels: Labels,
}

/// A process as a recording describes it.
pub struct Description {
    pub life: Arc<Life>,
    pub parent_pid: Pid,
    pub generation: u32,
    pub comm: Arc<str>,
    pub argv: Vec<String>,
    pub cgroup: Option<Arc<Cgroup>>,
    pub user: Option<Identity>,
}

impl Process {
    /// One of which nothing else is known.
    pub fn new(life: Arc<Life>, root: Root) -> Self {
        Self {
            life,
            parent_pid: Pid(0),
            generation: 0,
            comm: Arc::default(),
            cgroup: None,
            root,
            mappings: Arc::default(),
            command_line: None,
            user: None,
            program: None,
            interpreter: None,
            go: None,
        }
    }

    pub fn pid(&self) -> Pid {
        self.life.pid
    }

    pub fn has_ended(&self) -> bool {
        self.life.end().is_some()
    }

    /// Root's is not inherited: its children often become someone else at once.
    pub fn inheritable_user(&self) -> Option<Arc<Identity>> {
        self.user.clone().filter(|user| user.uid != 0)
    }

    /// From what is known already, with no arguments. `thread_name` stands in if it has no name.
    pub fn description(&self, thread_name: impl FnOnce() -> String) -> Description {
        Description {
            life: self.life.clone(),
            parent_pid: self.parent_pid,
            generation: self.generation,
            comm: if self.comm.is_empty() { thread_name().into() } else { self.comm.clone() },
            argv: Vec::new(),
            cgroup: self.cgroup.clone(),
            user: self.user.as_deref().cloned(),
        }
    }

    /// `None` for generated code, whose name has to be looked up.
    pub fn frame(&self, address: Address) -> Option<RawFrame> {
        let Some(mapping) = self.mappings.find(address) else { return Some(RawFrame::Unmapped(address)) };
        Some(RawFrame::Native { file: mapping.file()?.clone(), offset: mapping.file_offset(address) })
    }

    /// As [`Self::frame`] for each address. `None` if one needs a worker.
    pub fn ready_frames(&self, addresses: impl Iterator<Item = Address>) -> Option<Vec<RawFrame>> {
        let (mut last, mut before, mut is_ready) = (None::<&Mapping>, None::<&Mapping>, true);
        // Each frame is built in its place: moving it through an `Option` would take longer than all the rest.
        let frames = Vec::from_iter(addresses.map(|address| {
            let holds = |mapping: &&Mapping| mapping.addresses.contains(&address);
            if last.filter(holds).is_none() {
                // A stack often goes to and fro between two files.
                (last, before) = (before.filter(holds).or_else(|| self.mappings.find(address)), last);
                is_ready &= last.is_none_or(|it| it.file().is_some_and(|file| file.module.get().is_some()));
            }
            match last.and_then(Mapping::file).zip(last) {
                Some((file, mapping)) => RawFrame::Native { file: file.clone(), offset: mapping.file_offset(address) },
                None => RawFrame::Unmapped(address),
            }
        }));
        is_ready.then_some(frames)
    }
}

//! Opens the files that a process has mapped.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use spent_recording::{Address, Pid};
use spent_symbols::binary::Binary;
use spent_sys::files::Root;
use spent_sys::task::monotonic_now;

use crate::process::{Argv, Life, Process, ProcessKey};
use crate::workers::{self, Files};

pub struct MappedFile {
    pub path: PathBuf,
    /// Absent if the file cannot be read.
    pub binary: Option<Arc<Binary>>,
}

pub struct MappedFiles {
    files: Files,
    own_root: Root,
}

impl MappedFiles {
    pub fn new() -> Result<Self> {
        Ok(Self { files: Files::new(), own_root: Root::own()? })
    }

    /// The file that the process has mapped at this address now. Absent if it has ended, or has no file there.
    pub fn open(&mut self, pid: Pid, address: Address) -> Option<MappedFile> {
        let unknown = Process::new(Life::new(ProcessKey(0), pid, None), self.own_root.clone());
        let mappings = workers::scan(unknown, &self.files, Argv::None, monotonic_now()).process.mappings;
        let file = mappings.find(address)?.file()?;
        Some(MappedFile { path: file.path.clone(), binary: file.binary.clone() })
    }
}

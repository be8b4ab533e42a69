//! Opens the files that a process has mapped. Nothing else in `count` uses the tracker of processes.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use spent_recording::{Address, Pid};
use spent_symbols::binary::Binary;
use spent_sys::task::monotonic_ns;

use crate::process::{Code, Tracker};

pub struct MappedFile {
    pub path: PathBuf,
    /// Absent if the file cannot be read.
    pub binary: Option<Arc<Binary>>,
}

pub struct MappedFiles {
    tracker: Tracker,
}

impl MappedFiles {
    pub fn new() -> Result<Self> {
        Ok(Self { tracker: Tracker::new()? })
    }

    /// The file that the process has mapped at this address now. Absent if it has ended, or has no file there.
    pub fn open(&mut self, pid: Pid, address: Address) -> Option<MappedFile> {
        self.tracker.expect(pid.0);
        self.tracker.scan(pid.0, monotonic_ns());
        self.tracker.take_changes();
        let Code::File(file) = &self.tracker.get(pid.0)?.mappings.find(address.0)?.code else { return None };
        Some(MappedFile { path: file.path.clone(), binary: file.binary.clone() })
    }
}

//! A window's file while it is written. To the capture loop a write never fails: what the disk
//! refuses waits in memory, and is tried again at each flush.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use super::folder::{create_private, is_at};

/// Past this much, the rest of the window is given up.
const MOST_HELD_BYTES: usize = 8 << 20;

/// Clones write to the same file.
#[derive(Clone)]
pub struct Draft {
    name: String,
    state: Arc<Mutex<State>>,
}

struct State {
    path: PathBuf,
    file: Option<File>,
    held: Vec<u8>,
    has_overflowed: bool,
}

impl State {
    /// The open file still has the bytes if someone has removed it, or its folder.
    fn restore(&mut self) -> io::Result<()> {
        let Some(removed) = self.file.as_mut().filter(|file| !is_at(file, &self.path)) else { return Ok(()) };
        let mut copy = create_private(&self.path)?;
        removed.rewind()?;
        io::copy(removed, &mut copy).inspect_err(|_| drop(std::fs::remove_file(&self.path)))?;
        *removed = copy;
        Ok(())
    }

    fn write_out(&mut self) -> io::Result<&File> {
        let file = match &mut self.file {
            Some(file) => file,
            absent => absent.insert(create_private(&self.path)?),
        };
        while !self.held.is_empty() {
            match file.write(&self.held)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => drop(self.held.drain(..written)),
            }
        }
        Ok(file)
    }
}

impl Draft {
    pub fn new(name: String, path: PathBuf) -> Self {
        Self { name, state: Arc::new(Mutex::new(State { path, file: None, held: Vec::new(), has_overflowed: false })) }
    }

    /// Goes on where a file that is open for appending ends.
    pub fn continuing(self, file: File) -> Self {
        self.state().file = Some(file);
        self
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn held_bytes(&self) -> u64 {
        self.state().held.len() as u64
    }

    /// Succeeds once all of the window is on the disk.
    pub fn complete(&self) -> io::Result<()> {
        let mut state = self.state();
        state.restore()?;
        state.write_out()?.sync_data()?;
        match state.has_overflowed {
            true => Err(io::Error::other(format!("the disk refused more than {} MiB of it", MOST_HELD_BYTES >> 20))),
            false => Ok(()),
        }
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.state();
        if !state.has_overflowed {
            state.held.extend_from_slice(bytes);
            state.has_overflowed = state.held.len() > MOST_HELD_BYTES && state.write_out().is_err();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        // `complete` reports a failure that lasts.
        let _ = self.state().write_out();
        Ok(())
    }
}

//! Writes one window's file.
//!
//! A full disk must not stop the capture, so a write never fails. Bytes that cannot be written stay
//! in a buffer, and each flush tries them again.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use super::folder::{create_private, is_at};

/// If the buffer grows past this and still cannot be written, the rest of the window is dropped.
const MAX_BUFFERED_BYTES: usize = 8 << 20;

/// Clones write to the same file.
#[derive(Clone)]
pub struct WindowWriter {
    name: String,
    state: Arc<Mutex<State>>,
}

struct State {
    path: PathBuf,
    file: Option<File>,
    buffer: Vec<u8>,
    has_overflowed: bool,
}

impl State {
    /// Recreates the file if someone has removed it or its folder. The open descriptor still has the bytes.
    fn restore(&mut self) -> io::Result<()> {
        let Some(removed) = self.file.as_mut().filter(|file| !is_at(file, &self.path)) else { return Ok(()) };
        let mut copy = create_private(&self.path)?;
        removed.rewind()?;
        io::copy(removed, &mut copy).inspect_err(|_| drop(std::fs::remove_file(&self.path)))?;
        *removed = copy;
        Ok(())
    }

    fn flush_buffer(&mut self) -> io::Result<&File> {
        let file = match &mut self.file {
            Some(file) => file,
            absent => absent.insert(create_private(&self.path)?),
        };
        while !self.buffer.is_empty() {
            match file.write(&self.buffer)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => drop(self.buffer.drain(..written)),
            }
        }
        Ok(file)
    }
}

impl WindowWriter {
    pub fn new(name: String, path: PathBuf) -> Self {
        Self {
            name,
            state: Arc::new(Mutex::new(State { path, file: None, buffer: Vec::new(), has_overflowed: false })),
        }
    }

    /// Continues an existing file, which must be open for appending.
    pub fn appending_to(self, file: File) -> Self {
        self.state().file = Some(file);
        self
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn buffered_bytes(&self) -> u64 {
        self.state().buffer.len() as u64
    }

    /// Succeeds once all of the window is on the disk.
    pub fn sync(&self) -> io::Result<()> {
        let mut state = self.state();
        state.restore()?;
        state.flush_buffer()?.sync_data()?;
        match state.has_overflowed {
            true => Err(io::Error::other(format!("the disk refused more than {} MiB of it", MAX_BUFFERED_BYTES >> 20))),
            false => Ok(()),
        }
    }
}

impl Write for WindowWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.state();
        if !state.has_overflowed {
            state.buffer.extend_from_slice(bytes);
            state.has_overflowed = state.buffer.len() > MAX_BUFFERED_BYTES && state.flush_buffer().is_err();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        // `sync` reports the failure if it persists.
        let _ = self.state().flush_buffer();
        Ok(())
    }
}

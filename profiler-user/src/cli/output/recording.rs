//! Where a new recording goes. Nothing that is there is touched until the capture has really started.
//!
//! A recording is locked while it is written, so that another `spent` leaves it in its place.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, IsTerminal};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::OFlags;
use spent_recording::is_recording;

use super::place::{Place, with_least_rights};
use crate::cli::print;

pub struct NewRecording {
    /// Changes in [`NewRecording::put_in_place`] if another `spent` has taken the name.
    pub path: PathBuf,
    is_stdout: bool,
    /// Absent for standard output, a pipe or a device.
    draft: Option<Draft>,
}

/// A recording under a temporary name, beside its place.
struct Draft {
    temporary: Place,
    place: Place,
    /// The file to move out of the way, locked.
    previous: Option<File>,
    is_in_place: bool,
    _lock: File,
}

fn refusal(reason: impl Into<String>) -> io::Error {
    io::Error::other(reason.into())
}

/// Opens the file at `place`, which must be a recording or empty, as `mktemp` leaves it.
fn open_replaceable(place: &Place) -> io::Result<Option<File>> {
    let Some(status) = place.metadata()? else { return Ok(None) };
    let file = match status.is_file().then(|| place.open(OFlags::RDONLY | OFlags::NONBLOCK)).transpose() {
        // Another `spent` has just moved it.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    match file {
        Some(file) if status.len() == 0 || is_recording(&file) => Ok(Some(file)),
        _ => Err(refusal(format!("{:?} is not a recording, and would be lost", place.name))),
    }
}

fn old_place(place: &Place) -> io::Result<Place> {
    place.beside(Path::new(&place.name).with_added_extension("old"))
}

/// `profile.spent` becomes `profile.2.spent`.
fn numbered(name: &Path, number: u32) -> OsString {
    let stem = name.with_extension(number.to_string());
    stem.with_added_extension(name.extension().unwrap_or_default()).into()
}

/// Opens a pipe, a device such as /dev/null, or the empty file behind a descriptor.
fn open_stream(place: &Place) -> io::Result<File> {
    let is_stream = |status: &std::fs::Metadata| {
        let kind = status.file_type();
        kind.is_fifo() || kind.is_char_device() || kind.is_file() && status.len() == 0
    };
    let file = place.metadata()?.filter(is_stream).map(|_| place.open(OFlags::WRONLY)).transpose()?;
    file.filter(|file| file.metadata().is_ok_and(|status| is_stream(&status)))
        .ok_or_else(|| refusal("it is not a recording, a pipe or a character device"))
}

fn open(path: &Path) -> io::Result<(Option<Draft>, File)> {
    let place = Place::find(path)?;
    if place.is_descriptor || place.metadata()?.is_some_and(|status| !status.is_file()) {
        return Ok((None, open_stream(&place)?));
    }
    // On a file system with no locks, it has to count as free.
    let is_free = |file: &File| !matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    let previous = open_replaceable(&place)?.filter(is_free);
    if previous.is_some() {
        open_replaceable(&old_place(&place)?)?;
    }
    let temporary = place.beside(format!(".spent-{:016x}", RandomState::new().hash_one(())))?;
    let file = temporary.create_new(0o600)?;
    let _ = file.try_lock();
    Ok((Some(Draft { temporary, place, previous, is_in_place: false, _lock: file.try_clone()? }), file))
}

impl Draft {
    fn move_previous_away(&self) -> io::Result<()> {
        let (Some(previous), Some(current)) = (&self.previous, self.place.metadata()?) else { return Ok(()) };
        match super::is_same_file(&previous.metadata()?, &current) {
            true if current.len() == 0 => self.place.remove(),
            true => self.place.rename_over(&old_place(&self.place)?),
            false => Ok(()),
        }
    }

    /// Returns the name that it got.
    fn take_free_name(&self) -> io::Result<OsString> {
        let (mut name, mut number) = (self.place.name.clone(), 1);
        loop {
            match self.temporary.rename_to_free(&self.place.beside(&name)?) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                renamed => return renamed.map(|()| name),
            }
            name = numbered(self.place.name.as_ref(), number);
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_in_place {
            let _ = with_least_rights(|| self.temporary.remove());
        }
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {path:?} (choose another file with -o)")
}

impl NewRecording {
    /// The file has mode 0600, and belongs to the user who called sudo. A link is written through.
    pub fn create(path: &Path) -> Result<(Self, File)> {
        let is_stdout = super::is_stdout(path);
        let (draft, file) = match is_stdout {
            true => (None, super::stdout()?),
            false => with_least_rights(|| open(path)).with_context(|| cannot_write(path))?,
        };
        ensure!(!file.is_terminal(), "a recording is binary; redirect it, or name a file with -o");
        Ok((Self { path: path.to_owned(), is_stdout, draft }, file))
    }

    pub fn is_stdout(&self) -> bool {
        self.is_stdout
    }

    /// Whether it can be read back.
    pub fn is_file(&self) -> bool {
        self.draft.as_ref().is_some_and(|draft| draft.is_in_place)
    }

    /// Gives it its name. A recording that had that name is kept as `FILE.old`.
    pub fn put_in_place(&mut self) -> Result<()> {
        let Some(draft) = self.draft.as_mut().filter(|draft| !draft.is_in_place) else { return Ok(()) };
        let name = with_least_rights(|| draft.move_previous_away().and_then(|()| draft.take_free_name()))
            .with_context(|| cannot_write(&self.path))?;
        (draft.is_in_place, draft.previous) = (true, None);
        if name != draft.place.name {
            let behind_link = self.path.is_symlink().then(|| self.path.canonicalize().ok()).flatten();
            let path = behind_link.as_ref().unwrap_or(&self.path).with_file_name(name);
            print::warn(&format!("another spent has taken {:?}, so this recording is {path:?}", self.path));
            self.path = path;
        }
        Ok(())
    }
}

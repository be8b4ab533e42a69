//! Where a new recording goes. Nothing that is there is touched until the capture has really started.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;

use crate::sys::launch::Invoker;

pub struct NewRecording {
    pub path: PathBuf,
    /// Absent for standard output, a pipe or a device, and once it is in place.
    draft: Option<TempPath>,
}

/// Opens a pipe or a device such as /dev/null. As root, it must not follow a link that someone planted.
fn open_stream(path: &Path) -> Result<File> {
    let entry = path.symlink_metadata()?;
    let is_trusted = !entry.is_symlink() || entry.uid() == 0 || entry.uid() == rustix::process::geteuid().as_raw();
    ensure!(is_trusted, "it is another user's link");
    let is_stream = |status: fs::Metadata| status.file_type().is_fifo() || status.file_type().is_char_device();
    let file = is_stream(path.metadata()?).then(|| File::options().write(true).open(path)).transpose()?;
    file.filter(|file| file.metadata().is_ok_and(is_stream)).context("it is no file, pipe or character device")
}

impl NewRecording {
    /// The file has mode 0600, and belongs to the user who called sudo.
    pub fn create(path: &Path) -> Result<(Self, File)> {
        let failed = || format!("cannot write {path:?}; choose another file with -o");
        let mut this = Self { path: path.to_owned(), draft: None };
        if this.is_stdout() {
            ensure!(!io::stdout().is_terminal(), "a recording is binary; redirect it, or name a file with -o");
            return Ok((this, io::stdout().as_fd().try_clone_to_owned()?.into()));
        }
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return Ok((this, open_stream(path).with_context(failed)?));
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        folder.metadata().with_context(failed)?;
        let (file, draft) =
            tempfile::Builder::new().prefix(".spent-").tempfile_in(folder).with_context(failed)?.into_parts();
        if let Some(user) = Invoker::find() {
            // Some file systems have no owners, and the recording is no worse for it.
            let _ = std::os::unix::fs::fchown(&file, Some(user.uid), Some(user.gid));
        }
        this.draft = Some(draft);
        Ok((this, file))
    }

    pub fn is_stdout(&self) -> bool {
        self.path == Path::new("-")
    }

    /// Whether it can be read back.
    pub fn is_file(&self) -> bool {
        !self.is_stdout() && self.path.is_file()
    }

    /// Gives it its name. A file that had that name is kept as `FILE.old`.
    pub fn put_in_place(&mut self) -> Result<()> {
        let Some(draft) = self.draft.take() else { return Ok(()) };
        let old = self.path.with_added_extension("old");
        if self.path.exists() {
            fs::rename(&self.path, &old)
                .with_context(|| format!("cannot keep the old recording as {old:?}; move it away"))?;
        }
        draft.persist(&self.path).with_context(|| format!("cannot write {:?}; choose another file with -o", self.path))
    }
}

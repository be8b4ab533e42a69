//! Creates the files that commands write. It harms no file that it was not told to replace.

mod place;
mod recording;

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, Result};

use place::{Place, with_least_rights};
pub use recording::NewRecording;

fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

fn stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// Whether it is `-`, or another name for standard output, such as /dev/stdout.
pub fn is_stdout(path: &Path) -> bool {
    match (path.metadata(), stdout().and_then(|file| file.metadata())) {
        _ if path == Path::new("-") => true,
        // Writers to a device such as /dev/null don't disturb each other.
        (Ok(file), Ok(stdout)) => is_same_file(&file, &stdout) && !file.file_type().is_char_device(),
        _ => false,
    }
}

/// As `File::create`, for the user who called sudo.
pub fn create(path: &Path) -> io::Result<File> {
    with_least_rights(|| Place::find(path)?.create())
}

/// As `fs::create_dir_all`, for the user who called sudo.
pub fn create_folder(path: &Path) -> Result<()> {
    let missing = Vec::from_iter(path.ancestors().take_while(|folder| *folder != Path::new("") && !folder.is_dir()));
    for folder in missing.into_iter().rev() {
        with_least_rights(|| Place::find(folder.components().as_path())?.create_folder())
            .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    }
    Ok(())
}

/// Opens a file that is there to change it, for the user who called sudo.
pub fn open_to_change(path: &Path) -> io::Result<File> {
    with_least_rights(|| Place::find(path)?.open(rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NONBLOCK))
}

/// As `fs::remove_file`, for the user who called sudo. It removes a link, and not what that leads to.
pub fn remove(path: &Path) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    // The closing slash makes it a place inside the folder.
    with_least_rights(|| Place::find(&Path::new(".").join(folder).join(""))?.beside(name)?.remove())
}

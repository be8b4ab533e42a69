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
    with_least_rights(|| Place::inside(folder)?.beside(name)?.remove())
}

/// For a folder that root will fill, and may first have to make: no link may lead there that an output would not follow.
pub fn check_folder(path: &Path) -> io::Result<()> {
    let nearest = path.ancestors().find(|folder| folder.symlink_metadata().is_ok()).unwrap_or(Path::new("."));
    with_least_rights(|| Place::inside(nearest)?.check_folder_is_writable())
}

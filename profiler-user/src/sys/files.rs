//! Opening files whose paths a traced process chose.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags};

/// A process's root directory, held open so that it outlives the process.
#[derive(Clone, Debug)]
pub struct Root {
    directory: Arc<OwnedFd>,
    /// The mount and the inode.
    identity: (u64, u64),
}

impl PartialEq for Root {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Root {
    pub fn own() -> io::Result<Self> {
        Self::at(Path::new("/"))
    }

    /// `tid` may be any thread of the process.
    pub fn of_thread(tid: u32) -> io::Result<Self> {
        Self::at(Path::new(&format!("/proc/{tid}/root")))
    }

    fn at(path: &Path) -> io::Result<Self> {
        let directory = fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let wanted = fs::StatxFlags::MNT_ID | fs::StatxFlags::INO;
        let status = fs::statx(&directory, "", fs::AtFlags::EMPTY_PATH, wanted)?;
        Ok(Self { directory: Arc::new(directory), identity: (status.stx_mnt_id, status.stx_ino) })
    }

    /// Opens a regular file. Symbolic links and `..` cannot lead out of this root.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        reopen_regular(fs::openat2(&*self.directory, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), confined)?)
    }
}

/// Opens a regular file, and never a FIFO or a device, whose opening could block or have effects.
pub fn open_regular(path: &Path) -> io::Result<File> {
    reopen_regular(fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

fn reopen_regular(handle: OwnedFd) -> io::Result<File> {
    if FileType::from_raw_mode(fs::fstat(&handle)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("not a regular file"));
    }
    // Without NONBLOCK, the holder of a lease could stall the open.
    Ok(fs::open(path_of(&handle), OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// A path that names an open file, even a deleted one.
pub fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

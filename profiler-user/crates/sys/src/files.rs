//! Opening files whose paths a traced process chose.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use spent_recording::Tid;

/// A process's root directory, held open so that it outlives the process.
#[derive(Clone, Debug)]
pub struct Root {
    directory: Arc<OwnedFd>,
    /// The mount, the inode and the device. btrfs's subvolumes differ only in the last.
    identity: (u64, u64, u64),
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
    pub fn of_thread(tid: Tid) -> io::Result<Self> {
        Self::at(Path::new(&format!("/proc/{tid}/root")))
    }

    fn at(path: &Path) -> io::Result<Self> {
        Self::new(fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
    }

    fn new(directory: OwnedFd) -> io::Result<Self> {
        let wanted = fs::StatxFlags::MNT_ID | fs::StatxFlags::INO;
        let status = fs::statx(&directory, "", fs::AtFlags::EMPTY_PATH, wanted)?;
        let identity = (status.stx_mnt_id, status.stx_ino, fs::makedev(status.stx_dev_major, status.stx_dev_minor));
        Ok(Self { directory: Arc::new(directory), identity })
    }

    /// The root of a process that has called chroot on this path.
    pub fn below(&self, path: &Path) -> io::Result<Self> {
        Self::new(self.find(path)?)
    }

    /// Overlay file systems give `stat` other high inode bits than the kernel's own.
    pub fn is(&self, mount_id: u32, inode: u64) -> bool {
        self.identity.0 == u64::from(mount_id) && self.identity.1 as u32 == inode as u32
    }

    /// Symbolic links and `..` cannot lead out of this root.
    fn find(&self, path: &Path) -> io::Result<OwnedFd> {
        // The kernel gives up on a confined `..` if any rename or mount happened meanwhile.
        const TRIES: usize = 8;
        let (flags, confined) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS);
        let mut tries = (0..TRIES).map(|_| fs::openat2(&*self.directory, path, flags, Mode::empty(), confined));
        Ok(tries.find(|found| !matches!(found, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))?)
    }

    /// Opens a regular file within this root.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        reopen_regular(self.find(path)?)
    }

    /// The names in a folder within this root.
    pub fn list(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let folder = self.find(path)?;
        Ok(std::fs::read_dir(path_of(&folder))?.flatten().map(|entry| entry.file_name().into()).collect())
    }

    /// Whether a regular file has this path. It is not opened.
    pub fn has_file(&self, path: &Path) -> bool {
        self.find(path).and_then(|handle| is_regular(&handle)).unwrap_or(false)
    }
}

/// False once the descriptors that are left are needed for /proc, debug files and the recording itself.
pub fn has_spare_descriptors(any: &Root) -> bool {
    const RESERVE: u64 = 64;
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    // A new descriptor gets the lowest free number. Opening takes two, and keeps the second.
    let [_, kept] = [(); 2].map(|()| any.directory.try_clone());
    kept.is_ok_and(|kept| (kept.as_raw_fd() as u64) < limit - RESERVE.min(limit / 4))
}

/// Opens a regular file, and never a FIFO or a device, whose opening could block or have effects.
pub fn open_regular(path: &Path) -> io::Result<File> {
    reopen_regular(fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

fn is_regular(handle: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(fs::fstat(handle)?.st_mode) == FileType::RegularFile)
}

fn reopen_regular(handle: OwnedFd) -> io::Result<File> {
    if !is_regular(&handle)? {
        return Err(io::Error::other("not a regular file"));
    }
    // Without NONBLOCK, the holder of a lease could stall the open.
    Ok(fs::open(path_of(&handle), OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// A path that names an open file, even a deleted one.
pub fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Where the user's programs keep their caches.
pub fn cache_home() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    std::path::absolute(chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")))?).ok()
}

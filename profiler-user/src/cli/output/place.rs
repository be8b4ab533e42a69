//! Finds where a path leads, so that an output is never written through a link that should not be followed.
//!
//! Under sudo, an output is written as the user who called it. Where that user may not write, as in /root after
//! `sudo -i`, root writes, but follows only its own links.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use rustix::process::geteuid;
use spent_sys::identity::Identity;

/// The kernel's own limit on the links in one path.
const MAX_LINKS: usize = 40;

/// A name in a folder that is held open, so that nobody can swap a link in for a part of the path.
pub struct Place {
    folder: OwnedFd,
    pub name: OsString,
    /// The name is a link in /proc, such as the one behind /dev/fd/3, which only the kernel can follow.
    pub is_descriptor: bool,
}

/// Runs `work` as the user who called sudo, and as this process if that user is denied.
pub fn with_least_rights<T: Send>(work: impl Fn() -> io::Result<T> + Sync) -> io::Result<T> {
    let Some(user) = Identity::invoker() else { return work() };
    match user.run(&work).flatten() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => work(),
        outcome => outcome,
    }
}

/// The components, with the first one last.
fn steps(path: &Path) -> Vec<OsString> {
    let must_be_folder = path.as_os_str().as_bytes().ends_with(b"/").then(|| ".".into());
    must_be_folder.into_iter().chain(path.iter().rev().map(OsStr::to_owned)).collect()
}

fn check_link(folder: &OwnedFd, name: &OsStr, owner: u32) -> io::Result<()> {
    if geteuid().is_root() {
        let refusal = || format!("{name:?} is another user's link, which root does not follow");
        return if owner == 0 { Ok(()) } else { Err(io::Error::new(ErrorKind::PermissionDenied, refusal())) };
    }
    // The kernel has its own rules for links in shared folders.
    match fs::statat(folder, name, AtFlags::empty()) {
        Err(Errno::ACCESS) => Err(Errno::ACCESS.into()),
        _ => Ok(()),
    }
}

fn give_to_invoker(file: &File) {
    if let Some(user) = Identity::invoker() {
        // Some file systems have no owners, and the file is no worse for it.
        let _ = fchown(file, Some(user.uid), Some(user.gid));
    }
}

impl Place {
    /// Follows every link, the last one too. The file itself need not exist.
    pub fn find(path: &Path) -> io::Result<Self> {
        let handle = OFlags::PATH | OFlags::CLOEXEC;
        let mut folder = fs::open(if path.is_absolute() { "/" } else { "." }, handle, Mode::empty())?;
        let (mut pending, mut links) = (steps(path), 0);
        while let Some(name) = pending.pop() {
            let is_last = pending.is_empty();
            let open = |flags| fs::openat(&folder, &name, handle | flags, Mode::empty());
            // Only asking for a folder mounts one that is mounted on demand.
            let entry = match open(OFlags::NOFOLLOW | OFlags::DIRECTORY).or_else(|_| open(OFlags::NOFOLLOW)) {
                Err(Errno::NOENT) if is_last => return Ok(Self { folder, name, is_descriptor: false }),
                entry => entry?,
            };
            let status = fs::fstat(&entry)?;
            let is_link = FileType::from_raw_mode(status.st_mode).is_symlink();
            if is_link {
                check_link(&folder, &name, status.st_uid)?;
            }
            if is_link && fs::fstatfs(&entry)?.f_type != fs::PROC_SUPER_MAGIC {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::LOOP.into());
                }
                let target = fs::readlinkat(&entry, "", Vec::new())?;
                pending.extend(steps(OsStr::from_bytes(target.as_bytes()).as_ref()));
            } else if is_last {
                return Ok(Self { folder, name, is_descriptor: is_link });
            } else {
                folder = if is_link { open(OFlags::empty())? } else { entry };
            }
        }
        Err(Errno::NOENT.into())
    }

    /// The folder at `path`, seen from inside.
    pub fn inside(path: &Path) -> io::Result<Self> {
        Self::find(&Path::new(".").join(path).join(""))
    }

    pub fn check_folder_is_writable(&self) -> io::Result<()> {
        Ok(fs::accessat(&self.folder, ".", fs::Access::WRITE_OK, AtFlags::EACCESS)?)
    }

    /// Another name in the same folder.
    pub fn beside(&self, name: impl Into<OsString>) -> io::Result<Self> {
        Ok(Self { folder: self.folder.try_clone()?, name: name.into(), is_descriptor: false })
    }

    fn open_with_mode(&self, flags: OFlags, mode: u32) -> io::Result<File> {
        let no_link = if self.is_descriptor { OFlags::empty() } else { OFlags::NOFOLLOW };
        let flags = flags | no_link | OFlags::CLOEXEC | OFlags::NOCTTY;
        Ok(fs::openat(&self.folder, &self.name, flags, Mode::from_raw_mode(mode))?.into())
    }

    pub fn open(&self, flags: OFlags) -> io::Result<File> {
        self.open_with_mode(flags, 0)
    }

    /// `None` if nothing has this name.
    pub fn metadata(&self) -> io::Result<Option<std::fs::Metadata>> {
        match self.open(OFlags::PATH) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            entry => entry?.metadata().map(Some),
        }
    }

    /// The file belongs to the user who called sudo.
    pub fn create_new(&self, mode: u32) -> io::Result<File> {
        self.open_with_mode(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode).inspect(give_to_invoker)
    }

    /// Creates the file, or empties the one that is there.
    pub fn create(&self) -> io::Result<File> {
        let file = match self.create_new(0o666) {
            // With `CREATE`, the kernel refuses a file that another user has planted in a shared folder.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.open_with_mode(OFlags::WRONLY | OFlags::CREATE, 0o666)?
            }
            created => return created,
        };
        let status = file.metadata()?;
        if status.is_file() {
            // A hard link does not tell who made it.
            if status.nlink() > 1 && Identity::invoker().is_some() {
                return Err(io::Error::other("it is a hard link to a file that you may not write; remove it first"));
            }
            file.set_len(0)?;
        }
        Ok(file)
    }

    /// Does nothing if the folder is there.
    pub fn create_folder(&self) -> io::Result<()> {
        match fs::mkdirat(&self.folder, &self.name, Mode::from_raw_mode(0o777)) {
            Err(Errno::EXIST) => self.open(OFlags::PATH | OFlags::DIRECTORY).map(drop),
            Err(error) => Err(error.into()),
            Ok(()) => self.open(OFlags::RDONLY | OFlags::DIRECTORY).map(|folder| give_to_invoker(&folder)),
        }
    }

    pub fn rename_over(&self, to: &Self) -> io::Result<()> {
        Ok(fs::renameat(&self.folder, &self.name, &to.folder, &to.name)?)
    }

    /// Fails with `AlreadyExists` if the name is taken.
    pub fn rename_to_free(&self, to: &Self) -> io::Result<()> {
        match fs::renameat_with(&self.folder, &self.name, &to.folder, &to.name, RenameFlags::NOREPLACE) {
            // NFS lacks that flag, so an empty file claims the name.
            Err(Errno::INVAL) => to.create_new(0o600).and_then(|_| self.rename_over(to)),
            renamed => Ok(renamed?),
        }
    }

    pub fn remove(&self) -> io::Result<()> {
        Ok(fs::unlinkat(&self.folder, &self.name, AtFlags::empty())?)
    }
}

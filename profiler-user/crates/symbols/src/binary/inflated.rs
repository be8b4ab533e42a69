//! Keeps compressed sections on disk once they are inflated, since that takes longer than all the rest of naming.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::BufWriter;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, linkat};
use rustix::process::geteuid;
use spent_sys::files::{cache_home, path_of};
use spent_sys::identity::has_file_privileges;

use super::{Binary, SectionHeader};

const MAX_BYTES: u64 = 256 << 20;
/// A shorter section inflates in a moment.
const LEAST_BYTES: u64 = 128 << 10;
/// Nothing is added on a disk with less room.
const LEAST_FREE_BYTES: u64 = 1 << 30;
const EXTENSION: &str = "section";

pub struct InflatedSections {
    path: PathBuf,
}

/// The folder, once it is known that nobody else can read it or write to it.
struct Folder(File);

impl InflatedSections {
    /// `None` for a program with capabilities of its own, which can read files that its user cannot.
    pub fn of_user() -> Option<Self> {
        Some(Self { path: cache_home().filter(|_| !has_file_privileges())?.join("spent/inflated") })
    }

    /// A file with the section's contents. `None` if none is kept, and the caller has to inflate it.
    pub fn get(&self, binary: &Binary, section: &SectionHeader) -> Option<File> {
        let bytes = Some(section.size()).filter(|bytes| (LEAST_BYTES..=MAX_BYTES / 2).contains(bytes))?;
        let (folder, name) = (Folder::open(&self.path)?, name_of(binary, section)?);
        match File::open(folder.path().join(&name)) {
            Ok(copy) if copy.metadata().ok()?.len() == bytes => {
                let _ = copy.set_modified(SystemTime::now());
                Some(copy)
            }
            _ => folder.add(&name, binary, section),
        }
    }
}

/// A file's owner can set its build ID and its other times, but not that of the last change to its inode.
fn name_of(binary: &Binary, section: &SectionHeader) -> Option<String> {
    let status = binary.file.metadata().ok()?;
    let (device, inode, seconds, nanoseconds) = (status.dev(), status.ino(), status.ctime(), status.ctime_nsec());
    // Images that are built to be reproducible have the same times, and may have the same inodes.
    let build_id = hex::encode(&binary.build_id()[..binary.build_id().len().min(32)]);
    Some(format!("{build_id}-{device:x}-{inode:x}-{seconds}.{nanoseconds}-{}.{EXTENSION}", section.index))
}

impl Folder {
    fn open(path: &Path) -> Option<Self> {
        let is_own = |status: &fs::Metadata| status.uid() == geteuid().as_raw();
        // Under `sudo -E` the home folder is another user's, and must get nothing that is root's.
        path.ancestors().find_map(|folder| folder.metadata().ok()).filter(is_own)?;
        DirBuilder::new().recursive(true).mode(0o700).create(path).ok()?;
        let folder = OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY).open(path).ok()?;
        folder.metadata().ok().filter(|status| is_own(status) && status.mode() & 0o077 == 0).map(|_| Self(folder))
    }

    fn path(&self) -> PathBuf {
        path_of(&self.0)
    }

    /// The copy has no name until it is whole.
    fn add(&self, name: &str, binary: &Binary, section: &SectionHeader) -> Option<File> {
        let disk = rustix::fs::fstatfs(&self.0).ok()?;
        if disk.f_bavail.saturating_mul(disk.f_bsize as u64) < LEAST_FREE_BYTES || disk.f_type == libc::TMPFS_MAGIC {
            return None;
        }
        let mut unnamed = OpenOptions::new();
        let unnamed = unnamed.read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open(self.path());
        let mut out = BufWriter::with_capacity(LEAST_BYTES as usize, unnamed.ok()?);
        binary.inflate_into(section, &mut out)?;
        let copy = out.into_inner().ok()?;
        if !binary.is_overwritten() {
            // A crash of the machine can leave one that is too short.
            let _ = fs::remove_file(self.path().join(name));
            self.trim(MAX_BYTES - section.size());
            let _ = linkat(CWD, path_of(&copy), &self.0, name, AtFlags::SYMLINK_FOLLOW);
        }
        Some(copy)
    }

    /// Keeps the most recently used.
    fn trim(&self, mut room: u64) {
        let paths = fs::read_dir(self.path()).into_iter().flatten().flatten().map(|entry| entry.path());
        let copies = paths.filter(|path| path.extension().is_some_and(|it| it == EXTENSION));
        let mut copies = Vec::from_iter(copies.filter_map(|path| Some((path.metadata().ok()?, path))));
        copies.sort_by_key(|(status, _)| Reverse(status.modified().ok()));
        for (status, path) in copies {
            match room.checked_sub(status.len()) {
                Some(left) => room = left,
                None => drop(fs::remove_file(path)),
            }
        }
    }
}

//! Keeps compressed sections on disk once they are inflated, for a symbolizer that meets the same files again and again.

use std::collections::VecDeque;
use std::fs::File;
use std::io::BufWriter;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::{Binary, SectionHeader};

const MAX_BYTES: u64 = 128 << 20;
const MAX_FILES: usize = 64;
/// A shorter section inflates in a moment.
const LEAST_BYTES: u64 = 256 << 10;
/// Nothing is kept on a disk with less room.
const LEAST_FREE_BYTES: u64 = 1 << 30;

/// A file by its device, its inode and the last change to that, which its owner cannot set. Then a section's index.
type Key = (u64, u64, i64, i64, usize);

pub struct InflatedSections {
    /// The copies have no names in it, so they go when the process does.
    folder: PathBuf,
    /// With their sizes, the most recently used last.
    copies: Mutex<VecDeque<(Key, Arc<File>, u64)>>,
}

impl InflatedSections {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, copies: Mutex::default() }
    }

    /// A file with the section's contents. `None` if none is kept, and the caller has to inflate it.
    pub fn get(&self, binary: &Binary, section: &SectionHeader) -> Option<Arc<File>> {
        let (status, bytes) = (binary.file.metadata().ok()?, section.size());
        let key = (status.dev(), status.ino(), status.ctime(), status.ctime_nsec(), section.index);
        let mut copies = self.copies.lock().ok().filter(|_| (LEAST_BYTES..=MAX_BYTES / 2).contains(&bytes))?;
        let known = copies.iter().position(|copy| copy.0 == key).and_then(|index| copies.remove(index));
        let file = known.map(|copy| copy.1).or_else(|| self.inflate(binary, section).map(Arc::new))?;
        copies.push_back((key, file.clone(), bytes));
        while copies.len() > MAX_FILES || copies.iter().map(|copy| copy.2).sum::<u64>() > MAX_BYTES {
            copies.pop_front();
        }
        Some(file)
    }

    fn inflate(&self, binary: &Binary, section: &SectionHeader) -> Option<File> {
        let disk = rustix::fs::statfs(&self.folder).ok()?;
        let has_room = disk.f_bavail.saturating_mul(disk.f_bsize as u64) >= LEAST_FREE_BYTES;
        let file =
            (has_room && disk.f_type != libc::TMPFS_MAGIC).then(|| tempfile::tempfile_in(&self.folder).ok())??;
        let mut out = BufWriter::with_capacity(LEAST_BYTES as usize, file);
        binary.inflate_into(section, &mut out)?;
        out.into_inner().ok()
    }
}

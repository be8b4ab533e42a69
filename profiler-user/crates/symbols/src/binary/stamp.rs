//! Tells whether a file still has the contents that it had when it was opened.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Mutex, OnceLock};

const END_BYTES: u64 = 4096;
/// The largest file that is read whole, because it has no build ID, so that it can survive `touch`.
const MAX_CHECKSUMMED_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, PartialEq)]
struct Status {
    size: u64,
    modified_ns: u64,
    /// `cp -p` puts the modification time back, but cannot put this back.
    changed_ns: u64,
}

pub struct Stamp {
    opened: Status,
    /// A CRC-32 of the size and of both ends.
    pub fingerprint: u32,
    /// Whether the start has a build ID, which makes the fingerprint stand for the whole file.
    has_build_id: bool,
    checksum: OnceLock<Option<u32>>,
    /// The last status that was seen, and whether the contents had changed by then.
    last: Mutex<(Status, bool)>,
}

fn status(file: &File) -> io::Result<Status> {
    let status = file.metadata()?;
    let ns = |seconds: i64, ns: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(ns) as u64;
    let (modified_ns, changed_ns) = (ns(status.mtime(), status.mtime_nsec()), ns(status.ctime(), status.ctime_nsec()));
    Ok(Status { size: status.size(), modified_ns, changed_ns })
}

fn ends(file: &File, size: u64) -> [Vec<u8>; 2] {
    let length = size.min(END_BYTES);
    [0, size - length].map(|offset| {
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, offset).map(|()| bytes).unwrap_or_default()
    })
}

fn fingerprint(size: u64, [head, tail]: &[Vec<u8>; 2]) -> u32 {
    crc32fast::hash(&[&size.to_le_bytes()[..], head, tail].concat())
}

/// Looks for the type and the name of GNU's note, or of Go's. Notes are aligned to 4 bytes.
fn has_build_id(head: &[u8]) -> bool {
    head.windows(8).step_by(4).any(|note| note == b"\x03\0\0\0GNU\0" || note == b"\x04\0\0\0Go\0\0")
}

/// The CRC-32 of a whole file, unless it is larger than `most`.
pub fn checksum(file: &File, most: u64) -> Option<u32> {
    let size = file.metadata().ok().filter(|status| status.len() <= most)?.len();
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), vec![0; 1 << 16]);
    for offset in (0..size).step_by(buffer.len()) {
        let part = &mut buffer[..(size - offset).min(1 << 16) as usize];
        file.read_exact_at(part, offset).ok()?;
        hasher.update(part);
    }
    Some(hasher.finalize())
}

impl Stamp {
    pub fn of(file: &File) -> io::Result<Self> {
        let opened = status(file)?;
        let ends = ends(file, opened.size);
        Ok(Self {
            opened,
            fingerprint: fingerprint(opened.size, &ends),
            has_build_id: has_build_id(&ends[0]),
            checksum: OnceLock::new(),
            last: Mutex::new((opened, false)),
        })
    }

    pub fn size(&self) -> u64 {
        self.opened.size
    }

    pub fn modified_ns(&self) -> u64 {
        self.opened.modified_ns
    }

    /// Takes the checksum of a file that has no build ID. That is slow, so it waits until the file is in a stack.
    pub fn remember_contents(&self, file: &File) {
        let is_as_opened = || status(file).is_ok_and(|now| now.modified_ns == self.opened.modified_ns);
        if !self.has_build_id {
            self.checksum.get_or_init(|| checksum(file, MAX_CHECKSUMMED_BYTES).filter(|_| is_as_opened()));
        }
    }

    pub fn has_changed(&self, file: &File) -> bool {
        let Ok(now) = status(file) else { return true };
        let mut last = self.last.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if last.0 != now {
            *last = (now, !self.has_same_contents(file, now));
        }
        last.1
    }

    fn has_same_contents(&self, file: &File, now: Status) -> bool {
        if now.size != self.opened.size || fingerprint(now.size, &ends(file, now.size)) != self.fingerprint {
            return false;
        }
        match self.checksum.get() {
            Some(&Some(before)) => checksum(file, MAX_CHECKSUMMED_BYTES) == Some(before),
            _ => self.has_build_id || now.modified_ns == self.opened.modified_ns,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    fn touch(file: &File, seconds: u64) {
        file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
    }

    fn file_with(head: &[u8]) -> (File, Stamp) {
        let file = tempfile::tempfile().unwrap();
        file.set_len(5 * END_BYTES).unwrap();
        file.write_all_at(head, 0).unwrap();
        let stamp = Stamp::of(&file).unwrap();
        (file, stamp)
    }

    #[test]
    fn a_build_id_tells_a_touch_from_another_build() {
        let (file, stamp) = file_with(b"\x03\0\0\0GNU\0first");
        touch(&file, 1);
        assert!(!stamp.has_changed(&file));
        file.write_all_at(b"other", 8).unwrap();
        touch(&file, 2);
        assert!(stamp.has_changed(&file));
    }

    #[test]
    fn without_a_build_id_a_change_in_the_middle_is_seen() {
        let (file, stamp) = file_with(b"");
        stamp.remember_contents(&file);
        touch(&file, 1);
        assert!(!stamp.has_changed(&file));
        file.write_all_at(b"x", 2 * END_BYTES).unwrap();
        touch(&file, 2);
        assert!(stamp.has_changed(&file));
    }
}

//! A file that is parsed as it grows, and anew when it is rewritten.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::{SeekFrom, seek};

use super::CodeMap;
use crate::binary::catch_panic;

/// The most that is read at one time; of a jitdump, without the machine code, which is skipped.
const MAX_BACKLOG_BYTES: u64 = 256 << 20;
/// So many bytes at each end of what was read are checked for a change.
const MARK_BYTES: u64 = 64;

pub trait Format: Default {
    /// Parses the whole records at the start of `bytes`, and says how far on the next one begins.
    fn parse(&mut self, bytes: &[u8]) -> u64;

    fn code(&self) -> &CodeMap;

    /// Gets ready to go on from any later byte. Returns false if records can't be found from there.
    fn lose_place(&mut self) -> bool {
        false
    }

    /// All that is parsed from now on was written after this time.
    fn set_time(&mut self, _monotonic_ns: u64) {}
}

pub struct Followed<F> {
    pub file: File,
    pub format: F,
    /// Whether some of the file was left unread.
    pub has_gap: bool,
    position: u64,
    /// Size and modification time at the last reading.
    stamp: (u64, i64, i64),
    marks: [Vec<u8>; 2],
    is_abandoned: bool,
    max_backlog: u64,
}

impl<F: Format> Followed<F> {
    pub fn new(file: File) -> Self {
        Self {
            file,
            format: F::default(),
            has_gap: false,
            position: 0,
            stamp: (0, 0, 0),
            marks: Default::default(),
            is_abandoned: false,
            max_backlog: MAX_BACKLOG_BYTES,
        }
    }

    fn read_marks(&self) -> [Vec<u8>; 2] {
        let length = self.position.min(MARK_BYTES);
        [0, self.position - length].map(|start| {
            let mut bytes = vec![0; length as usize];
            let length = self.file.read_at(&mut bytes, start).unwrap_or(0);
            bytes[..length].to_vec()
        })
    }

    /// `now` is on the monotonic clock.
    pub fn refresh(&mut self, now: u64) {
        if !self.is_abandoned && catch_panic(|| self.read_news()) != Some(true) {
            // What was not read may give any address a new name.
            (self.format, self.has_gap, self.is_abandoned) = (F::default(), true, true);
        }
        self.format.set_time(now);
    }

    /// Returns whether the file can still be followed.
    fn read_news(&mut self) -> bool {
        let Ok(status) = self.file.metadata() else { return true };
        let (size, stamp) = (status.size(), (status.size(), status.mtime(), status.mtime_nsec()));
        let (old_size, ..) = self.stamp;
        if std::mem::replace(&mut self.stamp, stamp) == stamp {
            return true;
        }
        // `jcmd Compiler.perfmap` writes the whole file again.
        let marks_hold = self.read_marks().iter().zip(&self.marks).all(|(now, before)| now.starts_with(before));
        if size <= old_size || !marks_hold {
            (self.format, self.position, self.has_gap) = (F::default(), 0, false);
        }
        let backlog_without_holes = size.saturating_sub(self.position).min(status.blocks().saturating_mul(512));
        if backlog_without_holes > self.max_backlog && self.format.lose_place() {
            // The last lines have the last word, so they alone give right names.
            (self.format, self.position, self.has_gap) = (F::default(), size - self.max_backlog, true);
            self.format.lose_place();
        }
        let is_within_limit = self.read_until(size);
        self.marks = self.read_marks();
        is_within_limit
    }

    fn read_until(&mut self, size: u64) -> bool {
        let (mut buffer, mut bytes_read) = (vec![0; 1 << 16], 0);
        while self.position < size {
            if bytes_read > self.max_backlog {
                return false;
            }
            let next_data = seek(&self.file, SeekFrom::Data(self.position)).unwrap_or(self.position);
            if next_data > self.position && self.format.lose_place() {
                self.position = next_data;
            }
            let length = self.file.read_at(&mut buffer, self.position).unwrap_or(0);
            let advance = self.format.parse(&buffer[..length]);
            if advance == 0 {
                break;
            }
            self.position = self.position.saturating_add(advance);
            bytes_read += advance.min(length as u64);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::super::PerfMap;
    use super::*;

    fn followed<F: Format>(max_backlog: u64) -> Followed<F> {
        Followed { max_backlog, ..Followed::new(tempfile::tempfile().unwrap()) }
    }

    /// Each write gets a date of its own, however coarse the file system's clock is.
    fn write_at<F: Format>(map: &mut Followed<F>, offset: u64, text: &str) {
        map.file.set_len(offset).unwrap();
        map.file.write_all_at(text.as_bytes(), offset).unwrap();
        map.file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(map.stamp.1 as u64 + 1)).unwrap();
        map.refresh(0);
    }

    fn append<F: Format>(map: &mut Followed<F>, text: &str) {
        write_at(map, map.file.metadata().unwrap().len(), text);
    }

    fn name_at(map: &Followed<PerfMap>, address: u64) -> Option<&str> {
        map.format.code().at(address, u64::MAX).map(|(name, _)| name)
    }

    #[test]
    fn a_rewritten_map_has_only_its_new_names_even_if_its_size_and_ends_are_the_same() {
        let (mut map, same) = (followed(1 << 20), "9000 10 same\n".repeat(10));
        write_at(&mut map, 0, &format!("{same}1000 10 old\n{same}"));
        assert_eq!(name_at(&map, 0x1000), Some("old"));
        write_at(&mut map, 0, &format!("{same}2000 10 new\n{same}"));
        assert_eq!([0x1000, 0x2000].map(|address| name_at(&map, address)), [None, Some("new")]);
    }

    #[test]
    fn a_map_may_grow_past_the_limit_bit_by_bit() {
        let mut map = followed(100);
        append(&mut map, "2000 10 first\n");
        (0..100).for_each(|round| append(&mut map, &format!("1000 10 round {round}\n")));
        assert_eq!([0x1000, 0x2000].map(|address| name_at(&map, address)), [Some("round 99"), Some("first")]);
        assert!(!map.has_gap);
    }

    #[test]
    fn after_a_backlog_past_the_limit_an_address_has_its_new_name_or_none() {
        let mut map = followed(100);
        append(&mut map, "1000 10 old\n2000 10 old\n");
        append(&mut map, &format!("1000 10 new\n{}2000 10 new\n", "9000 10 filler\n".repeat(20)));
        assert_eq!([0x1000, 0x2000].map(|address| name_at(&map, address)), [None, Some("new")]);
        assert!(map.has_gap);
    }

    #[test]
    fn a_parser_that_panics_loses_only_its_own_file() {
        #[derive(Default)]
        struct Faulty(CodeMap);
        impl Format for Faulty {
            fn parse(&mut self, _: &[u8]) -> u64 {
                self.0.insert(0x1000, 0x10, b"half done", 0);
                panic!("a fault in the parser")
            }
            fn code(&self) -> &CodeMap {
                &self.0
            }
        }
        let mut file = followed::<Faulty>(100);
        append(&mut file, "anything");
        assert!(file.has_gap && file.format.code().at(0x1000, 0).is_none());
    }
}

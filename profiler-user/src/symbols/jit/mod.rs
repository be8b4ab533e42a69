//! The names that a runtime publishes for the code it generates: a perf map, a jitdump, or both.

mod code_map;
mod jitdump;
mod perf_map;

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use self::code_map::CodeMap;
use self::jitdump::Jitdump;
use self::perf_map::PerfMap;
use crate::sys::files::{Root, path_of};

/// The most that is read of one file; of a jitdump, without the machine code, which is skipped.
const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_JITDUMPS: usize = 4;

/// A file format that is parsed as the file grows.
trait Format: Default {
    /// Parses the whole records at the start of `bytes`, and says how far on the next one begins.
    fn parse(&mut self, bytes: &[u8]) -> u64;
}

/// Parses a whole perf map.
#[cfg(any(test, fuzzing))]
pub fn parse_perf_map(bytes: &[u8]) -> CodeMap {
    let mut map = PerfMap::default();
    map.parse(bytes);
    map.code
}

/// Parses a whole jitdump.
#[cfg(any(test, fuzzing))]
pub fn parse_jitdump(bytes: &[u8]) -> CodeMap {
    let mut dump = Jitdump::default();
    dump.parse(bytes);
    dump.code
}

/// A file, and what has been read of it.
struct Followed<F> {
    file: File,
    format: F,
    position: u64,
    bytes_read: u64,
    /// Size and modification time at the last reading.
    stamp: (u64, i64, i64),
    /// The bytes before `position`, which change if the file is written anew.
    last_bytes: Vec<u8>,
}

impl<F: Format> Followed<F> {
    fn new(file: File) -> Self {
        Self { file, format: F::default(), position: 0, bytes_read: 0, stamp: (0, 0, 0), last_bytes: Vec::new() }
    }

    fn bytes_before_position(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.position.min(64) as usize];
        let start = self.position - bytes.len() as u64;
        let length = self.file.read_at(&mut bytes, start).unwrap_or(0);
        bytes.truncate(length);
        bytes
    }

    fn refresh(&mut self) {
        let Ok(status) = self.file.metadata() else { return };
        let stamp = (status.size(), status.mtime(), status.mtime_nsec());
        if std::mem::replace(&mut self.stamp, stamp) == stamp {
            return;
        }
        // `jcmd Compiler.perfmap` writes the whole file again.
        if !self.bytes_before_position().starts_with(&self.last_bytes) {
            (self.position, self.bytes_read) = (0, 0);
        }
        let mut buffer = vec![0; 1 << 16];
        while self.bytes_read < MAX_FILE_BYTES
            && let Ok(length @ 1..) = self.file.read_at(&mut buffer, self.position)
            && let advance @ 1.. = self.format.parse(&buffer[..length])
        {
            self.position = self.position.saturating_add(advance);
            self.bytes_read += advance.min(length as u64);
        }
        self.last_bytes = self.bytes_before_position();
    }
}

fn identity(file: &File) -> Option<(u64, u64)> {
    file.metadata().ok().map(|status| (status.dev(), status.ino()))
}

/// False if a link led elsewhere: anyone can plant one in /tmp, to a file that only root may read.
fn is_named(file: &File, path: &Path) -> bool {
    std::fs::read_link(path_of(file)).is_ok_and(|real| real.file_name() == path.file_name())
}

/// The process whose perf map it must be, as far as that is known. /tmp also holds the maps of
/// earlier processes with its PID, and whatever other users put there.
#[derive(Clone, Copy, Default)]
pub struct Author {
    pub uid: Option<u32>,
    pub started: Option<SystemTime>,
}

impl Author {
    fn could_have_written(self, file: &File) -> bool {
        file.metadata().is_ok_and(|status| {
            self.uid.is_none_or(|uid| [0, uid].contains(&status.uid()))
                && self.started.is_none_or(|started| status.modified().is_ok_and(|modified| modified >= started))
        })
    }
}

pub struct JitSymbols {
    author: Author,
    root: Root,
    map_path: PathBuf,
    map: Option<Followed<PerfMap>>,
    dumps: Vec<Followed<Jitdump>>,
}

impl JitSymbols {
    /// Reads nothing until [`JitSymbols::refresh`].
    pub fn new(root: Root, pid_in_own_namespace: u32, author: Author) -> Self {
        Self {
            author,
            root,
            map_path: format!("/tmp/perf-{pid_in_own_namespace}.map").into(),
            map: None,
            dumps: Vec::new(),
        }
    }

    pub fn add_jitdump(&mut self, file: File) {
        if self.dumps.len() < MAX_JITDUMPS && self.dumps.iter().all(|known| identity(&known.file) != identity(&file)) {
            self.dumps.push(Followed::new(file));
        }
    }

    /// Reads what was appended.
    pub fn refresh(&mut self) {
        if let Ok(file) = self.root.open(&self.map_path)
            && self.map.as_ref().is_none_or(|known| identity(&known.file) != identity(&file))
            && is_named(&file, &self.map_path)
            && self.author.could_have_written(&file)
        {
            self.map = Some(Followed::new(file));
        }
        self.map.iter_mut().for_each(Followed::refresh);
        self.dumps.iter_mut().for_each(Followed::refresh);
    }

    /// Each file's functions, and how much was read of it. The jitdumps come first, as they have times.
    fn files(&self) -> impl Iterator<Item = (&CodeMap, u64)> {
        let dumps = self.dumps.iter().map(|dump| (&dump.format.code, dump.bytes_read));
        dumps.chain(self.map.iter().map(|map| (&map.format.code, map.bytes_read)))
    }

    pub fn is_past_limit(&self) -> bool {
        self.files().any(|(code, bytes_read)| code.is_full() || bytes_read >= MAX_FILE_BYTES)
    }

    /// The function that was at an address at that time, and the offset in it.
    pub fn resolve(&self, address: u64, monotonic_ns: u64) -> Option<(&str, u64)> {
        self.files().find_map(|(code, _)| code.at(address, monotonic_ns))
    }
}

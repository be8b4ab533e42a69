//! The names that a runtime publishes for the code it generates: a perf map, a jitdump, or both.

mod afterwards;
mod code_map;
mod followed;
mod jitdump;
mod perf_map;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use spent_recording::{Address, MonotonicTime, Pid};
use spent_sys::files::{Root, path_of};
use spent_sys::task::monotonic_now;

pub use self::afterwards::LateNames;
pub use self::code_map::CodeMap;
use self::followed::{Followed, Format};
use self::jitdump::Jitdump;
use self::perf_map::PerfMap;

const MAX_JITDUMPS: usize = 4;

/// Parses a whole perf map.
pub fn parse_perf_map(bytes: &[u8]) -> CodeMap {
    let mut map = PerfMap::default();
    map.parse(bytes);
    map.code
}

/// Parses a whole jitdump.
pub fn parse_jitdump(bytes: &[u8]) -> CodeMap {
    let mut dump = Jitdump::default();
    dump.parse(bytes);
    dump.code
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
#[derive(Clone, Copy)]
pub struct Author {
    uid: Option<u32>,
    started: Option<SystemTime>,
    /// How far its monotonic clock is ahead of the samples', in a time namespace.
    pub clock_offset: i64,
}

impl Author {
    pub fn new(uid: Option<u32>, age: Option<Duration>) -> Self {
        // Both the start and a file's time are rounded to a clock tick.
        const ROUNDING: Duration = Duration::from_millis(50);
        Self { uid, started: age.and_then(|age| SystemTime::now().checked_sub(age + ROUNDING)), clock_offset: 0 }
    }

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
    pub fn new(root: Root, pid_in_own_namespace: Pid, author: Author) -> Self {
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
        let now = monotonic_now().0;
        self.map.iter_mut().for_each(|map| map.refresh(now));
        self.dumps.iter_mut().for_each(|dump| dump.refresh(now));
    }

    /// Each file's functions, and whether some of it was left unread.
    fn files(&self) -> impl Iterator<Item = (&CodeMap, bool)> {
        let dumps = self.dumps.iter().map(|dump| (dump.format.code(), dump.has_gap));
        dumps.chain(self.map.iter().map(|map| (map.format.code(), map.has_gap)))
    }

    pub fn is_past_limit(&self) -> bool {
        self.files().any(|(code, has_gap)| code.is_full() || has_gap)
    }

    /// The function that was at an address at that time, and the offset in it.
    pub fn resolve(&self, address: Address, time: MonotonicTime) -> Option<(&str, u64)> {
        // The jitdumps come first, as they have exact times.
        let own_time = time.0.saturating_add_signed(self.author.clock_offset);
        let in_dumps = self.dumps.iter().find_map(|dump| dump.format.code.at(address.0, own_time));
        let map = self.map.as_ref().filter(|_| self.unended_name(address).is_none());
        in_dumps.or_else(|| map?.format.code.at(address.0, time.0))
    }

    /// For when there is no more waiting for the perf map's last line to end.
    pub fn resolve_at_last(&self, address: Address, time: MonotonicTime) -> Option<&str> {
        self.resolve(address, time).map(|(name, _)| name).or_else(|| self.unended_name(address))
    }

    fn unended_name(&self, address: Address) -> Option<&str> {
        let (addresses, name) = self.map.as_ref()?.format.unended.as_ref()?;
        addresses.contains(&address.0).then_some(name)
    }
}

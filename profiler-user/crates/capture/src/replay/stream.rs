//! Loads the captured stream, and moves it to where this machine's processes and files cannot be taken for its own.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use object::{Object, ObjectSymbol};
use spent_recording::{Address, MonotonicTime, Pid, Tid};
use spent_sys::files::Root;
use spent_sys::side_band::{self, Record as SideBand};
use tempfile::TempDir;

use crate::bpf::RecordParser;
use crate::core::{Event, SideBandRecord};
use crate::record::{Body, KernelWalk, Record};

/// The kernel's highest PID. The workers find nothing in /proc above it, as for a process that has ended.
const PID_MAX: u32 = 1 << 22;
const FILES: [&str; 4] = ["first", "second", "plugin_a", "plugin_b"];

#[derive(Clone)]
pub enum Item {
    Program(Record),
    SideBand(SideBandRecord),
}

pub struct Stream {
    /// By time, until a test changes that.
    pub items: Vec<Item>,
    pub parent: Pid,
    pub child: Pid,
    /// The root of its processes.
    pub folder: TempDir,
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("stream").join(name)
}

fn decompress(name: &str) -> Vec<u8> {
    zstd::decode_all(File::open(fixture(name)).unwrap()).unwrap()
}

fn program_records() -> Vec<Item> {
    let parser = RecordParser::default();
    let records = parser.parse_all(&decompress("records.zst"));
    assert_eq!(parser.not_understood(), 0, "the records have changed; see docs/development.md to capture them again");
    records.iter().map(|raw| Item::Program(Record::decode(raw))).collect()
}

fn side_band_records() -> Vec<Item> {
    let bytes = decompress("side_band.zst");
    let records = side_band::split(&bytes).filter_map(side_band::parse);
    records.map(|(time, record)| Item::SideBand(SideBandRecord { time, record, is_followed: true })).collect()
}

/// The addresses of `touch`, which is at the same place in both plugins.
fn touch_addresses() -> Vec<Address> {
    let address_in = |name| {
        let bytes = fs::read(fixture(name)).unwrap();
        Address(object::File::parse(&bytes[..]).unwrap().symbol_by_name("touch").unwrap().address())
    };
    FILES.map(address_in).into()
}

impl Stream {
    /// Only the samples in `touch` are kept. The others come from how this kernel loads and forks a program.
    pub fn load() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for name in FILES {
            fs::copy(fixture(name), folder.path().join(name)).unwrap();
            // A file that is newer than its mapping counts as overwritten.
            File::open(folder.path().join(name)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        let mut items = [program_records(), side_band_records()].concat();
        let touch = touch_addresses();
        items.retain(|item| !item.is_sample() || item.leaf().is_some_and(|leaf| touch.contains(&leaf)));
        items.sort_by_key(Item::time);
        // Up to its exec, the first process is a copy of the one that captured it.
        let exec = items.iter().position(|item| matches!(item.side_band(), Some(SideBand::Executed { .. })));
        items.drain(..exec.unwrap());
        for item in &mut items {
            item.change_ids(|id| id + PID_MAX);
            item.move_file_to(folder.path());
        }
        let fork = items.iter().find_map(|item| match item.side_band()? {
            &SideBand::Forked { parent_pid, pid, .. } => Some((parent_pid, pid)),
            _ => None,
        });
        let (parent, child) = fork.unwrap();
        Self { items, parent, child, folder }
    }

    pub fn root(&self) -> Root {
        Root::own().unwrap().below(self.folder.path()).unwrap()
    }

    pub fn start(&self) -> MonotonicTime {
        self.items.iter().map(Item::time).min().unwrap()
    }

    pub fn end(&self) -> MonotonicTime {
        self.items.iter().map(Item::time).max().unwrap() + 1
    }

    /// The index of the record that maps this file.
    pub fn mapping_of(&self, name: &str) -> usize {
        let maps_it =
            |record: &SideBand| matches!(record, SideBand::Mapped { range, .. } if range.path.ends_with(name));
        self.items.iter().position(|item| item.side_band().is_some_and(maps_it)).unwrap()
    }

    /// The first sample from this index on.
    pub fn sample_after(&mut self, index: usize) -> &mut Record {
        match self.items[index..].iter_mut().find(|item| item.is_sample()) {
            Some(Item::Program(record)) => record,
            _ => panic!("there is none"),
        }
    }
}

impl Item {
    pub fn into_event(self) -> Event {
        match self {
            Self::Program(record) => Event::Program(record),
            Self::SideBand(record) => Event::SideBand(record),
        }
    }

    pub fn time(&self) -> MonotonicTime {
        match self {
            Self::Program(Record { time, .. }) | Self::SideBand(SideBandRecord { time, .. }) => *time,
        }
    }

    pub fn set_time(&mut self, new: MonotonicTime) {
        let (Self::Program(Record { time, .. }) | Self::SideBand(SideBandRecord { time, .. })) = self;
        *time = new;
    }

    pub fn pid(&self) -> Option<Pid> {
        use SideBand::*;
        match self {
            Self::Program(record) => Some(record.task.pid),
            Self::SideBand(SideBandRecord { record, .. }) => match record {
                Mapped { pid, .. } | Forked { pid, .. } | Executed { pid, .. } | Exited { pid, .. } => Some(*pid),
                KernelSymbol { .. } | Lost(_) | Throttled => None,
            },
        }
    }

    pub fn is_sample(&self) -> bool {
        matches!(self, Self::Program(Record { body: Body::Sample { .. }, .. }))
    }

    pub fn side_band(&self) -> Option<&SideBand> {
        match self {
            Self::SideBand(record) => Some(&record.record),
            Self::Program(_) => None,
        }
    }

    fn leaf(&self) -> Option<Address> {
        let Self::Program(Record { user_walk: Some(walk), .. }) = self else { return None };
        let KernelWalk { rest, .. } = &**walk;
        Some(Address(rest.as_ref()?.0.cursor.pc))
    }

    fn change_ids(&mut self, change: impl Fn(u32) -> u32) {
        use SideBand::*;
        let (pids, tid): (Vec<&mut Pid>, Option<&mut Tid>) = match self {
            Self::Program(Record { task, .. }) => (vec![&mut task.pid], Some(&mut task.tid)),
            Self::SideBand(SideBandRecord { record, .. }) => match record {
                Mapped { pid, tid, .. } | Exited { pid, tid } => (vec![pid], Some(tid)),
                Forked { pid, tid, parent_pid } => (vec![pid, parent_pid], Some(tid)),
                Executed { pid, .. } => (vec![pid], None),
                KernelSymbol { .. } | Lost(_) | Throttled => return,
            },
        };
        pids.into_iter().for_each(|pid| pid.0 = change(pid.0));
        tid.into_iter().for_each(|tid| tid.0 = change(tid.0));
    }

    fn move_file_to(&mut self, root: &Path) {
        if let Self::SideBand(SideBandRecord { record: SideBand::Mapped { range, .. }, .. }) = self
            && let Some(name) = FILES.iter().find(|name| range.path.ends_with(name))
        {
            range.inode = root.join(name).metadata().unwrap().ino();
            range.path = Path::new("/").join(name);
        }
    }
}

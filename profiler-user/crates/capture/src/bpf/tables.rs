//! Puts pages of unwind tables, and processes' mappings and interpreters, into the kernel.

use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{Array, ArrayOfMaps, HashMap, IterableMap, MapData};
use bytemuck::Zeroable;
use rustc_hash::FxHashSet;
use spent_ebpf::runtimes::Interpreter;
use spent_ebpf::tables::{MAX_PAGES, MAX_PARTS, Mapping, PART_ROWS, PageKey, PageSpan, ProcessMappings, Row};
use spent_recording::Pid;
use spent_sys::shared::Shared;

use super::{Plain, take_map};
use crate::lock;

/// How long a part stays empty before it is overwritten, so that no walk is still reading it.
const QUARANTINE: Duration = Duration::from_millis(200);
/// A failed try can take longer than the samples that ask for another, so the workers would never catch up.
const RETRY: Duration = Duration::from_secs(5);
const MMAPABLE: u32 = 1 << 10;

type Rows = Array<MapData, Plain<Row>>;

struct Part {
    rows: Rows,
    used: usize,
    pages: Vec<PageKey>,
}

pub struct KernelTables {
    processes: HashMap<MapData, u64, Plain<ProcessMappings>>,
    interpreters: HashMap<MapData, u32, Plain<Interpreter>>,
    last_serial: u32,
    pub pages: Arc<KernelPages>,
}

/// Any thread can use it.
pub struct KernelPages {
    store: Mutex<PageStore>,
    /// Of pages and of mappings.
    failures: AtomicU64,
}

struct PageStore {
    pages: HashMap<MapData, Plain<PageKey>, Plain<PageSpan>>,
    directory: ArrayOfMaps<MapData, Rows>,
    loaded: FxHashSet<PageKey>,
    /// Filled one by one, round and round. The part after the current one is kept empty.
    parts: Vec<Part>,
    current: usize,
    /// No part is started before this.
    not_before: Instant,
}

impl KernelTables {
    pub(super) fn new(object: &mut Ebpf) -> Result<Self> {
        let store = PageStore {
            pages: take_map(object, "PAGES")?,
            directory: take_map(object, "PARTS")?,
            loaded: FxHashSet::default(),
            parts: Vec::new(),
            current: MAX_PARTS as usize - 1,
            not_before: Instant::now(),
        };
        let pages = Arc::new(KernelPages { store: Mutex::new(store), failures: AtomicU64::new(0) });
        Ok(Self {
            processes: take_map(object, "MAPPINGS")?,
            interpreters: take_map(object, "INTERPRETERS")?,
            last_serial: 0,
            pages,
        })
    }

    /// A new part waits for an RCU grace period, so the first is made before any stack needs it.
    pub(super) fn start_next_part(&self) -> Result<bool> {
        lock(&self.pages.store).start_next_part()
    }

    /// How many pages and sets of mappings the kernel has refused.
    pub fn failures(&self) -> u64 {
        self.pages.failures.load(Relaxed)
    }

    pub fn set_mappings(&mut self, key: u64, version: u32, mappings: &[Mapping]) {
        self.last_serial = self.last_serial.checked_add(1).unwrap_or(1);
        let (count, serial) = (mappings.len() as u32, self.last_serial);
        let mut process = ProcessMappings { version, count, serial, ..ProcessMappings::zeroed() };
        process.mappings[..mappings.len()].copy_from_slice(mappings);
        self.pages.count_failure(self.processes.insert(key, Plain(process), 0).map_err(Into::into));
    }

    pub fn set_interpreter(&mut self, Pid(pid): Pid, interpreter: Option<Interpreter>) {
        match interpreter {
            Some(it) => self.pages.count_failure(self.interpreters.insert(pid, Plain(it), 0).map_err(Into::into)),
            None => _ = self.interpreters.remove(&pid),
        }
    }

    pub fn remove_mappings(&mut self, key: u64) {
        // It is absent if the map was full.
        let _ = self.processes.remove(&key);
    }
}

impl KernelPages {
    pub fn has(&self, key: PageKey) -> bool {
        lock(&self.store).loaded.contains(&key)
    }

    /// It may find no room just now, which is no failure.
    pub fn add(&self, key: PageKey, rows: &[Row]) {
        self.count_failure(lock(&self.store).add(key, rows));
    }

    /// The walks that need what is missing go on being finished in user space, from a copy.
    fn count_failure(&self, result: Result<()>) {
        if let Err(error) = result {
            self.failures.fetch_add(1, Relaxed);
            log::debug!("cannot give the kernel an unwind table: {error:#}");
        }
    }
}

impl PageStore {
    fn add(&mut self, key: PageKey, rows: &[Row]) -> Result<()> {
        if self.loaded.contains(&key) {
            return Ok(());
        }
        let has_room = |part: &Part| {
            part.used + rows.len() <= PART_ROWS as usize && part.pages.len() < (MAX_PAGES / MAX_PARTS) as usize
        };
        if !self.parts.get(self.current).is_some_and(has_room) && !self.start_next_part()? {
            return Ok(());
        }
        let part = &mut self.parts[self.current];
        // Mapped only for the write, or the whole part would count as this process's memory too.
        let (start, bytes) = (part.used * size_of::<Row>(), bytemuck::cast_slice(rows));
        let within = start % rustix::param::page_size();
        Shared::map(part.rows.map().fd().as_fd(), (start - within) as u64, within + bytes.len())?.write(within, bytes);

        let span = PageSpan::new(self.current as u32, part.used as u32, rows);
        self.pages.insert(Plain(key), Plain(span), 0)?;
        part.used += rows.len();
        part.pages.push(key);
        self.loaded.insert(key);
        Ok(())
    }

    /// Returns false if it is too early for that.
    fn start_next_part(&mut self) -> Result<bool> {
        if Instant::now() < self.not_before {
            return Ok(false);
        }
        let next = (self.current + 1) % MAX_PARTS as usize;
        if next == self.parts.len() {
            let rows = Rows::create(PART_ROWS, MMAPABLE);
            let rows = rows.and_then(|rows| self.directory.set(next as u32, &rows, 0).map(|()| rows));
            let rows = rows.inspect_err(|_| self.not_before = Instant::now() + RETRY)?;
            self.parts.push(Part { rows, used: 0, pages: Vec::new() });
        }
        self.current = next;
        if let Some(oldest) = self.parts.get_mut((next + 1) % MAX_PARTS as usize) {
            for key in oldest.pages.drain(..) {
                self.pages.remove(&Plain(key))?;
                self.loaded.remove(&key);
            }
            oldest.used = 0;
            self.not_before = Instant::now() + QUARANTINE;
        }
        Ok(true)
    }
}

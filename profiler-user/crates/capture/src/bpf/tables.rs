//! Puts pages of unwind tables, and processes' mappings, into the kernel.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{Array, ArrayOfMaps, HashMap, IterableMap, MapData};
use bytemuck::Zeroable;
use rustc_hash::FxHashSet;
use spent_ebpf::tables::{Image, MAX_PAGES, MAX_PARTS, Mapping, PART_ROWS, PageKey, PageSpan, Row};
use spent_sys::shared::Shared;

use super::{Plain, take_map};

/// How long a part stays empty before it is overwritten, so that no walk is still reading it.
const QUARANTINE: Duration = Duration::from_millis(200);
/// A failed try can take longer than the samples that ask for another, so the reader would never catch up.
const RETRY: Duration = Duration::from_secs(5);
const MMAPABLE: u32 = 1 << 10;

type Rows = Array<MapData, Plain<Row>>;

struct Part {
    rows: Rows,
    used: usize,
    pages: Vec<PageKey>,
}

pub struct KernelTables {
    images: HashMap<MapData, u64, Plain<Image>>,
    pages: HashMap<MapData, Plain<PageKey>, Plain<PageSpan>>,
    directory: ArrayOfMaps<MapData, Rows>,
    loaded: FxHashSet<PageKey>,
    /// Filled one by one, round and round. The part after the current one is kept empty.
    parts: Vec<Part>,
    current: usize,
    /// No part is started before this.
    not_before: Instant,
    failures: u64,
}

impl KernelTables {
    pub(super) fn new(object: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            images: take_map(object, "IMAGES")?,
            pages: take_map(object, "PAGES")?,
            directory: take_map(object, "PARTS")?,
            loaded: FxHashSet::default(),
            parts: Vec::new(),
            current: MAX_PARTS as usize - 1,
            not_before: Instant::now(),
            failures: 0,
        })
    }

    pub fn has_page(&self, key: PageKey) -> bool {
        self.loaded.contains(&key)
    }

    /// How many pages and sets of mappings the kernel has refused since the last call.
    pub fn take_failures(&mut self) -> u64 {
        std::mem::take(&mut self.failures)
    }

    /// The walks that need what is missing go on being finished in user space, from a copy.
    fn count_failure(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.failures += 1;
            log::debug!("cannot give the kernel an unwind table: {error:#}");
        }
    }

    /// It may find no room just now, which is no failure: the next walk that needs the page brings it again.
    pub fn add_page(&mut self, key: PageKey, rows: &[Row]) {
        let result = self.try_add_page(key, rows);
        self.count_failure(result);
    }

    fn try_add_page(&mut self, key: PageKey, rows: &[Row]) -> Result<()> {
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

    /// A new part waits for an RCU grace period, during which stacks would pile up as copies.
    pub(super) fn start_next_part(&mut self) -> Result<bool> {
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

    pub fn set_image(&mut self, key: u64, version: u32, mappings: &[Mapping]) {
        let mut image = Image { version, count: mappings.len() as u32, ..Image::zeroed() };
        image.mappings[..mappings.len()].copy_from_slice(mappings);
        let result = self.images.insert(key, Plain(image), 0);
        self.count_failure(result.map_err(Into::into));
    }

    pub fn remove_image(&mut self, key: u64) {
        // It is absent if the map was full.
        let _ = self.images.remove(&key);
    }
}

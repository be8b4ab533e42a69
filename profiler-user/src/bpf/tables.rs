//! Puts pages of unwind tables, and processes' mappings, into the kernel.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{HashMap, MapData};
use bytemuck::Zeroable;
use rustc_hash::FxHashSet;
use spent_ebpf::tables::{ARENA_ROWS, Image, MAX_PAGES, Mapping, PageKey, PageSpan, Row};

use super::{Plain, take_array, take_map};
use crate::sys::shared::Shared;

/// The arena is filled part by part, round and round. The part after the current one is kept empty.
const PARTS: usize = 8;
const PART_ROWS: usize = ARENA_ROWS as usize / PARTS;

/// How long a part stays empty before it is overwritten, so that no walk is still reading it.
const QUARANTINE: Duration = Duration::from_millis(200);

pub struct KernelTables {
    images: HashMap<MapData, u64, Plain<Image>>,
    pages: HashMap<MapData, Plain<PageKey>, Plain<PageSpan>>,
    arena: MapData,
    loaded: FxHashSet<PageKey>,
    parts: [Vec<PageKey>; PARTS],
    part: usize,
    rows_in_part: usize,
    last_eviction: Option<Instant>,
}

impl KernelTables {
    pub(super) fn new(object: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            images: take_map(object, "IMAGES")?,
            pages: take_map(object, "PAGES")?,
            arena: take_array(object, "ROWS")?,
            loaded: FxHashSet::default(),
            parts: Default::default(),
            part: 0,
            rows_in_part: 0,
            last_eviction: None,
        })
    }

    pub fn has_page(&self, key: PageKey) -> bool {
        self.loaded.contains(&key)
    }

    /// It may find no room just now. Walks that need the page then go on being finished in user space.
    pub fn add_page(&mut self, key: PageKey, rows: &[Row]) -> Result<()> {
        let is_full =
            self.rows_in_part + rows.len() > PART_ROWS || self.parts[self.part].len() >= MAX_PAGES as usize / PARTS;
        if is_full && !self.start_next_part()? {
            return Ok(());
        }
        let first = self.part * PART_ROWS + self.rows_in_part;
        // Mapped only for the write, or the whole arena would count as this process's memory too.
        let (start, bytes) = (first * size_of::<Row>(), bytemuck::cast_slice(rows));
        let within = start % rustix::param::page_size();
        Shared::map(self.arena.fd().as_fd(), (start - within) as u64, within + bytes.len())?.write(within, bytes);

        self.pages.insert(Plain(key), Plain(PageSpan { first: first as u32, rows: rows.len() as u32 }), 0)?;
        self.rows_in_part += rows.len();
        self.parts[self.part].push(key);
        self.loaded.insert(key);
        Ok(())
    }

    fn start_next_part(&mut self) -> Result<bool> {
        if self.last_eviction.is_some_and(|eviction| eviction.elapsed() < QUARANTINE) {
            return Ok(false);
        }
        (self.part, self.rows_in_part) = ((self.part + 1) % PARTS, 0);
        for key in std::mem::take(&mut self.parts[(self.part + 1) % PARTS]) {
            self.pages.remove(&Plain(key))?;
            self.loaded.remove(&key);
            self.last_eviction = Some(Instant::now());
        }
        Ok(true)
    }

    pub fn set_image(&mut self, key: u64, version: u32, mappings: &[Mapping]) -> Result<()> {
        let mut image = Image { version, count: mappings.len() as u32, ..Image::zeroed() };
        image.mappings[..mappings.len()].copy_from_slice(mappings);
        Ok(self.images.insert(key, Plain(image), 0)?)
    }

    pub fn remove_image(&mut self, key: u64) {
        // It is absent if the map was full.
        let _ = self.images.remove(&key);
    }
}

//! Keeps what was read of a process by its address, and notices when something else has taken that address.
//!
//! An entry has the bytes that tell its object from any other. If they are the same before and after a stack was
//! taken, then so was the object. If they have changed, it is not known which of the two the stack had.

use std::sync::Arc;

use bytemuck::Pod;
use rustc_hash::FxHashMap;
use spent_recording::{Address, MonotonicTime, Nanos};

use super::Reader;
use crate::runtimes::ProcessMemory;

/// Past this, all is dropped and read again.
const MAX_BYTES: usize = 32 << 20;
/// Memory that is gone may only have been freed, and more code would be freed in each wait for the process to end.
const BETWEEN_WAITS: Nanos = 1_000_000_000;

#[derive(Default)]
pub struct Evidence {
    places: Vec<(Address, usize)>,
    bytes: Vec<u8>,
}

impl Evidence {
    /// Reads bytes that must stay as they are.
    pub fn bytes(&mut self, memory: &mut ProcessMemory, address: u64, length: usize) -> Option<Vec<u8>> {
        let bytes = memory.bytes(address, length)?;
        self.places.push((Address(address), length));
        self.bytes.extend(&bytes);
        Some(bytes)
    }

    pub fn get<T: Pod>(&mut self, memory: &mut ProcessMemory, base: u64, offset: u64) -> Option<T> {
        Some(bytemuck::pod_read_unaligned(&self.bytes(memory, base.wrapping_add(offset), size_of::<T>())?))
    }

    /// Once the process has ended, what was last seen has to do.
    fn holds(&self, reader: &mut Reader, next_wait: &mut MonotonicTime) -> bool {
        if let Some(bytes) = reader.memory.fresh(&self.places) {
            return bytes == self.bytes;
        }
        let may_wait = *next_wait <= reader.began;
        if may_wait {
            *next_wait = reader.began + BETWEEN_WAITS;
        }
        reader.memory.is_ending(&self.places, may_wait)
    }
}

pub trait Cached {
    fn bytes(&self) -> usize;

    /// Whether a stack would be the same with either.
    fn is_like(&self, other: &Self) -> bool;
}

struct Entry<V> {
    value: Arc<V>,
    evidence: Evidence,
    /// It is known to have had its address between these two.
    since: MonotonicTime,
    until: MonotonicTime,
    is_used: bool,
}

pub struct Cache<V> {
    entries: FxHashMap<u64, Entry<V>>,
    bytes: usize,
    next_wait: MonotonicTime,
}

impl<V> Default for Cache<V> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), bytes: 0, next_wait: MonotonicTime::default() }
    }
}

impl<V: Cached> Entry<V> {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.value.bytes() + self.evidence.bytes.len() + size_of_val(&self.evidence.places[..])
    }
}

impl<V: Cached> Cache<V> {
    pub fn has(&self, key: u64) -> bool {
        self.entries.contains_key(&key)
    }

    /// For a key that is never reused.
    pub fn get_unchecked(&mut self, key: u64) -> Option<Arc<V>> {
        let entry = self.entries.get_mut(&key)?;
        entry.is_used = true;
        Some(entry.value.clone())
    }

    /// What had this key at a time. `read` is called for what has it now, unless that is known.
    pub fn get(
        &mut self,
        key: u64,
        time: MonotonicTime,
        reader: &mut Reader,
        read: impl FnOnce(&mut Reader, &mut Evidence) -> Option<V>,
    ) -> Option<Arc<V>> {
        if let Some(entry) = self.entries.get_mut(&key) {
            if entry.until < time && entry.evidence.holds(reader, &mut self.next_wait) {
                entry.until = reader.began;
            }
            if entry.until >= time {
                entry.is_used = true;
                return (entry.since <= time).then(|| entry.value.clone());
            }
        }
        let mut evidence = Evidence::default();
        // It may be freed while it is read.
        let value = Arc::new(read(reader, &mut evidence).filter(|_| evidence.holds(reader, &mut self.next_wait))?);
        let since = match self.entries.remove(&key).inspect(|old| self.bytes -= old.bytes()) {
            None => MonotonicTime::default(),
            Some(old) if old.value.is_like(&value) => old.since,
            Some(_) => reader.began,
        };
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        let entry = Entry { value: value.clone(), evidence, since, until: reader.began, is_used: true };
        self.bytes += entry.bytes();
        self.entries.insert(key, entry);
        (since <= time).then_some(value)
    }

    pub fn forget_unused(&mut self) {
        self.entries.retain(|_, entry| std::mem::take(&mut entry.is_used));
        self.bytes = self.entries.values().map(Entry::bytes).sum();
    }
}

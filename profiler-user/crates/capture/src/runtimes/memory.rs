//! A live process's memory, for one batch of its stacks.

use bytemuck::Pod;
use rustc_hash::FxHashMap;
use spent_ebpf::records::MEMORY_PAGE;
use spent_ebpf::runtimes::Memory;
use spent_recording::{Address, Tid};
use spent_sys::task;

const MAX_PAGES: usize = 2048;
/// A longer read goes past the pages that are kept.
const MAX_KEPT_BYTES: usize = 2 * MEMORY_PAGE as usize;

/// Each page is read once, so it shows what was there at some time after the batch began.
#[derive(Default)]
pub struct ProcessMemory {
    /// Either may have ended.
    pub threads: [Tid; 2],
    pages: FxHashMap<u64, Option<Box<[u8]>>>,
}

impl ProcessMemory {
    fn page(&mut self, start: u64) -> Option<&[u8]> {
        if self.pages.len() >= MAX_PAGES {
            self.pages.clear();
        }
        let read = || {
            let mut page = vec![0; MEMORY_PAGE as usize].into_boxed_slice();
            self.threads.iter().any(|&tid| task::read_memory(tid, Address(start), &mut page)).then_some(page)
        };
        self.pages.entry(start).or_insert_with(read).as_deref()
    }

    /// They are zeros if it fails.
    pub fn copy(&mut self, address: u64, to: &mut [u8]) -> bool {
        let mut done = 0;
        while done < to.len() {
            let at = address.wrapping_add(done as u64);
            let Some(page) = self.page(at - at % MEMORY_PAGE) else {
                to.fill(0);
                return false;
            };
            let from = &page[(at % MEMORY_PAGE) as usize..];
            let bytes = from.len().min(to.len() - done);
            to[done..][..bytes].copy_from_slice(&from[..bytes]);
            done += bytes;
        }
        true
    }

    /// As they are at this moment, and end to end.
    pub fn fresh(&self, places: &[(Address, usize)]) -> Option<Vec<u8>> {
        let mut bytes = vec![0; places.iter().map(|place| place.1).sum()];
        self.threads.iter().any(|&tid| task::read_scattered(tid, places, &mut bytes)).then_some(bytes)
    }

    /// The caller bounds the length.
    pub fn bytes(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        if length > MAX_KEPT_BYTES {
            return self.fresh(&[(Address(address), length)]);
        }
        let mut bytes = vec![0; length];
        self.copy(address, &mut bytes).then_some(bytes)
    }

    pub fn get<T: Pod>(&mut self, base: u64, offset: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.copy(base.wrapping_add(offset), bytemuck::bytes_of_mut(&mut value)).then_some(value)
    }

    /// No more than its first 128 bytes.
    pub fn c_string(&mut self, address: u64) -> Option<String> {
        let mut text = Vec::new();
        while let byte @ 1.. = self.get::<u8>(address, text.len() as u64)?
            && text.len() < 128
        {
            text.push(byte);
        }
        Some(String::from_utf8_lossy(&text).into_owned())
    }
}

impl Memory for ProcessMemory {
    fn read<T: Pod>(&mut self, to: &mut T, address: u64, bytes: u64) -> bool {
        self.copy(address, &mut bytemuck::bytes_of_mut(to)[..size_of::<T>().min(bytes as usize)])
    }
}

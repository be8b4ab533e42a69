//! A live process's memory, for one batch of its stacks.

use std::io;
use std::time::Duration;

use bytemuck::Pod;
use rustc_hash::FxHashMap;
use spent_ebpf::records::MEMORY_PAGE;
use spent_ebpf::runtimes::Memory;
use spent_recording::{Address, Tid};
use spent_sys::task;

const MAX_PAGES: usize = 2048;
/// A longer read goes past the pages that are kept.
const MAX_KEPT_BYTES: usize = 2 * MEMORY_PAGE as usize;
const EXIT_LOOKS: u32 = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(2);

/// Each page is read once, so it shows what was there at some time after the batch began.
#[derive(Default)]
pub struct ProcessMemory {
    /// Either may have ended.
    pub threads: [Tid; 2],
    /// As the last call of [`ProcessMemory::fresh`] found.
    has_ended: bool,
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
    pub fn fresh(&mut self, places: &[(Address, usize)]) -> Option<Vec<u8>> {
        let mut bytes = vec![0; places.iter().map(|place| place.1).sum()];
        let mut read = |tid| task::read_scattered(tid, places, &mut bytes);
        let is_gone = |error: &io::Error| error.raw_os_error() == Some(libc::ESRCH);
        let result =
            read(self.threads[0]).or_else(|error| if is_gone(&error) { read(self.threads[1]) } else { Err(error) });
        self.has_ended = result.as_ref().is_err_and(is_gone);
        result.ok().map(|()| bytes)
    }

    /// For when `places` could not be read. Node.js unmaps its heap a moment before it exits, so this can wait for that.
    pub fn is_ending(&mut self, places: &[(Address, usize)], may_wait: bool) -> bool {
        let mut looks_left = if may_wait { EXIT_LOOKS } else { 0 };
        while !self.has_ended && looks_left > 0 {
            std::thread::sleep(BETWEEN_LOOKS);
            self.fresh(places);
            looks_left -= 1;
        }
        self.has_ended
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

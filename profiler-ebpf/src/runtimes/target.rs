//! What a walker reads from and writes to.

use bytemuck::{Pod, Zeroable};

use super::chain::{Entry, Part};
use super::mix;

pub trait Memory {
    /// Reads so many bytes of the process, if `to` has room for them. They are zeros if that fails.
    fn read<T: Pod>(&mut self, to: &mut T, address: u64, bytes: u64) -> bool;

    /// 0 if it cannot be read.
    #[inline(always)]
    fn word(&mut self, base: u64, offset: u32) -> u64 {
        let mut word = 0;
        self.read(&mut word, base.wrapping_add(offset.into()), 8);
        word
    }
}

pub trait Target: Memory {
    /// The kernel cannot read a page that the process has yet to touch. If user space reads it, the next walk can.
    fn last_unreadable(&mut self) -> u64;

    /// False if there is no room.
    fn add(&mut self, entry: Entry) -> bool;

    /// Adds a part of a description. False if it could not be copied.
    fn add_part(&mut self, address: u64, bytes: u32, detail: u32) -> bool;

    /// Whether the reader has the description of this code, or is about to get it.
    fn knows(&mut self, code: u64) -> bool;

    fn remember(&mut self, code: u64);

    /// What an earlier walk noted under this key, or 0. It may be out of date, or another key's.
    fn hint(&mut self, key: u64) -> u64;

    fn set_hint(&mut self, key: u64, value: u64);

    /// A hash of a text's length and of its two ends, which tells it from one that took its place in memory.
    #[inline(always)]
    fn fingerprint(&mut self, text: Part) -> u64 {
        const END_BYTES: u64 = 32;
        let (mut ends, bytes) = ([[0u64; END_BYTES as usize / 8]; 2], u64::from(text.bytes));
        self.read(&mut ends[0], text.address, bytes);
        if bytes > END_BYTES {
            self.read(&mut ends[1], text.address.wrapping_add(bytes - END_BYTES), END_BYTES);
        }
        ends.as_flattened().iter().fold(bytes, |hash, &word| mix(hash, word))
    }

    #[inline(always)]
    fn add_whole(&mut self, part: Part) -> bool {
        self.add_part(part.address, part.bytes, part.detail)
    }
}

/// A copy of a struct, since one read costs far less than one for each field.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Block<const WORDS: usize = 32>([u64; WORDS]);

impl<const WORDS: usize> Block<WORDS> {
    #[inline(always)]
    pub fn load(&mut self, target: &mut impl Memory, address: u64, bytes: u32) -> bool {
        target.read(self, address, bytes.into())
    }

    /// A narrower field is in the low bits.
    #[inline(always)]
    pub fn field(&self, offset: u32) -> u64 {
        self.0[offset as usize / 8 % WORDS] >> (offset % 8 * 8)
    }
}

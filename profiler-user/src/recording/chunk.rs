//! Framing: what precedes a chunk, and its compression and checksum.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use prost::Message;

use super::Nanos;

pub const MAGIC: &[u8; 8] = b"SPENTREC";

/// The most that a chunk may hold, compressed or not.
pub const MAX_BYTES: usize = 64 << 20;

pub const HEADER: u32 = 1;
pub const TABLES: u32 = 2;
pub const EVENTS: u32 = 3;

const _: () = assert!(cfg!(target_endian = "little"), "the format is little-endian");

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Prefix {
    /// CRC-32 of the rest of the prefix and the stored bytes.
    checksum: u32,
    pub kind: u32,
    pub stored_bytes: u32,
    plain_bytes: u32,
    pub start: Nanos,
    pub end: Nanos,
}

impl Prefix {
    fn checksum_with(&self, stored: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&bytemuck::bytes_of(self)[size_of::<u32>()..]);
        hasher.update(stored);
        hasher.finalize()
    }

    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        let mut prefix = Self::zeroed();
        input.read_exact(bytemuck::bytes_of_mut(&mut prefix))?;
        Ok(prefix)
    }

    /// Reads and checks the stored bytes that follow this prefix.
    pub fn read_stored(&self, input: &mut impl Read) -> Result<Vec<u8>> {
        let largest = self.stored_bytes.max(self.plain_bytes) as usize;
        ensure!(largest <= MAX_BYTES, "it claims {largest} bytes, past the limit of {} MiB", MAX_BYTES >> 20);
        let mut stored = vec![0; self.stored_bytes as usize];
        input.read_exact(&mut stored)?;
        ensure!(self.checksum == self.checksum_with(&stored), "its checksum is wrong");
        Ok(stored)
    }

    pub fn read_message<M: Message + Default>(&self, input: &mut impl Read) -> Result<M> {
        let stored = self.read_stored(input)?;
        let plain = zstd::bulk::decompress(&stored, self.plain_bytes as usize).context("it does not decompress")?;
        Ok(M::decode(plain.as_slice())?)
    }
}

pub fn write(out: &mut impl Write, kind: u32, (start, end): (Nanos, Nanos), message: &impl Message) -> io::Result<()> {
    let plain = message.encode_to_vec();
    let stored = zstd::bulk::compress(&plain, zstd::DEFAULT_COMPRESSION_LEVEL)?;
    if plain.len().max(stored.len()) > MAX_BYTES {
        return Err(io::Error::other(format!("a chunk is past the limit of {} MiB", MAX_BYTES >> 20)));
    }
    let mut prefix =
        Prefix { checksum: 0, kind, stored_bytes: stored.len() as u32, plain_bytes: plain.len() as u32, start, end };
    prefix.checksum = prefix.checksum_with(&stored);
    out.write_all(&[bytemuck::bytes_of(&prefix), &stored].concat())
}

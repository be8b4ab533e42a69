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
    pub plain_bytes: u32,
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

    /// Reads the stored bytes that follow this prefix.
    pub fn read_stored(&self, input: &mut impl Read) -> io::Result<Vec<u8>> {
        let mut stored = vec![0; MAX_BYTES.min(self.stored_bytes as usize)];
        input.read_exact(&mut stored)?;
        Ok(stored)
    }

    pub fn is_intact(&self, stored: &[u8]) -> bool {
        self.checksum == self.checksum_with(stored)
    }

    /// Whether the zstd frame ends where this prefix says, so that the next chunk is found even if this one is damaged.
    pub fn has_right_length(&self, stored: &[u8]) -> bool {
        zstd::zstd_safe::find_frame_compressed_size(stored) == Ok(self.stored_bytes as usize)
    }

    pub fn decompress(&self, stored: &[u8]) -> Result<Vec<u8>> {
        let bytes = self.plain_bytes as usize;
        ensure!(bytes <= MAX_BYTES, "it claims {bytes} bytes, past the limit of {} MiB", MAX_BYTES >> 20);
        zstd::bulk::decompress(stored, bytes).context("it does not decompress")
    }

    /// Checks and decompresses the stored bytes.
    pub fn unpack(&self, stored: &[u8]) -> Result<Vec<u8>> {
        ensure!(self.is_intact(stored), "its checksum is wrong");
        self.decompress(stored)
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

//! A DWARF section of which only the parts that are asked for are read.

use std::ffi::CStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use gimli::{EndianSlice, LittleEndian};
use typed_arena::Arena;

use crate::binary::{Binary, InflatedSections, SectionHeader, relocated};

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Keeps what has been read.
#[derive(Default)]
pub struct Buffers {
    bytes: Arena<Vec<u8>>,
    files: Arena<File>,
    inflated: Option<Arc<InflatedSections>>,
}

impl Buffers {
    pub fn new(inflated: Option<Arc<InflatedSections>>) -> Self {
        Self { inflated, ..Self::default() }
    }

    pub fn alloc(&self, bytes: Vec<u8>) -> &[u8] {
        self.bytes.alloc(bytes)
    }
}

/// How much is read to find the end of a string. Most are short, but a template's symbol can be huge.
const STRING_READS: [usize; 3] = [256, 8 << 10, 1 << 20];

pub fn keep(buffers: &Buffers, data: Option<Vec<u8>>) -> Bytes<'_> {
    Bytes::new(buffers.alloc(data.unwrap_or_default()), LittleEndian)
}

#[derive(Clone, Copy)]
pub enum Section<'a> {
    InMemory(&'a [u8]),
    InFile { file: &'a Binary, header: &'a SectionHeader, buffers: &'a Buffers },
    Inflated { copy: &'a File, size: usize, buffers: &'a Buffers },
}

impl<'a> Section<'a> {
    /// One that needs relocating is read whole, and so is a compressed one of which no copy is kept.
    pub fn open(file: &'a Binary, name: &str, buffers: &'a Buffers) -> Self {
        let header = file.section_header(name).filter(|_| !file.is_relocatable());
        let in_parts = header.and_then(|header| match header.is_compressed() {
            false => Some(Self::InFile { file, header, buffers }),
            true => {
                let copy = buffers.files.alloc(buffers.inflated.as_ref()?.get(file, header)?);
                Some(Self::Inflated { copy, size: header.size() as usize, buffers })
            }
        });
        in_parts.unwrap_or_else(|| Self::InMemory(keep(buffers, relocated(file, name)).slice()))
    }

    pub fn size(self) -> usize {
        match self {
            Self::InMemory(bytes) => bytes.len(),
            Self::InFile { header, .. } => header.size() as usize,
            Self::Inflated { size, .. } => size,
        }
    }

    /// Up to `length` bytes, for the caller to change or to drop.
    pub fn copy(self, offset: usize, length: usize) -> Option<Vec<u8>> {
        let range = offset..offset + length.min(self.size().checked_sub(offset)?);
        match self {
            Self::InMemory(bytes) => Some(bytes[range].to_vec()),
            Self::InFile { file, header, .. } => file.part_of(header, range.start as u64..range.end as u64),
            Self::Inflated { copy, .. } => {
                let mut bytes = vec![0; range.len()];
                copy.read_exact_at(&mut bytes, offset as u64).ok().map(|()| bytes)
            }
        }
    }

    pub fn read(self, range: Range<usize>) -> Option<&'a [u8]> {
        match self {
            Self::InMemory(bytes) => bytes.get(range),
            Self::InFile { buffers, .. } | Self::Inflated { buffers, .. } => {
                Some(buffers.alloc(self.copy(range.start, range.len())?))
            }
        }
    }

    /// With its NUL.
    pub fn string_at(self, offset: usize) -> Option<Vec<u8>> {
        STRING_READS.into_iter().find_map(|length| {
            Some(CStr::from_bytes_until_nul(&self.copy(offset, length)?).ok()?.to_bytes_with_nul().to_vec())
        })
    }
}

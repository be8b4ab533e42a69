//! How much memory a chunk of tables takes once it is decoded, found without decoding it.
//!
//! Two bytes of protobuf can stand for a struct of a hundred, and zstd packs those two a further 30,000 times.

use anyhow::{Result, bail, ensure};
use prost::encoding::{WireType, decode_key, decode_varint};

use super::*;

/// What any recording may take.
const BASE_BYTES: u64 = 256 << 20;
/// What each byte of the file adds to that.
const BYTES_PER_FILE_BYTE: u64 = 1000;
/// For a field that [`TABLES`] does not list: more than any struct takes for each of its two bytes.
const WORST_BYTES_PER_BYTE: u64 = 128;
/// An event takes five bytes or more, and is held as columns and as a row.
const EVENT_BYTES_PER_BYTE: u64 = 16;

enum Field {
    Text,
    /// Packed integers of up to 32 bits.
    Numbers,
    /// The size of its struct, and its own fields that have a length, by tag.
    Message(usize, &'static [(u32, Field)]),
}

use Field::{Numbers, Text};

const fn message<T>(fields: &'static [(u32, Field)]) -> Field {
    Field::Message(size_of::<T>(), fields)
}

const NAMES: &[(u32, Field)] = &[(1, Text), (2, message::<FrameName>(&[(2, message::<Location>(&[]))]))];

const COUNTS: &[(u32, Field)] = &[(3, message::<BlockCount>(&[])), (4, message::<LineCount>(&[(1, Text)]))];

const TOTALS: &[(u32, Field)] = &[
    (2, message::<CpuTotals>(&[])),
    (6, message::<ThreadTotals>(&[])),
    (7, message::<SyscallTotals>(&[(2, Text)])),
    (8, Text),
    (11, message::<FunctionCounts>(COUNTS)),
    (12, message::<FunctionCounts>(COUNTS)),
];

/// The fields of [`Tables`] that real recordings have in bulk.
const TABLES: &[(u32, Field)] = &[
    (1, message::<Module>(&[(2, Text), (3, Text), (6, message::<CodeSegment>(&[]))])),
    (2, message::<Frame>(&[(3, Text)])),
    (3, Numbers),
    (4, Numbers),
    (5, message::<Process>(&[(5, Text), (6, Text), (7, Text), (8, message::<()>(&[(3, Numbers)]))])),
    (6, message::<Thread>(&[(3, Text), (5, message::<()>(&[(1, Text), (2, Text)]))])),
    (7, message::<Cause>(&[(3, Text), (4, Text), (5, message::<()>(&[])), (8, Text)])),
    (8, message::<Exit>(&[])),
    (9, message::<Names>(NAMES)),
    (10, message::<Totals>(TOTALS)),
];

#[derive(Debug)]
pub struct TooLarge;

impl std::fmt::Display for TooLarge {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let limit = format!("{} MiB plus {BYTES_PER_FILE_BYTE} times the file's size", BASE_BYTES >> 20);
        write!(formatter, "it would decode to more than the limit of {limit}, so spent did not write it")
    }
}

impl std::error::Error for TooLarge {}

/// The memory that a recording may still take.
#[derive(Clone, Copy)]
pub struct Allowance(u64);

impl Allowance {
    pub fn for_file(bytes: u64) -> Self {
        Self(BASE_BYTES.saturating_add(bytes.saturating_mul(BYTES_PER_FILE_BYTE)))
    }

    fn take(&mut self, bytes: u64) -> Result<()> {
        self.0 = self.0.checked_sub(bytes).ok_or(TooLarge)?;
        Ok(())
    }

    /// For a message that is only held for a while, so the allowance stays as it is.
    pub fn check_events(mut self, encoded_bytes: u32) -> Result<()> {
        self.take(u64::from(encoded_bytes) * EVENT_BYTES_PER_BYTE)
    }

    pub fn take_header(&mut self, encoded: &[u8]) -> Result<()> {
        self.take_fields(encoded, &[(6, Text)])
    }

    pub fn take_tables(&mut self, encoded: &[u8]) -> Result<()> {
        self.take_fields(encoded, TABLES)
    }

    fn take_fields(&mut self, mut encoded: &[u8], fields: &[(u32, Field)]) -> Result<()> {
        while !encoded.is_empty() {
            let (tag, wire_type) = decode_key(&mut encoded)?;
            let length = match wire_type {
                WireType::Varint => decode_varint(&mut encoded).map(|_| 0)?,
                WireType::ThirtyTwoBit => 4,
                WireType::SixtyFourBit => 8,
                WireType::LengthDelimited => decode_varint(&mut encoded)?,
                WireType::StartGroup | WireType::EndGroup => bail!("it holds a protobuf group"),
            };
            ensure!(length <= encoded.len() as u64, "a field is longer than its message");
            let value;
            (value, encoded) = encoded.split_at(length as usize);
            match fields.iter().find(|(known, _)| *known == tag).map(|(_, field)| field) {
                // It may be one more entry of a list of numbers.
                _ if wire_type != WireType::LengthDelimited => self.take(size_of::<u32>() as u64)?,
                Some(Text) => self.take(size_of::<String>() as u64 + length)?,
                Some(Numbers) => self.take(size_of::<u64>() as u64 * length)?,
                Some(Field::Message(bytes, fields)) => {
                    self.take(*bytes as u64)?;
                    self.take_fields(value, fields)?;
                }
                None => self.take(WORST_BYTES_PER_BYTE * (length + 2))?,
            }
        }
        Ok(())
    }
}

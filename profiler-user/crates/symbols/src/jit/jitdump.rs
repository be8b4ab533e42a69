//! jit-PID.dump: a header, then timed records of code that was loaded or moved.

use super::{CodeMap, Format};

const MAGIC: &[u8] = b"DTiJ";
const HEADER_BYTES: usize = 40;
const PREFIX_BYTES: usize = 16;
/// A header flag: times come from the CPU's own counter, and don't compare with the samples'.
const ARCH_TIMESTAMP: u64 = 1;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
/// How much of a record is looked at. The machine code follows the name.
const MAX_PARSED_BYTES: usize = 2048;

#[derive(Default)]
pub struct Jitdump {
    pub code: CodeMap,
    /// Set once the header has been read.
    has_monotonic_times: Option<bool>,
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

impl Jitdump {
    /// Returns the size of the header or record, or nothing if it is unfinished or damaged.
    fn parse_one(&mut self, bytes: &[u8]) -> Option<usize> {
        if bytes.starts_with(MAGIC) {
            self.has_monotonic_times = Some(u64_at(bytes, 32)? & ARCH_TIMESTAMP == 0);
            return Some(u32_at(bytes, 8)? as usize).filter(|&size| size >= HEADER_BYTES);
        }
        let time = if self.has_monotonic_times? { u64_at(bytes, 8)? } else { 0 };
        let size = Some(u32_at(bytes, 4)? as usize).filter(|&size| size >= PREFIX_BYTES)?;
        let record = bytes.get(..size.min(MAX_PARSED_BYTES))?;
        match u32_at(record, 0)? {
            CODE_LOAD => self.load(record, time),
            CODE_MOVE => self.relocate(record, time),
            _ => None,
        };
        Some(size)
    }

    fn load(&mut self, record: &[u8], time: u64) -> Option<()> {
        let name = record.get(56..)?.split(|&byte| byte == 0).next()?;
        self.code.insert(u64_at(record, 32)?, u64_at(record, 40)?, name, time);
        Some(())
    }

    fn relocate(&mut self, record: &[u8], time: u64) -> Option<()> {
        let (from, to, size) = (u64_at(record, 32)?, u64_at(record, 40)?, u64_at(record, 48)?);
        let name = self.code.at(from, u64::MAX)?.0.to_owned();
        self.code.insert(from, size, b"", time);
        self.code.insert(to, size, name.as_bytes(), time);
        Some(())
    }
}

impl Format for Jitdump {
    fn parse(&mut self, bytes: &[u8]) -> u64 {
        let mut parsed = 0;
        while let Some(size) = bytes.get(parsed..).and_then(|rest| self.parse_one(rest)) {
            parsed += size;
        }
        parsed as u64
    }

    fn code(&self) -> &CodeMap {
        &self.code
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(kind: u32, time: u64, fields: [u64; 5], name: &str) -> Vec<u8> {
        let body = [&fields.map(u64::to_le_bytes).concat(), name.as_bytes(), &[0; 8]].concat();
        [&kind.to_le_bytes()[..], &(16 + body.len() as u32).to_le_bytes(), &time.to_le_bytes(), &body].concat()
    }

    #[test]
    fn an_address_has_the_name_that_it_had_at_the_time() {
        let header = [MAGIC, &[1, 0, 0, 0, 40], &[0; 31]].concat();
        let first = record(CODE_LOAD, 100, [0, 0, 0x1000, 0x40, 0], "first");
        let second = record(CODE_LOAD, 200, [0, 0, 0x1000, 0x20, 1], "second");
        let moved = record(CODE_MOVE, 300, [0, 0, 0x1000, 0x5000, 0x20], "");
        let whole = [header, first.clone(), second, moved].concat();
        let mut dump = Jitdump::default();
        assert_eq!(dump.parse(&[&whole, &first[..60]].concat()) as usize, whole.len());
        assert_eq!(dump.code.at(0x1008, 150), Some(("first", 8)));
        assert_eq!(dump.code.at(0x1008, 250), Some(("second", 8)));
        assert_eq!(dump.code.at(0x1030, 250), None);
        assert_eq!(dump.code.at(0x1008, 350), None);
        assert_eq!(dump.code.at(0x5008, 350), Some(("second", 8)));
    }
}

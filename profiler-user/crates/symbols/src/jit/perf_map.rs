//! /tmp/perf-PID.map: a line of `START SIZE NAME` for each function, with the numbers in hexadecimal.

use std::ops::Range;

use super::{CodeMap, Format};

/// A line that is still unfinished at this length is skipped.
const MAX_LINE_BYTES: usize = 1 << 15;

#[derive(Default)]
pub struct PerfMap {
    pub code: CodeMap,
    /// The last line, while it has no newline: it may be whole, or its name may yet grow.
    pub unended: Option<(Range<u64>, Box<str>)>,
    is_skipping_line: bool,
    /// Lines have no time, but the ones to come were written after this.
    time: u64,
}

/// A number, and the rest of the line.
fn number(line: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
    let digits = digits.strip_prefix(b"0x").or(digits.strip_prefix(b"0X")).unwrap_or(digits);
    Some((u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?, rest.trim_ascii_start()))
}

/// A start, a size and a name.
fn entry(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    // Some text writers begin a file with a byte-order mark.
    let (start, rest) = number(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii())?;
    let (size, name) = number(rest)?;
    Some((start, size, name))
}

impl Format for PerfMap {
    fn parse(&mut self, bytes: &[u8]) -> u64 {
        let mut parsed = 0;
        self.unended = None;
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            let (is_whole, entry) = (line.ends_with(b"\n"), entry(line).filter(|_| !self.is_skipping_line));
            if !is_whole && line.len() < MAX_LINE_BYTES {
                self.unended = entry
                    .and_then(|(start, size, name)| Some((start..start.checked_add(size)?, CodeMap::name_from(name))));
                break;
            }
            parsed += line.len() as u64;
            self.is_skipping_line = !is_whole;
            if let Some((start, size, name)) = entry {
                self.code.insert(start, size, name, self.time);
            }
        }
        parsed
    }

    fn code(&self) -> &CodeMap {
        &self.code
    }

    fn lose_place(&mut self) -> bool {
        self.is_skipping_line = true;
        true
    }

    fn set_time(&mut self, monotonic_ns: u64) {
        self.time = monotonic_ns;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_lines_are_skipped_and_a_torn_one_waits() {
        let mut map = PerfMap::default();
        let text = b"1000 20 old name\nnonsense\nffffffffffffffff 9 wraps\n0x1010 0x20 new name\r\n2000 10 to";
        assert_eq!(map.parse(text) as usize, text.len() - "2000 10 to".len());
        assert_eq!(map.code.at(0x1018, 0), Some(("new name", 8)));
        for unnamed in [0x1000, 0x1030, 0x2000, u64::MAX] {
            assert_eq!(map.code.at(unnamed, 0), None);
        }
        assert_eq!(map.unended, Some((0x2000..0x2010, "to".into())));
    }

    #[test]
    fn numbers_may_be_spelled_in_any_way() {
        for line in ["0X1A0 0XF name\n", "\u{feff}1a0 f name\n", "  00000000000001A0\t0xf  name \r\n"] {
            let mut map = PerfMap::default();
            map.parse(line.as_bytes());
            assert_eq!(map.code.at(0x1ae, 0), Some(("name", 0xe)), "{line:?}");
        }
    }
}

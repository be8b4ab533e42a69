//! /tmp/perf-PID.map: a line of `START SIZE NAME` for each function, with the numbers in hexadecimal.

use super::{CodeMap, Format};

/// A line that is still unfinished at this length is skipped.
const MAX_LINE_BYTES: usize = 1 << 15;

#[derive(Default)]
pub struct PerfMap {
    pub code: CodeMap,
    is_skipping_line: bool,
}

/// A number, and the rest of the line.
fn number(line: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
    let digits = str::from_utf8(digits).ok()?;
    Some((u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()?, rest.trim_ascii_start()))
}

impl Format for PerfMap {
    fn parse(&mut self, bytes: &[u8]) -> u64 {
        let mut parsed = 0;
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            let is_whole = line.ends_with(b"\n");
            if !is_whole && line.len() < MAX_LINE_BYTES {
                break;
            }
            parsed += line.len() as u64;
            if !std::mem::replace(&mut self.is_skipping_line, !is_whole)
                && let Some((start, rest)) = number(line.trim_ascii())
                && let Some((size, name)) = number(rest)
            {
                self.code.insert(start, size, name, 0);
            }
        }
        parsed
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
    }
}

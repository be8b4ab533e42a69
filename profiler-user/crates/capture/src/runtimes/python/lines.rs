//! The three forms of a code object's line table. CPython describes them in `Objects/lnotab_notes.txt`,
//! and from 3.11 in its notes on the locations table.

/// Each position from which the line changes, in the unit of that version's frames.
/// An instruction with no line of its own counts as part of the line before.
pub fn decode(table: &[u8], first_line: u32, minor: u16) -> Vec<(u32, u32)> {
    let mut rows = Rows { rows: Vec::new(), position: 0, line: first_line };
    match minor {
        ..=9 => rows.add_steps(table),
        10 => rows.add_ranges(table),
        _ => rows.add_locations(table),
    }
    rows.rows
}

struct Rows {
    rows: Vec<(u32, u32)>,
    position: u32,
    line: u32,
}

impl Rows {
    /// Moves to another line, which holds for `length` positions.
    fn add(&mut self, line_change: i32, length: u32) {
        self.line = self.line.wrapping_add_signed(line_change);
        // A module's first instruction is on line 0.
        let line = self.line.max(1);
        if length > 0 && self.rows.last().is_none_or(|last| last.1 != line) {
            self.rows.push((self.position, line));
        }
        self.position += length;
    }

    /// The table may have been cut short, and then the rest has no line.
    fn end(&mut self) {
        self.rows.push((self.position, 0));
    }

    /// Pairs of a step in bytes, and the change of line after it. The last line has no end.
    fn add_steps(&mut self, table: &[u8]) {
        let mut line_change = 0;
        for &[bytes, next_change] in table.as_chunks().0 {
            self.add(std::mem::replace(&mut line_change, (next_change as i8).into()), bytes.into());
        }
        self.add(line_change, 1);
    }

    /// Pairs of a length in bytes, and the change of line before it. A frame counts instructions of two bytes.
    fn add_ranges(&mut self, table: &[u8]) {
        const NO_LINE: i8 = -128;
        for &[bytes, change] in table.as_chunks().0 {
            self.add(if change as i8 == NO_LINE { 0 } else { (change as i8).into() }, u32::from(bytes) / 2);
        }
        self.end();
    }

    /// Only an entry's first byte has its top bit set. It also has the entry's form, and its length less one.
    fn add_locations(&mut self, table: &[u8]) {
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let line_change = match entry[0] >> 3 & 15 {
                form @ 10..=12 => i32::from(form) - 10,
                13 | 14 => signed_number(&entry[1..]),
                _ => 0,
            };
            self.add(line_change, 2 * (u32::from(entry[0] & 7) + 1));
        }
        self.end();
    }
}

/// Six bits in each byte, the lowest first, while the seventh is set. The lowest bit of all is the sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let number = bytes[..length].iter().rfold(0u32, |high, byte| high << 6 | u32::from(byte & 0x3f));
    if number & 1 == 0 { (number >> 1) as i32 } else { -((number >> 1) as i32) }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Case = (u16, &'static [u8], &'static [(u32, u32)]);

    /// A loop around a `try`, whose call spans 200 lines. The rows are what `dis.findlinestarts` gives.
    const CASES: [Case; 3] = [
        (
            9,
            b"\x00\x01\x08\x01\x06\x7f\x00\x4a\x02\x80\x00\xb7\x08\x7f\x00\x4b\x14\x01",
            &[(0, 2), (8, 3), (14, 204), (16, 3), (24, 205), (44, 206)],
        ),
        (
            10,
            b"\x08\x01\x06\x01\x00\x7f\x02\x4a\x00\x81\x08\xb6\x00\x7f\x12\x4b\x04\x01",
            &[(0, 2), (4, 3), (7, 204), (8, 3), (12, 205), (21, 206)],
        ),
        (
            13,
            b"\x80\x00\xdb\x0d\x0e\x88\x01\xdc\x0d\x0e\x88\x71\xf0\x52\x06\x00\x02\x03\xf6\x53\x06\x49\x03\x0e\x04\
              \xf1\x03\x00\x0e\x0f\xf0\x58\x06\x00\x0c\x0d\x80\x48\xf8\xf4\x03\x00\x10\x11\x8b\x0e\x92\x24\x88\x0e\
              \xfa",
            &[(0, 1), (2, 2), (12, 3), (24, 204), (26, 3), (40, 2), (44, 206), (50, 205)],
        ),
    ];

    #[test]
    fn each_form_gives_the_lines_that_python_does() {
        for (minor, table, expected) in CASES {
            let mut rows = decode(table, 1, minor);
            rows.pop_if(|end| end.1 == 0);
            assert_eq!(rows, expected, "3.{minor}");
        }
    }
}

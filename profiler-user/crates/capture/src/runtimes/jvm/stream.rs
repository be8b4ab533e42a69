//! The coding of numbers in HotSpot's tables of lines and scopes.

use crate::runtimes::code::Lines;

const MAX_NUMBER_BYTES: u32 = 5;
/// A byte from this on is followed by another.
const FIRST_HIGH_BYTE: u8 = 192;
const ESCAPE: u8 = 0xff;

#[derive(Clone, Copy)]
pub struct Coding {
    /// From Java 20, every byte is one more, so that none is 0.
    excluded: u8,
}

impl Coding {
    pub fn of(version: u32) -> Self {
        Self { excluded: (version >= 20).into() }
    }

    pub fn unsigned(self, bytes: &mut &[u8]) -> Option<u32> {
        let mut sum = 0u32;
        for index in 0..MAX_NUMBER_BYTES {
            let byte = *bytes.split_off_first()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.excluded)?) << (6 * index));
            if byte < FIRST_HIGH_BYTE {
                break;
            }
        }
        Some(sum)
    }

    fn signed(self, bytes: &mut &[u8]) -> Option<i32> {
        self.unsigned(bytes).map(|zigzag| (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }

    /// Each entry is a step in the bytecode and one in the lines, and 0 ends them.
    pub fn lines(self, mut bytes: &[u8]) -> Lines {
        let (mut index, mut line) = (0u32, 0u32);
        let entries = std::iter::from_fn(|| {
            let steps = match *bytes.split_off_first()? {
                0 => return None,
                ESCAPE => (self.signed(&mut bytes)?, self.signed(&mut bytes)?),
                both => ((both >> 3).into(), (both & 7).into()),
            };
            (index, line) = (index.wrapping_add_signed(steps.0), line.wrapping_add_signed(steps.1));
            Some((index, line))
        });
        let mut table = Vec::from_iter(entries);
        table.sort_by_key(|&(index, _)| index);
        Lines::Table(table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_takes_six_more_bits_with_each_high_byte() {
        let number = |version, mut bytes: &[u8]| Coding::of(version).unsigned(&mut bytes);
        assert_eq!([number(17, &[191]), number(17, &[192, 0]), number(17, &[200, 3])], [191, 192, 392].map(Some));
        assert_eq!([number(21, &[191]), number(21, &[192, 1]), number(21, &[201, 4])], [190, 191, 392].map(Some));
        assert_eq!([number(21, &[0]), number(17, &[192])], [None, None]);
    }

    #[test]
    fn lines_may_step_back_by_an_escape() {
        let Lines::Table(table) = Coding::of(17).lines(&[ESCAPE, 0, 40, 4 << 3 | 2, ESCAPE, 12, 3, 0, 9]) else {
            unreachable!()
        };
        assert_eq!(table, [(0, 20), (4, 22), (10, 20)]);
    }
}

//! V8's tables from offsets in bytecode or machine code to places in the source.

/// Bytecodes that widen the operands of the next one, with and without a breakpoint.
const PREFIXES: u8 = 4;

/// A place in a script, as a number of characters. It may be in a function that was inlined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub offset: Option<u32>,
    /// An index in the optimized code's list of inlined calls.
    pub inlining: Option<u32>,
}

impl From<u64> for Position {
    fn from(bits: u64) -> Self {
        // Such a place is in the C++ source of a built-in.
        let is_external = bits & 1 != 0;
        let offset = (bits as u32 >> 1 & ((1 << 30) - 1)).checked_sub(1).filter(|_| !is_external);
        Self { offset, inlining: u32::from((bits >> 31) as u16).checked_sub(1) }
    }
}

pub fn unsigned(bytes: &mut &[u8]) -> Option<u64> {
    let mut reader = gimli::EndianSlice::new(bytes, gimli::LittleEndian);
    let number = gimli::leb128::read::unsigned(&mut reader).ok()?;
    *bytes = reader.slice();
    Some(number)
}

fn signed(bytes: &mut &[u8]) -> Option<i64> {
    unsigned(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// Each position holds from its offset on. The function's entry has the offset -1.
pub fn table(mut bytes: &[u8], has_flags: bool) -> impl Iterator<Item = (i64, Position)> {
    let (mut offset, mut position) = (-1i64, 0u64);
    std::iter::from_fn(move || {
        // The flags tell a statement from an expression. Without them, the sign does.
        let step =
            if has_flags { (unsigned(&mut bytes)? >> 2) as i64 } else { signed(&mut bytes).map(|it| it.max(!it))? };
        (offset, position) = (offset.wrapping_add(step), position.wrapping_add_signed(signed(&mut bytes)?));
        Some((offset, position.into()))
    })
}

/// Where the baseline code for each bytecode starts, with the offset of that bytecode.
/// `lengths` has the length of the code for the prologue, and then that for each bytecode.
pub fn baseline(mut lengths: &[u8], bytecode: &[u8], sizes: &[u8]) -> Vec<(u32, u32)> {
    let size_of =
        |width: u8, code: &u8| sizes.chunks(sizes.len().div_ceil(3).max(1)).nth(width.into())?.get(usize::from(*code));
    let (mut start, mut offset) = (0u32, 0);
    let places = std::iter::from_fn(|| {
        start = start.wrapping_add(unsigned(&mut lengths)? as u32);
        let size = match bytecode.get(offset..)? {
            [prefix @ ..PREFIXES, code, ..] => 1 + usize::from(*size_of(prefix % 2 + 1, code)?),
            [code, ..] => usize::from(*size_of(0, code)?),
            [] => return None,
        };
        offset += size;
        Some((start, (offset - size) as u32))
    });
    places.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_codings_give_the_same_positions() {
        let at = |offset| Position { offset: Some(offset), inlining: None };
        let expected = [(-1, at(9)), (2, at(14)), (7, at(12))];
        assert_eq!(Vec::from_iter(table(&[1, 40, 6, 20, 11, 7], false)), expected);
        assert_eq!(Vec::from_iter(table(&[2, 40, 3 << 2 | 3, 20, 5 << 2 | 2, 7], true)), expected);
    }

    #[test]
    fn a_prefix_and_its_bytecode_are_one_place() {
        let sizes = [[1, 1, 1, 1, 1, 2], [1, 1, 1, 1, 1, 3], [1, 1, 1, 1, 1, 5]].concat();
        assert_eq!(baseline(&[20, 5, 7, 9], &[5, 0, 0, 5, 0, 0, 4], &sizes), [(20, 0), (25, 2), (32, 6)]);
    }
}

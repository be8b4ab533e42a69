//! Protobuf's packed numbers. prost decodes them a byte at a time, which would be a third of a large report.

use prost::bytes::Bytes;
use prost::encoding::{decode_varint, encode_varint};

/// The bit of each byte that says that another follows.
const MORE: u64 = 0x8080_8080_8080_8080;
const BLOCK_BYTES: usize = 64;

pub fn pack(numbers: impl Iterator<Item = u64>) -> Bytes {
    let mut packed = Vec::with_capacity(numbers.size_hint().0);
    numbers.for_each(|number| encode_varint(number, &mut packed));
    packed.into()
}

pub fn count(packed: &[u8]) -> usize {
    // Sums of a byte each let the compiler take many at a time.
    let ends = |part: &[u8]| part.iter().map(|&byte| u8::from(byte < 0x80)).sum::<u8>();
    packed.chunks(128).map(|part| usize::from(ends(part))).sum()
}

/// The numbers that are left. Past the end or a malformed one it gives zeros, and is then never used up.
pub struct Varints<'a>(pub &'a [u8]);

impl Varints<'_> {
    pub fn is_used_up(&self) -> bool {
        self.0.is_empty()
    }

    pub fn fill(&mut self, mut numbers: &mut [u64]) {
        if self.fill_with_repeats(numbers).is_some() {
            return;
        }
        while !numbers.is_empty() {
            let mut filled = self.fill_from_block(numbers);
            if filled == 0 {
                (numbers[0], self.0) = decode_varint(&mut self.0).map_or((0, &[0x80][..]), |number| (number, self.0));
                filled = 1;
            }
            numbers = &mut numbers[filled..];
        }
    }

    /// `None` unless all are the same, as a clock's periods are.
    fn fill_with_repeats(&mut self, numbers: &mut [u64]) -> Option<()> {
        let mut after_first = self.0;
        let first = decode_varint(&mut after_first).ok()?;
        let length = self.0.len() - after_first.len();
        let (all, rest) = self.0.split_at_checked(length * numbers.len())?;
        all.starts_with(all.get(length..)?).then(|| {
            numbers.fill(first);
            self.0 = rest;
        })
    }

    /// Finds the ends of a block's numbers first, so that no number waits for the length of the one before.
    /// Returns how many it took. It leaves the column's last few, and stops at one of more than four bytes.
    fn fill_from_block(&mut self, numbers: &mut [u64]) -> usize {
        let Some(block) = self.0.first_chunk::<{ BLOCK_BYTES + 4 }>() else { return 0 };
        let ends = block.as_chunks().0.iter().rfold(0, |ends, &bytes| ends << 8 | last_bytes(bytes));
        if let Some(numbers) = numbers.first_chunk_mut::<BLOCK_BYTES>().filter(|_| ends == u64::MAX) {
            numbers.iter_mut().zip(block).for_each(|(number, &byte)| *number = byte.into());
            self.0 = &self.0[BLOCK_BYTES..];
            return BLOCK_BYTES;
        }
        let long_starts = !ends & (!ends >> 1) & (!ends >> 2) & (!ends >> 3);
        let mut ends = ends & (long_starts ^ long_starts.wrapping_sub(1));
        let (mut words, mut start, mut filled) = ([0; BLOCK_BYTES], 0, 0);
        while ends != 0 && filled < numbers.len().min(BLOCK_BYTES) {
            words[filled] = u32::from_le_bytes(*block[start % BLOCK_BYTES..].first_chunk().expect("there are spares"));
            (start, filled, ends) = (ends.trailing_zeros() as usize + 1, filled + 1, ends & (ends - 1));
        }
        // A loop of its own, which the compiler can vectorize.
        numbers.iter_mut().zip(&words[..filled]).for_each(|(number, &word)| *number = first_number(word).into());
        self.0 = &self.0[start..];
        filled
    }
}

/// A bit for each byte that ends a number.
#[inline]
fn last_bytes(bytes: [u8; 8]) -> u64 {
    ((!u64::from_le_bytes(bytes) & MORE) >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
}

#[inline]
fn first_number(word: u32) -> u32 {
    let ends = !word & MORE as u32;
    let bytes = word & (ends ^ ends.wrapping_sub(1));
    let halves = (bytes & 0x007f_007f) | ((bytes & 0x7f00_7f00) >> 1);
    (halves & 0x0000_3fff) | ((halves & 0x3fff_0000) >> 2)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn numbers_of_every_length_come_back(
            shifted in prop::collection::vec((any::<u64>(), 0..64u32), 0..400),
            least_shift in prop::sample::select(&[0, 34, 43, 57, 63]),
            at_once in 1..200usize,
        ) {
            let numbers = Vec::from_iter(shifted.iter().map(|&(number, shift)| number >> shift.max(least_shift)));
            let packed = pack(numbers.iter().copied());
            prop_assert_eq!(count(&packed), numbers.len());
            let (mut varints, mut read) = (Varints(&packed), vec![0; numbers.len()]);
            read.chunks_mut(at_once).for_each(|part| varints.fill(part));
            prop_assert_eq!(read, numbers);
            prop_assert!(varints.is_used_up());
        }
    }

    #[test]
    fn a_column_that_is_short_or_malformed_is_never_used_up() {
        for packed in [&[][..], &[1], &[1, 0x80], &[0xff; 30], &[0xff; 300]] {
            let (mut varints, mut read) = (Varints(packed), [9; 2]);
            varints.fill(&mut read);
            assert_eq!((read[1], varints.is_used_up()), (0, false), "{packed:?}");
        }
    }
}

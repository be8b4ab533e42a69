//! Protobuf's packed numbers. prost decodes them a byte at a time, which would be a third of a large report.

use prost::bytes::Bytes;
use prost::encoding::{decode_varint, encode_varint};

/// The bit of each byte that says that another follows.
const MORE: u64 = 0x8080_8080_8080_8080;

pub fn pack(numbers: impl Iterator<Item = u64>) -> Bytes {
    let mut packed = Vec::with_capacity(numbers.size_hint().0);
    numbers.for_each(|number| encode_varint(number, &mut packed));
    packed.into()
}

pub fn count(packed: &[u8]) -> usize {
    packed.iter().filter(|&&byte| byte < 0x80).count()
}

/// The numbers that are left. Past the end or a malformed one it gives zeros, and is then never used up.
pub struct Varints<'a>(pub &'a [u8]);

impl Varints<'_> {
    pub fn is_used_up(&self) -> bool {
        self.0.is_empty()
    }

    /// It does not branch on the number's length, which the CPU could not predict.
    #[inline(always)]
    pub fn take(&mut self) -> u64 {
        let word = self.0.first_chunk().map_or(MORE, |&bytes| u64::from_le_bytes(bytes));
        let ends = !word & MORE;
        if ends == 0 {
            let number;
            (number, self.0) = take_slowly(self.0);
            return number;
        }
        self.0 = &self.0[ends.trailing_zeros() as usize / 8 + 1..];
        let bits = word & (ends ^ (ends - 1));
        let bits = (bits & 0x007f_007f_007f_007f) | ((bits & 0x7f00_7f00_7f00_7f00) >> 1);
        let bits = (bits & 0x0000_3fff_0000_3fff) | ((bits & 0x3fff_0000_3fff_0000) >> 2);
        (bits & 0x0fff_ffff) | ((bits >> 32) << 28)
    }

    /// For a column whose numbers are mostly under 128.
    #[inline(always)]
    pub fn take_small(&mut self) -> u64 {
        let &[number @ ..0x80, ref rest @ ..] = self.0 else { return self.take() };
        self.0 = rest;
        number.into()
    }
}

#[cold]
fn take_slowly(mut packed: &[u8]) -> (u64, &[u8]) {
    decode_varint(&mut packed).map_or((0, &[0x80]), |number| (number, packed))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn numbers_of_every_length_come_back(shifted in prop::collection::vec((any::<u64>(), 0..64u32), 0..40)) {
            let numbers = Vec::from_iter(shifted.iter().map(|(number, shift)| number >> shift));
            let packed = pack(numbers.iter().copied());
            prop_assert_eq!(count(&packed), numbers.len());
            for take in [Varints::take, Varints::take_small] {
                let mut varints = Varints(&packed);
                prop_assert_eq!(&Vec::from_iter(numbers.iter().map(|_| take(&mut varints))), &numbers);
                prop_assert!(varints.is_used_up());
            }
        }
    }

    #[test]
    fn a_column_that_is_short_or_malformed_is_never_used_up() {
        for packed in [&[][..], &[1], &[1, 0x80], &[0xff; 30]] {
            let mut varints = Varints(packed);
            varints.take();
            assert_eq!((varints.take(), varints.is_used_up()), (0, false), "{packed:?}");
        }
    }
}

//! Nearly all of the time goes to one line, whose code is all inlined from the standard library.

use std::hint::black_box;
use std::time::{Duration, Instant};

#[inline(always)]
fn scramble(value: u64, divisor: u64) -> u64 {
    (0..20_000).fold(value, |value, i| value.wrapping_sub(i).div_euclid(divisor).wrapping_mul(2_654_435_761)) // the hot line
}

#[inline(never)]
fn work(value: u64, divisor: u64) -> u64 {
    let scrambled = scramble(value, divisor); // the inlined call
    scrambled | 1
}

fn main() {
    let (start, mut value) = (Instant::now(), 1);
    while start.elapsed() < Duration::from_millis(500) {
        value = work(value, black_box(7));
    }
    black_box(value);
}

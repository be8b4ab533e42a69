//! A match with a jump table, loops, and panics that are caught.

use std::hint::black_box;

#[inline(never)]
fn br_step(kind: u8, value: u64) -> u64 {
    match kind {
        0 => value + 1,
        1 => black_box(value) * 3,
        2 => value ^ 0x55,
        3 => black_box(value / 7),
        4 => value.rotate_left(5),
        5 => black_box(value) >> 2,
        _ => value,
    }
}

#[inline(never)]
fn br_run(program: &[u8]) -> u64 {
    let copy = black_box(program.to_vec());
    if copy.len() == 4 {
        std::panic::resume_unwind(Box::new(()));
    }
    copy.iter().fold(1, |value, &kind| br_step(kind, value))
}

fn main() {
    let program: Vec<u8> = (0..10).collect();
    let runs = (0..black_box(10)).map(|length| std::panic::catch_unwind(|| br_run(black_box(&program[..length]))));
    println!("{}", runs.flatten().sum::<u64>());
}

//! Stacks of unusual code are whole and right, or count as truncated.

mod assembly;
mod fibers;
mod generated;
mod no_tables;

use crate::support::*;

/// The functions of a row's real frames in user space, from the root.
pub fn calls(row: &Row) -> Vec<&str> {
    let frames = row.stack.iter().filter(|frame| !frame.inline && frame.kind != "kernel");
    frames.map(|frame| frame.function.as_deref().unwrap_or("?")).collect()
}

/// Whether the stack is complete, and has these functions with no others between them.
pub fn has_chain(row: &Row, chain: &[&str]) -> bool {
    row.complete && calls(row).windows(chain.len()).any(|window| window == chain)
}

/// Asserts that the samples in the last function of a chain came through exactly that chain.
#[track_caller]
pub fn assert_chain(profile: &Profile, chain: &[&str]) {
    profile.assert_share(0.99, |row| row.has(chain[chain.len() - 1]), |row| has_chain(row, chain));
}

/// Asserts that no stack with this function counts as complete unless it has the chain.
#[track_caller]
pub fn assert_right_or_truncated(profile: &Profile, function: &str, chain: &[&str]) {
    profile.assert_share(1.0, |row| row.has(function), |row| !row.complete || has_chain(row, chain));
}

/// Asserts that the kernel took over, so that not every sample costs a copy of the stack.
#[track_caller]
fn assert_some_unwound_in_kernel(profile: &Profile) {
    // How many come before that depends on how soon the reader runs.
    assert!(profile.count("unwound_in_kernel") > 0.0, "{}", profile.info);
}

fn odd_stacks(kind: &str) -> Profile {
    Scratch::new().record(&["--", &c("odd_stacks", &[]), kind])
}

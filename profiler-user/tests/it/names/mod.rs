//! Names, lines and inline frames, from wherever they are kept.

mod agreement;

/// Lets a test write a recording of the addresses that it chooses.
#[allow(unused, reason = "the tests need little of it")]
#[path = "../../../src/recording/mod.rs"]
mod recording;

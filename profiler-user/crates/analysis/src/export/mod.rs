//! Other tools' formats, one file each. Each has the `SPLIT` that its query needs, and a `write`.

pub mod callgrind;
pub mod firefox;
pub mod folded;
pub mod json;
pub mod jsonl;
pub mod lcov;
pub mod pprof;
#[cfg(test)]
mod tests;

//! Formats for other programs to read, one file each. Most have the `SPLIT` that their query needs, and a `write`.

pub mod callgrind;
pub mod firefox;
pub mod folded;
pub mod joined;
pub mod json;
pub mod jsonl;
pub mod otlp;
pub mod perfetto;
pub mod pprof;
#[cfg(test)]
mod tests;

//! `spent count`, against gcov, callgrind and workloads whose counts are known.

mod agreement;
mod libraries;
mod privacy;
mod refusals;
mod targets;
mod trouble;
mod views;

use serde::Deserialize;

use crate::support::{Ran, Scratch};

#[derive(Debug, Deserialize)]
struct Counts {
    functions: Vec<Function>,
    warnings: Vec<String>,
}

#[derive(Debug, Deserialize)]
struct Function {
    function: String,
    calls: Option<u64>,
    total_per_call: Option<f64>,
    blocks: Vec<Block>,
    lines: Vec<Line>,
}

#[derive(Debug, Deserialize)]
struct Block {
    offset: u64,
    bytes: u64,
    count: Option<u64>,
}

#[derive(Debug, Deserialize)]
struct Line {
    line: u32,
    count: Option<u64>,
}

impl Counts {
    fn read(scratch: &Scratch, arguments: &[&str]) -> Self {
        serde_json::from_str(&scratch.spent(&[&["report", "--json"], arguments].concat()).succeeded().stdout).unwrap()
    }

    #[track_caller]
    fn calls(&self, name: &str) -> Option<u64> {
        self.functions.iter().find(|it| it.function == name).unwrap_or_else(|| panic!("no {name} in {self:?}")).calls
    }

    /// Of all the functions, whatever their files.
    fn all_calls(&self) -> Option<u64> {
        self.functions.iter().map(|function| function.calls).sum()
    }

    fn warns_of(&self, text: &str) -> bool {
        self.warnings.iter().any(|warning| warning.contains(text))
    }
}

fn count(scratch: &Scratch, arguments: &[&str]) -> (Counts, Ran) {
    let ran = scratch.spent(&[&["count"], arguments].concat()).succeeded();
    (Counts::read(scratch, &[]), ran)
}

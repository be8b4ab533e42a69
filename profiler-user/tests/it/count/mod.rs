//! `spent count`, against gcov, callgrind and workloads whose counts are known.

mod agreement;
mod targets;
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
}

fn count(scratch: &Scratch, arguments: &[&str]) -> (Counts, Ran) {
    let ran = scratch.spent(&[&["count"], arguments].concat()).succeeded();
    (Counts::read(scratch, &[]), ran)
}

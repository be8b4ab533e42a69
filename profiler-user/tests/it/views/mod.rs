//! `report`, `info` and `export`, on recordings of tests/workloads/viewed.c.

mod exports;
mod inputs;
mod namesakes;
mod report;

use serde_json::Value;

use crate::support::*;

/// Records the workload to profile.spent.
fn recorded(flags: &[&str], arguments: &[&str]) -> (Scratch, Profile) {
    let scratch = Scratch::new();
    let profile = scratch.record_once(&[flags, &["--", &c("viewed", &[])], arguments].concat());
    (scratch, profile)
}

#[track_caller]
fn printed(scratch: &Scratch, arguments: &[&str]) -> String {
    scratch.spent(arguments).succeeded().stdout
}

#[track_caller]
fn report(scratch: &Scratch, flags: &[&str]) -> Value {
    serde_json::from_str(&printed(scratch, &[&["report", "--json"], flags].concat())).unwrap()
}

fn rows(report: &Value) -> &[Value] {
    report["rows"].as_array().unwrap()
}

/// A figure of the first row that has `value` for `key`.
#[track_caller]
fn figure_of(report: &Value, (key, value): (&str, &str), figure: &str) -> f64 {
    let row = rows(report).iter().find(|row| row[key] == value);
    row.unwrap_or_else(|| panic!("no {key} {value:?} in {report}"))[figure].as_f64().unwrap()
}

/// The position of the first line that has all of `parts`.
#[track_caller]
fn line_with(text: &str, parts: &[&str]) -> usize {
    let line = text.lines().position(|line| parts.iter().all(|part| line.contains(part)));
    line.unwrap_or_else(|| panic!("no line has {parts:?} in\n{text}"))
}

const CHUNK_PREFIX: usize = 32;
/// The kind of a chunk of samples and waits.
const EVENTS: u32 = 3;

fn word_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap())
}

fn chunk_starts(recording: &[u8]) -> Vec<usize> {
    let after = |at: usize| at + CHUNK_PREFIX + word_at(recording, at + 8) as usize;
    std::iter::successors(Some(12), |&at| Some(after(at)).filter(|&next| next < recording.len())).collect()
}

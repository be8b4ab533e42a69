//! A recording as a script sees it: `export --format jsonl` and `info --json`.

use std::collections::BTreeMap;
use std::panic::Location;

use serde::Deserialize;

use super::Ran;

/// The share for a claim that is true of every sample but a stray one. A sample can fall in an exec or an exit,
/// where the stack does not match the mappings, or on one of the few instructions that have no correct unwind data.
pub const NEARLY_ALL: f64 = 0.99;

/// Four standard deviations of a share that is estimated from independent samples: chance exceeds that in one run
/// of 16,000. A timer's samples are spread more evenly than that, and so do better.
pub fn sampling_error(share: f64, samples: f64) -> f64 {
    4.0 * (share * (1.0 - share) / samples).sqrt()
}

pub struct Profile {
    pub rows: Vec<Row>,
    pub info: serde_json::Value,
    pub recorder: Option<Ran>,
}

#[derive(Debug, Deserialize)]
pub struct Row {
    pub pid: u32,
    pub tid: u32,
    pub comm: String,
    pub cpu: u32,
    pub state: String,
    pub weight: u64,
    pub samples: u64,
    pub ns: Option<u64>,
    pub complete: bool,
    pub cut: Option<String>,
    pub stack: Vec<Frame>,
    pub reason: Option<String>,
    pub syscall: Option<String>,
    pub object: Option<String>,
    pub waker: Option<Waker>,
    pub ppid: Option<u32>,
    pub idle: Option<bool>,
    pub delayed_by: Option<String>,
    pub behind: Option<String>,
    pub cgroup: Option<String>,
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub pprof_labels: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    pub module: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub inline: bool,
    pub runtime: Option<String>,
    pub kind: String,
}

#[derive(Debug, Deserialize)]
pub struct Waker {
    pub kind: String,
    pub tid: Option<u32>,
    pub comm: Option<String>,
    pub stack: Vec<Frame>,
}

impl Frame {
    pub fn is(&self, function: &str) -> bool {
        self.function.as_deref() == Some(function)
    }
}

impl Row {
    pub fn has(&self, function: &str) -> bool {
        self.stack.iter().any(|frame| frame.is(function))
    }

    /// Whether these functions are on the stack in this order, from the root, perhaps with others between.
    pub fn passes(&self, functions: &[&str]) -> bool {
        let mut frames = self.stack.iter();
        functions.iter().all(|function| frames.any(|frame| frame.is(function)))
    }

    /// The innermost frame that is not the kernel's.
    pub fn user_leaf(&self) -> Option<&Frame> {
        self.stack.iter().rfind(|frame| frame.kind != "kernel")
    }
}

impl Profile {
    pub fn weight(&self, keep: impl Fn(&Row) -> bool) -> f64 {
        self.rows.iter().filter(|row| keep(row)).map(|row| row.ns.unwrap_or(row.weight) as f64).sum()
    }

    /// Asserts that there are rows `among`, and that at least this share of their weight is `good`.
    #[track_caller]
    pub fn assert_share(&self, least: f64, among: impl Fn(&Row) -> bool, good: impl Fn(&Row) -> bool) {
        let share = self.weight(|row| among(row) && good(row)) / self.weight(&among);
        let worst = self.rows.iter().filter(|row| among(row) && !good(row)).max_by_key(|row| row.weight);
        let stack = worst.map(|row| {
            let names = row.stack.iter().map(|frame| frame.function.as_ref().or(frame.module.as_ref()));
            let names: Vec<_> = names.flatten().take(40).collect();
            (&row.comm, &row.state, row.complete, &row.reason, &row.syscall, &row.object, names)
        });
        println!("{}: the share is {share:.4}, and must be {least}", Location::caller());
        assert!(share >= least, "{share} is under {least}; the heaviest exception is {stack:?}\n{}", self.info);
    }

    /// Asserts that `part` has its true share of the samples `among`, as closely as sampling can tell.
    #[track_caller]
    pub fn assert_true_share(&self, truth: f64, among: impl Fn(&Row) -> bool, part: impl Fn(&Row) -> bool) {
        let weight = self.weight(&among);
        let samples = self.count("samples") * weight / self.weight(|row| row.state == "running");
        let tolerance = sampling_error(truth, samples) + self.stolen_ns() / weight;
        assert_near("the share", self.weight(|row| among(row) && part(row)) / weight, truth, tolerance);
    }

    /// Asserts that this share of the stacks is complete, not counting those that outgrew their copies.
    /// How many do that depends on how soon the reader gives the kernel its tables.
    #[track_caller]
    pub fn assert_complete_but_for_copies(&self, least: f64) {
        let causes = self.info["incomplete_stacks"].as_object().unwrap().iter();
        let counts = causes.filter(|(cause, _)| *cause != "copy-limit").map(|(_, count)| count.as_f64().unwrap());
        let share = 1.0 - counts.sum::<f64>() / self.count("samples");
        println!("{}: the share is {share:.4}, and must be {least}", Location::caller());
        assert!(share >= least, "{share} is under {least} in {}", self.info);
    }

    /// A figure that the recorded workload printed.
    #[track_caller]
    pub fn figure(&self, name: &str) -> f64 {
        self.recorder.as_ref().unwrap().figure(name)
    }

    /// A number from `info --json`.
    #[track_caller]
    pub fn count(&self, key: &str) -> f64 {
        self.info[key].as_f64().unwrap()
    }

    /// How many scheduler events the kernel kept from the hooks. Some kernels do that for every timer that
    /// interrupts certain tasks, so how often it happens depends on what else runs.
    pub fn missed_switches(&self) -> u64 {
        self.info["losses"]["switches"].as_u64().unwrap_or(0)
    }

    /// What a hypervisor took from all CPUs. A thread's own clock leaves that out, and samples only the long stalls.
    pub fn stolen_ns(&self) -> f64 {
        self.info["cpus"].as_array().unwrap().iter().map(|cpu| cpu["steal_ns"].as_f64().unwrap()).sum()
    }

    /// Asserts that sampled time matches what the workload read from its own CPU clock.
    #[track_caller]
    pub fn assert_cpu_time(&self, what: &str, sampled: f64, own: f64, tolerance: f64) {
        let allowed = own - tolerance..=own + tolerance + self.stolen_ns();
        assert!(allowed.contains(&sampled), "{what} is {sampled}, and should be in {allowed:?}");
    }
}

#[track_caller]
pub fn assert_near(what: &str, got: f64, expected: f64, tolerance: f64) {
    println!("{}: off by {:.4}, and may be by {tolerance:.4}", Location::caller(), got - expected);
    assert!((got - expected).abs() <= tolerance, "{what} is {got}, and should be within {tolerance} of {expected}");
}

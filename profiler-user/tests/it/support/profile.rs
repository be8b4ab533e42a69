//! A recording as a script sees it: `export --format jsonl` and `info --json`.

use serde::Deserialize;

use super::Ran;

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
    pub ns: Option<u64>,
    pub complete: bool,
    pub stack: Vec<Frame>,
    pub reason: Option<String>,
    pub syscall: Option<String>,
    pub object: Option<String>,
    pub waker: Option<Waker>,
}

#[derive(Debug, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    pub module: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub inline: bool,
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
        self.rows.iter().filter(|row| keep(row)).map(|row| row.weight as f64).sum()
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
        assert!(share >= least, "{share} is under {least}; the heaviest exception is {stack:?}\n{}", self.info);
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
    assert!((got - expected).abs() <= tolerance, "{what} is {got}, and should be within {tolerance} of {expected}");
}

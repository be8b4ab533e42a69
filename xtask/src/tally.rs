//! Adds up the results of several test binaries.

use std::io::{BufRead, BufReader};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};

#[derive(Default)]
pub struct Tally {
    passed: usize,
    failed: usize,
    /// Each with its place and its reason.
    skipped: Vec<String>,
    failures: Vec<String>,
    /// The name of the test that began last.
    latest: String,
    /// Those that passed, and that no summary line has counted yet.
    passed_so_far: usize,
}

impl Tally {
    /// Runs tests that print as libtest does, and passes their output on.
    pub fn run(&mut self, place: &str, tests: &mut Command) -> Result<()> {
        self.run_unless(place, tests, || false).map(drop)
    }

    /// The same, but if the tests were cut off through no fault of theirs, returns the one to go on from.
    pub fn run_unless(
        &mut self,
        place: &str,
        tests: &mut Command,
        is_excused: impl FnOnce() -> bool,
    ) -> Result<Option<String>> {
        self.latest.clear();
        println!("\n== {place}");
        let mut child = tests.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot run {tests:?}"))?;
        let (failed_before, failures_before, mut concluded) = (self.failed, self.failures.len(), false);
        for line in BufReader::new(child.stdout.take().expect("it was piped")).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            println!("{line}");
            concluded |= line.starts_with("test result: ");
            self.read(place, &line);
        }
        let status = child.wait()?;
        self.passed += std::mem::take(&mut self.passed_so_far);
        if !concluded && self.failures.len() == failures_before && is_excused() {
            return Ok(Some(self.latest.clone()));
        }
        if self.failed == failed_before && !(status.success() && concluded) {
            self.fail(format!("{place}: the tests did not finish ({status})"));
        }
        Ok(None)
    }

    fn read(&mut self, place: &str, line: &str) {
        if let Some(counts) = line.strip_prefix("test result: ") {
            let count =
                |word| counts.split(';').find_map(|part| part.strip_suffix(word)?.rsplit(' ').next()?.parse().ok());
            self.passed += count(" passed").unwrap_or(0);
            self.passed_so_far = 0;
            self.failed += count(" failed").unwrap_or(0);
        } else if let Some((name, outcome)) = line.strip_prefix("test ").and_then(|line| line.split_once(" ... ")) {
            if let Some(reason) = outcome.strip_prefix("ignored") {
                self.skip(place, name.trim(), reason.trim_start_matches([',', ' ']));
            }
            self.latest = name.trim().to_owned();
        }
        // What a test prints can come between its name and its outcome.
        if line == "FAILED" || line.ends_with(" ... FAILED") {
            self.failures.push(format!("{place}: {}", self.latest));
        }
        self.passed_so_far += usize::from(line == "ok" || line.ends_with(" ... ok"));
    }

    pub fn skip(&mut self, place: &str, name: &str, reason: &str) {
        self.skipped.push(format!("{place}: {name}: {reason}"));
    }

    pub fn fail(&mut self, what: String) {
        self.failed += 1;
        self.failures.push(what);
    }

    pub fn conclude(self) -> ExitCode {
        for (title, lines) in [("Skipped", &self.skipped), ("Failed", &self.failures)] {
            if !lines.is_empty() {
                println!("\n{title}:\n  {}", lines.join("\n  "));
            }
        }
        println!("\n{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped.len());
        if self.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

//! Adds up the results of several test binaries.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};

const PANIC_LINES: usize = 8;

#[derive(Default)]
pub struct Tally {
    passed: usize,
    failed: usize,
    /// Each with its place and its reason.
    skipped: Vec<String>,
    failures: Vec<String>,
    /// The start of each panic's message. The end of a long log is often all that is kept of it.
    panics: Vec<String>,
    panic_lines_left: usize,
    /// The name of the test that began last.
    latest: String,
    /// Those that passed, and that no summary line has counted yet.
    passed_so_far: usize,
}

impl Tally {
    /// Runs tests that print as libtest does, and passes their output on.
    pub fn run(&mut self, place: &str, tests: &mut Command) -> Result<()> {
        self.run_unless(place, tests, Duration::MAX, |_| false).map(drop)
    }

    /// The same, but it stops tests that print nothing for too long. If they were cut off, `is_excused`
    /// is told whether that was why, and if it agrees, the test to go on from is returned.
    pub fn run_unless(
        &mut self,
        place: &str,
        tests: &mut Command,
        longest_silence: Duration,
        is_excused: impl FnOnce(bool) -> bool,
    ) -> Result<Option<String>> {
        self.latest.clear();
        println!("\n== {place}");
        let mut child = tests.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot run {tests:?}"))?;
        let (heard, watchdog) = stop_when_silent(&child, longest_silence);
        let (failed_before, failures_before, mut concluded) = (self.failed, self.failures.len(), false);
        for line in BufReader::new(child.stdout.take().expect("it was piped")).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            let _ = heard.send(());
            println!("{line}");
            concluded |= line.starts_with("test result: ");
            self.read(place, &line);
        }
        drop(heard);
        let was_silent = watchdog.join().expect("it does not panic");
        let status = child.wait()?;
        self.passed += std::mem::take(&mut self.passed_so_far);
        if !concluded && self.failures.len() == failures_before && is_excused(was_silent) {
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
        if line.starts_with("---- ") && line.ends_with(" ----") {
            self.panics.push(format!("{place}: {}", line.trim_matches(['-', ' '])));
        } else if line.contains(" panicked at ") || line.starts_with("the test did not end") {
            self.panic_lines_left = PANIC_LINES;
        } else if line.starts_with("stack backtrace:") || line.starts_with("test ") {
            self.panic_lines_left = 0;
        }
        if self.panic_lines_left > 0 && !line.is_empty() {
            self.panic_lines_left -= 1;
            self.panics.push(format!("  {line:.400}"));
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
        let panics = if self.failed == 0 { &Vec::new() } else { &self.panics };
        for (title, lines) in [("Skipped", &self.skipped), ("Why they failed", panics), ("Failed", &self.failures)] {
            if !lines.is_empty() {
                println!("\n{title}:\n  {}", lines.join("\n  "));
            }
        }
        println!("\n{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped.len());
        if self.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

/// Each message starts the wait again. Join the thread before the child is reaped; it says whether it stopped it.
fn stop_when_silent(child: &Child, limit: Duration) -> (mpsc::Sender<()>, JoinHandle<bool>) {
    let (pid, (heard, news)) = (child.id() as i32, mpsc::channel());
    let watchdog = thread::spawn(move || {
        let ending = std::iter::repeat_with(|| news.recv_timeout(limit)).find_map(Result::err);
        // SAFETY: it takes no pointers.
        ending == Some(RecvTimeoutError::Timeout) && unsafe { libc::kill(pid, libc::SIGTERM) } == 0
    });
    (heard, watchdog)
}

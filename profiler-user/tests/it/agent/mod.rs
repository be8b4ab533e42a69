//! `spent agent` and `spent top`, the two commands that keep a capture running.

mod collector;
mod operations;
mod otlp;
mod push;
mod pyroscope;
mod top;
mod windows;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

/// The workload `service`, until the test ends.
fn start_service(scratch: &Scratch) -> Running {
    let mut service = Running::start(scratch.command(&c("service", &[])).arg("600000"));
    service.line();
    service
}

/// The files with this extension, the oldest first.
fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.filter(|path| path.extension().is_some_and(|its| its == extension)).collect();
    files.sort();
    files
}

#[track_caller]
fn info(scratch: &Scratch, recording: &Path) -> Value {
    serde_json::from_str(&scratch.spent(&["info", "--json", recording.to_str().unwrap()]).succeeded().stdout).unwrap()
}

/// Of the recordings that `arguments` name, with their SELECT flags.
#[track_caller]
fn profile_of(scratch: &Scratch, arguments: &[&str]) -> Profile {
    let rows = scratch.spent(&[&["export", "--format", "jsonl"], arguments].concat()).succeeded().stdout;
    let rows = rows.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    Profile { rows, info: info(scratch, Path::new(arguments[0])), recorder: None }
}

/// An agent that writes windows of one second, and serves its metrics.
struct Agent {
    process: Running,
    log: PathBuf,
}

impl Agent {
    fn command(scratch: &Scratch, folder: &Path, target: &Running, flags: &[&str]) -> Command {
        let mut command = scratch.spent_command(&["agent", "--every", "1s", "-F", "99", "--metrics", "127.0.0.1:0"]);
        command.arg("--dir").arg(folder).args(["-p", &target.pid()]).args(flags).env("NO_PROXY", "*");
        command
    }

    fn start(scratch: &Scratch, folder: &Path, target: &Running, flags: &[&str]) -> Self {
        Self::spawn(scratch, &mut Self::command(scratch, folder, target, flags))
    }

    fn spawn(scratch: &Scratch, command: &mut Command) -> Self {
        let log = scratch.path("agent.log");
        let mut agent = Self { process: Running::start(command.stderr(File::create(&log).unwrap())), log };
        wait_until("the agent records", || {
            assert!(agent.process.child.try_wait().unwrap().is_none(), "{}", agent.log());
            agent.log().contains("spent: recording")
        });
        agent
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    fn metrics(&self) -> String {
        let log = self.log();
        let url = log.lines().find_map(|line| line.strip_prefix("spent: metrics are at ")).unwrap();
        let request = ureq::get(url).config().proxy(None).build();
        request.call().unwrap_or_else(|error| panic!("{error}\n{log}")).into_body().read_to_string().unwrap()
    }

    #[track_caller]
    fn metric(&self, name: &str) -> f64 {
        Ran { status: 0, stdout: self.metrics(), stderr: String::new() }.figure(name)
    }

    #[track_caller]
    fn wait_for(&self, metric: &str, least: f64) {
        wait_until(&format!("{metric} is {least}"), || self.metric(metric) >= least);
    }

    /// Returns its log.
    #[track_caller]
    fn stop(self) -> String {
        self.process.signal(Signal::TERM);
        let (status, log) = (self.process.finish().status, fs::read_to_string(&self.log).unwrap());
        assert_eq!(status, 0, "{log}");
        log
    }
}

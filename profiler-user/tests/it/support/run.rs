//! Runs `spent` and other programs in a folder of their own.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::Profile;

pub struct Scratch(tempfile::TempDir);

#[derive(Debug)]
pub struct Ran {
    /// As a shell reports it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A process that is killed when the test ends.
pub struct Running {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A program that runs in this folder, and doesn't know that the tests may be under sudo.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).stdin(Stdio::null());
        for name in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "DEBUGINFOD_URLS"] {
            command.env_remove(name);
        }
        command
    }

    pub fn spent_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_spent"));
        command.args(arguments);
        command
    }

    pub fn spent(&self, arguments: &[&str]) -> Ran {
        run(&mut self.spent_command(arguments))
    }

    /// Runs `spent record` to profile.spent, and reads the result.
    pub fn record(&self, arguments: &[&str]) -> Profile {
        let ran = self.spent(&[&["record"], arguments].concat()).succeeded();
        Profile { recorder: Some(ran), ..self.profile(&[]) }
    }

    /// Starts `spent record`, and waits until it is capturing.
    pub fn start_recording(&self, arguments: &[&str]) -> Running {
        let recorder = Running::start(self.spent_command(&[&["record"], arguments].concat()).stderr(Stdio::piped()));
        wait_until("the recording starts", || self.path("profile.spent").exists());
        recorder
    }

    /// Lets other users run the programs in this folder.
    pub fn open_to_all(&self) {
        fs::set_permissions(self.0.path(), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Reads profile.spent, with these SELECT flags.
    pub fn profile(&self, select: &[&str]) -> Profile {
        self.profile_of("profile.spent", select)
    }

    pub fn profile_of(&self, file: &str, select: &[&str]) -> Profile {
        let rows = self.spent(&[&["export", file, "--format", "jsonl"], select].concat()).stdout;
        Profile {
            rows: rows.lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
            info: serde_json::from_str(&self.spent(&["info", file, "--json"]).succeeded().stdout).unwrap(),
            recorder: None,
        }
    }
}

fn shell_status(status: std::process::ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran { status: shell_status(output.status), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

impl Ran {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, 0, "{}{}", self.stdout, self.stderr);
        self
    }

    /// The number after `name` on a line that a workload printed.
    #[track_caller]
    pub fn figure(&self, name: &str) -> f64 {
        let value = self.stdout.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
        value.unwrap_or_else(|| panic!("no figure {name:?} in {:?}", self.stdout))
    }
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn pid(&self) -> String {
        self.child.id().to_string()
    }

    /// Waits for the next line that it prints.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Its standard error is captured only if the command piped it.
    pub fn finish(mut self) -> Ran {
        let (mut stdout, mut stderr) = (String::new(), String::new());
        self.stdout.read_to_string(&mut stdout).unwrap();
        if let Some(mut pipe) = self.child.stderr.take() {
            pipe.read_to_string(&mut stderr).unwrap();
        }
        Ran { status: shell_status(self.child.wait().unwrap()), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        let asked = Instant::now();
        if condition() {
            return;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        // A condition that is costly to check would otherwise take the CPU from what it waits for.
        std::thread::sleep((2 * asked.elapsed()).clamp(Duration::from_millis(20), Duration::from_millis(250)));
    }
}

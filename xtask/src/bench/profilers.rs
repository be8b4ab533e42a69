//! How each profiler is run on the Python loop, and how its output is read.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::watch::{MB, Owned, Usage, Watched, measure};
use super::{Bench, python, sys};
use crate::shell::{Run, cache_dir, cargo, find_program};

/// A stack that has this function was walked to its end, near enough. The binary exports it.
const OUTERMOST: &str = "Py_BytesMain";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Profiler {
    Spent,
    /// As the eBPF peers work: with symbols alone, and no lines.
    SpentWithoutDebugFiles,
    Perf,
    ProfileBee,
    Lightswitch,
}

/// One run. What a profiler doesn't have is NaN.
pub struct Outcome {
    pub samples: f64,
    pub percent_complete: f64,
    pub ebpf_us_per_sample: f64,
    pub own_cpu_seconds: f64,
    pub rss_mb: f64,
    pub maps_mb: f64,
    pub file_mb: f64,
    pub first_report_seconds: f64,
    pub later_report_seconds: f64,
}

pub fn peer(name: &str) -> Option<PathBuf> {
    let installed = ["peers/bin", "peers/python/bin"].map(|folder| cache_dir().join(folder).join(name));
    installed.into_iter().find(|path| path.exists()).or(find_program(name))
}

pub fn install_peers() -> Result<()> {
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--upgrade", "py-spy", "--target"])
        .arg(cache_dir().join("peers/python"))
        .run()?;
    let install = |arguments: &[&str]| {
        let mut install = cargo();
        install.args(["install", "--locked", "--root"]).arg(cache_dir().join("peers")).args(arguments);
        install.env("LIBBPF_SYS_LIBRARY_PATH", "/usr/lib/x86_64-linux-gnu").env_remove("CARGO_TARGET_DIR").run()
    };
    // Its default features are a terminal view and uploaders, which would only add to its memory.
    install(&["profile-bee@0.3.13", "--no-default-features", "--bin=probee"])?;
    install(&["lightswitch@0.7.0"]).context("lightswitch needs clang, libelf-dev and zlib1g-dev")
}

/// Runs a program in a mount namespace of its own, after a script.
fn with_mounts(bench: &Bench, script: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = bench.command("unshare");
    command.args(["--mount", "sh", "-c", &format!(r#"({script}); exec "$0" "$@""#)]).arg(program);
    command
}

/// The peers need tracefs and debugfs.
pub fn with_tracefs(bench: &Bench, program: impl AsRef<OsStr>) -> Command {
    let script = "cd /sys/kernel; mountpoint -q tracing || mount -t tracefs none tracing
        mountpoint -q debug || mount -t debugfs none debug";
    with_mounts(bench, script, program)
}

fn without_debug_files(bench: &Bench, program: impl AsRef<OsStr>) -> Command {
    with_mounts(bench, "[ ! -d /usr/lib/debug ] || mount -t tmpfs none /usr/lib/debug", program)
}

impl Profiler {
    pub const ALL: [Self; 5] =
        [Self::Spent, Self::SpentWithoutDebugFiles, Self::Perf, Self::ProfileBee, Self::Lightswitch];

    pub fn name(self) -> &'static str {
        ["spent", "spent, no debug files", "perf", "profile-bee", "lightswitch"][self as usize]
    }

    pub fn program(self, bench: &Bench) -> Option<PathBuf> {
        match self {
            Self::Spent | Self::SpentWithoutDebugFiles => Some(bench.spent.clone()),
            Self::Perf => peer("perf"),
            Self::ProfileBee => peer("probee"),
            Self::Lightswitch => peer("lightswitch"),
        }
    }

    pub fn run(self, bench: &Bench) -> Result<Outcome> {
        let program = self.program(bench).context("it is not installed")?;
        let outcome = match self {
            Self::Spent => spent(bench, bench.command(program)),
            Self::SpentWithoutDebugFiles => spent(bench, without_debug_files(bench, program)),
            Self::Perf => perf(bench, program),
            Self::ProfileBee => profile_bee(bench, program),
            Self::Lightswitch => lightswitch(bench, program),
        }?;
        ensure!(outcome.samples > 0.0, "{} took no samples", self.name());
        Ok(outcome)
    }
}

impl Outcome {
    fn new(usage: &Usage, own_cpu_seconds: f64, (samples, complete): (f64, f64)) -> Self {
        Self {
            samples,
            percent_complete: 100.0 * complete / samples,
            ebpf_us_per_sample: if usage.peak_maps_mb > 0.0 {
                usage.sampling_seconds * 1e6 / samples
            } else {
                f64::NAN
            },
            own_cpu_seconds,
            rss_mb: usage.peak_rss_mb,
            maps_mb: usage.peak_maps_mb,
            file_mb: f64::NAN,
            first_report_seconds: f64::NAN,
            later_report_seconds: f64::NAN,
        }
    }
}

/// For a profiler that writes `file`, and has a command that reports on it.
fn record_and_report(
    bench: &Bench,
    [mut record, mut report]: [Command; 2],
    file: &str,
    count: impl FnOnce() -> Result<(f64, f64)>,
) -> Result<Outcome> {
    let usage = measure(record.args(python(bench.seconds())?))?;
    let (first, later) = (measure(&mut report)?, measure(&mut report)?);
    Ok(Outcome {
        file_mb: bench.path(file).metadata()?.len() as f64 / MB,
        first_report_seconds: usage.ended - usage.figure("ended")? + first.wall_seconds,
        later_report_seconds: later.wall_seconds,
        ..Outcome::new(&usage, usage.cpu_seconds - usage.figure("cpu_seconds")?, count()?)
    })
}

fn spent(bench: &Bench, mut record: Command) -> Result<Outcome> {
    // These peers take native stacks alone. Python's own frames have a benchmark of their own.
    record.args(["record", "--no-runtimes", "-e", "cpu-clock", "-F", "999", "--"]);
    record_and_report(bench, [record, bench.spent(&["report"])], "profile.spent", || {
        let (mut samples, mut complete) = (0.0, 0.0);
        for line in bench.spent(&["export", "--format", "jsonl"]).read()?.lines() {
            let count = serde_json::from_str::<serde_json::Value>(line)?["samples"].as_f64().unwrap_or(0.0);
            samples += count;
            complete += if line.contains(OUTERMOST) { count } else { 0.0 };
        }
        Ok((samples, complete))
    })
}

fn perf(bench: &Bench, program: PathBuf) -> Result<Outcome> {
    let perf = |arguments: &[&str]| {
        let mut perf = bench.command(&program);
        perf.arg("--buildid-dir").arg(bench.path("perf-cache")).args(arguments);
        perf
    };
    let record = perf(&["record", "-o", "perf.data", "-e", "cpu-clock", "-F", "999", "--call-graph", "dwarf", "--"]);
    record_and_report(bench, [record, perf(&["report", "-i", "perf.data", "--stdio"])], "perf.data", || {
        let mut script = perf(&["script", "-i", "perf.data", "-F", "comm,ip,sym", "--no-inline"]);
        let mut script = Owned(script.stdout(Stdio::piped()).spawn()?);
        let (mut samples, mut complete) = (0.0, 0.0);
        for line in BufReader::new(script.0.stdout.take().expect("it was piped")).lines() {
            let line = line?;
            samples += f64::from(line.starts_with("python3"));
            complete += f64::from(line.ends_with(OUTERMOST));
        }
        Ok((samples, complete))
    })
}

fn profile_bee(bench: &Bench, program: PathBuf) -> Result<Outcome> {
    // With --pid it samples every process until its tables are loaded. With --self-profile its event
    // belongs to itself and the child that inherits it, and its filter then keeps the child alone.
    let mut record = with_tracefs(bench, program);
    record.args(["--self-profile", "--dwarf=true", "--frequency=999", "--output=bee.folded"]);
    // It names only the frames of a living process, so Python sleeps on after its loop.
    record.arg(format!("--time={}", bench.seconds() * 1000 + 500)).arg("--").args(python(bench.seconds())?);
    let usage = measure(record.arg("linger"))?;
    let folded = fs::read_to_string(bench.path("bee.folded"))?;
    let count = |part: &str| {
        let stacks = folded.lines().filter(|line| line.starts_with("python3") && line.contains(part));
        stacks.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    };
    Ok(Outcome::new(&usage, usage.childless_cpu_seconds, (count(""), count(OUTERMOST))))
}

/// On some kernels it writes no profile, so its samples are reckoned from Python's CPU time, and its
/// complete stacks are those of its own log.
fn lightswitch(bench: &Bench, program: PathBuf) -> Result<Outcome> {
    // It takes only prime rates.
    const RATE: f64 = 997.0;
    let (python, cache) = (start_python(bench)?, tempfile::tempdir_in(&bench.scratch)?);
    sys::signal(&python.0, libc::SIGSTOP);
    let mut record = with_tracefs(bench, program);
    record.args([format!("--sample-freq={RATE}"), format!("--pids={}", python.0.id())]);
    let recorder = Watched::start(record.arg("--sender=local-disk").arg("--cache-dir-base").arg(cache.path()))?;
    recorder.wait_until_attached()?;
    let before = sys::cpu_seconds(&python.0)?;
    sys::signal(&python.0, libc::SIGCONT);
    thread::sleep(Duration::from_secs(bench.seconds().into()));
    sys::signal(&python.0, libc::SIGSTOP);
    recorder.signal(libc::SIGINT);
    let usage = recorder.wait()?;
    let samples = ((sys::cpu_seconds(&python.0)? - before) * RATE).round();

    for error in usage.output.lines().filter_map(|line| Some(line.split_once(" ERROR ")?.1)) {
        println!("lightswitch reports: {error}\n");
    }
    let shares = usage.output.lines().filter_map(|line| line.split_once("successfully unwound: "));
    let shares = Vec::from_iter(shares.filter_map(|(_, share)| share.trim_end_matches('%').parse::<f64>().ok()));
    let percent_complete = shares.iter().sum::<f64>() / shares.len() as f64;
    Ok(Outcome { percent_complete, ..Outcome::new(&usage, usage.cpu_seconds, (samples, f64::NAN)) })
}

/// Starts the Python loop for a profiler to attach to, and waits until it is looping.
pub fn start_python(bench: &Bench) -> Result<Owned> {
    let [program, arguments @ ..] = python(600)?;
    let mut python = Owned(bench.command(program).args(arguments).stdout(Stdio::piped()).spawn()?);
    BufReader::new(python.0.stdout.as_mut().expect("it was piped")).read_line(&mut String::new())?;
    Ok(python)
}

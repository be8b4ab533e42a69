//! Measures `spent`, beside its peers where they do the same job. docs/performance.md explains each figure.
//!
//! Every profiler is held to processes that the benchmark started.

mod agent;
mod containers;
mod figures;
mod floor;
mod gate;
mod goroutines;
mod jit;
mod load;
mod profilers;
mod python;
mod reading;
mod sampling;
mod slowdown;
mod switches;
mod sys;
mod turns;
mod watch;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use tempfile::TempDir;

use crate::shell::{Run, SpentBinary, cache_dir, cargo, executable, is_root, sudo_env, target_dir, workspace};

/// Measure the cost of profiling beside other profilers, and how it holds at scale
#[derive(clap::Args)]
pub struct Args {
    /// What to measure; all but `gate`, `long`, `agent` and `soak` by default
    names: Vec<Name>,
    /// How often to repeat each paired measurement
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// One short round, to see that the benchmarks work; the figures mean little
    #[arg(long)]
    quick: bool,
    /// First put py-spy, profile-bee and lightswitch into the cache folder, which takes long
    #[arg(long)]
    install_peers: bool,
    /// OpenTelemetry's eBPF profiler, for `slowdown`; docs/performance.md says how to build it
    #[arg(long, value_name = "FILE")]
    opentelemetry: Option<PathBuf>,
    #[command(flatten)]
    binary: SpentBinary,
    /// Set when this program runs itself again as root, so that root builds nothing in target/
    #[arg(long, hide = true, num_args = 2)]
    built: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Name {
    /// eBPF time, own CPU, memory, file size and time to a report, beside perf and the eBPF peers
    Sampling,
    /// How much slower a sampled program runs, beside the floor, perf and OpenTelemetry's profiler
    Slowdown,
    /// Time added to a context switch by --off-cpu and by --timeline, beside offcputime
    Switches,
    /// Python's own frames, beside --no-runtimes and py-spy
    Python,
    /// The frames of Java and Node.js, beside native ones
    Jit,
    /// Looks at 100,000 parked goroutines
    Goroutines,
    /// From launch to the first sample
    Startup,
    /// `report` on 250 million samples, and on a tenth of them
    Report,
    /// `why` on 10 million switches, and on a tenth of them
    Why,
    /// Flame pages of 100,000 distinct stacks, and of a million switches in 200 threads
    Page,
    /// The false alarms and the misses of `diff --fail-above`, alone and beside other load
    Gate,
    /// 10,000 threads
    Threads,
    /// 1,000 new processes a second
    Processes,
    /// Sampling at 10 kHz
    Rate,
    /// More samples than the reader can take
    Overload,
    /// rustc and clang at work
    Compilers,
    /// Every CPU busy for 1 minute, and for 10
    Long,
    /// `spent agent` for 30 minutes beside one busy core and 50 containers
    Agent,
    /// `spent agent` for 30 minutes beside one busy core and 20 new processes a second
    Soak,
}

/// What every benchmark is given.
struct Bench {
    spent: PathBuf,
    generator: PathBuf,
    opentelemetry: Option<PathBuf>,
    rounds: u32,
    quick: bool,
    scratch: TempDir,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let [spent, generator] = match <[_; 2]>::try_from(args.built) {
        Ok(built) => built,
        Err(_) => {
            if args.install_peers {
                profilers::install_peers()?;
            }
            let generator = executable(cargo().args(["build", "--example=generate_recording"]), "generate_recording")?;
            [args.binary.path(crate::arch::Arch::HOST)?, generator]
        }
    };
    if !is_root() {
        let mut again = sudo_env();
        again.arg(format!("XDG_CACHE_HOME={}", cache_dir().with_file_name("").display()));
        again.arg(format!("CARGO_TARGET_DIR={}", target_dir().display()));
        again.arg(env::current_exe()?).args(env::args_os().skip(1)).arg("--built").args([spent, generator]);
        return Ok(if again.status()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }

    // Not in /tmp, which may be memory: the largest recording takes a gigabyte.
    let scratch = tempfile::tempdir_in(target_dir())?;
    let opentelemetry = args.opentelemetry.map(std::path::absolute).transpose()?;
    let bench = Bench {
        spent,
        generator,
        opentelemetry,
        rounds: if args.quick { 1 } else { args.rounds },
        quick: args.quick,
        scratch,
    };
    println!("{}", describe_machine()?);
    let usual = Name::value_variants()
        .iter()
        .copied()
        .filter(|name| ![Name::Gate, Name::Long, Name::Agent, Name::Soak].contains(name))
        .collect();
    let mut status = ExitCode::SUCCESS;
    for name in if args.names.is_empty() { usual } else { args.names } {
        let value = name.to_possible_value().expect("none is skipped");
        println!("\n## {}: {}\n", value.get_name(), value.get_help().expect("each has a comment"));
        if let Err(error) = measure(name, &bench) {
            println!("FAILED: {error:#}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

fn measure(name: Name, bench: &Bench) -> Result<()> {
    match name {
        Name::Sampling => sampling::beside_peers(bench),
        Name::Slowdown => slowdown::beside_floor_and_peers(bench),
        Name::Switches => switches::beside_offcputime(bench),
        Name::Python => python::beside_py_spy(bench),
        Name::Jit => jit::beside_native(bench),
        Name::Goroutines => goroutines::crowd(bench),
        Name::Startup => sampling::startup(bench),
        Name::Report => reading::report(bench),
        Name::Why => reading::why(bench),
        Name::Page => reading::page(bench),
        Name::Gate => gate::errors(bench),
        Name::Threads => load::threads(bench),
        Name::Processes => load::processes(bench),
        Name::Rate => load::rate(bench),
        Name::Overload => load::overload(bench),
        Name::Compilers => load::compilers(bench),
        Name::Long => load::long(bench),
        Name::Agent => agent::cost(bench),
        Name::Soak => agent::soak(bench),
    }
}

fn describe_machine() -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let debug_files = ["libc6-dbg", "python3-dbg"].map(|package| {
        format!("{} {package}", if Path::new("/usr/share/doc").join(package).exists() { "with" } else { "without" })
    });
    Ok(format!(
        "{}, {} CPUs, Linux {}, {}; load average {} at the start",
        model.map_or("An unknown processor", |(_, model)| model),
        std::thread::available_parallelism()?,
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        debug_files.join(", "),
        fs::read_to_string("/proc/loadavg")?.split(' ').next().unwrap_or_default(),
    ))
}

impl Bench {
    /// How long a workload runs.
    fn seconds(&self) -> u32 {
        if self.quick { 2 } else { 10 }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// A program that runs in the scratch folder, as root throughout, and fetches no debug files.
    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        for name in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "DEBUGINFOD_URLS"] {
            command.env_remove(name);
        }
        command.current_dir(&self.scratch);
        command
    }

    fn spent(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&self.spent);
        command.args(arguments);
        command
    }

    /// Builds one of xtask/workloads, with no frame pointers.
    fn workload(&self, name: &str) -> Result<String> {
        self.workload_with(name, &[])
    }

    fn workload_with(&self, name: &str, more_flags: &[&str]) -> Result<String> {
        let (source, program) = (workload_source(&format!("{name}.c")), self.path(name));
        let flags = ["-O2", "-g", "-fomit-frame-pointer", "-pthread", "-D_GNU_SOURCE", "-I"];
        let shared = workspace().join("profiler-user/tests/workloads");
        Command::new("cc").args(flags).arg(shared).args(more_flags).arg(source).arg("-o").arg(&program).run()?;
        Ok(program.display().to_string())
    }

    /// `info --json` of the last recording.
    fn info(&self) -> Result<Info> {
        self.info_of("profile.spent")
    }

    fn info_of(&self, recording: &str) -> Result<Info> {
        Ok(Info(serde_json::from_str(&self.spent(&["info", "--json", recording]).read()?)?))
    }
}

fn workload_source(name: &str) -> PathBuf {
    workspace().join("xtask/workloads").join(name)
}

/// The command line of the distribution's Python in a JSON loop.
fn python(seconds: u32) -> Result<[String; 3]> {
    const PYTHON: &str = "/usr/bin/python3";
    ensure!(Path::new(PYTHON).exists(), "{PYTHON} is not installed");
    Ok([PYTHON.to_owned(), workload_source("json_loop.py").display().to_string(), seconds.to_string()])
}

struct Info(serde_json::Value);

impl Info {
    /// A number, or the sum of an object's numbers.
    fn total(&self, key: &str) -> f64 {
        match &self.0[key] {
            serde_json::Value::Object(counts) => {
                counts.values().filter_map(|count| count.as_f64()).fold(0.0, |a, b| a + b)
            }
            number => number.as_f64().unwrap_or(f64::NAN),
        }
    }

    fn percent_complete(&self) -> f64 {
        100.0 * (1.0 - self.total("incomplete_stacks") / (self.total("samples") + self.total("waits")))
    }

    fn percent_in_kernel(&self) -> f64 {
        100.0 * self.total("unwound_in_kernel") / (self.total("unwound_in_kernel") + self.total("unwound_in_user"))
    }
}

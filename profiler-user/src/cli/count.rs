//! `spent count`, and opening its recordings for the views.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use spent_analysis::count::Counts;
use spent_analysis::count::report::closing;
use spent_analysis::profile::file_name;
use spent_analysis::view::text::{counted, time};
use spent_capture::Launch;
use spent_capture::count::{self, Cost, Filter, Glob, Observer, Progress, Settings, Target};
use spent_recording::Pid;
use spent_sys::identity::Identity;
use spent_sys::{machine, procfs};

use super::argv::ArgvFlags;
use super::naming::DebugFlags;
use super::output::NewRecording;
use super::parse::{self, IdList};
use super::print;
use super::{input, own_failure, report};

/// Count exactly how often functions and lines run, with no rebuild
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").args(["pid", "command"]).required(true))]
#[command(after_help = "Each hit of a probe takes microseconds, so hot code runs far slower while it is counted.

Examples:
  sudo spent count -f 'parse_*' --lines -- ./app input.txt    then: spent annotate
  sudo spent count -f '*Command' -d 10 -p $(pidof redis-server)")]
pub struct Args {
    /// The functions to count, such as 'parse_*' or 'Cache::put', in the program or its libraries; may be repeated
    #[arg(short, long, value_name = "GLOB", required = true)]
    function: Vec<Glob>,
    /// Look only in the files with this name, such as 'libz.so*'; may be repeated
    #[arg(short, long, value_name = "GLOB")]
    module: Vec<Glob>,
    /// Count every basic block and source line, and not only the calls
    #[arg(short, long)]
    lines: bool,
    /// The recording to write, or - for standard output; an older one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = input::DEFAULT_FILE)]
    output: PathBuf,
    /// Stop after this long, such as 30 or 1m30s
    #[arg(short, long, value_parser = parse::duration)]
    duration: Option<Duration>,
    /// Count in these running processes, and their descendants
    #[arg(short, long, value_name = "PID[,PID]", value_parser = parse::id_list, num_args = 1..)]
    pid: Vec<IdList>,
    /// Leave out the descendants of COMMAND or of -p
    #[arg(long)]
    no_children: bool,
    #[command(flatten)]
    argv: ArgvFlags,
    /// Under sudo, run COMMAND as root instead of as you
    #[arg(long)]
    as_root: bool,
    #[command(flatten)]
    debug: DebugFlags,
    /// The command to run; its descendants are counted too
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

struct Display {
    file: Mutex<NewRecording>,
    line: ProgressBar,
    /// A line that redraws itself would garble what COMMAND writes to the same terminal.
    has_command: bool,
}

impl Observer for Display {
    fn progress(&self, progress: Progress) {
        self.line.set_message(match progress {
            Progress::Attaching { done, of } | Progress::Removing { done, of } if done == of => String::new(),
            Progress::Attaching { done, of } => format!("Attaching probes: {done} of {of}"),
            Progress::Removing { done, of } => format!("Removing probes: {done} of {of}"),
            Progress::Counting { .. } if self.has_command => return,
            Progress::Counting { elapsed, hits } => {
                format!("Counting: {} s, {} hits; Ctrl-C stops", elapsed.as_secs(), HumanCount(hits))
            }
        });
        if self.line.message().is_empty() {
            self.line.finish_and_clear();
            self.line.reset();
        }
    }

    fn counting(&self, path: &str, functions: usize, probes: usize) {
        let (functions, probes) = (counted(functions as u64, "function"), counted(probes as u64, "probe"));
        self.note(&format!("counting {functions} of {} with {probes}", file_name(path)));
    }

    fn flushed_first(&self) -> Result<()> {
        self.file.lock().expect("no holder panics").put_in_place()
    }

    fn note(&self, text: &str) {
        self.line.suspend(|| print::warn(text));
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let has_command = !args.command.is_empty();
    count(args).map_err(|error| own_failure(error, has_command))
}

fn count(args: Args) -> Result<ExitCode> {
    let pids: Vec<Pid> = args.pid.into_iter().flat_map(|list| list.0).map(Pid).collect();
    for &pid in &pids {
        let status = procfs::status(pid.main_thread());
        let owner = status.with_context(|| format!("there is no process {pid}; check with `ps -e`"))?.pid;
        ensure!(owner == pid, "{pid} is a thread of process {owner}; use -p {owner}");
    }
    let naming = args.debug.options()?;
    machine::preflight()?;
    let (file, output) = NewRecording::create(&args.output)?;
    let user = Identity::invoker().filter(|_| !args.as_root);
    let command = Launch { words: args.command, user, output_to_stderr: file.is_stdout(), off_terminal: false };
    let line = ProgressBar::no_length().with_style(ProgressStyle::with_template("{wide_msg}")?);
    let display = Display { file: Mutex::new(file), line, has_command: pids.is_empty() };
    let settings = Settings {
        target: if pids.is_empty() { Target::Command(command) } else { Target::Processes(pids) },
        children: !args.no_children,
        argv: args.argv.kept(),
        filter: Filter { functions: args.function, modules: args.module },
        lines: args.lines,
        duration: args.duration,
        naming,
    };
    let outcome = count::run(&settings, output, &display);
    display.line.finish_and_clear();
    let outcome = outcome?;

    let file = display.file.into_inner().expect("no holder panics");
    if file.is_file() {
        closing_summary(&file.path).unwrap_or_else(|error| print::warn(&format!("{error:#}")));
    }
    print::warn(&describe(&outcome.cost));
    super::exit_as(outcome.command)
}

fn closing_summary(path: &Path) -> Result<()> {
    let files = [path.to_owned()];
    let layout = report::layout(if path == Path::new(input::DEFAULT_FILE) { &[] } else { &files }, None, io::stderr());
    let mut text = anstream::StripStream::new(Vec::new());
    closing(&Counts::of(&input::open(&files)?)?, &layout, &mut text)?;
    Ok(io::stderr().write_all(&text.into_inner())?)
}

fn describe(cost: &Cost) -> String {
    let length = |length: Duration| time(length.as_nanos() as u64);
    let mut text = counted(cost.hits, "hit");
    let in_probes = if cost.hits == 0 { Some(Duration::ZERO) } else { cost.time };
    if let Some(spent) = cost.time.filter(|_| cost.hits > 0) {
        text += &format!(" at about {} took {} of CPU", length(spent.div_f64(cost.hits as f64)), length(spent));
    }
    if !cost.stopped.is_zero() {
        text += &format!(", and the target was held for {} to probe new processes and files,", length(cost.stopped));
    }
    text += &format!(" in {}", length(cost.elapsed));
    if let Some(in_probes) = in_probes {
        // On a busy machine each hold also waits for a CPU, which is not measured.
        let bound = if cost.stopped > in_probes { "at least" } else { "about" };
        let slow_down = match (in_probes + cost.stopped).div_duration_f64(cost.elapsed) {
            share if share < 0.01 => "under 1%".to_owned(),
            share if share < 0.5 => format!("{bound} {:.0}%", 100.0 * share / (1.0 - share)),
            share if share < 0.8 => format!("{bound} {:.0} times", 1.0 / (1.0 - share)),
            _ => "5 times or more".to_owned(),
        };
        text += &format!(": an estimated slow-down of {slow_down}");
    }
    if cost.hits_outside_target > 0 {
        text += &format!("; {} in other processes slowed those, uncounted", counted(cost.hits_outside_target, "hit"));
    }
    text
}

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::anyhow;
use spent_analysis::count::lcov;
use spent_analysis::export::{callgrind, firefox, folded, jsonl, otlp, perfetto, pprof};
use spent_analysis::query::States;
use spent_analysis::query::path::Mask;
use spent_analysis::query::schedule::Schedule;
use spent_analysis::view::quality;

use super::input::{self, Input};
use super::print;
use super::select::SelectArgs;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One JSON object for each distinct stack, for scripts
    Jsonl,
    /// One line for each distinct stack, for flame graph tools
    Folded,
    /// Gzipped protobuf, for `go tool pprof`
    Pprof,
    /// OpenTelemetry's protobuf, as a Collector takes it over HTTP
    Otlp,
    /// For KCachegrind and `callgrind_annotate`
    Callgrind,
    /// Every sample and wait on a timeline, for the Firefox Profiler
    Firefox,
    /// Thread states, wake-up arrows and samples, for ui.perfetto.dev
    Perfetto,
    /// The execution counts of `spent count`, for `genhtml` and coverage services
    Lcov,
}

/// Write a recording in another tool's format
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The format to write
    #[arg(long, ignore_case = true)]
    format: Format,
    /// Where to write; - is standard output
    #[arg(short, long, value_name = "OUT", default_value = "-")]
    output: PathBuf,
    #[command(flatten)]
    select: SelectArgs,
}

fn refuse_terminal(args: &Args, tool: &str, example: &str) -> anyhow::Result<()> {
    if args.output == Path::new("-") && io::stdout().is_terminal() {
        return Err(super::wrong_call(anyhow!("{tool}'s format is binary; write it to a file, as with -o {example}")));
    }
    Ok(())
}

fn write_trace(args: &Args) -> anyhow::Result<()> {
    refuse_terminal(args, "Perfetto", "trace.pftrace")?;
    let (recordings, select) = (args.input.open()?, args.select.select(States::All, false));
    let selection = input::load(&recordings, &select, perfetto::SPLIT)?;
    input::warn_of_losses(&selection);
    let schedule = selection.facts.header.off_cpu.then(|| Schedule::read(&recordings, &select)).transpose()?;
    let mask = schedule
        .as_ref()
        .zip(select.critical_path.as_ref())
        .map(|(it, thread)| Mask::of_path(it, thread))
        .transpose()?;
    print::to_file(&args.output, |out| {
        Ok(perfetto::write(&selection, schedule.as_ref().map(|it| (it, mask.as_ref())), out)?)
    })
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if matches!(args.format, Format::Firefox | Format::Perfetto) {
        args.select.refuse_parked("this format")?;
    }
    let (split, write): (_, fn(&_, &mut dyn Write) -> _) = match args.format {
        Format::Jsonl => (jsonl::SPLIT, jsonl::write),
        Format::Folded => (folded::SPLIT, folded::write),
        Format::Pprof => (pprof::SPLIT, pprof::write),
        Format::Otlp => (otlp::SPLIT, otlp::write),
        Format::Callgrind => (callgrind::SPLIT, callgrind::write),
        Format::Firefox => (firefox::SPLIT, firefox::write),
        Format::Perfetto => return write_trace(&args).map(|()| ExitCode::SUCCESS),
        Format::Lcov => {
            let counts = input::load_counts(&args.input.open()?, &args.select)?;
            let has_lines = counts.functions.iter().any(|function| function.place.is_some());
            anyhow::ensure!(has_lines, "no counted function has a source line; count a build with -g");
            counts.selection.facts.warnings.iter().for_each(|warning| print::warn(warning));
            print::to_file(&args.output, |out| Ok(lcov::write(&counts, out)?))?;
            return Ok(ExitCode::SUCCESS);
        }
    };
    match args.format {
        Format::Pprof => refuse_terminal(&args, "pprof", "profile.pb.gz")?,
        Format::Otlp => refuse_terminal(&args, "OpenTelemetry", "profile.pb")?,
        _ => {}
    }
    let states = if matches!(args.format, Format::Jsonl | Format::Otlp) { States::All } else { States::Running };
    let mut selection = args.input.load(&args.select.select(states, false), split)?;
    let losses = input::warn_of_losses(&selection);
    // For the formats that can hold a comment.
    selection.notes.extend(quality::unfinished(&selection).into_iter().chain(losses));
    if args.select.select(States::All, false).states != selection.select.states && selection.facts.header.off_cpu {
        print::warn("this is CPU time alone; add --state all or --state off-cpu for the waits");
    }
    print::to_file(&args.output, |out| Ok(write(&selection, out)?))?;
    Ok(ExitCode::SUCCESS)
}

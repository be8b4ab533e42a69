use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use spent_analysis::query::diff::{Comparison, SPLIT};
use spent_analysis::query::{Moment, Select, States};
use spent_analysis::view::diff as view;

use super::print;
use super::select::{SelectArgs, moment_range};
use super::{input, wrong_call};

const REGRESSION: u8 = 3;

/// Compare two recordings, two folders, or two ranges of time
#[derive(clap::Args)]
#[command(after_help = "Examples:
  spent diff old.spent new.spent --fail-above 5
  spent diff /var/lib/spent --before 13:00..13:10 --after 14:00..14:10 -o diff.html")]
pub struct Args {
    /// The baseline: a recording, or a folder of them
    #[arg(value_name = "BEFORE")]
    first: Option<PathBuf>,
    /// The recording or folder to compare with it; with --before and --after, the default is BEFORE
    #[arg(value_name = "AFTER")]
    second: Option<PathBuf>,
    /// Use only this time range of BEFORE; write each end as for --from
    #[arg(long, value_name = "FROM..TO", value_parser = range, conflicts_with_all = ["from", "to"])]
    before: Option<TimeRange>,
    /// Use only this time range of AFTER
    #[arg(long, value_name = "FROM..TO", value_parser = range, conflicts_with_all = ["from", "to"])]
    after: Option<TimeRange>,
    /// Scale BEFORE to AFTER's duration, for a steady load that was recorded for different durations
    #[arg(long)]
    normalize: bool,
    /// Also write a differential flame graph: red where the time grew and blue where it shrank
    #[arg(short, long, value_name = "OUT.html")]
    output: Option<PathBuf>,
    /// Print every function as JSON
    #[arg(long)]
    json: bool,
    /// Exit 3 if the total or a function's self time grew by more than PERCENT of BEFORE's total, and beyond the noise
    #[arg(long, value_name = "PERCENT", value_parser = percentage, allow_negative_numbers = true)]
    fail_above: Option<f64>,
    /// Show at most this many rows; 0 shows all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    select: SelectArgs,
}

#[derive(Clone)]
struct TimeRange {
    text: String,
    ends: (Option<Moment>, Option<Moment>),
}

fn range(text: &str) -> Result<TimeRange, String> {
    Ok(TimeRange { text: text.to_owned(), ends: moment_range(text)? })
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number: &f64| number.is_finite() && *number >= 0.0).ok_or("give a number from 0 up, such as 5")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let page_on_stdout = args.output.as_deref() == Some(Path::new("-"));
    if args.second.is_none() && (args.before.is_none() || args.after.is_none()) {
        return Err(wrong_call(anyhow!(
            "name two recordings, or one with both --before FROM..TO and --after FROM..TO"
        )));
    } else if args.json && page_on_stdout {
        return Err(wrong_call(anyhow!("--json and -o - both write to standard output; give -o a file")));
    } else if args.output.as_ref().is_some_and(|path| path.extension().is_some_and(|it| it == "svg")) {
        return Err(wrong_call(anyhow!("diff draws an HTML page; give -o a name that ends in .html")));
    }

    let first = input::open(args.first.as_slice())?;
    let second = args.second.as_ref().map(|path| input::open(std::slice::from_ref(path))).transpose()?;
    let select = args.select.select(States::Running, !args.json);
    let load = |recordings, range: &Option<TimeRange>| {
        let (from, to) = range.as_ref().map_or((select.from, select.to), |range| range.ends);
        input::load(recordings, &Select { from, to, ..select.clone() }, SPLIT)
    };
    let (before, after) = (load(&first, &args.before)?, load(second.as_ref().unwrap_or(&first), &args.after)?);
    for (name, side) in [("BEFORE", &before), ("AFTER", &after)] {
        // A check that passed on nothing would hide a run that failed.
        ensure!(args.fail_above.is_none() || !side.rows.is_empty(), "{name} is empty, so --fail-above cannot judge it");
    }
    let comparison = Comparison::new(before, after, args.normalize)?;
    let labels =
        [(&args.first, &args.before), (&args.second.or(args.first.clone()), &args.after)].map(|(path, range)| {
            let parts = path.iter().map(|path| path.display().to_string());
            parts.chain(range.iter().map(|range| range.text.clone())).collect::<Vec<_>>().join(" ")
        });

    let write_page = |path| print::to_file(path, |out| Ok(view::page(&comparison, &labels, out)?));
    args.output.as_deref().filter(|_| !page_on_stdout).map(write_page).transpose()?;
    let width = super::report::layout(&[], None, std::io::stdout()).screen_width();
    let printed = match (args.json, page_on_stdout) {
        (true, _) => print::json(&view::json(&comparison, &labels, args.fail_above)),
        (false, false) => print::text(|out| view::text(&comparison, &labels, (args.limit, width), out)),
        (false, true) => write_page(Path::new("-")),
    };
    // The verdict stands even if the reader of a pipe has left.
    if args.fail_above.is_some() {
        let obstacles = view::obstacles(&comparison);
        ensure!(obstacles.is_empty(), "--fail-above cannot compare these sides:\n  {}", obstacles.join("\n  "));
    }
    let regressions = args.fail_above.map(|percent| view::regressions(&comparison, percent)).unwrap_or_default();
    regressions.iter().for_each(|regression| print::warn(regression));
    if regressions.is_empty() && args.fail_above.is_some_and(|percent| comparison.is_in_doubt(percent)) {
        let remedy = if comparison.has_several_runs() { "add more runs" } else { "record for longer or raise -F" };
        print::warn(&format!("a growth is above the limit but within the noise, so it passes; to tell, {remedy}"));
    }
    if regressions.is_empty() { printed.map(|()| ExitCode::SUCCESS) } else { Ok(REGRESSION.into()) }
}

use std::io;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use spent_analysis::query::States;
use spent_analysis::query::slowest::Slowest;
use spent_analysis::view::report::slowest;

use super::input::{self, Input};
use super::select::SelectArgs;
use super::{print, report};

/// List the longest stretches of work, such as one turn of an event loop, and what filled each
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo spent record --timeline -p PID -d 30
  spent slowest                              the ten longest, of any thread
  spent slowest --comm worker -n 3")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Show at most this many rows; 0 shows all [default: 10]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    select: SelectArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.select.keep_threads_whole("slowest")?;
    let select = args.select.select(States::All, !args.json);
    if select.critical_path.is_some() {
        let why = "a stretch is one thread's own time; to follow its waits, give its --from and --to to `spent why`";
        return Err(super::wrong_call(anyhow!(why)));
    }
    let layout = report::layout(&args.input.given(), args.limit, io::stdout());
    let schedule = input::load_schedule(&args.input.open()?, &select)?;
    if select.picks_threads() {
        schedule.choose_selected(&select)?;
    }
    let found = Slowest::of(&schedule, &select, layout.limit.unwrap_or(slowest::DEFAULT_ROWS));
    match args.json {
        true => print::json(&slowest::json(&found))?,
        false => print::text(|out| slowest::write(&found, &layout, out))?,
    }
    Ok(ExitCode::SUCCESS)
}

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use spent_analysis::query::path::Path;
use spent_analysis::query::{States, ThreadChoice};
use spent_analysis::view::report::{Layout, why};

use super::input::{self, Input};
use super::select::{self, SelectArgs};
use super::{print, report};

/// Show what held a thread up, by following its waits to the threads and processes that spent the time
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo spent record --timeline -- make -j8
  spent why                                  the main thread
  spent why --thread worker                  the busiest thread with that name
  spent why -t 412 --from 2.1s --to 2.3s     a stretch that `spent slowest` found")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The thread to explain [default: the main thread of COMMAND, or of the first -p]
    #[arg(long, value_name = "TID|NAME", value_parser = select::thread)]
    thread: Option<ThreadChoice>,
    /// Show at most this many rows; 0 shows all
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Print JSON, with all rows
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    select: SelectArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.select.keep_threads_whole("why")?;
    let select = args.select.select(States::All, !args.json);
    let schedule = input::load_schedule(&args.input.open()?, &select)?;
    let (thread, note) = match args.thread.or(select.critical_path.clone()) {
        None if select.picks_threads() => schedule.choose_selected(&select)?,
        choice => schedule.choose(&choice.unwrap_or(ThreadChoice::Main), "--thread")?,
    };
    note.iter().for_each(|note| print::warn(note));
    let path = Path::of(&schedule, thread);
    let select = args.select.flags().into_iter().filter(|(flag, _)| !flag.starts_with("--critical-path")).collect();
    let layout = Layout { select, ..report::layout(&args.input.given(), args.limit, io::stdout()) };
    match args.json {
        true => print::json(&why::json(&path))?,
        false => print::text(|out| why::write(&path, &layout, out))?,
    }
    Ok(ExitCode::SUCCESS)
}

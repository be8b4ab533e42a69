//! `spent top`

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::capture::CaptureFlags;
use super::output::NewRecording;
use super::wrong_call;
use crate::tui;

/// Watch the hottest functions, waits and processes, live
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo spent top                                 the whole system
  sudo spent top --off-cpu -p $(pidof postgres)  also what they wait for

Press ? in the view for its keys.")]
pub struct Args {
    #[command(flatten)]
    capture: CaptureFlags,
}

fn save(write: &mut dyn FnMut(File) -> Result<()>) -> Result<PathBuf> {
    let now = Timestamp::now().to_zoned_datetime(TimeZone::system());
    let path = PathBuf::from(now.strftime("top-%Y%m%d-%H%M%S.spent").to_string());
    let (mut recording, file) = NewRecording::create(&path)
        .map_err(|error| anyhow!("{}", error.root_cause()))
        .context("cannot write to the current folder")?;
    write(file)?;
    recording.put_in_place().map(|()| recording.path.clone())
}

pub fn run(args: Args) -> Result<ExitCode> {
    let has_command = args.capture.has_command();
    top(args).map_err(|error| super::own_failure(error, has_command))
}

fn top(args: Args) -> Result<ExitCode> {
    if !io::stdout().is_terminal() {
        return Err(wrong_call(anyhow!(
            "top needs a terminal; in a script, use `spent record -d 5` and `spent report`"
        )));
    }
    let mut settings = args.capture.settings(None)?;
    settings.series = 1;
    // A download would stop the view for as long as it takes, and draw its progress over it.
    settings.naming.debuginfod = None;
    if let Some(command) = &mut settings.command {
        command.off_terminal = true;
    }
    super::exit_as(tui::run(&settings, save, &mut io::stdout())?)
}

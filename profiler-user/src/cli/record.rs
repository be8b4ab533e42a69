//! `spent record`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use spent_capture::{self as capture, Consumer, Next, Progress};
use spent_symbols::Symbolizer;

use super::capture::CaptureFlags;
use super::output::NewRecording;
use super::{own_failure, print, report};

/// Record a command, some processes, or the whole system
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo spent record -- make -j8                      a command and its children
  sudo spent record -d 30                            the whole system, for 30 seconds
  sudo spent record --off-cpu -p $(pidof postgres)   also what they wait for, until Ctrl-C")]
pub struct Args {
    /// The recording to write, or - for standard output; an older one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "profile.spent")]
    output: PathBuf,
    #[command(flatten)]
    capture: CaptureFlags,
}

struct Recording {
    file: NewRecording,
    progress: ProgressBar,
    what: String,
}

impl Consumer for Recording {
    fn started(&mut self) -> Result<()> {
        self.progress.set_message(format!("Recording {}; Ctrl-C stops", self.what));
        self.file.put_in_place()
    }

    fn checkpoint(&mut self, progress: &Progress) -> Result<Next> {
        let state = if progress.is_paused { "Paused (SIGUSR1 resumes)" } else { "Recording" };
        let (seconds, samples, lost) =
            (progress.active.as_secs(), HumanCount(progress.samples), HumanCount(progress.lost_samples));
        self.progress
            .set_message(format!("{state} {}: {seconds} s, {samples} samples, {lost} lost; Ctrl-C stops", self.what));
        Ok(Next::GoOn)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let has_command = args.capture.has_command();
    record(args).map_err(|error| own_failure(error, has_command))
}

fn record(args: Args) -> Result<ExitCode> {
    let mut settings = args.capture.settings(None)?;
    let (file, output) = NewRecording::create(&args.output)?;
    let progress = ProgressBar::no_length().with_style(ProgressStyle::with_template("{wide_msg}")?);
    let mut what = settings.target.description.clone();
    if let Some(command) = &mut settings.command {
        command.output_to_stderr = file.is_stdout();
        what = if what.is_empty() { command.words[0].to_string_lossy().into_owned() } else { what };
        // A line that redraws itself would garble what COMMAND writes to the same terminal.
        if !progress.is_hidden() {
            print::warn(&format!("recording {what}; Ctrl-C stops"));
        }
        progress.set_draw_target(indicatif::ProgressDrawTarget::hidden());
    }

    let mut recording = Recording { file, progress, what };
    let ending = capture::run(&settings, Box::new(output), &mut recording, std::future::pending());
    recording.progress.finish_and_clear();
    let ending = ending?;
    let named = ending.last_window.finish(&mut Symbolizer::new(settings.naming));
    named.context("cannot write the names to the recording (it still opens, and is then named from disk)")?;
    if recording.file.is_file() {
        // The recording is whole by now, and COMMAND's status matters more than a summary.
        if let Err(error) = report::closing_summary(&recording.file.path, &mut anstream::stderr()) {
            print::error(&error);
        }
    }
    super::exit_as(ending.command)
}

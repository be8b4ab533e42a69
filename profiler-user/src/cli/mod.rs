//! The command line. Each command is a file with its `Args` and its `run`.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
use spent_analysis::query::EmptyRange;
use spent_sys::launch::{self, CommandEnd, Started};

#[derive(Parser)]
#[command(name = "spent", version, max_term_width = 100)]
/// Shows where the time was spent: on a CPU, waiting for one, or blocked.
#[command(after_help = "Start with:\n  sudo spent record -- COMMAND\n  spent report")]
pub struct Cli {
    /// Print diagnostics, including those of the eBPF programs; give it twice for more
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

/// The commands, in the order of `--help`. Each one's `Args` supply its description.
macro_rules! commands {
    ($($variant:ident $module:ident)*) => {
        #[derive(Subcommand)]
        enum Command {
            $($variant(Box<$module::Args>),)*
        }

        impl Command {
            fn run(self) -> anyhow::Result<ExitCode> {
                match self {
                    $(Self::$variant(args) => $module::run(*args),)*
                }
            }
        }
    };
}

commands! {
    Record record
    Report report
    Why why
    Slowest slowest
    Flame flame
    Annotate annotate
    Export export
    Diff diff
    Info info
    Symbolize symbolize
    Count count
    Top top
    Agent agent
    Events events
    Doctor doctor
    Completions completions
}

mod agent;
mod annotate;
mod argv;
mod capture;
mod cgroups;
mod completions;
mod count;
mod diff;
mod doctor;
mod events;
mod export;
mod flame;
mod info;
mod input;
mod naming;
mod output;
mod parse;
mod print;
mod record;
mod report;
mod select;
mod slowest;
mod symbolize;
mod target;
mod top;
mod why;

/// An error that ends the program with a status other than 1.
#[derive(Debug)]
pub struct Status(pub u8, pub anyhow::Error);

impl std::fmt::Display for Status {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{:#}", self.1)
    }
}

impl std::error::Error for Status {}

/// Tells a failure of ours from any status that COMMAND is likely to have.
const OWN_FAILURE: u8 = 125;

/// Marks an error as a failure to capture. A broken pipe is one too, since the recording is lost.
pub fn own_failure(error: anyhow::Error, has_command: bool) -> anyhow::Error {
    if error.is::<Status>() { error } else { Status(if has_command { OWN_FAILURE } else { 1 }, error).into() }
}

/// Waits for COMMAND, if there is one, and gives its status.
fn exit_as(command: Option<CommandEnd>) -> anyhow::Result<ExitCode> {
    let Some(mut command) = command else { return Ok(ExitCode::SUCCESS) };
    if let Some(pid) = command.straggler() {
        print::warn(&format!("done; waiting for COMMAND (pid {pid}) to end, as it was sent SIGTERM"));
    }
    Ok(command.status()?.into())
}

/// Marks an error as a wrong call, which exits 2.
pub fn wrong_call(error: anyhow::Error) -> anyhow::Error {
    Status(2, error).into()
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let level = [log::LevelFilter::Off, log::LevelFilter::Debug, log::LevelFilter::Trace][cli.verbose.min(2) as usize];
    env_logger::Builder::new().filter_module("spent", level).filter_module("profile", level).init();
    log::set_max_level(level);
    launch::survive_file_size_limit();
    conclude(|| cli.command.run())
}

/// Runs a command of ours. If that fails or panics, it says why and lets COMMAND run to its end.
fn conclude(run: impl FnOnce() -> anyhow::Result<ExitCode>) -> ExitCode {
    let status = match panic::catch_unwind(AssertUnwindSafe(run)) {
        Ok(Ok(status)) => return status,
        // The reader of a pipe, such as `head`, has seen all that it wants.
        Ok(Err(error)) if is_broken_pipe(&error) => return ExitCode::SUCCESS,
        Ok(Err(error)) => {
            print::error(&error);
            let plain = if error.is::<EmptyRange>() { 2 } else { 1 };
            error.downcast_ref::<Status>().map_or(plain, |status| status.0)
        }
        Err(_) if Started::get().is_some() => OWN_FAILURE,
        Err(panic) => panic::resume_unwind(panic),
    };
    if let Some(command) = Started::get().filter(Started::is_running) {
        launch::stop_catching_interrupts();
        print::warn(&format!("recording has stopped; waiting for COMMAND (pid {}) to end", command.pid));
        command.wait();
    }
    status.into()
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_panic_the_command_runs_to_its_end() {
        let folder = tempfile::tempdir().unwrap();
        let mut command = std::process::Command::new("sh");
        command.args(["-c", "sleep 0.1; : >done"]).current_dir(&folder);
        let status = conclude(|| panic!("after starting {:?}", launch::spawn(&mut command, None)));
        assert_eq!(status, ExitCode::from(OWN_FAILURE));
        assert!(folder.path().join("done").exists());
    }
}

use std::process::ExitCode;

use spent_analysis::query::{self, Select, Split, Threads};
use spent_analysis::view::{info, quality};

use super::input::Input;
use super::print;

/// Show what was recorded, and how good the profile is
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let split = Split { threads: Threads::Together, mixed_units: true, ..Split::default() };
    let selection = query::describe(&args.input.open()?, &Select::default(), split)?;
    quality::unfinished(&selection).inspect(|note| print::warn(note));
    match args.json {
        true => print::json(&info::json(&selection))?,
        false => print::text(|out| info::text(&selection, out))?,
    }
    Ok(ExitCode::SUCCESS)
}

use std::process::ExitCode;

use super::input::{self, Input};
use crate::query::{self, Select, Split, Threads};
use crate::view::{info, quality};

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
    quality::unfinished(&selection).inspect(|note| input::warn(note));
    match args.json {
        true => input::print_json(&info::json(&selection))?,
        false => input::print(|out| info::text(&selection, out))?,
    }
    Ok(ExitCode::SUCCESS)
}

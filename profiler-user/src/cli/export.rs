use std::path::PathBuf;
use std::process::ExitCode;

use super::input::{self, Input};
use super::select::SelectArgs;
use crate::export::{folded, jsonl};
use crate::query::States;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One JSON object for each distinct stack, for scripts
    Jsonl,
    /// One line for each distinct stack, for flame graph tools
    Folded,
}

/// Write a recording in another tool's format
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The format to write
    #[arg(short, long)]
    format: Format,
    /// Where to write; - is standard output
    #[arg(short, long, value_name = "OUT", default_value = "-")]
    output: PathBuf,
    #[command(flatten)]
    select: SelectArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (split, write): (_, fn(&_, &mut dyn std::io::Write) -> _) = match args.format {
        Format::Jsonl => (jsonl::SPLIT, jsonl::write),
        Format::Folded => (folded::SPLIT, folded::write),
    };
    let states = if args.format == Format::Jsonl { States::All } else { States::Running };
    let selection = args.input.load(&args.select.select(states), split)?;
    input::write_to(&args.output, |out| Ok(write(&selection, out)?))?;
    Ok(ExitCode::SUCCESS)
}

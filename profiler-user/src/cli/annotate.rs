mod counts;
mod disassembly;
mod pages;
pub(super) mod sources;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use pages::write_pages;
use sources::{SourceFlags, Sources};
use spent_analysis::query::States;
use spent_analysis::query::lines::{Lines, SPLIT};
use spent_analysis::query::tree::find_function;
use spent_analysis::view::annotate::{Annotation, Contents, html, terminal};

use super::input::{self, Input};
use super::print;
use super::select::SelectArgs;
use super::wrong_call;

/// Show the source, with each line's share of the time
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Show this function and the code inlined into it; part of its name is enough
    #[arg(short, long)]
    function: Option<String>,
    /// Show the disassembly, interleaved with the source lines
    #[arg(long)]
    asm: bool,
    /// Write HTML pages with an index to this folder
    #[arg(short, long, value_name = "HTML_DIR", value_hint = clap::ValueHint::DirPath)]
    output: Option<PathBuf>,
    /// List at most this many functions; 0 lists all [default: 5; in HTML, 100 functions and 100 files]
    #[arg(short = 'n', long, value_name = "COUNT")]
    limit: Option<usize>,
    /// Show execution counts beside the times, for the functions in this `spent count` recording
    #[arg(long, value_name = "FILE")]
    counts: Option<PathBuf>,
    #[command(flatten)]
    source_flags: SourceFlags,
    #[command(flatten)]
    select: SelectArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.output.as_deref() == Some(Path::new("-")) {
        return Err(wrong_call(anyhow!("-o takes a folder for the HTML pages; leave it out for standard output")));
    }
    let recordings = args.input.open()?;
    if input::holds_counts(&recordings) {
        ensure!(args.counts.is_none(), "with --counts, FILE must be a recording of `spent record`");
        return counts::run(&args, &input::load_counts(&recordings, &args.select)?, None);
    }
    let selection = input::load(&recordings, &args.select.select(States::Running, !args.asm), SPLIT)?;
    if let Some(path) = &args.counts {
        return counts::run(&args, &input::load_counts_beside(path)?, Some(&selection));
    }
    ensure!(!selection.rows.is_empty(), "there is nothing to annotate");
    input::warn_of_losses(&selection);
    let only = args.function.as_ref().map(|name| find_function(&selection, name)).transpose()?;

    let mut sources = Sources::new(&selection, &args.source_flags)?;
    let lines = Lines::of(&selection, only.as_deref(), |path| sources.is_on_disk(path));
    let limit = args.limit.map(|limit| if limit == 0 { usize::MAX } else { limit });
    let contents = match args.output {
        Some(_) => Contents::for_pages(&selection, &lines, limit.unwrap_or(100)),
        None => Contents::for_terminal(&selection, &lines, only.as_deref(), limit.unwrap_or(5)),
    };
    for (file, module) in contents.sources(&lines) {
        sources.load(&selection.profile[file], module);
    }
    let disassemblies =
        if args.asm { disassembly::of(&contents.routines, &selection, &mut sources) } else { Vec::new() };
    let annotation =
        Annotation { selection: &selection, lines: &lines, contents, sources: &sources.files, disassemblies };

    let Some(folder) = &args.output else {
        print::text(|out| terminal::write(&annotation, out))?;
        return Ok(ExitCode::SUCCESS);
    };
    write_pages(folder, html::pages(&annotation), &annotation.notes())
}

//! `spent annotate` for execution counts, alone or beside a recording of time.

use std::process::ExitCode;

use anyhow::Result;
use spent_analysis::count::{Annotation, Counts, html, terminal};
use spent_analysis::query::Selection;

use super::sources::Sources;
use super::{Args, disassembly, write_pages};
use crate::cli::print;

/// How many functions the terminal gets without `--limit`.
const FUNCTIONS: usize = 10;

pub fn run(args: &Args, counts: &Counts, timed: Option<&Selection>) -> Result<ExitCode> {
    let mut functions = counts.named(args.function.as_deref())?;
    let found = functions.len();
    let default = if args.output.is_some() { usize::MAX } else { FUNCTIONS };
    functions.truncate(args.limit.map_or(default, |limit| if limit == 0 { usize::MAX } else { limit }));

    let mut sources = Sources::new(&counts.selection, &args.source_flags)?;
    for function in &functions {
        function.shown_lines(&counts.selection.profile).for_each(|((file, _), _)| {
            sources.load(&counts.selection.profile[file], function.routines[0].module);
        });
    }
    let routines = functions.iter().filter(|_| args.asm).flat_map(|function| function.routines.iter().copied());
    let disassemblies = disassembly::of(&Vec::from_iter(routines), &counts.selection, &mut sources);
    let annotation = Annotation::new(counts, timed, functions, &sources.files, disassemblies);
    match &args.output {
        Some(folder) => write_pages(folder, html::pages(&annotation), &annotation.notes()),
        None => print::text(|out| terminal::write(&annotation, found, out)).map(|()| ExitCode::SUCCESS),
    }
}

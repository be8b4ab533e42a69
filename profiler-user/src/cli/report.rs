use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use indexmap::IndexSet;
use spent_analysis::count::{self, Counts};
use spent_analysis::profile::Frames;
use spent_analysis::query::tree::{Shape, find_function, tree};
use spent_analysis::query::{self, Key, Select, Selection, Split, States, Threads};
use spent_analysis::view::report::{self, Layout, json, screen};

use super::input::{self, Input};
use super::print;
use super::select::SelectArgs;

/// The most rows that `--by time` has without `--limit`.
const TIME_SLICES: usize = 30;

/// Show where the time went: one screen, a table by any key, or a call tree
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("view").args(["by", "callers", "callees", "tree", "syscalls", "counts"]))]
#[command(after_help = "Examples:
  spent report                          the hottest functions, or the longest waits
  spent report --by line --no-kernel    the hottest source lines
  spent report --callers malloc         who calls it
  spent report --by waker               who kept whom waiting
  spent report DIR --from '10m ago'     the latest of the agent's windows")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Group by these keys
    #[arg(
        long,
        visible_alias = "sort",
        short_alias = 's',
        value_name = "KEY[,KEY]",
        value_delimiter = ',',
        value_parser = KeyParser,
        ignore_case = true
    )]
    by: Vec<Key>,
    /// With --by, order by total time, which includes callees
    #[arg(long, requires = "by", conflicts_with_all = ["callers", "callees", "tree", "syscalls", "counts"])]
    inclusive: bool,
    /// Show the call paths that lead to this function
    #[arg(long, value_name = "FUNCTION")]
    callers: Option<String>,
    /// Show what this function calls
    #[arg(long, value_name = "FUNCTION")]
    callees: Option<String>,
    /// Show the whole call tree
    #[arg(long)]
    tree: bool,
    /// Show each thread's exact system-call totals, from `record --syscalls`
    #[arg(long)]
    syscalls: bool,
    /// Show the time per call, using the call counts in this `spent count` recording
    #[arg(long, value_name = "FILE")]
    counts: Option<PathBuf>,
    /// Show at most this many rows; 0 shows all
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Print JSON, with all rows unless --limit is given
    #[arg(long)]
    json: bool,
    /// Ignored, for compatibility with perf: stacks are always recorded
    #[arg(short = 'g', hide = true)]
    call_graph: bool,
    #[command(flatten)]
    select: SelectArgs,
}

/// Takes a key's name, what `perf report --sort` calls it, or `label:NAME`.
#[derive(Clone)]
struct KeyParser;

fn named_keys() -> impl Iterator<Item = (Key, PossibleValue)> {
    Key::NAMES.into_iter().map(|(key, name)| {
        let aliases: &[&str] = match key {
            Key::Function => &["symbol", "sym"],
            Key::Line => &["srcline"],
            Key::File => &["srcfile"],
            Key::Module => &["dso"],
            Key::Process => &["pid"],
            Key::Thread => &["tid"],
            _ => &[],
        };
        (key, PossibleValue::new(name).aliases(aliases))
    })
}

impl TypedValueParser for KeyParser {
    type Value = Key;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Key, clap::Error> {
        if let Some(label) = text.to_str().and_then(Key::parse_label) {
            return Ok(label);
        }
        let name = PossibleValuesParser::new(self.possible_values().into_iter().flatten())
            .parse_ref(command, argument, text)?;
        Ok(named_keys().find(|(_, choice)| choice.matches(&name, true)).expect("clap accepts only these choices").0)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(named_keys().map(|(_, choice)| choice).chain([PossibleValue::new("label:NAME")])))
    }
}

pub(super) fn layout(files: &[PathBuf], limit: Option<usize>, terminal: impl std::os::fd::AsFd) -> Layout {
    let size = rustix::termios::tcgetwinsize(terminal).ok().filter(|size| size.ws_col > 0);
    Layout {
        width: size.map(|size| usize::from(size.ws_col).max(60)),
        height: size.map(|size| size.ws_row.into()).filter(|&rows| rows > 0),
        limit: limit.map(|limit| if limit == 0 { usize::MAX } else { limit }),
        files: files.iter().map(|file| file.display().to_string()).collect(),
        select: Vec::new(),
    }
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    args.by = IndexSet::<Key>::from_iter(args.by).into_iter().collect();
    let layout = Layout { select: args.select.flags(), ..layout(&args.input.given(), args.limit, io::stdout()) };
    let recordings = args.input.open()?;
    if input::holds_counts(&recordings) {
        let is_plain = args.by.is_empty() || args.by == [Key::Function];
        let wants_time = args.tree || args.syscalls || args.callers.is_some() || args.callees.is_some();
        ensure!(
            is_plain && !wants_time,
            "a count has no stacks or times; use plain `spent report`, or `spent annotate`"
        );
        ensure!(args.counts.is_none(), "with --counts, FILE must be a recording of `spent record`");
        return report_counts(&input::load_counts(&recordings, &args.select)?, None, &layout, args.json);
    }
    let slices = args.limit.filter(|&limit| limit > 0 && args.by == [Key::Time]).unwrap_or(TIME_SLICES);
    let split = Key::split(&args.by, slices.min(100_000) as u32);
    let select = Select {
        leaves_only: args.counts.is_none() && Key::need_leaves_only(&args.by),
        watches_wakers: args.by.contains(&Key::Waker),
        has_sections: args.by.is_empty() && args.callers.is_none() && args.callees.is_none() && !args.tree,
        ..args.select.select(States::All, !args.json)
    };
    let selection = input::load(&recordings, &select, split)?;
    if let Some(path) = &args.counts {
        return report_counts(&input::load_counts_beside(path)?, Some(&selection), &layout, args.json);
    }
    let json_rows = layout.limit.unwrap_or(usize::MAX);

    if !args.by.is_empty() {
        if args.by.contains(&Key::Syscall) && (select.no_kernel || selection.facts.header.no_kernel) {
            print::warn("running time has no system call under --no-kernel, since the kernel's frames tell it");
        }
        let groups = query::listed(&selection, &args.by, args.inclusive);
        match args.json {
            true => print::json(&json::groups(&selection, &args.by, &groups, json_rows))?,
            false => {
                print::text(|out| report::groups::write(&selection, (&args.by, args.inclusive), &groups, &layout, out))?
            }
        }
    } else if let Some(shape) = shape(&args, &selection)? {
        let nodes = match (layout.limit, args.json, &shape) {
            (Some(_), _, _) | (_, true, _) => tree(&selection.all(), &shape, json_rows, 0.0),
            (None, false, Shape::Whole) => tree(&selection.all(), &shape, 80, 0.01),
            (None, false, _) => tree(&selection.all(), &shape, 30, 0.005),
        };
        match args.json {
            true => print::json(&json::tree(&selection, &nodes))?,
            false => print::text(|out| report::tree::write(&selection, &shape, &nodes, &layout, out))?,
        }
    } else {
        let counted = selection.facts.header.syscalls;
        ensure!(counted || !args.syscalls, "the recording holds no counts of system calls; record with --syscalls");
        match (args.json, args.syscalls) {
            (true, _) => print::json(&json::screen(&selection, json_rows))?,
            (false, true) => print::text(|out| screen::syscalls(&selection, &layout, out))?,
            (false, false) => print::text(|out| screen::write(&selection, &layout, out))?,
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn report_counts(counts: &Counts, timed: Option<&Selection>, layout: &Layout, json: bool) -> Result<ExitCode> {
    match json {
        true => print::json(&count::report::json(counts, timed, layout.limit.unwrap_or(usize::MAX)))?,
        false => print::text(|out| count::report::write(counts, timed, layout, out))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn shape(args: &Args, selection: &Selection) -> Result<Option<Shape>> {
    Ok(match (&args.callers, &args.callees) {
        (Some(name), _) => Some(Shape::Callers(find_function(selection, name)?)),
        (_, Some(name)) => Some(Shape::Callees(find_function(selection, name)?)),
        _ => args.tree.then_some(Shape::Whole),
    })
}

/// The top few functions or waits of a finished recording, its quality, and what to run next. The text has no styles.
pub fn closing_summary(path: &Path, out: &mut dyn Write) -> Result<()> {
    let files = [path.to_owned()];
    let split = Split { threads: Threads::Together, ..Split::default() };
    let select = Select { frames: Frames::Usual, folds_hooks: true, has_sections: true, ..Select::default() };
    let selection = query::run(&input::open(&files)?, &select, split)?;
    let layout = layout(if path == Path::new(input::DEFAULT_FILE) { &[] } else { &files }, None, io::stderr());
    let mut text = anstream::StripStream::new(Vec::new());
    screen::closing(&selection, &layout, &mut text)?;
    Ok(out.write_all(&text.into_inner())?)
}

//! Valgrind's callgrind format, for KCachegrind and `callgrind_annotate`.
//!
//! Readers take a function's inclusive cost from the calls to it. So every stack starts at one root,
//! and a call to a function that is already on the stack is left out: recursion then counts once.

use std::collections::BTreeMap;
use std::io::{self, Write};

use indexmap::IndexSet;

use crate::profile::{FileId, Frame, FunctionId, safe};
use crate::query::{Amount, Selection, Split, Threads, Time, Unit};

pub const SPLIT: Split = Split { threads: Threads::Together, cpus: false, time: Time::Whole, mixed_units: false };

const ROOT: &str = "[all]";
const UNKNOWN: &str = "???";

#[derive(Default)]
struct Costs {
    /// A function has one file here; its lines in any other count as line 0.
    file: Option<FileId>,
    lines: BTreeMap<u32, u64>,
    calls: BTreeMap<(FunctionId, u32), Amount>,
}

impl Costs {
    fn line(&mut self, frame: &Frame) -> u32 {
        self.file = self.file.or(frame.file);
        if frame.file == self.file { frame.line } else { 0 }
    }
}

/// Writes a name once, and its number afterwards.
#[derive(Default)]
struct Names<'a>(IndexSet<&'a str>);

impl<'a> Names<'a> {
    fn spell(&mut self, name: &'a str) -> String {
        let name = if name.trim().is_empty() { UNKNOWN } else { name };
        match self.0.insert_full(name) {
            (index, true) => format!("({}) {}", index + 1, safe(name)),
            (index, false) => format!("({})", index + 1),
        }
    }
}

/// By function, where `None` is the root.
fn costs(selection: &Selection) -> BTreeMap<Option<FunctionId>, Costs> {
    let profile = &selection.profile;
    let mut costs = BTreeMap::<_, Costs>::new();
    let mut last_stack = vec![None; profile.function_count()];
    for (stack, amount) in selection.stacks(|_| true) {
        let (mut caller, mut line) = (None, 0);
        for frame in profile.frames(stack) {
            if last_stack[frame.function.0 as usize].replace(stack) != Some(stack) {
                *costs.entry(caller).or_default().calls.entry((frame.function, line)).or_default() += amount;
            }
            caller = Some(frame.function);
            line = costs.entry(caller).or_default().line(frame);
        }
        *costs.entry(caller).or_default().lines.entry(line).or_default() += amount.value;
    }
    costs
}

pub fn write(selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    let (profile, header, total) = (&selection.profile, &selection.facts.header, selection.total().value);
    let event = match &selection.unit {
        Unit::Nanos => "ns".to_owned(),
        Unit::Events(event) => event.replace(|c: char| !c.is_ascii_alphanumeric(), ""),
    };
    let command = if header.command.is_empty() { header.target.clone() } else { header.command.join(" ") };
    writeln!(out, "# callgrind format\nversion: 1\ncreator: spent {}", env!("CARGO_PKG_VERSION"))?;
    writeln!(out, "cmd: {}\ndesc: Calls: counts are of samples, not of calls", safe(&command))?;
    writeln!(out, "positions: line\nevents: {event}\nsummary: {total}")?;

    let costs = costs(selection);
    let (mut modules, mut files, mut functions) = (Names::default(), Names::default(), Names::default());
    let mut place = |prefix: &str, function: Option<FunctionId>, out: &mut dyn Write| {
        let module = modules.spell(function.map_or("", |id| &profile[profile[id].module].path));
        let file = files.spell(costs[&function].file.map_or("", |file| &profile[file]));
        let name = functions.spell(function.map_or(ROOT, |id| &profile[id].name));
        writeln!(out, "{prefix}ob={module}\n{prefix}fl={file}\n{prefix}fn={name}")
    };
    for (&function, own) in &costs {
        writeln!(out)?;
        place("", function, out)?;
        for (line, value) in &own.lines {
            writeln!(out, "{line} {value}")?;
        }
        for (&(callee, line), amount) in &own.calls {
            place("c", Some(callee), out)?;
            writeln!(out, "calls={} 0\n{line} {}", amount.samples.max(1), amount.value)?;
        }
    }
    writeln!(out, "\ntotals: {total}")
}

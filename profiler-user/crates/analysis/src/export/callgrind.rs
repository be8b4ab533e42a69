//! Valgrind's callgrind format, for KCachegrind and `callgrind_annotate`.
//!
//! Readers take a function's inclusive cost from the calls to it, so every stack starts at one root, and no call may
//! lead to a function that is already on the stack. As in Valgrind's own files, such a call goes to `name'2`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use indexmap::IndexSet;

use crate::profile::{FileId, Frame, FunctionId, Profile, safe};
use crate::query::stack_tree::{Outermost, stack_tree};
use crate::query::{Amount, Selection, Split, Threads, Time, Unit};

pub const SPLIT: Split = Split { threads: Threads::Together, cpus: false, time: Time::Whole, mixed_units: false };

const ROOT: &str = "[all]";
const UNKNOWN: &str = "???";

/// What the format calls a function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Callee {
    function: FunctionId,
    /// It was entered again, through other functions.
    is_reentered: bool,
}

#[derive(Default)]
struct Costs {
    lines: BTreeMap<u32, u64>,
    calls: BTreeMap<(Callee, u32), Amount>,
}

struct Graph {
    /// `None` is the root.
    costs: BTreeMap<Option<Callee>, Costs>,
    /// By `FunctionId`. A function has one file here; its lines in any other count as line 0.
    files: Vec<Option<FileId>>,
}

impl Graph {
    fn of(selection: &Selection) -> Self {
        let profile = &selection.profile;
        let files = profile.function_ids().map(|id| profile[id].file).collect();
        let mut graph = Self { costs: BTreeMap::new(), files };
        let mut entries = vec![[Outermost::default(); 2]; profile.function_count()];
        // The callers of the current node, each with the line of its call.
        let mut path: Vec<(Callee, u32)> = Vec::new();
        for node in stack_tree(&selection.all()) {
            path.truncate(node.depth);
            let frame = &profile[node.frame];
            let (function, line) = (frame.function, graph.line(frame));
            let (caller, call_line) = path.last().map_or((None, 0), |&(caller, line)| (Some(caller), line));
            let callee = caller.filter(|caller| caller.function == function).unwrap_or_else(|| {
                let [first, second] = &mut entries[function.index()];
                let callee = Callee { function, is_reentered: !first.accepts(&node) };
                if !callee.is_reentered || second.accepts(&node) {
                    *graph.costs.entry(caller).or_default().calls.entry((callee, call_line)).or_default() += node.total;
                }
                callee
            });
            path.push((callee, line));
            // All self cost stays under the plain name, which is where readers look for it.
            if let Some(own) = node.own {
                let costs = graph.costs.entry(Some(Callee { function, is_reentered: false })).or_default();
                *costs.lines.entry(line).or_default() += own.value;
            }
        }
        graph
    }

    fn line(&mut self, frame: &Frame) -> u32 {
        let file = &mut self.files[frame.function.index()];
        *file = file.or(frame.file);
        if frame.file == *file { frame.line } else { 0 }
    }

    /// `callgrind_annotate` takes its current folder off a caller's file but not off a callee's, and then lists the
    /// function under both. A path that starts with `/./` is in no current folder.
    fn file(&self, profile: &Profile, callee: Callee) -> String {
        let path = self.files[callee.function.index()].map_or("", |file| &profile[file]);
        if path.starts_with('/') { format!("/.{path}") } else { path.to_owned() }
    }
}

/// Writes a name once, and its number afterwards.
#[derive(Default)]
struct Names(IndexSet<String>);

impl Names {
    fn spell(&mut self, name: &str) -> String {
        let name = if name.trim().is_empty() { UNKNOWN } else { name };
        match self.0.insert_full(name.to_owned()) {
            (index, true) => format!("({}) {}", index + 1, safe(name)),
            (index, false) => format!("({})", index + 1),
        }
    }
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
    selection.notes.iter().try_for_each(|note| writeln!(out, "desc: Warning: {}", safe(note)))?;
    writeln!(out, "positions: line\nevents: {event}\nsummary: {total}")?;

    let graph = Graph::of(selection);
    // `callgrind_annotate` knows a function by its file and name, and not by its module.
    let callees = graph.costs.keys().flatten();
    let labels = profile.distinct_labels(callees.map(|it| (graph.files[it.function.index()], it.function)));
    let (mut modules, mut files, mut functions) = (Names::default(), Names::default(), Names::default());
    let mut place = |prefix: &str, callee: Option<Callee>, out: &mut dyn Write| {
        let module = modules.spell(callee.map_or("", |it| &profile[profile[it.function].module].path));
        let file = files.spell(&callee.map(|it| graph.file(profile, it)).unwrap_or_default());
        let name = callee.map_or(ROOT.to_owned(), |Callee { function, is_reentered }| {
            labels[function.index()].clone() + if is_reentered { "'2" } else { "" }
        });
        writeln!(out, "{prefix}ob={module}\n{prefix}fl={file}\n{prefix}fn={}", functions.spell(&name))
    };
    for (&function, own) in &graph.costs {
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

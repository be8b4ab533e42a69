//! The rows of source and instructions with their counts, for the terminal and for HTML alike.

use std::collections::{BTreeMap, BTreeSet};

use super::text::{each, figure, notes, ratio};
use super::{Count, Counts, Function, add};
use crate::profile::{FileId, file_name};
use crate::query::Selection;
use crate::query::lines::{Cost, Lines};
use crate::view::annotate::links::{Links, RowLinks};
use crate::view::annotate::listing::{expand_tabs, figures};
use crate::view::annotate::{Disassembly, SourceFiles, changes};
use crate::view::text::safe;

const HEADINGS: [&str; 5] = ["COUNT", "PER CALL", "SELF", "TOTAL", "EACH"];
/// How many lines with no code are kept on each side of one with a count.
const CONTEXT: u32 = 2;

/// What `spent annotate` shows of a count, with the time of `timed` beside it.
pub struct Annotation<'a> {
    pub(super) counts: &'a Counts,
    pub(super) functions: Vec<&'a Function>,
    pub(super) disassemblies: Vec<Disassembly>,
    timed: Option<&'a Selection>,
    costs: BTreeMap<(&'a str, u32), Cost>,
    sources: &'a SourceFiles,
}

/// Its text is safe for a terminal.
pub(super) struct Listing {
    pub title: String,
    pub subtitle: String,
    pub warning: Option<String>,
    pub headings: &'static [&'static str],
    pub rows: Vec<Row>,
}

#[derive(Default)]
pub(super) struct Row {
    /// Absent where there is no counted code.
    pub count: Option<Count>,
    /// As many as there are headings, or none.
    pub figures: Vec<String>,
    pub label: String,
    pub text: String,
    pub remark: String,
    pub links: RowLinks,
}

/// By line: its count, and the calls of the functions that it is part of.
pub(super) type LineCounts = BTreeMap<u32, (Count, Count)>;

fn count_figures(count: Count, calls: Count) -> Vec<String> {
    vec![if count == Some(0) { "never".to_owned() } else { figure(count) }, ratio(count, calls)]
}

impl<'a> Annotation<'a> {
    pub fn new(
        counts: &'a Counts,
        timed: Option<&'a Selection>,
        functions: Vec<&'a Function>,
        sources: &'a SourceFiles,
        disassemblies: Vec<Disassembly>,
    ) -> Self {
        let costs = timed.into_iter().flat_map(|timed| {
            let lines = Lines::of(timed, None, |_| true).lines.into_iter();
            lines.map(move |((file, number), line)| ((&timed.profile[file], number), line.cost))
        });
        Self { counts, functions, disassemblies, timed, costs: costs.collect(), sources }
    }

    pub fn notes(&self) -> Vec<String> {
        let mut all: Vec<_> = notes(self.counts, self.timed).iter().map(|note| safe(note).into_owned()).collect();
        if !self.counts.has_blocks() {
            all.push("only calls were counted; for every line, run `spent count` with --lines".to_owned());
        }
        all.extend(changes(self.sources));
        all
    }

    pub(super) fn by_file(&self, functions: &[&Function]) -> BTreeMap<FileId, LineCounts> {
        let mut files = BTreeMap::<FileId, LineCounts>::new();
        for function in functions {
            for ((file, line), count) in function.shown_lines(&self.counts.selection.profile) {
                let sums = files.entry(file).or_default().entry(line).or_insert((Some(0), Some(0)));
                add(&mut sums.0, count);
                add(&mut sums.1, function.calls);
            }
        }
        files
    }

    /// A page has `links`, and the whole file. A terminal has only the counted lines and those around them.
    pub(super) fn source(&self, file: FileId, lines: &LineCounts, links: Option<&Links>) -> Listing {
        let path = &self.counts.selection.profile[file];
        let found = self.sources.get(path).map(Result::as_ref);
        let source = found.and_then(Result::ok);
        let length = source.map_or(0, |source| source.line_count());
        let near = lines
            .keys()
            .flat_map(|line| line.saturating_sub(CONTEXT).max(1)..=line.saturating_add(CONTEXT).min(length));
        let numbers: BTreeSet<u32> =
            (1..=if links.is_some() { length } else { 0 }).chain(near).chain(lines.keys().copied()).collect();

        let mut rows = Vec::new();
        for &number in &numbers {
            if source.is_some() && !rows.is_empty() && !numbers.contains(&(number - 1)) {
                rows.push(Row { label: "⋮".to_owned(), ..Row::default() });
            }
            let counted = lines.get(&number);
            let mut cells = counted.map_or(vec![String::new(); 2], |&(count, calls)| count_figures(count, calls));
            if let Some(timed) = self.timed {
                let cost = self.costs.get(&(path, number)).copied().unwrap_or_default();
                cells.extend(figures(&cost, timed.total().value));
                cells.push(each(cost.total, counted.and_then(|it| it.0), &timed.unit));
            }
            let text = expand_tabs(source.and_then(|source| source.line(number)).unwrap_or(""));
            let (callee, to_callee) = links.and_then(|links| links.call_of_line(path, number)).unzip();
            rows.push(Row {
                count: counted.map(|it| it.0),
                figures: cells,
                label: number.to_string(),
                text,
                remark: callee.map(|name| format!("calls {}", safe(name))).unwrap_or_default(),
                links: RowLinks {
                    code: links.and_then(|links| links.code_of_line(path, number)),
                    text: None,
                    remark: to_callee,
                },
            });
        }
        Listing {
            title: safe(file_name(path)).into_owned(),
            subtitle: safe(path).into_owned(),
            warning: found.and_then(Result::err).map(|why| format!("No source: {}.", safe(why))),
            headings: &HEADINGS[..if self.timed.is_some() { HEADINGS.len() } else { 2 }],
            rows,
        }
    }

    pub(super) fn instructions(
        &self,
        function: &Function,
        Disassembly { routine, body }: &Disassembly,
        links: &Links,
    ) -> Listing {
        let (mut rows, mut last, all) = (Vec::new(), None, body.as_deref().unwrap_or_default());
        for one in all {
            if let Some((path, line)) = one.place.as_ref().filter(|&place| last.replace(place) != Some(place)) {
                let source = self.sources.get(path).and_then(|source| source.as_ref().ok()?.line(*line));
                let text = format!("{}:{line}  {}", safe(file_name(path)), expand_tabs(source.unwrap_or("").trim()));
                let links = RowLinks { text: links.line(path, *line), ..RowLinks::default() };
                rows.push(Row { text, links, ..Row::default() });
            }
            let count = function.count_at(routine.module, one.offsets.start);
            rows.push(Row {
                count,
                figures: count.map(|count| count_figures(count, function.calls)).unwrap_or_default(),
                label: format!("{:x}", one.instruction.addresses.start.0),
                text: format!("  {}", one.instruction.text),
                remark: safe(one.target_name.as_deref().unwrap_or("")).into_owned(),
                links: links.of_instruction(routine.module, one, all),
            });
        }
        Listing {
            title: safe(&self.counts.label(function)).into_owned(),
            subtitle: safe(self.counts.module_name(function)).into_owned(),
            warning: body.as_ref().err().map(|why| format!("It cannot be disassembled: {}.", safe(why))),
            headings: &HEADINGS[..2],
            rows,
        }
    }

    pub(super) fn disassemblies_of(&self, function: &Function) -> Vec<Listing> {
        let own = self.disassemblies.iter().filter(|disassembly| function.routines.contains(&disassembly.routine));
        own.map(|disassembly| self.instructions(function, disassembly, &Links::default())).collect()
    }
}

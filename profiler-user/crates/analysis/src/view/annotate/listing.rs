//! The rows of a listing. Their text is safe for a terminal.

use std::collections::BTreeSet;

use unicode_width::UnicodeWidthStr;

use super::links::{Links, RowLinks};
use super::{Annotation, Disassembly, IS_NEWER};
use crate::profile::{FileId, FunctionId, file_name};
use crate::query::lines::{Cost, Place};
use crate::view::text::{percent, safe};

/// The columns to the left of the text. [`figures`] fills them.
pub const HEADINGS: [&str; 2] = ["SELF", "TOTAL"];
/// How many rows are kept on each side of one that has time.
const CONTEXT: u32 = 3;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    #[default]
    Source,
    Instruction,
    /// The source line of the instructions that follow.
    Origin,
    /// Rows that are left out.
    Gap,
}

#[derive(Default)]
pub struct Row {
    pub kind: Kind,
    pub cost: Cost,
    /// A line's number or an instruction's address.
    pub label: String,
    pub text: String,
    pub remark: String,
    pub links: RowLinks,
}

pub struct Listing {
    pub title: String,
    pub subtitle: String,
    pub cost: Cost,
    pub warning: Option<String>,
    pub rows: Vec<Row>,
}

pub fn figures(cost: &Cost, total: u64) -> [String; HEADINGS.len()] {
    [cost.own, cost.total].map(|value| match value {
        0 => String::new(),
        _ if value < total / 2000 => "<0.1%".to_owned(),
        _ => percent(value, total),
    })
}

impl Row {
    fn gap() -> Self {
        Self { kind: Kind::Gap, label: "⋮".to_owned(), ..Self::default() }
    }
}

pub fn expand_tabs(line: &str) -> String {
    let mut text = String::new();
    for (index, part) in line.split('\t').enumerate() {
        if index > 0 {
            text += &" ".repeat(4 - text.width() % 4);
        }
        text += &safe(part);
    }
    text
}

/// Makes a row for each number, and a gap wherever numbers are skipped.
fn with_gaps(numbers: &BTreeSet<u32>, mut rows_of: impl FnMut(u32) -> Vec<Row>) -> Vec<Row> {
    let mut rows = Vec::new();
    for &number in numbers {
        if !rows.is_empty() && !numbers.contains(&(number - 1)) {
            rows.push(Row::gap());
        }
        rows.extend(rows_of(number));
    }
    rows
}

fn around(number: u32) -> impl Iterator<Item = u32> {
    number.saturating_sub(CONTEXT)..=number.saturating_add(CONTEXT)
}

impl Annotation<'_> {
    /// `file.c:12`.
    pub(super) fn place_name(&self, (file, line): Place) -> String {
        format!("{}:{line}", safe(file_name(&self.selection.profile[file])))
    }

    pub(super) fn function_name(&self, function: FunctionId) -> String {
        safe(&self.selection.profile.label(function)).into_owned()
    }

    /// Its hottest line if its source is at hand, and else its instructions if they are.
    pub(super) fn address_of(&self, id: FunctionId, links: &Links) -> Option<String> {
        let profile = &self.selection.profile;
        let places = self.lines.functions.get(&id).into_iter().flat_map(|function| &function.places);
        let has_text = |&(file, line): &Place| self.text_of(&profile[file], line).is_some();
        let hottest = places.max_by_key(|place| {
            (has_text(place), self.lines.lines[place].cost.heat(), self.lines.lines[place].cost.total)
        });
        let source = hottest.and_then(|&(file, line)| links.line(&profile[file], line));
        if hottest.is_some_and(has_text) { source } else { links.code_of_function(id).or(source) }
    }

    pub(super) fn source_row(&self, (file, number): Place, links: &Links) -> Row {
        let line = self.lines.lines.get(&(file, number));
        let callee = line.filter(|line| line.cost.total > line.cost.own).and_then(|line| line.main_callee());
        let remark = callee
            .map(|(id, inline)| format!("{} {}", if inline { "inlines" } else { "calls" }, self.function_name(id)));
        Row {
            kind: Kind::Source,
            cost: line.map(|line| line.cost).unwrap_or_default(),
            label: number.to_string(),
            text: expand_tabs(self.text_of(&self.selection.profile[file], number).unwrap_or("")),
            remark: remark.unwrap_or_default(),
            links: RowLinks {
                code: links.code_of_line(&self.selection.profile[file], number),
                text: None,
                remark: callee.and_then(|(id, _)| self.address_of(id, links)),
            },
        }
    }

    /// How many lines a file has, and what is wrong with it.
    fn condition(&self, file: FileId) -> (u32, Option<String>) {
        match self.sources.get(&self.selection.profile[file]) {
            Some(Ok(source)) => (source.line_count(), source.is_newer.then(|| format!("This file {IS_NEWER}."))),
            Some(Err(why)) => (0, Some(format!("No source: {}.", safe(why)))),
            None => (0, None),
        }
    }

    /// A whole file; without its text, the lines that have time, each with its function.
    pub(super) fn file_listing(&self, file: FileId, links: &Links) -> Listing {
        let (length, warning) = self.condition(file);
        let sampled = self.lines.lines.range((file, 0)..=(file, u32::MAX)).map(|(place, _)| place.1);
        let numbers: BTreeSet<u32> = (1..=length).chain(sampled).collect();
        let path = &self.selection.profile[file];
        let row = |number| {
            let mut row = self.source_row((file, number), links);
            if number > length {
                let function = self.lines.lines[&(file, number)].function;
                (row.text, row.links.text) =
                    (format!("in {}", self.function_name(function)), links.code_of_function(function));
            }
            row
        };
        Listing {
            title: safe(file_name(path)).into_owned(),
            subtitle: safe(path).into_owned(),
            cost: self.lines.files[&file],
            warning,
            rows: numbers.into_iter().map(row).collect(),
        }
    }

    /// The lines of a function that have time, with those around them: one listing for each of its files.
    pub(super) fn function_listings(&self, id: FunctionId) -> Vec<Listing> {
        let (function, profile) = (&self.lines.functions[&id], &self.selection.profile);
        let listing = |subtitle: &str, warning, rows| Listing {
            title: self.function_name(id),
            subtitle: safe(subtitle).into_owned(),
            cost: function.cost,
            warning,
            rows,
        };
        let places = Vec::from_iter(function.places.iter().copied());
        if places.is_empty() {
            let remedy = profile.remedy(profile[id].module).unwrap_or("it needs debug information");
            let warning = format!("It has no source lines: {}.", safe(remedy));
            return vec![listing(profile.module_name(profile[id].module), Some(warning), Vec::new())];
        }
        let of_file = |places: &[Place]| {
            let file = places[0].0;
            let (length, warning) = self.condition(file);
            let sampled = places.iter().map(|place| place.1);
            let context = sampled.clone().flat_map(around).filter(|number| (1..=length).contains(number));
            let mut rows = with_gaps(&context.chain(sampled).collect(), |number| {
                vec![self.source_row((file, number), &Links::default())]
            });
            rows.retain(|row| length > 0 || row.kind != Kind::Gap);
            listing(&profile[file], warning, rows)
        };
        places.chunk_by(|a, b| a.0 == b.0).map(of_file).collect()
    }

    /// A page has `links`, and every instruction. A terminal has only those near the ones that have time.
    pub(super) fn disassembly_listing(
        &self,
        Disassembly { routine, body }: &Disassembly,
        links: Option<&Links>,
    ) -> Listing {
        let (whole, no_links) = (links.is_some(), Links::default());
        let links = links.unwrap_or(&no_links);
        let instructions = body.as_deref().unwrap_or_default();
        let costs: Vec<Cost> =
            (instructions.iter()).map(|one| self.lines.instruction(routine.module, one.offsets.clone())).collect();
        let indexes = 0..instructions.len() as u32;
        let warm = indexes.clone().filter(|&index| whole || costs[index as usize].total > 0);
        let mut last = None;
        let rows = with_gaps(&warm.flat_map(around).filter(|index| indexes.contains(index)).collect(), |index| {
            let one = &instructions[index as usize];
            let follows = last.replace((index + 1, &one.place)) == Some((index, &one.place));
            let origin = one.place.as_ref().filter(|_| !follows).map(|(path, line)| Row {
                kind: Kind::Origin,
                text: format!("{}:{line}", safe(file_name(path))),
                remark: expand_tabs(self.text_of(path, *line).unwrap_or("").trim()),
                links: RowLinks { text: links.line(path, *line), ..RowLinks::default() },
                ..Row::default()
            });
            let row = Row {
                kind: Kind::Instruction,
                cost: costs[index as usize],
                label: format!("{:x}", one.instruction.addresses.start.0),
                text: one.instruction.text.clone(),
                remark: safe(one.target_name.as_deref().unwrap_or("")).into_owned(),
                links: links.of_instruction(routine.module, one, instructions),
            };
            origin.into_iter().chain([row]).collect()
        });
        Listing {
            title: self.function_name(routine.function),
            subtitle: safe(self.selection.profile.module_name(routine.module)).into_owned(),
            cost: self.lines.routines[routine],
            warning: body.as_ref().err().map(|why| format!("It cannot be disassembled: {}.", safe(why))),
            rows,
        }
    }
}

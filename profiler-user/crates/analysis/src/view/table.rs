//! Tables and paragraphs that fit a width. Both make their text safe for a terminal.

use std::io::{self, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::text::{fit, fit_name, fit_start, least_name_width, safe};

pub const BOLD: Style = Style::new().bold();
const GAP: usize = 2;
const NARROWEST: usize = 8;

/// With no width to keep, a longer cell runs on and doesn't widen its whole column.
const WIDEST_PADDING: usize = 60;

/// A narrower table leaves out its optional columns before it cuts into names.
const ROOMY: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Right-aligned, and never shortened.
    Number,
    /// One of a few short phrases, which is shortened only if nothing else can be.
    Phrase,
    Text,
    /// Its start tells enough, so it is shortened at the end, and before the others.
    Brief,
    /// A function: its parameters, type arguments and outer scopes go first.
    Name,
    /// Like `Name`, but shortened last.
    Subject,
}

struct Column {
    kind: Kind,
    /// The first is its heading.
    cells: Vec<String>,
    /// For each of the top cells, its width and the least in which it loses nothing that matters.
    needs: Vec<[usize; 2]>,
    is_optional: bool,
}

impl Column {
    /// What the reader loses if it gets narrower than `width`: more for the top rows, and for a narrow column.
    fn harm_of_narrowing(&self, width: usize) -> f64 {
        let worth = match self.kind {
            Kind::Brief => 1.0,
            Kind::Subject => 24.0,
            Kind::Phrase if width <= 24 => 1000.0,
            _ => 5.0,
        };
        let harm = |(row, &[whole, least]): (usize, &[usize; 2])| match width {
            _ if whole < width => 0.0,
            _ if least < width => 0.02 / (row + 2) as f64,
            _ => 1.0 / (row + 2) as f64,
        };
        worth * self.needs.iter().enumerate().map(harm).sum::<f64>() / (width * width) as f64
    }

    fn least_width(&self) -> usize {
        self.needs.iter().map(|&[_, least]| least).max().unwrap_or(0).min(28)
    }
}

#[derive(Default)]
pub struct Table {
    columns: Vec<Column>,
    /// By row. Those past its end are plain.
    styles: Vec<Style>,
}

fn total_width(widths: impl Iterator<Item = usize>) -> usize {
    widths.map(|each| each + GAP).sum::<usize>().saturating_sub(GAP)
}

fn widths(columns: &[&Column], width: Option<usize>) -> Vec<usize> {
    let widest = |column: &Column| column.cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
    let mut widths = Vec::from_iter(columns.iter().map(|column| widest(column).min(width.unwrap_or(WIDEST_PADDING))));
    while width.is_some_and(|width| total_width(widths.iter().copied()) > width) {
        let can_shrink = columns.iter().zip(&mut widths);
        let can_shrink = can_shrink.filter(|(column, each)| column.kind != Kind::Number && **each > NARROWEST);
        let harm = |(column, each): &(&&Column, &mut usize)| column.harm_of_narrowing(**each);
        let Some((_, each)) = can_shrink.min_by(|a, b| harm(a).total_cmp(&harm(b))) else { break };
        *each -= 1;
    }
    widths
}

impl Table {
    /// Adds a column, unless all its cells are empty.
    pub fn column<T: AsRef<str>>(
        &mut self,
        heading: &str,
        kind: Kind,
        cells: impl IntoIterator<Item = T>,
    ) -> &mut Self {
        let cells = cells.into_iter().map(|cell| safe(cell.as_ref()).into_owned());
        let cells: Vec<_> = std::iter::once(safe(heading).into_owned()).chain(cells).collect();
        let is_name = matches!(kind, Kind::Name | Kind::Subject);
        let need = |cell: &String| [cell.width(), if is_name { least_name_width(cell) } else { cell.width() }];
        if cells[1..].iter().any(|cell| !cell.is_empty()) {
            let needs = cells.iter().take(50).map(need).collect();
            self.columns.push(Column { kind, cells, needs, is_optional: false });
        }
        self
    }

    /// Adds a column that a narrow terminal can do without. The last such is the first to go.
    pub fn optional<T: AsRef<str>>(
        &mut self,
        heading: &str,
        kind: Kind,
        cells: impl IntoIterator<Item = T>,
    ) -> &mut Self {
        let before = self.columns.len();
        self.column(heading, kind, cells).columns[before..].iter_mut().for_each(|column| column.is_optional = true);
        self
    }

    pub fn styled(&mut self, styles: impl IntoIterator<Item = Style>) -> &mut Self {
        self.styles = styles.into_iter().collect();
        self
    }

    fn columns_within(&self, width: Option<usize>) -> Vec<&Column> {
        let mut columns = Vec::from_iter(&self.columns);
        while width.is_some_and(|width| width < ROOMY && total_width(columns.iter().map(|it| it.least_width())) > width)
            && let Some(last) = columns.iter().rposition(|column| column.is_optional)
        {
            columns.remove(last);
        }
        columns
    }

    /// With no `width`, nothing is shortened.
    pub fn write(&self, width: Option<usize>, out: &mut dyn Write) -> io::Result<()> {
        let columns = self.columns_within(width);
        let widths = widths(&columns, width);
        for row in 0..columns.first().map_or(0, |column| column.cells.len()) {
            let mut line = String::new();
            for (Column { kind, cells, .. }, &room) in columns.iter().zip(&widths) {
                let cell = match (kind, width) {
                    (Kind::Number, _) | (_, None) => cells[row].as_str().into(),
                    (Kind::Brief | Kind::Phrase, _) => fit_start(&cells[row], room),
                    (Kind::Text, _) => fit(&cells[row], room),
                    (Kind::Name | Kind::Subject, _) => fit_name(&cells[row], room),
                };
                let padding = " ".repeat(room.saturating_sub(cell.width()));
                line.extend(if *kind == Kind::Number { [&padding, &*cell] } else { [&*cell, &padding] });
                line.push_str(&" ".repeat(GAP));
            }
            let style = if row == 0 { BOLD } else { self.styles.get(row - 1).copied().unwrap_or_default() };
            writeln!(out, "{style}{}{style:#}", line.trim_end())?;
        }
        Ok(())
    }
}

/// Breaks `text` at spaces into lines of at most `width`.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in safe(text).split(' ').map(|word| fit(word, width)) {
        match lines.last_mut() {
            Some(line) if line.is_empty() => line.push_str(&word),
            Some(line) if line.width() + 1 + word.width() <= width => line.extend([" ", &word]),
            _ => lines.push(word.into_owned()),
        }
    }
    lines
}

/// Writes `text` after `label`, wrapped at spaces and indented as far as the label is long.
pub fn paragraph(label: &str, text: &str, width: usize, out: &mut dyn Write) -> io::Result<()> {
    let (indent, lines) = (" ".repeat(label.width()), wrap(text, width.saturating_sub(label.width()).max(20)));
    (lines.iter().enumerate())
        .try_for_each(|(at, line)| writeln!(out, "{}{line}", if at == 0 { label } else { &indent }))
}

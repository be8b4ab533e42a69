//! Tables and paragraphs that fit a width. Both make their text safe for a terminal.

use std::io::{self, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::text::{fit, fit_name, fit_start, safe};

pub const BOLD: Style = Style::new().bold();
const GAP: usize = 2;
const NARROWEST: usize = 8;

/// With no width to keep, a longer cell runs on and doesn't widen its whole column.
const WIDEST_PADDING: usize = 60;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Right-aligned, and never shortened.
    Number,
    Text,
    /// Its start tells enough, so it is shortened at the end, and before the others.
    Brief,
    /// A function: its parameters and type arguments go first.
    Name,
    /// Like `Name`, but shortened last.
    Subject,
}

/// What the reader loses if a column gets narrower than `width`: more for the top rows, and for a narrow column.
fn harm_of_narrowing((kind, cells): &(Kind, Vec<String>), width: usize) -> f64 {
    let worth = match kind {
        Kind::Brief => 1.0,
        Kind::Subject => 12.0,
        _ => 5.0,
    };
    let shortened = cells.iter().take(50).enumerate().filter(|(_, cell)| cell.width() >= width);
    worth * shortened.map(|(row, _)| 1.0 / (row + 2) as f64).sum::<f64>() / (width * width) as f64
}

#[derive(Default)]
pub struct Table {
    /// Each column's kind and cells, the first of which is its heading.
    columns: Vec<(Kind, Vec<String>)>,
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
        if cells[1..].iter().any(|cell| !cell.is_empty()) {
            self.columns.push((kind, cells));
        }
        self
    }

    fn widths(&self, width: Option<usize>) -> Vec<usize> {
        let widest = |cells: &[String]| cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        let cap = width.unwrap_or(WIDEST_PADDING);
        let mut widths: Vec<_> = self.columns.iter().map(|(_, cells)| widest(cells).min(cap)).collect();
        while width.is_some_and(|width| widths.iter().map(|each| each + GAP).sum::<usize>() > width + GAP) {
            let can_shrink = self.columns.iter().zip(&mut widths);
            let can_shrink = can_shrink.filter(|((kind, _), each)| *kind != Kind::Number && **each > NARROWEST);
            let harm = |(column, each): &(&(Kind, Vec<String>), &mut usize)| harm_of_narrowing(column, **each);
            let Some((_, each)) = can_shrink.min_by(|a, b| harm(a).total_cmp(&harm(b))) else { break };
            *each -= 1;
        }
        widths
    }

    /// With no `width`, nothing is shortened.
    pub fn write(&self, width: Option<usize>, out: &mut dyn Write) -> io::Result<()> {
        let widths = self.widths(width);
        for row in 0..self.columns.first().map_or(0, |(_, cells)| cells.len()) {
            let mut line = String::new();
            for ((kind, cells), &room) in self.columns.iter().zip(&widths) {
                let cell = match (kind, width) {
                    (Kind::Number, _) | (_, None) => cells[row].as_str().into(),
                    (Kind::Brief, _) => fit_start(&cells[row], room),
                    (Kind::Text, _) => fit(&cells[row], room),
                    (Kind::Name | Kind::Subject, _) => fit_name(&cells[row], room),
                };
                let padding = " ".repeat(room.saturating_sub(cell.width()));
                line.extend(if *kind == Kind::Number { [&padding, &*cell] } else { [&*cell, &padding] });
                line.push_str(&" ".repeat(GAP));
            }
            let style = if row == 0 { BOLD } else { Style::new() };
            writeln!(out, "{style}{}{style:#}", line.trim_end())?;
        }
        Ok(())
    }
}

/// Writes `text` after `label`, wrapped at spaces and indented as far as the label is long.
pub fn paragraph(label: &str, text: &str, width: usize, out: &mut dyn Write) -> io::Result<()> {
    let (indent, room) = (" ".repeat(label.width()), width.saturating_sub(label.width()).max(20));
    let mut lines = vec![String::new()];
    for word in safe(text).split(' ').map(|word| fit(word, room)) {
        match lines.last_mut() {
            Some(line) if line.is_empty() => line.push_str(&word),
            Some(line) if line.width() + 1 + word.width() <= room => line.extend([" ", &word]),
            _ => lines.push(word.into_owned()),
        }
    }
    (lines.iter().enumerate())
        .try_for_each(|(at, line)| writeln!(out, "{}{line}", if at == 0 { label } else { &indent }))
}

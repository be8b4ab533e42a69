//! Each counted function's source, for a terminal.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use super::listing::{Annotation, Listing};
use super::text::{facts, figure};
use crate::view::heading::title;
use crate::view::report::more_rows;
use crate::view::table::BOLD;
use crate::view::text::{fit, fit_name, fit_start, safe};

const WIDTH: usize = 140;
const FAINT: Style = Style::new().dimmed();
const WARNING: Style = AnsiColor::Yellow.on_default();

/// `found` is how many functions there were before the limit.
pub fn write(annotation: &Annotation, found: usize, out: &mut dyn Write) -> io::Result<()> {
    let counts = annotation.counts;
    writeln!(out, "{BOLD}{}{BOLD:#}   {}", fit(&title(&counts.selection), 50), facts(counts))?;
    for &function in &annotation.functions {
        let plural = if function.calls == Some(1) { "" } else { "s" };
        let name = safe(&counts.label(function)).into_owned();
        writeln!(out, "\n{BOLD}{}{BOLD:#}   {} call{plural}", fit_name(&name, 70), figure(function.calls))?;
        let mut own = annotation.disassemblies_of(function);
        if own.is_empty() {
            own.extend(
                annotation.by_file(&[function]).iter().map(|(&file, lines)| annotation.source(file, lines, None)),
            );
        }
        if own.is_empty() {
            writeln!(out, "{WARNING}It has no source lines. --asm shows the instructions.{WARNING:#}")?;
        }
        own.iter().try_for_each(|listing| write_listing(listing, out))?;
    }
    more_rows(found, annotation.functions.len(), out)?;
    annotation.notes().iter().try_for_each(|note| writeln!(out, "{WARNING}Warning: {note}{WARNING:#}"))
}

fn write_listing(Listing { subtitle, warning, headings, rows, .. }: &Listing, out: &mut dyn Write) -> io::Result<()> {
    warning.iter().try_for_each(|warning| writeln!(out, "{WARNING}{warning}{WARNING:#}"))?;
    let widest = |column: usize| rows.iter().filter_map(|row| row.figures.get(column)).map(|cell| cell.width()).max();
    let widths = Vec::from_iter((0..headings.len()).map(|it| widest(it).unwrap_or(0).max(headings[it].len())));
    let gutter = |cells: Vec<&str>| {
        let padded =
            widths.iter().enumerate().map(|(it, &width)| format!("{:>width$}  ", cells.get(it).unwrap_or(&"")));
        String::from_iter(padded)
    };
    let label_width = rows.iter().map(|row| row.label.width()).max().unwrap_or(0);
    writeln!(out, "{FAINT}{}{:label_width$}   {subtitle}{FAINT:#}", gutter(headings.to_vec()), "")?;

    let most = rows.iter().filter_map(|row| row.count.flatten()).max().unwrap_or(0);
    for row in rows {
        let style = match row.count {
            None => FAINT,
            Some(None) => WARNING,
            Some(Some(0)) => AnsiColor::Blue.on_default(),
            Some(Some(count)) if count > most / 2 => BOLD,
            Some(Some(_)) => Style::new(),
        };
        let figures = gutter(row.figures.iter().map(String::as_str).collect());
        let line = format!("{figures}{:>label_width$} │ {}  {}", row.label, row.text, row.remark);
        writeln!(out, "{style}{}{style:#}", fit_start(line.trim_end(), WIDTH))?;
    }
    Ok(())
}

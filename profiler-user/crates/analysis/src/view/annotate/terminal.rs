//! The hottest lines, and then the listings, for a terminal.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use super::Annotation;
use super::links::Links;
use super::listing::{HEADINGS, Kind, Listing, figures};
use crate::view::heading::{only, title};
use crate::view::info::sampling;
use crate::view::report::SCREEN_WIDTH;
use crate::view::table::{self, BOLD, Table};
use crate::view::text::{counted, fit, fit_name, fit_start, percent, value};

/// Longer lines of source are shortened.
const LISTING_WIDTH: usize = 140;
const FAINT: Style = Style::new().dimmed();
const WARNING: Style = AnsiColor::Yellow.on_default();

fn gutter(cells: &[impl AsRef<str>]) -> String {
    cells.iter().map(|cell| format!("{:>6}  ", cell.as_ref())).collect()
}

pub fn write(annotation: &Annotation, out: &mut dyn Write) -> io::Result<()> {
    let Annotation { selection, lines, contents, disassemblies, .. } = annotation;
    let (amount, samples) = (value(lines.total, &selection.unit), counted(selection.total().samples, "sample"));
    let facts = format!("{}   {samples}   shares are of {amount}", sampling(&selection.facts));
    writeln!(out, "{BOLD}{}{BOLD:#}   {facts}", fit(&title(selection), 36))?;
    only(selection).iter().try_for_each(|only| writeln!(out, "{only}"))?;
    write_hottest(annotation, out)?;

    let mut listings: Vec<_> =
        disassemblies.iter().map(|disassembly| annotation.disassembly_listing(disassembly, None)).collect();
    if disassemblies.iter().all(|disassembly| disassembly.body.is_err()) {
        listings.extend(contents.functions.iter().flat_map(|&id| annotation.function_listings(id)));
    }
    listings.iter().try_for_each(|listing| write_listing(listing, lines.total, out))?;

    writeln!(out, "\n{}", annotation.quality())?;
    if lines.lines.is_empty() && disassemblies.is_empty() {
        writeln!(out, "{WARNING}None of this time has a source line. --asm shows the instructions.{WARNING:#}")?;
    }
    annotation.notes().iter().try_for_each(|note| writeln!(out, "{WARNING}Warning: {note}{WARNING:#}"))
}

fn write_hottest(annotation: &Annotation, out: &mut dyn Write) -> io::Result<()> {
    let (places, lines) = (&annotation.contents.lines, annotation.lines);
    if places.is_empty() {
        return Ok(());
    }
    let rows: Vec<_> = places.iter().map(|&place| annotation.source_row(place, &Links::default())).collect();
    let mut table = Table::default();
    for (column, heading) in HEADINGS.iter().enumerate() {
        let cells = rows.iter().map(|row| format!("{:>6}", figures(&row.cost, lines.total)[column]));
        table.column(heading, table::Kind::Number, cells);
    }
    let texts = rows.iter().map(|row| fit_start(if row.text.is_empty() { &row.remark } else { row.text.trim() }, 44));
    table
        .column("LINE", table::Kind::Text, places.iter().map(|&place| annotation.place_name(place)))
        .column(
            "FUNCTION",
            table::Kind::Name,
            places.iter().map(|it| annotation.function_name(lines.lines[it].function)),
        )
        .column("SOURCE", table::Kind::Subject, texts);
    writeln!(out)?;
    table.write(Some(SCREEN_WIDTH), out)
}

fn write_listing(listing: &Listing, total: u64, out: &mut dyn Write) -> io::Result<()> {
    let Listing { title, subtitle, cost, warning, rows } = listing;
    let shares = format!("self {}, total {}", percent(cost.own, total), percent(cost.total, total));
    writeln!(out, "\n{BOLD}{}{BOLD:#}   {shares}\n{FAINT}{subtitle}{FAINT:#}", fit_name(title, 70))?;
    warning.iter().try_for_each(|warning| writeln!(out, "{WARNING}{warning}{WARNING:#}"))?;

    let label_width = rows.iter().map(|row| row.label.width()).max().unwrap_or(0);
    let hottest = rows.iter().map(|row| row.cost.total).max().unwrap_or(0);
    for row in rows {
        let style = match row.cost.total {
            _ if row.kind == Kind::Origin => AnsiColor::Cyan.on_default(),
            0 => FAINT,
            value if value > hottest / 2 => AnsiColor::Red.on_default().bold(),
            value if value > hottest / 10 => AnsiColor::Yellow.on_default(),
            _ => Style::new(),
        };
        let indent = if row.kind == Kind::Instruction { "  " } else { "" };
        let start = format!("{}{:>label_width$} │ {indent}{}", gutter(&figures(&row.cost, total)), row.label, row.text);
        let start = fit_start(start.trim_end(), LISTING_WIDTH);
        let (joint, remark_style) = if row.kind == Kind::Origin { ("  ", style) } else { ("  → ", FAINT) };
        let remark = if row.remark.is_empty() {
            String::new()
        } else {
            fit_start(&format!("{joint}{}", row.remark), 70).into_owned()
        };
        writeln!(out, "{style}{start}{style:#}{remark_style}{remark}{remark_style:#}")?;
    }
    Ok(())
}

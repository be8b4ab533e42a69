//! The tables of calls and blocks, as text and as JSON.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::text::{each, facts, figure, notes, ratio, share_run};
use super::{Counts, Function, Time};
use crate::query::Selection;
use crate::query::lines::Place;
use crate::view::heading::title;
use crate::view::report::{Layout, SCREEN_WIDTH, more_rows, next, place};
use crate::view::table::{BOLD, Kind, Table, paragraph};
use crate::view::text::{fit, percent};

const FUNCTIONS: usize = 20;
const BLOCKS: usize = 10;
const CLOSING_FUNCTIONS: usize = 5;

fn place_name(counts: &Counts, at: Option<Place>) -> String {
    at.map(|(file, line)| place(&counts.selection.profile[file], line)).unwrap_or_default()
}

fn with_times<'a>(counts: &'a Counts, timed: Option<&Selection>) -> Vec<(&'a Function, Time)> {
    let times = timed.map_or(vec![Time::default(); counts.functions.len()], |timed| counts.times_in(timed));
    let mut rows: Vec<_> = counts.functions.iter().zip(times).collect();
    rows.sort_by_key(|(_, time)| Reverse(time.total));
    rows
}

fn functions(
    counts: &Counts,
    timed: Option<&Selection>,
    limit: usize,
    layout: &Layout,
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(out, "{BOLD}{}{BOLD:#}   {}\n", fit(&title(&counts.selection), 50), facts(counts))?;
    let all = with_times(counts, timed);
    let rows = || all.iter().take(limit);
    let mut table = Table::default();
    table.column("CALLS", Kind::Number, rows().map(|(function, _)| figure(function.calls)));
    if let Some(timed) = timed {
        let (whole, unit) = (timed.total().value, &timed.unit);
        table
            .column("SELF", Kind::Number, rows().map(|(_, time)| percent(time.own, whole)))
            .column("TOTAL", Kind::Number, rows().map(|(_, time)| percent(time.total, whole)))
            .column("SELF/CALL", Kind::Number, rows().map(|(function, time)| each(time.own, function.calls, unit)))
            .column("TOTAL/CALL", Kind::Number, rows().map(|(function, time)| each(time.total, function.calls, unit)));
    }
    table
        .column("FUNCTION", Kind::Subject, rows().map(|(function, _)| counts.label(function)))
        .column("MODULE", Kind::Text, rows().map(|(function, _)| counts.module_name(function)))
        .column("LINE", Kind::Text, rows().map(|(function, _)| place_name(counts, function.place)));
    if timed.is_none() {
        table
            .column(
                "BLOCKS RUN",
                Kind::Number,
                rows().map(|(it, _)| share_run(it.blocks.values().map(|block| block.count))),
            )
            .column("LINES RUN", Kind::Number, rows().map(|(it, _)| share_run(it.lines.values().copied())));
    }
    table.write(Some(layout.width.unwrap_or(SCREEN_WIDTH)), out)
}

fn blocks(counts: &Counts, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let all = counts.functions.iter().flat_map(|function| function.blocks.iter().map(move |block| (function, block)));
    let mut all: Vec<_> = all.collect();
    all.sort_by_key(|(_, (_, block))| Reverse(block.count));
    let limit = layout.limit.unwrap_or(BLOCKS);
    let rows = || all.iter().take(limit);
    writeln!(out)?;
    Table::default()
        .column("COUNT", Kind::Number, rows().map(|(_, (_, block))| figure(block.count)))
        .column("PER CALL", Kind::Number, rows().map(|(function, (_, block))| ratio(block.count, function.calls)))
        .column("BLOCK IN", Kind::Subject, rows().map(|(function, _)| counts.label(function)))
        .column("OFFSET", Kind::Number, rows().map(|(_, ((_, offset), _))| offset.to_string()))
        .column("LINE", Kind::Text, rows().map(|(_, (_, block))| place_name(counts, block.place)))
        .write(Some(layout.width.unwrap_or(SCREEN_WIDTH)), out)?;
    more_rows(all.len(), limit, out)
}

fn warnings(counts: &Counts, timed: Option<&Selection>, out: &mut dyn Write) -> io::Result<()> {
    notes(counts, timed).iter().try_for_each(|note| paragraph("Warning: ", note, SCREEN_WIDTH, out))
}

pub fn write(counts: &Counts, timed: Option<&Selection>, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let limit = layout.limit.unwrap_or(FUNCTIONS);
    functions(counts, timed, limit, layout, out)?;
    more_rows(counts.functions.len(), limit, out)?;
    if timed.is_some() || !counts.has_blocks() {
        return warnings(counts, timed, out);
    }
    blocks(counts, layout, out)?;
    writeln!(out)?;
    warnings(counts, None, out)?;
    next(&[("annotate", String::new()), ("export", "--format lcov".to_owned())], layout, out)
}

/// What `spent count` ends with.
pub fn closing(counts: &Counts, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    functions(counts, None, CLOSING_FUNCTIONS, layout, out)?;
    if let more @ 1.. = counts.functions.len().saturating_sub(CLOSING_FUNCTIONS) {
        writeln!(out, "… and {more} more")?;
    }
    writeln!(out)?;
    warnings(counts, None, out)?;
    next(&[("report", String::new()), ("annotate", String::new())][..1 + usize::from(counts.has_blocks())], layout, out)
}

pub fn json(counts: &Counts, timed: Option<&Selection>, limit: usize) -> Value {
    let profile = &counts.selection.profile;
    let (file, line) = (|at: Option<Place>| at.map(|at| &profile[at.0]), |at: Option<Place>| at.map(|at| at.1));
    let functions = with_times(counts, timed).into_iter().take(limit).map(|(function, time)| {
        let blocks = function.blocks.iter().map(|((_, offset), it)| {
            json!({"offset": offset.0, "bytes": it.bytes, "file": file(it.place), "line": line(it.place), "count": it.count})
        });
        let lines = function.lines.iter().map(|(at, count)| json!({"file": &profile[at.0], "line": at.1, "count": count}));
        let per_call = |amount: u64| timed.and(function.calls).filter(|&calls| calls > 0).map(|calls| amount as f64 / calls as f64);
        json!({
            "function": counts.name(function),
            "module": profile[function.routines[0].module].path,
            "file": file(function.place),
            "line": line(function.place),
            "calls": function.calls,
            "self_per_call": per_call(time.own),
            "total_per_call": per_call(time.total),
            "blocks": Vec::from_iter(blocks),
            "lines": Vec::from_iter(lines),
        })
    });
    json!({
        "unit": timed.map(|timed| timed.unit.word()),
        "duration_ns": counts.selection.facts.duration(),
        "functions": Vec::from_iter(functions),
        "warnings": notes(counts, timed),
    })
}

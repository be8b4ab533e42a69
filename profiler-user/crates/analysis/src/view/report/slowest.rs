//! `spent slowest`.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Layout, frame};
use crate::profile::{Nanos, Profile, State, Word};
use crate::query::slowest::{Part, Slowest, Stretch};
use crate::view::table::{Kind::*, Table, paragraph};
use crate::view::text::{count, fit_name, share, time};

pub const DEFAULT_ROWS: usize = 10;

/// As `--from` takes it.
fn offset(ns: Nanos) -> String {
    format!("{}.{:06}s", ns / 1_000_000_000, ns / 1000 % 1_000_000)
}

fn part_name(profile: &Profile, Part { activity, caller, .. }: &Part) -> String {
    let function = activity.from.map(|function| fit_name(&profile.label(function), 40).into_owned());
    match (activity.state, function) {
        (State::Running, Some(function)) => {
            caller.iter().fold(function, |name, &caller| format!("{name} < {}", fit_name(&profile.label(caller), 30)))
        }
        (State::Blocked, None) => "a short wait".to_owned(),
        (_, Some(function)) => format!("{} in {function}", activity.name()),
        (_, None) => activity.name(),
    }
}

pub fn filling(slowest: &Slowest, stretch: &Stretch) -> String {
    let (profile, parts) = (&slowest.schedule.selection.profile, slowest.parts(stretch));
    // A wait for a CPU grows with the work that needed one, so that work is named however little of the time it has.
    let is_starved = parts.first().is_some_and(|part| part.activity.state == State::Runnable);
    let work = parts.iter().position(|part| is_starved && part.activity.state == State::Running);
    let is_notable =
        |&(rank, part): &(usize, &Part)| rank == 0 || Some(rank) == work || rank < 3 && part.ns >= stretch.ns() / 10;
    let notable = parts.iter().enumerate().filter(is_notable);
    let text =
        notable.map(|(_, part)| format!("{:.0}% {}", 100.0 * share(part.ns, stretch.ns()), part_name(profile, part)));
    let burst = stretch.burst.map(|function| format!("a burst of {}: ", fit_name(&profile.label(function), 40)));
    burst.unwrap_or_default() + &Vec::from_iter(text).join(", ")
}

pub fn write(slowest: &Slowest, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let (selection, rows, width) = (&slowest.schedule.selection, &slowest.stretches, layout.screen_width());
    frame::title(selection, layout, out)?;
    writeln!(out)?;
    let Some(first) = rows.first() else {
        let why = "No thread has a stretch of work between two idle waits, and no code stands out in time. \
            `spent report` shows where the time went.";
        return paragraph("", why, width, out);
    };
    let threads = || rows.iter().map(|row| &selection.profile[slowest.schedule.thread_of(row.lane)]);
    let length = |row: &Stretch| format!("{}{}", if row.is_open { "≥ " } else { "" }, time(row.ns()));
    Table::default()
        .column("LENGTH", Number, rows.iter().map(length))
        .optional("MEDIAN", Number, rows.iter().map(|row| row.median.map(|(ns, _)| time(ns)).unwrap_or_default()))
        .optional("OF", Number, rows.iter().map(|row| row.median.map(|(_, all)| count(all as u64)).unwrap_or_default()))
        .column("FROM", Number, rows.iter().map(|row| offset(row.times.start)))
        .column("TO", Number, rows.iter().map(|row| offset(row.times.end.saturating_add(999))))
        .column("TID", Number, threads().map(|thread| thread.tid().to_string()))
        .optional("THREAD", Brief, threads().map(|thread| &thread.comm))
        .column("FILLED BY", Phrase, rows.iter().map(|row| filling(slowest, row)))
        .write(layout.width, out)?;
    frame::more_rows(slowest.count, rows.len(), out)?;
    let header = &selection.facts.header;
    if !header.timeline && rows.iter().any(|row| row.burst.is_none()) {
        let shortest = time(header.wait_interval_ns);
        paragraph(
            "",
            &format!(
                "A wait shorter than {shortest} was not kept, so a stretch may be several: record with --timeline."
            ),
            width,
            out,
        )?;
    }
    writeln!(out)?;
    frame::quality(selection, layout, out)?;
    let tid = selection.profile[slowest.schedule.thread_of(first.lane)].tid();
    let (from, to) = (offset(first.times.start), offset(first.times.end.saturating_add(999)));
    let flags = format!("-t {tid} --from {from} --to {to}");
    frame::next(&[("why", flags.clone()), ("flame", flags)], &Layout { select: Vec::new(), ..layout.clone() }, out)
}

pub fn json(slowest: &Slowest) -> Value {
    let profile = &slowest.schedule.selection.profile;
    let rows = slowest.stretches.iter().map(|stretch| {
        let thread = slowest.schedule.thread_of(stretch.lane);
        let parts = slowest.parts(stretch).into_iter().map(|Part { activity, ns, .. }| {
            let (function, syscall) =
                (activity.from.map(|id| &profile[id].name), Some(activity.syscall).filter(|it| !it.is_empty()));
            json!({ "state": activity.state.word(), "function": function, "syscall": syscall, "ns": ns })
        });
        json!({
            "pid": profile.process_of(thread).pid.0, "tid": profile[thread].tid().0, "comm": profile[thread].comm,
            "start_ns": stretch.times.start, "end_ns": stretch.times.end, "ended": !stretch.is_open,
            "median_ns": stretch.median.map(|(ns, _)| ns), "stretches": stretch.median.map(|(_, all)| all),
            "burst": stretch.burst.map(|id| &profile[id].name), "parts": Value::from_iter(parts),
        })
    });
    json!({ "count": slowest.count, "rows": Value::from_iter(rows) })
}

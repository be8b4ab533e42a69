//! The first screen: where the CPU time went or, with waits, where the wall time did.

use std::cmp::Reverse;
use std::io::{self, Write};

use spent_recording::Mode;

use super::tables::{self, ShownIn};
use super::{Layout, frame, value_heading};
use crate::profile::{FunctionId, State, Word};
use crate::query::overview::{self, HotFunction, ThreadSets};
use crate::query::waits::{WallRow, rivals, wall_rows};
use crate::query::{Selection, States, Unit};
use crate::view::table::{Kind::*, Table, paragraph};
use crate::view::text::{count, counted, percent, share, time, value};

const THREAD_ROWS: usize = 5;
/// The rows of a table that is not the screen's main one.
const SIDE_ROWS: usize = 5;

fn first<T>(rows: &[T], limit: usize) -> &[T] {
    &rows[..rows.len().min(limit)]
}

pub fn write(selection: &Selection, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let (width, waits) = (layout.screen_width(), selection.has_waits());
    let (functions, threads) = (overview::hot_functions(selection), overview::thread_sets(selection));
    frame::title(selection, layout, out)?;
    if !functions.is_empty() {
        let running = selection.total_in(State::Running).value;
        let (facts, select) = (&selection.facts, &selection.select);
        let whole = facts.header.mode() == Mode::All && !select.splits_threads() && selection.unit == Unit::Nanos;
        let mostly_off_cpu = whole && !facts.header.off_cpu && share(running, facts.duration()) < 0.9;
        let advice = if mostly_off_cpu { " For the rest of the time, record with --off-cpu." } else { "" };
        paragraph("", &format!("{}{advice}", frame::cpu_summary(selection)), width, out)?;
        kernel_work(selection, width, out)?;
        frame::strip(selection, layout, out)?;
    }

    let shows_threads =
        if waits { threads.exact || selection.select.states == States::All } else { threads.by_command };
    if shows_threads {
        writeln!(out)?;
        thread_table(
            selection,
            &threads,
            layout.limit.map_or(THREAD_ROWS, |limit| limit.max(THREAD_ROWS)),
            width,
            out,
        )?;
    }
    let rows = if waits { wall_rows(selection) } else { Vec::new() };
    if waits {
        writeln!(out)?;
        wall_table(selection, &rows, layout.limit.unwrap_or(8), width, out)?;
    }
    if !functions.is_empty() {
        let limit = layout.limit.unwrap_or(if waits {
            SIDE_ROWS
        } else if shows_threads {
            12
        } else {
            15
        });
        writeln!(out)?;
        tables::functions(selection, first(&functions, limit), ShownIn::Report).write(Some(width), out)?;
        if let Some(rest) = functions.get(limit..).filter(|rest| !rest.is_empty() && !waits) {
            let part = percent(rest.iter().map(|hot| hot.own).sum(), selection.total().value);
            writeln!(out, "{part:>5} in {}", counted(rest.len() as u64, "more function"))?;
        }
    }
    if !selection.facts.syscalls.is_empty() {
        writeln!(out)?;
        syscall_table(selection, false, layout.limit.unwrap_or(SIDE_ROWS), Some(width), out)?;
    }
    writeln!(out)?;
    frame::quality(selection, layout, out)?;
    if selection.rows.is_empty() {
        return Ok(());
    }
    frame::next(&suggestions(selection, &functions, &rows), layout, out)
}

/// What `record` ends with.
pub fn closing(selection: &Selection, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let width = layout.screen_width();
    if selection.has_waits() {
        wall_table(selection, &wall_rows(selection), SIDE_ROWS, width, out)?;
    } else if let Some(why) = crate::view::quality::why_empty(selection) {
        paragraph("Empty:   ", &why, width, out)?;
    } else {
        let functions = overview::hot_functions(selection);
        tables::functions(selection, first(&functions, SIDE_ROWS), ShownIn::Report).write(Some(width), out)?;
    }
    frame::quality(selection, layout, out)?;
    if selection.rows.is_empty() {
        return Ok(());
    }
    let commands =
        if selection.facts.header.timeline { &["why", "slowest", "report", "flame"][..] } else { &["report", "flame"] };
    frame::next(&Vec::from_iter(commands.iter().map(|&command| (command, String::new()))), layout, out)
}

/// `spent report --syscalls`.
pub fn syscalls(selection: &Selection, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    frame::title(selection, layout, out)?;
    writeln!(out)?;
    let limit = layout.limit.unwrap_or(40);
    frame::more_rows(syscall_table(selection, true, limit, layout.width, out)?, limit, out)?;
    writeln!(out)?;
    frame::quality(selection, layout, out)
}

fn suggestions(selection: &Selection, functions: &[HotFunction], rows: &[WallRow]) -> Vec<(&'static str, String)> {
    let named = |command, flag: &str, function: FunctionId| {
        Some((command, format!("{flag} {}", frame::quoted(&selection.profile.label(function))?)))
    };
    let report = |flags: &str| Some(("report", flags.to_owned()));
    let running = selection.total_in(State::Running).value;
    let wait = rows.iter().find(|row| row.activity.state == State::Blocked && row.activity.for_work.is_none());
    let commands = match wait.filter(|row| row.amount.value > running / 2) {
        Some(_) if selection.facts.header.timeline && selection.select.critical_path.is_none() => {
            [Some(("why", String::new())), Some(("slowest", String::new()))]
        }
        Some(row) => [report("--by waker"), row.activity.from.and_then(|from| named("report", "--callers", from))],
        None if selection.in_kernel > running / 2
            && !selection.select.no_kernel
            && !selection.facts.header.no_kernel =>
        {
            [report("--no-kernel"), report("--tree")]
        }
        None => {
            let own = first(functions, SIDE_ROWS).iter().find(|hot| hot.is_own_code && hot.line.is_some());
            let callers = functions.first().and_then(|hot| named("report", "--callers", hot.function));
            [callers, own.and_then(|hot| named("annotate", "-f", hot.function)).or(report("--tree"))]
        }
    };
    commands.into_iter().flatten().chain([("flame", String::new())]).collect()
}

/// Kernel functions are many and small, so their sum for each system call tells more.
fn kernel_work(selection: &Selection, width: usize, out: &mut dyn Write) -> io::Result<()> {
    let running = selection.total_in(State::Running).value;
    let work = overview::kernel_work(selection);
    let work = work.iter().filter(|&&(name, part)| name != "other" && share(part, running) >= 0.02);
    let mut line = String::new();
    for (name, part) in work {
        let more = format!("{}{name} {:.0}%", if line.is_empty() { "" } else { ", " }, 100.0 * share(*part, running));
        if line.len() + more.len() + 16 > width {
            break;
        }
        line.push_str(&more);
    }
    if line.is_empty() { Ok(()) } else { paragraph("In the kernel: ", &line, width, out) }
}

fn thread_table(
    selection: &Selection,
    threads: &ThreadSets,
    limit: usize,
    width: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (rows, total) = (first(&threads.sets, limit), selection.total().value);
    let several = |number: usize| if number > 0 { count(number as u64) } else { String::new() };
    let mut table = Table::default();
    table.column(if threads.by_command { "COMMAND" } else { "THREAD" }, Text, rows.iter().map(|set| set.name));
    if threads.by_command {
        table.column("PROCESSES", Number, rows.iter().map(|set| several(set.processes)));
        table.column("MEAN LIFE", Number, rows.iter().map(|set| set.mean_life.map(time).unwrap_or_default()));
    }
    if rows.iter().any(|set| set.threads > if threads.by_command { set.processes } else { 1 }) {
        table.column("THREADS", Number, rows.iter().map(|set| several(set.threads)));
    }
    if selection.has_waits() {
        table.column("WALL", Number, rows.iter().map(|set| time(set.wall)));
        for state in [State::Running, State::Runnable, State::Blocked] {
            let cells = rows.iter().map(|set| percent(set.states[state as usize], set.wall));
            table.column(&state.word().to_uppercase(), Number, cells);
        }
    } else {
        table.column("SHARE", Number, rows.iter().map(|set| percent(set.wall, total)));
        table.column(value_heading(selection), Number, rows.iter().map(|set| value(set.wall, &selection.unit)));
    }
    table.write(Some(width), out)?;
    match threads.sets.len() - rows.len() {
        0 => Ok(()),
        more => writeln!(out, "… and {more} more (--by {})", if threads.by_command { "command" } else { "comm" }),
    }
}

fn wall_table(
    selection: &Selection,
    all: &[WallRow],
    limit: usize,
    width: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let total = selection.total().value;
    let (real, idle) = all.split_at(all.partition_point(|row| row.activity.for_work.is_none()));
    // A handful of short waits would only bury the others.
    let busy: u64 = real.iter().map(|row| row.amount.value).sum();
    let notable = real.partition_point(|row| limit == usize::MAX || share(row.amount.value, busy) >= 0.002);
    // Threads that never woke tell least.
    let mut shown_idle: Vec<_> = idle.iter().collect();
    shown_idle.sort_by_key(|row| share(row.amount.longest, selection.facts.duration()) > 0.95);
    shown_idle.truncate(limit.div_ceil(3));
    shown_idle.sort_by_key(|row| Reverse(row.amount.value));
    let rows: Vec<_> = first(&real[..notable], limit).iter().chain(shown_idle).collect();
    tables::wall_time(selection, &rows, ShownIn::Report).write(Some(width), out)?;
    let rest = total - rows.iter().map(|row| row.amount.value).sum::<u64>();
    let notes = [
        (share(rest, total) >= 0.0005).then(|| {
            format!("{:>5} in {}.", percent(rest, total), counted((all.len() - rows.len()) as u64, "more row"))
        }),
        (!idle.is_empty()).then(|| "Idle means blocked until there is work to do.".to_owned()),
    ];
    let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(" ");
    if !notes.is_empty() {
        writeln!(out, "{notes}")?;
    }
    if let Some(row) = real.first().filter(|row| row.activity.state == State::Runnable) {
        let (length, rivals) = (time(row.amount.value), rivals(selection));
        let rivals = rivals.iter().take(3).filter(|rival| rival.1 > row.amount.value / 10).map(|rival| rival.0);
        let cause = match Vec::from_iter(rivals).join(", ") {
            _ if row.activity.is_throttled => format!("throttled by its cgroup's CPU quota for {length}"),
            nobody if nobody.is_empty() => "look for too many busy threads, or a narrow affinity".to_owned(),
            rivals => format!("{length}, mostly behind {rivals}"),
        };
        paragraph("", &format!("The main wait is for a CPU: {cause}."), width, out)?;
    }
    Ok(())
}

/// Returns how many rows there are in all.
fn syscall_table(
    selection: &Selection,
    each_thread: bool,
    limit: usize,
    width: Option<usize>,
    out: &mut dyn Write,
) -> io::Result<usize> {
    let all = overview::syscalls(selection, each_thread);
    let rows = first(&all, limit);
    let threads = || rows.iter().map(|row| row.0.map(|thread| &selection.profile[thread]));
    Table::default()
        .column("SYSCALL", Text, rows.iter().map(|row| row.1))
        .column("CALLS", Number, rows.iter().map(|row| count(row.2.count)))
        .column("ERRORS", Number, rows.iter().map(|row| count(row.2.errors)))
        .column("TIME", Number, rows.iter().map(|row| time(row.2.ns)))
        .column("MEAN", Number, rows.iter().map(|row| time(row.2.ns / row.2.count.max(1))))
        .column("TID", Number, threads().map(|thread| thread.map(|it| it.tid().to_string()).unwrap_or_default()))
        .column("THREAD", Text, threads().map(|thread| thread.map_or("", |it| &it.comm)))
        .write(width, out)?;
    if selection.facts.prorated {
        writeln!(out, "These are estimates: calls are counted by interval, and the range of time splits one.")?;
    }
    if selection.select.splits_threads() {
        writeln!(out, "Calls are counted for whole threads, whatever their stack, CPU or mode.")?;
    }
    if !each_thread && all.len() > limit {
        writeln!(out, "… and {} more (--syscalls)", all.len() - limit)?;
    }
    Ok(all.len())
}

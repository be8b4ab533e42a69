//! The first screen: where the CPU time went or, with waits, where the wall time did.

use std::cmp::Reverse;
use std::io::{self, Write};

use spent_recording::Mode;

use super::cause::{self, LEAST_SAMPLES};
use super::{Layout, frame, tables, threads};
use crate::profile::{FunctionId, State};
use crate::query::overview::{self, HotFunction, ThreadSets};
use crate::query::waits::{WallRow, wall_rows};
use crate::query::{Quality, Selection, States, Unit};
use crate::view::quality::{of_goroutines, points, why_empty};
use crate::view::table::{Kind::*, Table, paragraph};
use crate::view::text::{count, counted, fit_name, percent, share, time};

/// The rows of a table that is not the screen's main one.
const SIDE_ROWS: usize = 5;

fn first<T>(rows: &[T], limit: usize) -> &[T] {
    &rows[..rows.len().min(limit)]
}

/// How many rows each part of the screen gets. A part with none is left out.
#[derive(Clone, Copy)]
struct Rows {
    /// The chart of CPU use, and the kernel's work.
    extras: usize,
    threads: usize,
    waits: usize,
    functions: usize,
    syscalls: usize,
    /// Parked goroutines, or an executor's stalls.
    section: usize,
}

impl Rows {
    /// Each part's rows, what it is worth, and the fewest that it keeps.
    fn parts(&mut self, has_waits: bool) -> [(&mut usize, usize, usize); 6] {
        let Self { extras, threads, waits, functions, syscalls, section } = self;
        let (fewest_waits, section) = (if *section > 0 { 1 } else { 2 }, (section, 6, 2));
        match has_waits {
            true => [
                section,
                (waits, 5, fewest_waits),
                (functions, 3, 0),
                (threads, 1, 0),
                (extras, 1, 0),
                (syscalls, 1, 0),
            ],
            false => [section, (functions, 6, 3), (threads, 2, 0), (extras, 2, 0), (waits, 1, 0), (syscalls, 1, 0)],
        }
    }

    /// The most rows that fit. They are taken from the parts that can best spare them.
    fn fitted(mut self, has_waits: bool, fits: impl Fn(Self) -> bool) -> Self {
        let wanted = self.parts(has_waits).map(|(rows, ..)| *rows);
        while !fits(self) {
            let parts = self.parts(has_waits).into_iter().filter(|(rows, _, fewest)| **rows > *fewest);
            let Some((rows, ..)) = parts.min_by_key(|(rows, worth, _)| 1000 * worth / (**rows + 1)) else { break };
            *rows -= 1;
        }
        // A table's last row takes its heading with it, which leaves room for the others.
        for (part, wanted) in wanted.into_iter().enumerate() {
            let mut more = self;
            while *more.parts(has_waits)[part].0 < wanted {
                *more.parts(has_waits)[part].0 += 1;
                self = if fits(more) { more } else { break };
            }
        }
        self
    }
}

struct Screen<'a> {
    selection: &'a Selection,
    layout: &'a Layout,
    quality: Quality,
    functions: Vec<HotFunction>,
    /// Empty without waits.
    wall_rows: Vec<WallRow<'a>>,
    parked_rows: Vec<WallRow<'a>>,
}

pub fn write(selection: &Selection, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let (screen, sets, has_waits) =
        (Screen::of(selection, layout), overview::thread_sets(selection), selection.has_waits());
    let shows_threads = if has_waits { sets.exact || selection.select.states == States::All } else { sets.by_command };
    let functions = match (has_waits, shows_threads) {
        (true, _) => SIDE_ROWS,
        (false, true) => 12,
        (false, false) => 15,
    };
    let mut rows = Rows {
        extras: 2,
        threads: if shows_threads { layout.limit.unwrap_or(0).max(SIDE_ROWS) } else { 0 },
        waits: layout.limit.unwrap_or(8),
        functions: layout.limit.unwrap_or(functions),
        syscalls: layout.limit.unwrap_or(SIDE_ROWS),
        section: if selection.parked.is_some() || !selection.stalls.is_empty() { layout.limit.unwrap_or(6) } else { 0 },
    };
    let (mut head, mut foot) = (Vec::new(), Vec::new());
    screen.write_head(&mut head)?;
    screen.write_foot(&mut foot)?;
    let kernel_work = kernel_work(selection, layout.screen_width());
    if let Some(height) = layout.height.filter(|_| layout.limit.is_none()) {
        rows = rows.fitted(has_waits, |rows| {
            let mut text = [&head[..], &foot].concat();
            // The command that was typed and the next prompt take a line each.
            screen.write_body(rows, &sets, &kernel_work, &mut text).is_ok()
                && text.iter().filter(|&&byte| byte == b'\n').count() + 2 <= height
        });
    }
    out.write_all(&head)?;
    screen.write_body(rows, &sets, &kernel_work, out)?;
    out.write_all(&foot)
}

/// What `record` ends with.
pub fn closing(selection: &Selection, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let screen = Screen::of(selection, layout);
    if let Some(why) = why_empty(selection) {
        paragraph("Empty:   ", &why, layout.screen_width(), out)?;
        return frame::quality(selection, layout, out);
    } else if !selection.stalls.is_empty() {
        tables::stalls(first(&selection.stalls, SIDE_ROWS)).write(Some(layout.screen_width()), out)?;
    } else if let Some(parked) = cause::leading_goroutines(selection, &screen.wall_rows) {
        write_waits(parked, &screen.parked_rows, SIDE_ROWS, layout, out)?;
    } else if selection.has_waits() {
        write_waits(selection, &screen.wall_rows, SIDE_ROWS, layout, out)?;
    } else {
        screen.write_functions(SIDE_ROWS, out)?;
    }
    screen.write_cause(out)?;
    frame::known_quality(selection, &screen.quality, layout, out)?;
    let commands =
        if selection.facts.header.timeline { &["why", "slowest", "report", "flame"][..] } else { &["report", "flame"] };
    frame::next(&Vec::from_iter(commands.iter().map(|&command| (command, String::new()))), layout, out)
}

impl<'a> Screen<'a> {
    fn of(selection: &'a Selection, layout: &'a Layout) -> Self {
        let wall_rows = if selection.has_waits() { wall_rows(selection) } else { Vec::new() };
        Self {
            selection,
            layout,
            quality: Quality::of(selection),
            functions: overview::hot_functions(selection),
            wall_rows,
            parked_rows: selection.parked.as_deref().map(self::wall_rows).unwrap_or_default(),
        }
    }

    fn write_cause(&self, out: &mut dyn Write) -> io::Result<()> {
        if !cause::has_sentence(self.selection) {
            return Ok(());
        }
        let sentence = cause::sentence(self.selection, &self.quality, &self.wall_rows, &self.functions);
        paragraph("Cause:   ", &sentence, self.layout.screen_width(), out)
    }

    fn write_head(&self, out: &mut dyn Write) -> io::Result<()> {
        let (selection, facts) = (self.selection, &self.selection.facts);
        frame::title(selection, self.layout, out)?;
        self.write_cause(out)?;
        if self.functions.is_empty() {
            return Ok(());
        }
        let is_whole = facts.header.mode() == Mode::All && !selection.select.splits_threads();
        let is_mostly_off_cpu = share(selection.total_in(State::Running).value, facts.duration()) < 0.9;
        let advice = match &selection.unit {
            Unit::Nanos if is_whole && is_mostly_off_cpu && !facts.header.off_cpu => {
                " For the rest of the time, record with --off-cpu."
            }
            Unit::Events(event) if event.contains("faults") => {
                " Faults show where memory is first touched, not where it is kept, so they do not find a leak."
            }
            _ => "",
        };
        paragraph(
            "",
            &format!("{}{}{advice}", frame::cpu_summary(selection), go_collector(selection)),
            self.layout.screen_width(),
            out,
        )
    }

    fn write_body(&self, rows: Rows, sets: &ThreadSets, kernel_work: &str, out: &mut dyn Write) -> io::Result<()> {
        let (selection, width) = (self.selection, self.layout.screen_width());
        if rows.extras > 0 && !kernel_work.is_empty() {
            paragraph("In the kernel: ", kernel_work, width, out)?;
        }
        if rows.extras > 1 && !self.functions.is_empty() {
            frame::strip(selection, self.layout, out)?;
        }
        if !selection.stalls.is_empty() {
            writeln!(out)?;
            tables::stalls(first(&selection.stalls, rows.section)).write(Some(width), out)?;
        }
        if let Some(parked) = &selection.parked {
            writeln!(out)?;
            write_waits(parked, &self.parked_rows, rows.section, self.layout, out)?;
        }
        if rows.threads > 0 {
            writeln!(out)?;
            threads::write(selection, sets, rows.threads, width, out)?;
        }
        if selection.has_waits() {
            writeln!(out)?;
            write_waits(selection, &self.wall_rows, rows.waits, self.layout, out)?;
        }
        if rows.functions > 0 && !self.functions.is_empty() {
            writeln!(out)?;
            self.write_functions(rows.functions, out)?;
        }
        if rows.syscalls > 0 && !selection.facts.syscalls.is_empty() {
            writeln!(out)?;
            syscall_table(selection, false, rows.syscalls, Some(width), out)?;
        }
        Ok(())
    }

    fn write_foot(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out)?;
        frame::known_quality(self.selection, &self.quality, self.layout, out)?;
        if self.selection.rows.is_empty() {
            return Ok(());
        }
        frame::next(&suggestions(self.selection, &self.functions, &self.wall_rows), self.layout, out)
    }

    fn write_functions(&self, limit: usize, out: &mut dyn Write) -> io::Result<()> {
        let (selection, width) = (self.selection, self.layout.screen_width());
        let (running, shown) = (selection.total_in(State::Running), first(&self.functions, limit));
        if running.samples < LEAST_SAMPLES && self.layout.limit.is_none() {
            let name = |hot: &HotFunction| fit_name(&selection.profile.label(hot.function), 32).into_owned();
            let names = Vec::from_iter(shown.iter().take(3).map(name)).join(", ");
            let text = format!("{}, too few for shares. The most were in {names}.", counted(running.samples, "sample"));
            return paragraph("Running: ", &text, width, out);
        }
        tables::functions(selection, shown).write(Some(width), out)?;
        let rest = &self.functions[shown.len()..];
        let part = percent(rest.iter().map(|hot| hot.own).sum(), running.value);
        let notes = [
            (!rest.is_empty()).then(|| format!("{part:>5} in {}.", counted(rest.len() as u64, "more function"))),
            selection.has_waits().then(|| format!("These shares are {}.", points(self.quality.cpu_margin()))),
        ];
        write_notes(notes, out)
    }
}

fn write_waits(
    selection: &Selection,
    all: &[WallRow],
    limit: usize,
    layout: &Layout,
    out: &mut dyn Write,
) -> io::Result<()> {
    let busy = selection.busy();
    let (real, idle) = all.split_at(all.partition_point(|row| !row.activity.is_idle()));
    // A handful of short waits would only bury the others.
    let notable = real.partition_point(|row| limit == usize::MAX || share(row.amount.value, busy) >= 0.002);
    let (shown, rest) = real.split_at(notable.min(limit));
    // Threads that never woke tell least.
    let mut shown_idle: Vec<_> = idle.iter().collect();
    shown_idle.sort_by_key(|row| share(row.amount.longest, selection.facts.duration()) > 0.95);
    shown_idle.truncate(if shown.is_empty() { limit } else { limit.saturating_sub(1).div_ceil(3) });
    shown_idle.sort_by_key(|row| Reverse(row.amount.value));
    let rows = Vec::from_iter(shown.iter().chain(shown_idle));
    tables::wall_time(selection, &rows).write(Some(layout.screen_width()), out)?;
    let (rest_ns, idle_ns) = (rest.iter().map(|row| row.amount.value).sum(), selection.total().value - busy);
    let notes = [
        (share(rest_ns, busy) >= 0.0005)
            .then(|| format!("{:>5} in {}.", percent(rest_ns, busy), counted(rest.len() as u64, "more row"))),
        (idle_ns > 0).then(|| format!("Shares leave out {} idle.", time(idle_ns))),
        (selection.is_of_goroutines() && busy > 0).then(|| of_goroutines(selection)),
    ];
    write_notes(notes, out)
}

/// A sentence, if its share is worth one.
fn go_collector(selection: &Selection) -> String {
    let ([workers, helpers], running) = (overview::go_collector(selection), selection.total_in(State::Running));
    if running.samples < LEAST_SAMPLES || share(workers + helpers, running.value) < 0.01 {
        return String::new();
    }
    let [all, helpers] = [workers + helpers, helpers].map(|part| 100.0 * share(part, running.value));
    format!(" Go's garbage collector: {all:.0}% ({helpers:.0}% inside the program's calls).")
}

fn write_notes<const N: usize>(notes: [Option<String>; N], out: &mut dyn Write) -> io::Result<()> {
    match Vec::from_iter(notes.into_iter().flatten()).join(" ").as_str() {
        "" => Ok(()),
        notes => writeln!(out, "{notes}"),
    }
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
    let wait = rows.iter().find(|row| row.activity.state == State::Blocked && !row.activity.is_idle());
    let commands = match wait.filter(|row| row.amount.value > running / 2) {
        _ if selection.is_of_goroutines() => [report("--tree --no-idle"), None],
        _ if cause::leading_goroutines(selection, rows).is_some() => [report("--state parked"), None],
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
fn kernel_work(selection: &Selection, width: usize) -> String {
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
    line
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
        let note = "These are estimates: calls are counted by interval, and the range of time splits one.";
        paragraph("", note, width.unwrap_or(usize::MAX), out)?;
    }
    if selection.select.splits_threads() {
        let note = "Calls are counted for whole threads, whatever their stack, CPU or mode.";
        paragraph("", note, width.unwrap_or(usize::MAX), out)?;
    }
    if !each_thread && all.len() > limit {
        writeln!(out, "… and {} more (--syscalls)", all.len() - limit)?;
    }
    Ok(all.len())
}

//! What surrounds every report's tables: the heading, the quality line and what to try next.

use std::collections::BTreeSet;
use std::io::{self, Write};

use spent_recording::Mode;
use unicode_width::UnicodeWidthStr;

use super::Layout;
use crate::profile::{Frames, State, Word, file_name};
use crate::query::{Quality, Selection, States, Unit};
use crate::view::table::{BOLD, paragraph};
use crate::view::text::{clock, count, counted, fit, safe, share, time};
use crate::view::{info, quality};

fn subject(selection: &Selection) -> String {
    let (facts, profile) = (&selection.facts, &selection.profile);
    let processes = selection.by_thread.keys().map(|&thread| profile.process_of(thread));
    let processes: BTreeSet<_> = processes.map(|process| (process.pid, &process.command)).collect();
    let named = processes.iter().find(|(pid, _)| facts.header.target == format!("pid {pid}"));
    match (facts.header.command.split_first(), named) {
        _ if profile.hosts().len() > 1 => {
            format!("{} of {} hosts", counted(facts.recordings as u64, "recording"), profile.hosts().len())
        }
        _ if facts.recordings > 1 => counted(facts.recordings as u64, "recording"),
        (Some((program, arguments)), _) if facts.header.target.is_empty() => {
            format!("{} {}", file_name(program), arguments.join(" ")).trim_end().to_owned()
        }
        (_, Some((pid, command))) if processes.len() == 1 => format!("{command} (pid {pid})"),
        (_, Some((pid, command))) => format!("{command} (pid {pid}) and {} more", processes.len() - 1),
        _ => facts.header.target.clone(),
    }
}

/// `pid 1,2`, or `7 pids` where they are many.
fn id_list(noun: &str, ids: &[impl ToString]) -> Option<String> {
    match ids.len() {
        0 => None,
        1..=4 => Some(format!("{noun} {}", Vec::from_iter(ids.iter().map(ToString::to_string)).join(","))),
        many => Some(counted(many as u64, noun)),
    }
}

/// The selection in words, so that a pasted report says what it leaves out.
pub fn filters(selection: &Selection) -> Vec<String> {
    let (select, header) = (&selection.select, &selection.facts.header);
    let mode = [select.mode, header.mode()].into_iter().find(|&mode| mode != Mode::All);
    let states = match select.states {
        States::Running if header.off_cpu => Some("running"),
        States::Runnable => Some("runnable"),
        States::Blocked => Some("blocked"),
        States::OffCpu => Some("off-CPU"),
        States::Parked => Some("goroutines' parked"),
        _ => None,
    };
    let frames = match select.frames {
        _ if !selection.profile.has_runtime_frames => None,
        Frames::All => None,
        Frames::App | Frames::Usual => Some("the program's frames (--frames all adds its runtime's)"),
        Frames::Native => Some("native frames"),
    };
    let filters = [
        id_list("pid", &select.pids),
        id_list("tid", &select.tids),
        id_list("CPU", &select.cpus),
        (!select.comms.is_empty()).then(|| select.comms.join(" or ")),
        (!select.conditions.is_empty())
            .then(|| Vec::from_iter(select.conditions.iter().map(ToString::to_string)).join(", ")),
        mode.map(|mode| format!("{} mode", mode.word())),
        states.map(|states| format!("{states} time")),
        (select.from.is_some() || select.to.is_some()).then(|| {
            format!("{} to {}", moment(selection, selection.span.start), moment(selection, selection.span.end))
        }),
        select.focus.as_ref().map(|pattern| format!("stacks with /{pattern}/")),
        select.ignore.as_ref().map(|pattern| format!("stacks without /{pattern}/")),
        select.critical_path.as_ref().map(|_| "the critical path".to_owned()),
        select.no_idle.then(|| "time that is not idle".to_owned()),
        frames.map(str::to_owned),
    ];
    filters.into_iter().flatten().collect()
}

/// A moment as `--from` takes it: an offset in one recording, else a clock time.
pub fn moment(selection: &Selection, at: u64) -> String {
    let length = selection.span.end - selection.span.start;
    let starts_line = selection.facts.header.wall_clock_ns == selection.origin.0;
    match length / 1_000_000_000 {
        _ if selection.facts.recordings == 1 && starts_line => format!("{}s", (at / 1000) as f64 / 1e6),
        86_400.. => clock(selection, at, "%F %H:%M"),
        30.. => clock(selection, at, "%T"),
        _ => clock(selection, at, "%T%.3f"),
    }
}

pub fn title(selection: &Selection, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let facts = &selection.facts;
    let (all, running) = (selection.total().samples, selection.total_in(State::Running).samples);
    let parts = [
        facts.exit_status.filter(|_| facts.recordings == 1).map(|status| format!("exit {status}")),
        Some(time(facts.duration())),
        Some(info::sampling(facts)),
        (!selection.is_of_goroutines()).then(|| counted(running, "sample")),
        (all > running && !selection.is_of_goroutines()).then(|| counted(all - running, "wait")),
    ];
    let (width, subject) = (layout.screen_width(), safe(&subject(selection)).into_owned());
    let mut rest = String::new();
    for part in parts.iter().flatten() {
        if subject.width().min(32) + rest.width() + 3 + part.width() <= width {
            rest.extend(["   ", part]);
        }
    }
    let subject = fit(&subject, width - rest.width());
    writeln!(out, "{BOLD}{subject}{BOLD:#}{rest}")?;
    match filters(selection).join(", ").as_str() {
        "" => Ok(()),
        filters => paragraph("Only: ", filters, width, out),
    }
}

/// `CPU 0.83 s = 0.41 cores (user 20%, kernel 80%).`
pub fn cpu_summary(selection: &Selection) -> String {
    let running = selection.total_in(State::Running).value;
    let kernel = (100.0 * share(selection.in_kernel, running)).round();
    let modes = format!("(user {}%, kernel {kernel}%)", 100.0 - kernel);
    match (&selection.unit, selection.facts.duration()) {
        (Unit::Events(event), _) => format!("About {} {event} {modes}.", count(running)),
        (Unit::Nanos, 0) => format!("CPU {} {modes}.", time(running)),
        (Unit::Nanos, duration) => format!("CPU {} = {:.2} cores {modes}.", time(running), share(running, duration)),
    }
}

/// The running value over time, or the waiting one if nothing ran.
pub fn strip(selection: &Selection, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let samples = selection.total_in(State::Running).samples as usize;
    // With few samples in each part, the strip would show only the sampler's own beat.
    let Some(merged) = [1, 2, 3, 5].into_iter().find(|merged| samples * merged >= 4 * selection.strip.len()) else {
        return Ok(());
    };
    let values: Vec<u64> = selection.strip.chunks(merged).map(|parts| parts.iter().map(|part| part[0]).sum()).collect();
    let peak = values.iter().copied().max().unwrap_or(0);
    let bar = |&value: &u64| BARS[((8.0 * share(value, peak)).round() as usize).max(usize::from(value > 0))];
    let bars: String = values.iter().flat_map(|value| std::iter::repeat_n(bar(value), merged)).collect();
    let span = &selection.span;
    let [start, end] = [span.start, span.end].map(|at| moment(selection, at / 10_000_000 * 10_000_000));
    let mut line = format!("{start} |{bars}| {end}");
    let cores = share(peak, (span.end - span.start) / values.len() as u64);
    let scale = format!("  peak {cores:.1} cores");
    if selection.unit == Unit::Nanos && cores >= 0.05 && line.width() + scale.len() <= layout.screen_width() {
        line.push_str(&scale);
    }
    if line.width() <= layout.screen_width() { writeln!(out, "{line}") } else { Ok(()) }
}

pub fn quality(selection: &Selection, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    known_quality(selection, &Quality::of(selection), layout, out)
}

pub fn known_quality(selection: &Selection, known: &Quality, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    const LABEL: &str = "Quality: ";
    let width = layout.screen_width();
    paragraph(LABEL, &quality::brief(selection, known, width - LABEL.len()), width, out)
}

/// A word that a shell reads as it is, if it can be shown at all.
pub fn quoted(word: &str) -> Option<String> {
    let is_plain = |c: char| c.is_alphanumeric() || "_-+.,:/@".contains(c);
    let text = if word.chars().all(is_plain) { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) };
    (safe(word) == word && !word.starts_with('-') && !word.is_empty()).then_some(text)
}

/// Suggests as many of the commands as fit on a line. Each is a command's name and its flags.
pub fn next(commands: &[(&str, String)], layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let files: String = layout.files.iter().map(|file| format!(" {}", quoted(file).unwrap_or("FILE".into()))).collect();
    let files = if files.width() > 40 { " FILE" } else { &files };
    let select = layout.select.iter().map(|(flag, value)| match value {
        Some(value) => {
            format!(" {flag}{}{}", if flag.ends_with('=') { "" } else { " " }, quoted(value).unwrap_or("…".into()))
        }
        None => format!(" {flag}"),
    });
    let select: String = select.collect();
    let mut line = "Next:    ".to_owned();
    let mut separator = "";
    for (command, flags) in commands {
        let more = format!("{separator}spent {command}{files}{select} {flags}");
        if line.width() + more.trim_end().width() <= layout.screen_width() {
            line.push_str(more.trim_end());
            separator = "  |  ";
        }
    }
    if separator.is_empty() { Ok(()) } else { writeln!(out, "{line}") }
}

/// Says that a table has more rows than its limit.
pub fn more_rows(all: usize, shown: usize, out: &mut dyn Write) -> io::Result<()> {
    match all.saturating_sub(shown) {
        0 => Ok(()),
        more => writeln!(out, "… and {} more (--limit 0 shows all)", count(more as u64)),
    }
}

//! `spent why`.

use std::collections::BinaryHeap;
use std::io::{self, Write};

use rustc_hash::FxHashSet;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::json::{activity, with};
use super::{Layout, frame, place};
use crate::profile::{Cause, Nanos, Reason, State};
use crate::query::path::{Detail, Ending, Node, Path};
use crate::query::schedule::LaneId;
use crate::query::verdict::stands_out;
use crate::view::table::{BOLD, paragraph};
use crate::view::text::{fit, fit_name, fit_start, percent, safe, share, time};

const DEFAULT_ROWS: usize = 16;
/// Below this share of the time that is shown, a step gets no row.
const LEAST_SHARE: f64 = 0.01;
const NAME_COLUMNS: usize = 36;

fn cause_of<'a>(path: &Path<'a>, node: &Node) -> Option<&'a Cause> {
    node.example.map(|index| &path.schedule.selection.profile[path.schedule.row(index).cause])
}

/// `cc1 parser.c (pid 42)`.
fn thread_name(path: &Path, lane: LaneId) -> String {
    let (profile, thread) = (&path.schedule.selection.profile, path.schedule.thread_of(lane));
    let (process, thread) = (profile.process_of(thread), &profile[thread]);
    if thread.tid() != process.pid.main_thread() {
        return format!("{} (tid {})", thread.comm, thread.tid());
    }
    let file = process.main_file().map(|file| format!(" {}", fit(file, 24))).unwrap_or_default();
    format!("{}{file} (pid {})", thread.comm, process.pid)
}

fn who(path: &Path, node: &Node) -> String {
    match node.lanes.iter().filter(|(_, ns)| *ns > node.ns / 100).count() {
        0 | 1 => thread_name(path, node.lanes[0].0),
        count => format!("{} and {} more", thread_name(path, node.lanes[0].0), count - 1),
    }
}

fn ending_words(path: &Path, node: &Node) -> String {
    let waker = cause_of(path, node).and_then(|cause| cause.waker?.thread);
    let profile = &path.schedule.selection.profile;
    match (node.step.ending, waker) {
        (Some(Ending::Timer), _) if node.step.activity.reason != Some(Reason::Sleep) => ", until a timer",
        (Some(Ending::Network), _) => ", for the network",
        (Some(Ending::Disk), _) => ", for the disk",
        (Some(Ending::Interrupt), _) => ", for an interrupt",
        (Some(Ending::Outside), Some(waker)) => {
            return format!(
                ", for {} (pid {}), which was not recorded",
                profile[waker].comm,
                profile.process_of(waker).pid
            );
        }
        (Some(Ending::Outside), None) => ", for a task that was not recorded",
        (Some(Ending::Unseen), _) if cause_of(path, node).is_some_and(|it| it.waker.is_none()) => {
            ", still waiting at the end"
        }
        (Some(Ending::Unseen), _) => ", for something unseen",
        (Some(Ending::Unkept), _) => ", in short waits",
        _ => "",
    }
    .to_owned()
}

/// What a node's threads did. `callers` is how many of the callers of a wait to name.
fn what(path: &Path, node: &Node, callers: usize) -> String {
    let (profile, activity) = (&path.schedule.selection.profile, &node.step.activity);
    let name = |function| fit_name(&profile.label(function), NAME_COLUMNS).into_owned();
    let details =
        node.details.iter().enumerate().take(1 + callers).filter(|&(rank, &(_, share))| rank == 0 || share >= 0.15);
    let details = details.map(|(_, &(detail, share))| {
        let name = match detail {
            Detail::Function(function, Some(caller)) if callers > 0 && share >= 0.5 => {
                format!("{} < {}", name(function), name(caller))
            }
            Detail::Function(function, _) => name(function),
            Detail::Behind(comm) => comm.to_owned(),
        };
        if share >= 0.9 { name } else { format!("{name} ({:.0}%)", share * 100.0) }
    });
    match (activity.state, Vec::from_iter(details).join(", ")) {
        (State::Running, none) if none.is_empty() => "running".to_owned(),
        (State::Running, _) if node.details[0].1 < 0.2 => "running, in many functions".to_owned(),
        (State::Running, functions) => format!("running {functions}"),
        (State::Runnable, _) if activity.is_throttled => "throttled by its cgroup's CPU quota".to_owned(),
        (State::Runnable, none) if none.is_empty() => "waiting for a CPU".to_owned(),
        (State::Runnable, rivals) => format!("waiting for a CPU, behind {rivals}"),
        _ if node.step.ending == Some(Ending::Lost) => "unknown, as records were lost".to_owned(),
        _ => {
            let object = cause_of(path, node).map(|cause| &*cause.object).filter(|it| !it.is_empty());
            let mut text = if node.example.is_some() { activity.name() } else { "short waits".to_owned() };
            text.extend(object.map(|object| format!(" on {}", fit(object, NAME_COLUMNS))));
            text.extend(activity.from.map(|function| format!(" in {}", name(function))));
            text.extend(activity.line.map(|(file, line)| format!(" ({})", place(&profile[file], line))));
            text.extend(node.step.callers.into_iter().flatten().take(callers).map(|it| format!(" < {}", name(it))));
            text + &ending_words(path, node)
        }
    }
}

/// The nodes with the most time, of which each has its parent among them.
fn shown(path: &Path, with_idle: bool, least_ns: Nanos, limit: usize) -> FxHashSet<usize> {
    let entry = |&node: &usize| (path.nodes[node].ns, std::cmp::Reverse(node));
    let mut next =
        BinaryHeap::from_iter(path.roots.iter().filter(|&&it| with_idle || !path.nodes[it].is_idle).map(entry));
    let mut shown = FxHashSet::default();
    while let Some((_, std::cmp::Reverse(node))) = next.pop().filter(|&(ns, _)| ns >= least_ns && shown.len() < limit) {
        shown.insert(node);
        next.extend(path.nodes[node].children.iter().map(entry));
    }
    shown
}

/// Each with its depth, parents first.
fn in_order(path: &Path, is_shown: impl Fn(usize) -> bool) -> Vec<(usize, usize)> {
    let (mut rows, mut pending) = (Vec::new(), Vec::from_iter(path.roots.iter().rev().map(|&node| (node, 0))));
    while let Some((node, depth)) = pending.pop() {
        if is_shown(node) {
            rows.push((node, depth));
            pending.extend(path.nodes[node].children.iter().rev().map(|&child| (child, depth + 1)));
        }
    }
    rows
}

/// A thread that hardly does anything but wait for work may be waiting for its own workers.
fn shows_idle(path: &Path) -> bool {
    let followed =
        path.roots.iter().map(|&it| &path.nodes[it]).filter(|it| it.is_idle && it.step.ending == Some(Ending::Task));
    let busy = path.wall_ns() - path.idle_ns();
    busy == 0 || share(busy, path.wall_ns()) < 0.02 && followed.map(|node| node.ns).sum::<Nanos>() > path.wall_ns() / 2
}

fn remedy(ending: Ending) -> &'static str {
    match ending {
        Ending::Unkept => "is in waits too short to be kept: record with --timeline",
        Ending::Lost => "lies where records were lost: record fewer threads",
        Ending::Unseen => "is in waits whose end was not seen: record for longer",
        _ => "waits for tasks that were not recorded: add them to -p, or record with -a",
    }
}

fn verdict(path: &Path, with_idle: bool, whole: Nanos) -> String {
    let culprits = path.culprits(with_idle);
    let describe = |rank: usize| {
        let (ns, node) = (culprits[rank].ns, &path.nodes[culprits[rank].node]);
        format!("{}: {}, for {} ({})", who(path, node), what(path, node, 1), time(ns), percent(ns, whole))
    };
    match &culprits[..] {
        [first, second, ..] if !stands_out(first.ns, second.ns, whole) => {
            format!("none stands out. The largest are {}; and {}.", describe(0), describe(1))
        }
        [] => "none, as the thread was not recorded in that range of time.".to_owned(),
        _ => format!("{}.", describe(0)),
    }
}

pub fn write(path: &Path, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let (selection, width, with_idle) = (&path.schedule.selection, layout.width.unwrap_or(120), shows_idle(path));
    let whole = path.wall_ns() - if with_idle { 0 } else { path.idle_ns() };
    let missed = path.not_followed(with_idle);
    let followed = (100.0 * (1.0 - share(missed.iter().map(|(_, ns)| ns).sum(), whole))).floor();
    let idle = Some(path.idle_ns()).filter(|&ns| ns > 0).map(|ns| format!(", of which {} idle", time(ns)));
    let name = safe(&thread_name(path, path.thread)).into_owned();
    writeln!(
        out,
        "{BOLD}{name}{BOLD:#}   {}{}   followed: {followed}%",
        time(path.wall_ns()),
        idle.unwrap_or_default()
    )?;
    if selection.select.from.is_some() || selection.select.to.is_some() {
        let [from, to] = [selection.span.start, selection.span.end].map(|at| frame::moment(selection, at));
        writeln!(out, "Only: {from} to {to}")?;
    }
    writeln!(out)?;
    let least = if layout.limit.is_some() { 1 } else { (whole as f64 * LEAST_SHARE) as Nanos };
    let shown = shown(path, with_idle, least, layout.limit.unwrap_or(DEFAULT_ROWS));
    for (id, depth) in in_order(path, |node| shown.contains(&node)) {
        let node = &path.nodes[id];
        let branch = if depth == 0 {
            String::new()
        } else {
            format!("{}└ {}: ", "  ".repeat(depth.min(12) - 1), who(path, node))
        };
        let idle = if node.step.activity.for_work.is_some() && node.is_idle && depth == 0 { "idle: " } else { "" };
        let line = |callers| {
            let line = format!(
                "{:>6}  {:>7}  {branch}{idle}{}",
                percent(node.ns, whole),
                time(node.ns),
                what(path, node, callers)
            );
            safe(&line).into_owned()
        };
        let line = [2, 1].into_iter().map(line).find(|line| line.width() <= width).unwrap_or_else(|| line(0));
        writeln!(out, "{}", if layout.width.is_some() { fit_start(&line, width) } else { line.as_str().into() })?;
    }
    writeln!(out)?;
    let width = layout.screen_width();
    paragraph("Cause:   ", &verdict(path, with_idle, whole), width, out)?;
    if !with_idle && path.idle_ns() > path.wall_ns() / 100 {
        paragraph(
            "         ",
            &format!("Shares are of the {} in which the thread was not idle.", time(whole)),
            width,
            out,
        )?;
    }
    for &(ending, ns) in missed.iter().filter(|&&(_, ns)| share(ns, whole) >= LEAST_SHARE) {
        paragraph("Missing: ", &format!("{} {}", percent(ns, whole), remedy(ending)), width, out)?;
    }
    frame::quality(selection, layout, out)?;
    let profile = &selection.profile;
    let flag = format!("--critical-path={}", profile[path.schedule.thread_of(path.thread)].tid());
    let busiest = path.schedule.threads().max_by_key(|&(lane, _)| path.schedule.busy_time(lane));
    let other = busiest.filter(|&(lane, _)| lane != path.thread && path.idle_ns() > path.wall_ns() / 10 * 9);
    let other = other.map(|(_, thread)| ("why", format!("--thread {}", profile[thread].tid())));
    let select = layout.select.iter().filter(|(flag, _)| !["-p", "-t", "--comm"].contains(flag)).cloned().collect();
    let commands = other.into_iter().chain([("flame", flag), ("slowest", String::new())]);
    frame::next(&Vec::from_iter(commands), &Layout { select, ..layout.clone() }, out)
}

fn ending_word(ending: Ending) -> &'static str {
    match ending {
        Ending::Task => "task",
        Ending::Timer => "timer",
        Ending::Network => "network",
        Ending::Disk => "disk",
        Ending::Interrupt => "interrupt",
        Ending::Outside => "outside",
        Ending::Unseen => "unseen",
        Ending::Unkept => "not-kept",
        Ending::Lost => "lost",
    }
}

pub fn json(path: &Path) -> Value {
    let profile = &path.schedule.selection.profile;
    let thread = |lane| {
        let thread = path.schedule.thread_of(lane);
        json!({ "pid": profile.process_of(thread).pid.0, "tid": profile[thread].tid().0, "comm": profile[thread].comm })
    };
    let rows = in_order(path, |_| true).into_iter().map(|(id, depth)| {
        let node = &path.nodes[id];
        let details = node.details.iter().map(|&(detail, share)| match detail {
            Detail::Function(function, _) => json!({ "function": profile[function].name, "share": share }),
            Detail::Behind(comm) => json!({ "behind": comm, "share": share }),
        });
        let figures = json!({
            "depth": depth, "ns": node.ns, "self_ns": node.own_ns, "idle": node.is_idle, "threads": node.lanes.len(),
            "object": cause_of(path, node).map(|cause| &cause.object).filter(|it| !it.is_empty()),
            "ended_by": node.step.ending.map(ending_word), "details": Value::from_iter(details),
        });
        with(with(thread(node.lanes[0].0), activity(profile, &node.step.activity)), figures)
    });
    let missed: Nanos = path.not_followed(true).iter().map(|(_, ns)| ns).sum();
    let figures = json!({
        "wall_ns": path.wall_ns(), "idle_ns": path.idle_ns(), "not_followed_ns": missed,
        "followed": 1.0 - share(missed, path.wall_ns()), "rows": Value::from_iter(rows),
    });
    with(thread(path.thread), figures)
}

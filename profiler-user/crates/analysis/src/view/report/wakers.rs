//! `spent report --by waker`, and the words for a waker that the flame page shares.

use std::collections::BTreeSet;
use std::io::{self, Write};

use super::Layout;
use crate::profile::{FunctionId, Pid, Profile, State, WakerKind};
use crate::query::waits::Activity;
use crate::query::wakers::{self, Details, Waker, Waking};
use crate::query::{Group, Label, Selection};
use crate::view::table::paragraph;
use crate::view::text::{fit_name, percent, time};

const NAME_COLUMNS: usize = 60;

/// `postgres (pid 951)`, or `postgres (pids 951, 960 and 3 more)`.
pub fn with_pids(name: &str, pids: &BTreeSet<Pid>) -> String {
    let listed = Vec::from_iter(pids.iter().take(2).map(Pid::to_string)).join(", ");
    match pids.len() {
        0 => name.to_owned(),
        1 => format!("{name} (pid {listed})"),
        2 => format!("{name} (pids {listed})"),
        all => format!("{name} (pids {listed} and {} more)", all - 2),
    }
}

pub fn who(waker: &Waker, pids: &BTreeSet<Pid>) -> String {
    match (waker.kind, waker.comm) {
        (WakerKind::Task, Some(comm)) => return with_pids(comm, pids),
        (WakerKind::Task, None) => "a task outside this PID namespace",
        (WakerKind::Timer, _) => "a timer",
        (WakerKind::Irq, _) => "an interrupt",
        (WakerKind::Softirq, _) => "a soft interrupt",
        (WakerKind::Unknown, _) => "a waker that was not seen",
    }
    .to_owned()
}

fn quoted(profile: &Profile, function: FunctionId) -> String {
    format!("`{}`", fit_name(&profile.label(function), NAME_COLUMNS))
}

fn doing(profile: &Profile, (activity, share): &(Activity, f64)) -> String {
    let function = activity.from.map(|function| quoted(profile, function));
    let what = match (activity.state, function) {
        (State::Running, Some(function)) => format!("ran {function}"),
        (State::Running, None) => "ran".to_owned(),
        (State::Runnable, _) => format!("was {}", activity.name()),
        (State::Blocked | State::Parked, Some(function)) => format!("waited in {function} on {}", activity.name()),
        (State::Blocked | State::Parked, None) => format!("waited on {}", activity.name()),
    };
    if *share >= 0.9 { what } else { format!("{what} ({:.0}%)", share * 100.0) }
}

/// "B, which meanwhile ran `f`, and woke it in `g`".
pub fn waited_for(profile: &Profile, waker: Option<Waker>, details: &Details) -> String {
    let Some(waker) = waker else { return "something that had not come when the recording ended".to_owned() };
    let meanwhile = details.meanwhile.as_ref().map(|did| doing(profile, did));
    let did_the_same = details.meanwhile.is_some_and(|(activity, _)| activity.from == waker.function);
    let rest = match (meanwhile, waker.function.map(|function| quoted(profile, function))) {
        (Some(did), _) if waker.has_exited => format!(", which {did} and exited"),
        (None, _) if waker.has_exited => ", which exited".to_owned(),
        (Some(did), Some(function)) if !did_the_same => format!(", which meanwhile {did}, and woke it in {function}"),
        (Some(did), _) => format!(", which meanwhile {did}"),
        (None, Some(function)) => format!(", which was in {function}"),
        (None, None) => String::new(),
    };
    who(&waker, &details.waker_pids) + &rest
}

pub fn write(selection: &Selection, rows: &[Group], layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    if rows.is_empty() {
        let remedy = if selection.facts.header.off_cpu { "" } else { "; record with --off-cpu to see waits" };
        writeln!(out, "No thread in the selection was blocked{remedy}.")?;
    }
    let (profile, busy, all_details) = (&selection.profile, selection.busy(), wakers::details(selection));
    for row in rows {
        let Label::Waker(waking @ Waking { is_idle, waiter, from, waker }) = row.labels[0] else { continue };
        let details = &all_details[&waking];
        let (waiter, waker) = (with_pids(waiter, &details.waiter_pids), waited_for(profile, waker, details));
        let from = from.map(|function| format!(" in {}", quoted(profile, function))).unwrap_or_default();
        let at_least = if row.own.longest_is_cut { "≥ " } else { "" };
        let sentence = format!("{waiter} waited {at_least}{}{from} for {waker}", time(row.own.value));
        let share = if is_idle { "idle".to_owned() } else { percent(row.own.value, busy) };
        paragraph(&format!("{share:>6}  "), &sentence, layout.width.unwrap_or(usize::MAX), out)?;
    }
    Ok(())
}

//! `spent report --json`. Values are in `unit`, and shares are fractions of `total`.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::groups::cpu_times;
use crate::profile::{FunctionId, Pid, Profile, State, Word};
use crate::query::tree::Node;
use crate::query::waits::{Activity, wall_rows};
use crate::query::wakers::{self, Details, Waker, Waking};
use crate::query::{Group, Key, Label, Quality, Selection, overview};
use crate::view::info;
use crate::view::text::share;

pub fn with(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}

fn envelope(selection: &Selection, body: Value) -> Value {
    let common = json!({
        "event": selection.facts.header.metric.as_ref().map(|metric| &metric.event),
        "unit": selection.unit.word(),
        "total": selection.total().value,
        "duration_ns": selection.facts.duration(),
        "quality": info::quality_json(selection, &Quality::of(selection)),
    });
    with(common, body)
}

fn known(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn function(profile: &Profile, id: FunctionId) -> Value {
    json!({ "function": profile[id].name, "label": profile.label(id), "module": known(&profile[profile[id].module].path) })
}

pub fn activity(profile: &Profile, activity: &Activity) -> Value {
    json!({
        "state": activity.state.word(), "for_work": activity.for_work, "syscall": known(activity.syscall),
        "reason": activity.reason.map(Word::word), "throttled": activity.is_throttled,
        "from": activity.from.map(|id| &profile[id].name),
        "file": activity.line.map(|(file, _)| &profile[file]), "line": activity.line.map(|(_, line)| line),
    })
}

fn shares(own: u64, total: u64, whole: u64) -> Value {
    json!({ "self": own, "total": total, "self_share": share(own, whole), "total_share": share(total, whole) })
}

fn label(selection: &Selection, wakers: &FxHashMap<Waking, Details>, key: Key, label: Label) -> Value {
    let profile = &selection.profile;
    match label {
        Label::Function(id) => function(profile, id),
        Label::Line { file, line, function: id } => {
            with(function(profile, id), json!({ "file": file, "line": (line > 0).then_some(line) }))
        }
        Label::File(Ok(file)) => json!({ "file": file }),
        Label::File(Err(module)) => json!({ "file": null, "module": known(module) }),
        Label::Process { host, pid, command, .. } => json!({ "host": host, "pid": pid.0, "command": command }),
        Label::Thread { host, pid, identity, comm } => {
            json!({ "host": host, "pid": pid.0, "tid": identity.tid().0, "comm": comm })
        }
        Label::Text(text) | Label::Module(text) => json!({ key.name(): known(text) }),
        Label::Cpu(cpu) => {
            let [busy, idle, steal] = cpu_times(selection, cpu);
            json!({ "cpu": cpu, "busy_ns": busy, "idle_ns": idle, "steal_ns": steal })
        }
        Label::Time(start) => {
            json!({ "start_ns": start, "end_ns": start.saturating_add(selection.slice_ns).min(selection.span.end) })
        }
        Label::Waker(waking @ Waking { is_idle, waiter, from, waker }) => {
            let details = &wakers[&waking];
            let pids = |pids: &BTreeSet<Pid>| Vec::from_iter(pids.iter().map(|pid| pid.0));
            let meanwhile =
                details.meanwhile.map(|(did, share)| with(activity(profile, &did), json!({ "share": share })));
            let waker = waker.map(|Waker { kind, comm, function, has_exited }| {
                json!({
                    "kind": kind.word(), "comm": comm, "function": function.map(|id| &profile[id].name),
                    "pids": pids(&details.waker_pids), "exited": has_exited, "meanwhile": meanwhile,
                })
            });
            let from = from.map(|id| &profile[id].name);
            json!({ "waiter": waiter, "waiter_pids": pids(&details.waiter_pids), "from": from, "idle": is_idle, "waker": waker })
        }
        Label::Wait(wait) => activity(profile, &wait),
        Label::Lacking(state) => json!({ key.name(): null, "state": state.word() }),
    }
}

pub fn groups(selection: &Selection, keys: &[Key], groups: &[Group], limit: usize) -> Value {
    let whole = selection.total().value;
    let wakers = if keys.contains(&Key::Waker) { wakers::details(selection) } else { FxHashMap::default() };
    let rows = groups.iter().take(limit).map(|group| {
        let [running, runnable, blocked, parked] = group.states;
        let figures = json!({
            "samples": group.own.samples, "running": running, "runnable": runnable, "blocked": blocked,
            "longest_ns": (group.own.longest > 0).then_some(group.own.longest),
        });
        let figures = if selection.is_of_goroutines() { with(figures, json!({ "parked": parked })) } else { figures };
        let row = with(shares(group.own.value, group.total, whole), figures);
        keys.iter().zip(&group.labels).fold(row, |row, (&key, &each)| with(row, label(selection, &wakers, key, each)))
    });
    envelope(
        selection,
        json!({ "by": Vec::from_iter(keys.iter().copied().map(Key::name)), "rows": Value::from_iter(rows) }),
    )
}

pub fn tree(selection: &Selection, nodes: &[Node]) -> Value {
    let whole = selection.total().value;
    let rows = nodes.iter().map(|node| {
        let row = with(function(&selection.profile, node.function), shares(node.own, node.total, whole));
        with(row, json!({ "depth": node.depth, "parent": node.parent }))
    });
    envelope(selection, json!({ "rows": Value::from_iter(rows) }))
}

pub fn screen(selection: &Selection, limit: usize) -> Value {
    let (profile, whole) = (&selection.profile, selection.total().value);
    let name = |function: Option<FunctionId>| function.map(|id| &profile[id].name);
    let functions = overview::hot_functions(selection).into_iter().take(limit).map(|hot| {
        let (file, line) = hot.line.map(|(file, line)| (&profile[file], line)).unzip();
        let row = with(function(profile, hot.function), shares(hot.own, hot.total, whole));
        with(row, json!({ "file": file, "line": line, "from": name(hot.from) }))
    });
    let waits =
        wall_rows(selection).into_iter().filter(|row| row.activity.state != State::Running).take(limit).map(|row| {
            let figures = json!({
                "objects": row.objects,
                "ns": row.amount.value, "share": share(row.amount.value, whole), "longest_ns": row.amount.longest,
                "longest_start_ns": row.amount.longest_began, "longest_is_cut": row.amount.longest_is_cut,
            });
            with(activity(profile, &row.activity), figures)
        });
    let stalls = selection.stalls.iter().take(limit).map(|(culprit, stall)| {
        let (file, line) = stall.line().unzip();
        json!({
            "function": culprit.function, "syscall": culprit.call, "file": file, "line": line,
            "ns": stall.ns, "longest_ns": stall.longest,
        })
    });
    // The kernel's exact totals cannot be narrowed to a part of a thread's time.
    let takes_whole_threads =
        !selection.facts.prorated && !selection.select.splits_threads() && !selection.is_of_goroutines();
    let body = json!({
        "running": selection.total_in(State::Running).value,
        "in_kernel": selection.in_kernel,
        "in_go_collector": overview::go_collector(selection).iter().sum::<u64>(),
        "stalls": Value::from_iter(stalls),
        "rows": Value::from_iter(functions),
        "waits": Value::from_iter(waits),
        "threads": takes_whole_threads.then(|| info::threads_json(selection)),
        "syscalls": takes_whole_threads.then(|| info::syscalls_json(selection)),
    });
    envelope(selection, body)
}

//! The words around a flame graph, and on the frames that are not code. All are safe to show.

use crate::profile::{Cause, ProcessId, Profile, Reason, State, WakerKind, Word};
use crate::query::{Quality, Selection};
use crate::view::heading::only;
use crate::view::info::sampling;
use crate::view::text::{clock, counted, safe, time};

pub fn facts(selection: &Selection, quality: &Quality) -> Vec<String> {
    let mut facts =
        vec![time(selection.facts.duration()), sampling(&selection.facts), counted(quality.samples, "sample")];
    if selection.has_waits() {
        facts.push(counted(quality.waits, "wait"));
    }
    facts.extend(only(selection));
    facts.push(clock(selection, selection.span.start, "%F %R"));
    facts
}

pub fn process(selection: &Selection, id: ProcessId) -> String {
    let process = &selection.profile[id];
    let host = if selection.profile.hosts().len() > 1 { format!(" on {}", process.host) } else { String::new() };
    safe(&format!("{} (pid {}{host})", process.command, process.pid)).into_owned()
}

/// `lock: futex on queue_lock`.
pub fn wait(cause: &Cause) -> String {
    if cause.state == State::Runnable {
        return "waiting for a CPU".to_owned();
    }
    let mut label = cause.reason.filter(|&reason| reason != Reason::Other).map_or("blocked", |it| it.word()).to_owned();
    for (joint, part) in [(": ", &cause.syscall), (" on ", &cause.object)] {
        if !part.is_empty() {
            label.extend([joint, &safe(part)]);
        }
    }
    label
}

/// Empty unless the wait was seen to end.
pub fn waker(profile: &Profile, cause: &Cause) -> String {
    let Some(waker) = cause.waker else { return String::new() };
    match (waker.kind, waker.thread) {
        (_, Some(thread)) => format!("{} (tid {})", safe(&profile[thread].comm), profile[thread].tid()),
        (WakerKind::Task, None) => "a thread outside this PID namespace".to_owned(),
        (WakerKind::Timer, None) => "a timer".to_owned(),
        (WakerKind::Irq, None) => "an interrupt".to_owned(),
        (WakerKind::Softirq, None) => "a soft interrupt".to_owned(),
        (WakerKind::Unknown, None) => "something unknown".to_owned(),
    }
}

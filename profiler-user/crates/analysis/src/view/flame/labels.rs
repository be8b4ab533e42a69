//! The words around a flame graph, and on the frames that are not code. All are safe to show.

use crate::profile::{Cause, ProcessId, Profile, Reason, ThreadId, Word};
use crate::query::{Quality, Selection};
use crate::view::info::sampling;
use crate::view::text::{clock, counted, fit, safe, time};

/// `only` tells what was left out.
pub fn facts(selection: &Selection, only: Option<String>, quality: &Quality) -> Vec<String> {
    let mut facts =
        vec![time(selection.facts.duration()), sampling(&selection.facts), counted(quality.samples, "sample")];
    if selection.has_waits() {
        facts.push(counted(quality.waits, "wait"));
    }
    facts.extend(only);
    facts.push(clock(selection, selection.span.start, "%F %R"));
    facts
}

pub fn process(selection: &Selection, id: ProcessId) -> String {
    let process = &selection.profile[id];
    let host = if selection.profile.hosts().len() > 1 { format!(" on {}", process.host) } else { String::new() };
    let file = process.main_file().map(|file| format!(" {}", fit(file, 24))).unwrap_or_default();
    safe(&format!("{}{file} (pid {}{host})", process.command, process.pid)).into_owned()
}

pub fn thread(profile: &Profile, id: ThreadId) -> String {
    let (thread, process) = (&profile[id], profile.process_of(id));
    let file = process.main_file().filter(|_| thread.tid() == process.pid.main_thread());
    let file = file.map(|file| format!(" {}", fit(file, 24))).unwrap_or_default();
    safe(&format!("{}{file} (tid {})", thread.comm, thread.tid())).into_owned()
}

/// `lock: futex on queue_lock`.
pub fn wait(cause: &Cause) -> String {
    let mut label = cause.reason.filter(|&reason| reason != Reason::Other).map_or("blocked", |it| it.word()).to_owned();
    for (joint, part) in [(": ", &cause.syscall), (" on ", &cause.object)] {
        if !part.is_empty() {
            label.extend([joint, &safe(part)]);
        }
    }
    label
}

/// `goroutines (endpoint=/cart)`.
pub fn goroutines(profile: &Profile, id: ThreadId) -> String {
    let labels = Vec::from_iter(profile[id].labels.iter().map(|label| format!("{}={}", label.key, label.value)));
    if labels.is_empty() {
        "goroutines".to_owned()
    } else {
        safe(&format!("goroutines ({})", labels.join(", "))).into_owned()
    }
}

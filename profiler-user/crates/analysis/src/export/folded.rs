//! Folded stacks, as flame graph tools read them: `thread;root;…;leaf value`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::profile::{FrameKind, State, Word};
use crate::query::{Selection, Split, Threads, Time};

pub const SPLIT: Split = Split { threads: Threads::ByName, cpus: false, time: Time::Whole, mixed_units: false };

/// The format has no escapes, so what would end a frame or a line is replaced.
fn field(name: &str) -> String {
    let replace = |c: char| match c {
        ';' => ':',
        _ if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') => '?',
        _ => c,
    };
    name.chars().map(replace).collect()
}

/// Readers take a line that ends in two numbers for a before and an after, so `trace 1` becomes `trace_1`.
fn frame_field(name: &str) -> String {
    let name = field(name);
    match name.trim_end().rsplit_once(char::is_whitespace) {
        Some((start, last)) if last.chars().all(|c| c.is_ascii_digit() || c == '.') => format!("{start}_{last}"),
        _ => name.trim_end().to_owned(),
    }
}

/// By `FunctionId`. Readers would merge namesakes that have the same caller in threads of one name.
fn frame_fields(selection: &Selection) -> Vec<String> {
    let profile = &selection.profile;
    let calls = selection.rows.iter().flat_map(|row| {
        let (comm, functions) = (&profile[row.thread].comm, profile.walk(row.stack).map(|it| profile[it].function));
        functions.clone().skip(1).zip(functions).map(move |(caller, function)| ((comm, caller), function))
    });
    profile.distinct_labels(calls).iter().map(|label| frame_field(label)).collect()
}

pub fn write(selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    let profile = &selection.profile;
    let mut by_thread = BTreeMap::<&str, Vec<_>>::new();
    for row in &selection.rows {
        by_thread.entry(&profile[row.thread].comm).or_default().push(row);
    }
    let names = frame_fields(selection);
    for (comm, rows) in by_thread {
        let mut lines = BTreeMap::<String, u64>::new();
        for row in rows {
            let mut line = String::new();
            for frame in profile.frames(row.stack) {
                line.push(';');
                line.push_str(&names[frame.function.index()]);
                if frame.kind == FrameKind::Kernel {
                    line.push_str("_[k]");
                }
            }
            if row.state != State::Running {
                line.extend([";[", row.state.word(), "]"]);
            }
            let sum = lines.entry(line).or_default();
            *sum = sum.saturating_add(row.amount.value);
        }
        // Readers trim a line, and skip one that starts with `#`.
        let comm = field(comm);
        let guard = if comm.chars().next().is_none_or(|c| c == '#' || c.is_whitespace()) { "_" } else { "" };
        for (line, value) in lines {
            writeln!(out, "{guard}{comm}{line} {value}")?;
        }
    }
    Ok(())
}

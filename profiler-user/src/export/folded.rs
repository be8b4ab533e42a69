//! Folded stacks, as flame graph tools read them: `thread;root;…;leaf value`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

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

pub fn write(selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    let profile = &selection.profile;
    let mut by_thread = BTreeMap::<&str, Vec<_>>::new();
    for row in &selection.rows {
        by_thread.entry(&profile[row.thread].comm).or_default().push(row);
    }
    let mut names = FxHashMap::default();
    for (comm, rows) in by_thread {
        let mut lines = BTreeMap::<String, u64>::new();
        for row in rows {
            let mut line = String::new();
            for frame in profile.frames(row.stack) {
                line.push(';');
                line.push_str(names.entry(frame.function).or_insert_with(|| field(profile.name(frame))));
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

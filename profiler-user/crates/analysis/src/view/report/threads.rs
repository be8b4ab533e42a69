//! The first screen's table of threads, or of commands.

use std::io::{self, Write};

use super::value_heading;
use crate::profile::{State, Word};
use crate::query::Selection;
use crate::query::overview::{ThreadSet, ThreadSets};
use crate::view::table::{Kind::*, Table};
use crate::view::text::{count, percent, time, value};

pub fn write(
    selection: &Selection,
    threads: &ThreadSets,
    limit: usize,
    width: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (rows, total) = (&threads.sets[..threads.sets.len().min(limit)], selection.total().value);
    let several = |number: usize| if number > 0 { count(number as u64) } else { String::new() };
    let mut table = Table::default();
    table.column(if threads.by_command { "COMMAND" } else { "THREAD" }, Text, rows.iter().map(|set| set.name));
    if threads.by_command {
        table.column("PROCESSES", Number, rows.iter().map(|set| several(set.processes)));
        table.optional("MEAN LIFE", Number, rows.iter().map(|set| set.mean_life.map(time).unwrap_or_default()));
    }
    if rows.iter().any(|set| set.threads > if threads.by_command { set.processes } else { 1 }) {
        table.optional("THREADS", Number, rows.iter().map(|set| several(set.threads)));
    }
    if selection.has_waits() {
        table.column("WALL", Number, rows.iter().map(|set| time(set.wall)));
        for state in [State::Running, State::Runnable, State::Blocked] {
            let idle = |set: &ThreadSet| if state == State::Blocked { set.idle } else { 0 };
            let cells = rows.iter().map(|set| percent(set.states[state as usize] - idle(set), set.wall));
            // Idle time is only told apart where blocked time is selected.
            let has_idle = state == State::Blocked && !selection.select.states.has(State::Blocked);
            table.column(
                &if has_idle { "BLOCKED OR IDLE".to_owned() } else { state.word().to_uppercase() },
                Number,
                cells,
            );
        }
        if rows.iter().any(|set| set.idle > 0) {
            table.column("IDLE", Number, rows.iter().map(|set| percent(set.idle, set.wall)));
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

//! `spent report --by KEY`.

use std::io::{self, Write};

use super::{Layout, frame, module_of, name_of, tables, value_heading, wakers};
use crate::profile::{State, Word, file_name};
use crate::query::wakers::{Details, Waking};
use crate::query::{Group, Key, Label, Selection};
use crate::view::table::{Kind, Kind::*, Table, paragraph};
use crate::view::text::{longest, percent, time, value};

const DEFAULT_ROWS: usize = 30;

/// The headings and kinds of the columns that a key fills.
fn columns(key: Key) -> Vec<(String, Kind)> {
    let columns: &[(&str, Kind)] = match key {
        Key::Function => &[("FUNCTION", Subject), ("MODULE", Brief)],
        Key::Line => &[("LINE", Text), ("FUNCTION", Name)],
        Key::Process => &[("PID", Number), ("COMMAND", Text), ("OF FILE", Text), ("HOST", Text)],
        Key::Thread => &[("TID", Number), ("COMM", Text), ("PID", Number), ("HOST", Text)],
        Key::Cpu => &[("CPU", Number)],
        Key::Time => &[("FROM", Number)],
        Key::Waker => &[("WAITER", Text), ("IN", Name), ("WAITED FOR", Text)],
        Key::Wait => &[("STATE", Phrase), ("WHAT", Phrase), ("CALLED FROM", Subject), ("AT", Text)],
        _ => return vec![(key.label().unwrap_or(key.name()).to_uppercase(), Subject)],
    };
    columns.iter().map(|&(heading, kind)| (heading.to_owned(), kind)).collect()
}

/// A label's cells, in the order of [`columns`].
fn cells(selection: &Selection, label: Label) -> Vec<String> {
    let profile = &selection.profile;
    let if_several = |host: &str| if selection.profile.hosts().len() > 1 { host } else { "" }.to_owned();
    match label {
        Label::Function(function) => {
            vec![profile.label(function).into_owned(), module_of(profile, function).to_owned()]
        }
        Label::Line { file, line, function } => {
            let place = file.map_or("(no line)".to_owned(), |file| super::place(file, line));
            vec![place, profile.label(function).into_owned()]
        }
        Label::File(Ok(path)) => vec![path.to_owned()],
        Label::File(Err("")) | Label::Module("") => vec!["[truncated]".to_owned()],
        Label::File(Err(module)) => vec![format!("(no source: {})", file_name(module))],
        Label::Process { host, pid, command, main_file } => {
            vec![pid.to_string(), command.to_owned(), main_file.unwrap_or("").to_owned(), if_several(host)]
        }
        Label::Thread { host, pid, identity, comm } => {
            vec![identity.tid().to_string(), comm.to_owned(), pid.to_string(), if_several(host)]
        }
        Label::Text("") | Label::Lacking(State::Blocked) => vec!["(none)".to_owned()],
        Label::Text(text) | Label::Module(text) => vec![text.to_owned()],
        Label::Cpu(cpu) => vec![cpu.to_string()],
        Label::Time(start) => vec![frame::moment(selection, start)],
        Label::Waker(Waking { is_idle, waiter, from, waker }) => vec![
            format!("{waiter}{}", if is_idle { " (idle)" } else { "" }),
            name_of(profile, from).into_owned(),
            wakers::waited_for(profile, waker, &Details::default()),
        ],
        Label::Wait(activity) => vec![
            activity.state_name().to_owned(),
            activity.name(),
            name_of(profile, activity.from).into_owned(),
            activity.line.map(|(file, line)| super::place(&profile[file], line)).unwrap_or_default(),
        ],
        Label::Lacking(state) => vec![format!("({})", state.word())],
    }
}

/// The busy, idle and stolen time of the CPUs with this number.
pub fn cpu_times(selection: &Selection, number: u32) -> [u64; 3] {
    let cpus = selection.facts.cpus.values().filter(|cpu| cpu.cpu == number);
    cpus.fold([0; 3], |sum, cpu| [0, 1, 2].map(|i| sum[i].saturating_add([cpu.busy_ns, cpu.idle_ns, cpu.steal_ns][i])))
}

fn table(selection: &Selection, keys: &[Key], by_total: bool, rows: &[Group]) -> Table {
    let tells_idle = keys.iter().any(|key| matches!(key, Key::Waker | Key::Wait));
    let (total, unit) = (if tells_idle { selection.busy() } else { selection.total().value }, &selection.unit);
    let percent_of = |row: &Group, value| if row.is_idle() { String::new() } else { percent(value, total) };
    let of_frames = keys.iter().any(|key| key.is_of_frames());
    let mut table = Table::default();
    table.column(
        if of_frames { "SELF" } else { "SHARE" },
        Number,
        rows.iter().map(|row| percent_of(row, row.own.value)),
    );
    if of_frames {
        table.column("TOTAL", Number, rows.iter().map(|row| percent_of(row, row.total)));
    }
    let amount = |row: &Group| value(if by_total { row.total } else { row.own.value }, unit);
    table.column(value_heading(selection), Number, rows.iter().map(amount));
    let tells_state =
        keys.iter().any(|key| matches!(key, Key::State | Key::Reason | Key::Object | Key::Waker | Key::Wait));
    let has_several_states = selection.has_waits() && !selection.is_of_goroutines();
    if has_several_states && !tells_state && !(by_total && of_frames) {
        for state in [State::Running, State::Runnable, State::Blocked] {
            let cell =
                |row: &Group| Some(row.states[state as usize]).filter(|&ns| ns > 0).map(time).unwrap_or_default();
            table.column(&state.word().to_uppercase(), Number, rows.iter().map(cell));
        }
    }
    if !of_frames {
        table.column("LONGEST", Number, rows.iter().map(|row| longest(&row.own)));
    }
    if tells_state {
        table.optional("BEGAN", Number, rows.iter().map(|row| tables::began(selection, &row.own)));
    }

    let mut headings = Vec::new();
    for (position, &key) in keys.iter().enumerate() {
        let cells: Vec<_> = rows.iter().map(|row| cells(selection, row.labels[position])).collect();
        for (index, (heading, kind)) in columns(key).into_iter().enumerate() {
            let has_own_key = index > 0 && keys.iter().any(|&key| columns(key)[0].0 == heading);
            if !has_own_key && !headings.contains(&heading) {
                table.column(&heading, kind, cells.iter().map(|cells| cells.get(index).map_or("", String::as_str)));
                headings.push(heading);
            }
        }
    }
    if keys == [Key::Cpu] {
        for (index, heading) in ["BUSY", "IDLE", "STOLEN"].into_iter().enumerate() {
            let cell = |row: &Group| match row.labels[0] {
                Label::Cpu(cpu) => Some(cpu_times(selection, cpu)).filter(|times| *times != [0; 3]),
                _ => None,
            };
            let cell =
                |row| cell(row).map(|times| percent(times[index], times.into_iter().fold(0, u64::saturating_add)));
            table.column(heading, Number, rows.iter().map(|row| cell(row).unwrap_or_default()));
        }
    }
    if !tells_state {
        table.column("RAN MOST", Name, rows.iter().map(|row| name_of(&selection.profile, row.hottest)));
    }
    table
}

pub fn write(
    selection: &Selection,
    (keys, by_total): (&[Key], bool),
    groups: &[Group],
    layout: &Layout,
    out: &mut dyn Write,
) -> io::Result<()> {
    // Times and CPUs are in their own order, where the first rows are not the weightiest.
    let limit = layout.limit.unwrap_or(if matches!(keys[0], Key::Cpu | Key::Time) { usize::MAX } else { DEFAULT_ROWS });
    let mut rows: Vec<_> = groups.iter().take(limit).cloned().collect();
    if matches!(keys, [Key::Cpu | Key::Time, _, ..]) {
        let parts = groups.chunk_by(|a, b| a.labels[0] == b.labels[0]);
        rows = parts.flat_map(|part| part.iter().take(layout.limit.unwrap_or(3))).cloned().collect();
    }
    frame::title(selection, layout, out)?;
    writeln!(out)?;
    if keys == [Key::Waker] {
        wakers::write(selection, &rows, layout, out)?;
    } else {
        table(selection, keys, by_total, &rows).write(layout.width, out)?;
    }
    frame::more_rows(groups.len(), rows.len(), out)?;
    let has_kernel_frames = !selection.select.no_kernel && !selection.facts.header.no_kernel;
    if selection.has_waits()
        && has_kernel_frames
        && !selection.is_of_goroutines()
        && keys.iter().any(|key| key.is_of_frames())
    {
        let note = "Every wait ends in the kernel's scheduler; --no-kernel charges it to the code that waited.";
        paragraph("", note, layout.screen_width(), out)?;
    }
    writeln!(out)?;
    frame::quality(selection, layout, out)
}

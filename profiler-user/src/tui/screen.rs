//! Draws the screen. It keeps to the terminal's own colours, so it suits any theme.

use std::io::{self, Write};

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Paragraph, Wrap};
use spent_analysis::profile::{Frames, State};
use spent_analysis::query::Quality;
use spent_analysis::view::info::sampling;
use spent_analysis::view::quality;
use spent_analysis::view::report::{SCREEN_WIDTH, cpu_summary};
use spent_analysis::view::table::{Table, paragraph};
use spent_analysis::view::text::{counted, safe, time};

use super::app::App;
use super::lists::{self, Tab};

/// The rows that stay in the terminal afterwards.
const LAST_ROWS: usize = 10;

const KEYS: [(&str, &str); 7] = [
    ("q", "quit"),
    ("?", "help"),
    ("Enter", "open"),
    ("k", "kernel"),
    ("Space", "pause"),
    ("+/-", "span"),
    ("s", "save"),
];

const HELP: [(&str, &str); 12] = [
    ("1 2 3 4, Tab", "functions, waits, processes, parked goroutines"),
    ("↑ ↓ PgUp PgDn", "choose a row; the cursor stays with it as the order changes"),
    ("Home, End", "the first row, whichever it is; the last row"),
    ("Enter", "the callers of a function or a wait; a process alone"),
    ("c", "the callers, or a process's call tree, on and off"),
    ("Esc", "close the callers, or go back to all processes"),
    ("k", "kernel frames on and off; their time stays, with the user function"),
    ("i", "a runtime's own native frames on and off; their time stays, with the program's function"),
    ("Space", "hold the screen still; the capture goes on"),
    ("+ -", "sum up more or fewer seconds, from 1 to 60"),
    ("s", "save the last minute as a recording, for spent report and spent flame"),
    ("q, Ctrl-C", "quit"),
];

/// The heading, and then a line for each row.
fn lines(table: &Table, width: usize) -> Vec<String> {
    let mut text = Vec::new();
    table.write(Some(width), &mut text).expect("a vector takes every write");
    anstream::adapter::strip_str(&String::from_utf8_lossy(&text)).to_string().lines().map(str::to_owned).collect()
}

fn title(app: &App) -> String {
    let mut parts = vec![safe(&app.title).into_owned()];
    if let Some(selection) = &app.selection {
        parts.push(format!("last {}", time(selection.facts.duration())));
        parts.push(sampling(&selection.facts));
    }
    parts.join("   ")
}

fn tabs(app: &App) -> Line<'static> {
    let tabs = app.tabs().iter().copied().zip([" 1 Functions ", " 2 Waits ", " 3 Processes ", " 4 Goroutines "]);
    let mut line =
        Line::from_iter(tabs.map(|(tab, name)| if tab == app.tab { name.bold().reversed() } else { name.into() }));
    let only = app.only.as_ref().filter(|_| app.tab != Tab::Processes);
    let has_runtime_frames = app.selection.as_ref().is_some_and(|selection| selection.profile.has_runtime_frames);
    let hides_interpreter = has_runtime_frames && app.frames == Frames::Usual;
    let marks = [
        app.is_frozen.then(|| "PAUSED".to_owned()),
        only.map(|(pid, command)| format!("only {} ({pid})", safe(command))),
        app.no_kernel.then(|| "no kernel frames".to_owned()),
        hides_interpreter.then(|| "no runtime frames".to_owned()),
    ];
    line.extend(marks.into_iter().flatten().map(|mark| format!("  [{mark}]").bold()));
    line
}

fn why_empty(app: &App) -> &'static str {
    match (&app.selection, app.tab) {
        (_, Tab::Waits | Tab::Goroutines) if !app.has_waits => {
            "Waits are not being recorded. Start spent top with --off-cpu."
        }
        (None, _) => "Taking the first samples…",
        _ if app.latest.is_paused => "The capture is paused. SIGUSR1 resumes it.",
        (_, Tab::Waits) => "Nothing waited.",
        (_, Tab::Goroutines) => "No goroutine was parked.",
        _ if app.has_waits => "Nothing ran. Press 2 for the waits.",
        _ => "Nothing ran. To see what it waits for, start spent top with --off-cpu.",
    }
}

/// It takes at most two lines of this width.
fn quality_line(app: &App, width: usize) -> String {
    let Some(selection) = &app.selection else { return String::new() };
    let quality = Quality::of(selection);
    match app.latest.dropped_windows {
        0 => quality::brief(selection, &quality, width),
        dropped => {
            let summary = quality::summary(selection, &quality);
            format!("{summary}; {} dropped while names were read", counted(dropped, "window"))
        }
    }
}

fn draw_table(frame: &mut Frame, area: Rect, lines: &[String], first: usize, cursor: Option<usize>) {
    let Some((heading, rows)) = lines.split_first() else { return };
    let style = |row| if Some(row) == cursor { Style::new().reversed() } else { Style::new() };
    let rows = rows.iter().enumerate().skip(first).map(|(row, text)| Line::styled(text, style(row)));
    let lines = std::iter::once(Line::from(heading.as_str()).bold()).chain(rows);
    area.rows().zip(lines).for_each(|(area, line)| frame.render_widget(line, area));
}

fn draw_lists(frame: &mut Frame, area: Rect, app: &mut App) {
    let (Some(selection), Some(item)) = (&app.selection, app.listing.items.get(app.cursor)) else {
        return frame.render_widget(why_empty(app), area);
    };
    let (mut list, width) = (area, area.width.into());
    if app.shows_callers {
        let below;
        [list, below] = Layout::vertical([Constraint::Fill(2), Constraint::Fill(3)]).spacing(1).areas(area);
        let callers = lists::callers(selection, item, below.height.saturating_sub(1).into(), width);
        draw_table(frame, below, &lines(&callers, width), 0, None);
    }
    let rows = usize::from(list.height).saturating_sub(1).max(1);
    let last_page = app.listing.items.len().saturating_sub(rows);
    app.page = (app.page.0.min(last_page).clamp((app.cursor + 1).saturating_sub(rows), app.cursor), rows);
    draw_table(frame, list, &lines(&app.listing.table, width), app.page.0, Some(app.cursor));
}

pub fn draw(frame: &mut Frame, app: &mut App) {
    let parts = [Constraint::Length(4), Constraint::Fill(1), Constraint::Length(2), Constraint::Length(1)];
    let [top, middle, above_keys, bottom] = Layout::vertical(parts).areas(frame.area());
    let usage = app.selection.as_ref().filter(|it| it.select.states.has(State::Running)).map(cpu_summary);
    frame.render_widget(Text::from_iter([title(app).bold().into(), usage.unwrap_or_default().into(), tabs(app)]), top);
    if app.shows_help {
        let help = HELP.map(|(keys, effect)| Line::from_iter([format!("{keys:<15}").bold(), effect.into()]));
        frame.render_widget(Text::from_iter(help), middle);
    } else {
        draw_lists(frame, middle, app);
    }
    let keys = KEYS.into_iter().flat_map(|(key, effect)| [key.bold(), Span::from(format!(" {effect}   "))]);
    let status = app
        .notice
        .as_ref()
        .map_or_else(|| quality_line(app, above_keys.width.into()).dim(), |notice| safe(notice).into_owned().bold());
    frame.render_widget(Paragraph::new(status).wrap(Wrap { trim: true }), above_keys);
    frame.render_widget(Line::from_iter(keys), bottom);
}

/// What stays in the terminal once the screen is gone.
pub fn write_last(app: &App, out: &mut dyn Write) -> io::Result<()> {
    if app.selection.is_some() {
        let width = ratatui::crossterm::terminal::size().map_or(SCREEN_WIDTH, |(columns, _)| columns.into());
        writeln!(out, "{}", title(app))?;
        lines(&app.listing.table, width).iter().take(1 + LAST_ROWS).try_for_each(|line| writeln!(out, "{line}"))?;
        paragraph("Quality: ", &quality_line(app, width.saturating_sub(9).max(20)), width, out)?;
    }
    app.saved.iter().try_for_each(|path| writeln!(out, "Saved; open it with: spent report {}", path.display()))
}

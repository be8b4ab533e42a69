//! The tables of functions, waits and calls, which `report` and `top` share.

use unicode_width::UnicodeWidthStr;

use super::{module_of, name_of, place, value_heading};
use crate::profile::{Reason, State, Word, file_name};
use crate::query::Selection;
use crate::query::overview::HotFunction;
use crate::query::tree::{Node, Shape};
use crate::query::waits::{Activity, WallRow};
use crate::view::table::Kind::{self, *};
use crate::view::table::Table;
use crate::view::text::{fit_name, percent, safe, time, value};

/// Which command shows a table. A report keeps to 100 columns, so it shortens more than `top`, which has them all.
#[derive(Clone, Copy, PartialEq)]
pub enum ShownIn {
    Report,
    Top,
}

impl ShownIn {
    fn module_column(self) -> Kind {
        match self {
            Self::Report => Brief,
            Self::Top => Text,
        }
    }

    fn short_path(self, path: &str) -> String {
        let is_long = |limit| path.starts_with('/') && path.len() > limit;
        match self {
            Self::Report if is_long(16) && path.rfind('/') > Some(1) => format!("…/{}", file_name(path)),
            Self::Top if is_long(30) => file_name(path).to_owned(),
            _ => path.to_owned(),
        }
    }
}

pub fn functions(selection: &Selection, rows: &[HotFunction], shown_in: ShownIn) -> Table {
    let (profile, total) = (&selection.profile, selection.total_in(State::Running).value);
    let line = |hot: &HotFunction| hot.line.map(|(file, line)| place(&profile[file], line)).unwrap_or_default();
    let (own, heading) = if selection.has_waits() { ("OF CPU", "RUNNING IN") } else { ("SELF", "FUNCTION") };
    let mut table = Table::default();
    table
        .column(own, Number, rows.iter().map(|hot| percent(hot.own, total)))
        .column("TOTAL", Number, rows.iter().map(|hot| percent(hot.total, total)))
        .column(value_heading(selection), Number, rows.iter().map(|hot| value(hot.own, &selection.unit)))
        .column(heading, Subject, rows.iter().map(|hot| profile.label(hot.function)))
        .column("MODULE", shown_in.module_column(), rows.iter().map(|hot| module_of(profile, hot.function)))
        .column("HOTTEST LINE", Text, rows.iter().map(line))
        .column("MOSTLY FROM", Name, rows.iter().map(|hot| name_of(profile, hot.from)));
    table
}

/// What the threads of a row were doing: `on a CPU`, `epoll_wait`, `fsync: disk flush`.
pub fn activity_name(activity: &Activity) -> String {
    let reason = match (activity.reason, activity.syscall) {
        (Some(Reason::Disk), "fsync" | "fdatasync" | "sync" | "syncfs" | "msync" | "sync_file_range") => "disk flush",
        (Some(Reason::PageFault), _) => "page fault",
        (Some(Reason::Other), "") => "in the kernel",
        (None | Some(Reason::Other), _) => "",
        (Some(reason), syscall) if syscall.contains(reason.word()) => "",
        (Some(reason), _) => reason.word(),
    };
    match (activity.for_work, activity.state) {
        (Some(label), _) => label.to_owned(),
        (_, State::Running) => "on a CPU".to_owned(),
        (_, State::Runnable) if activity.is_throttled => "throttled by CPU quota".to_owned(),
        (_, State::Runnable) => "waiting for a CPU".to_owned(),
        _ if reason.is_empty() || activity.syscall.is_empty() => format!("{}{reason}", activity.syscall),
        _ => format!("{}: {reason}", activity.syscall),
    }
}

pub fn state_name(activity: &Activity) -> &'static str {
    if activity.for_work.is_some() { "idle" } else { activity.state.word() }
}

pub fn wall_time(selection: &Selection, rows: &[&WallRow], shown_in: ShownIn) -> Table {
    let total = selection.total().value;
    let rows = || rows.iter().copied();
    let objects = |row: &WallRow| match row.objects[..] {
        [] => String::new(),
        [only] => shown_in.short_path(only),
        [heaviest, ..] => format!("{} +{}", shown_in.short_path(heaviest), row.objects.len() - 1),
    };
    let longest = |row: &WallRow| if row.amount.longest > 0 { time(row.amount.longest) } else { String::new() };
    let line =
        |row: &WallRow| row.activity.line.map(|(file, line)| place(&selection.profile[file], line)).unwrap_or_default();
    let from_column = if shown_in == ShownIn::Top { Subject } else { Name };
    let mut table = Table::default();
    table
        .column("WALL", Number, rows().map(|row| percent(row.amount.value, total)))
        .column("TIME", Number, rows().map(|row| time(row.amount.value)))
        .column("STATE", Text, rows().map(|row| state_name(&row.activity)))
        .column("WHAT", Text, rows().map(|row| activity_name(&row.activity)))
        .column("ON", Text, rows().map(objects))
        .column("LONGEST", Number, rows().map(longest))
        .column("FROM", from_column, rows().map(|row| name_of(&selection.profile, row.activity.from)))
        .column("LINE", Text, rows().map(line));
    table
}

/// What precedes each node's name. Only a fork indents, so that deep stacks stay on the screen.
fn branches(nodes: &[Node]) -> Vec<String> {
    let roots: Vec<usize> = (0..nodes.len()).filter(|&node| nodes[node].parent.is_none()).collect();
    let mut below: Vec<String> = Vec::new();
    let mut branches = Vec::new();
    for (position, node) in nodes.iter().enumerate() {
        let (above, siblings) = node.parent.map_or(("", &roots), |parent| (&below[parent], &nodes[parent].children));
        let (own, under) = match siblings[..] {
            [_] if node.depth != 1 => ("", ""),
            [.., last] if last == position => ("└ ", "  "),
            _ => ("├ ", "│ "),
        };
        branches.push(format!("{above}{own}"));
        below.push(format!("{above}{under}"));
    }
    branches
}

/// Shares are of `total`. With no `width`, names stay whole.
pub fn tree(
    selection: &Selection,
    (shape, nodes): (&Shape, &[Node]),
    total: u64,
    width: Option<usize>,
    shown_in: ShownIn,
) -> Table {
    let profile = &selection.profile;
    let heading = match shape {
        Shape::Whole => "CALL TREE",
        Shape::Callees(_) => "FUNCTION AND ITS CALLEES",
        Shape::Callers(_) => "FUNCTION AND ITS CALLERS",
    };
    // The width of the other columns at their widest. `top` has no SELF.
    let (has_self, other_columns) = if shown_in == ShownIn::Report { (true, 44) } else { (false, 36) };
    let room = width.map_or(usize::MAX, |width| width.saturating_sub(other_columns));
    let names = nodes.iter().zip(branches(nodes)).map(|(node, branch)| {
        let name = safe(&profile.label(node.function)).into_owned();
        format!("{branch}{}", fit_name(&name, room.saturating_sub(branch.width()).max(16)))
    });
    let own = |node: &Node| if has_self && node.own > 0 { percent(node.own, total) } else { String::new() };
    let mut table = Table::default();
    table
        .column("TOTAL", Number, nodes.iter().map(|node| percent(node.total, total)))
        .column("SELF", Number, nodes.iter().map(own))
        .column(value_heading(selection), Number, nodes.iter().map(|node| value(node.total, &selection.unit)))
        .column(heading, Subject, names)
        .column("MODULE", shown_in.module_column(), nodes.iter().map(|node| module_of(profile, node.function)));
    table
}

//! The tables of functions, waits and calls, which `report` and `top` share.

use unicode_width::UnicodeWidthStr;

use super::{frame, module_of, name_of, place, value_heading};
use crate::profile::{OWN_HOOKS, State, file_name};
use crate::query::executor::{Culprit, Stall};
use crate::query::overview::HotFunction;
use crate::query::tree::{Node, Shape};
use crate::query::waits::WallRow;
use crate::query::{Amount, Selection};
use crate::view::table::Kind::*;
use crate::view::table::Table;
use crate::view::text::{count, fit_name, longest, percent, safe, share, time, value};

pub fn short_path(path: &str) -> String {
    let is_long = path.starts_with('/') && path.len() > 16 && path.rfind('/') > Some(1);
    if is_long { format!("…/{}", file_name(path)) } else { path.to_owned() }
}

pub fn functions(selection: &Selection, rows: &[HotFunction]) -> Table {
    let (profile, total) = (&selection.profile, selection.total_in(State::Running).value);
    let line = |hot: &HotFunction| hot.line.map(|(file, line)| place(&profile[file], line)).unwrap_or_default();
    let (own, heading) = if selection.has_waits() { ("OF CPU", "RUNNING IN") } else { ("SELF", "FUNCTION") };
    // A script is its own module, and the line names it.
    let module = |hot: &HotFunction| match hot.line {
        Some(_) if profile[hot.function].kind.is_script() => "",
        _ => module_of(profile, hot.function),
    };
    let mut table = Table::default();
    table
        .column(own, Number, rows.iter().map(|hot| percent(hot.own, total)))
        .column("TOTAL", Number, rows.iter().map(|hot| percent(hot.total, total)))
        .optional(value_heading(selection), Number, rows.iter().map(|hot| value(hot.own, &selection.unit)))
        .column(heading, Subject, rows.iter().map(|hot| profile.label(hot.function)))
        .optional("MODULE", Brief, rows.iter().map(module))
        .optional("HOTTEST LINE", Text, rows.iter().map(line))
        .optional(
            "MOSTLY FROM",
            Name,
            rows.iter().map(|hot| name_of(profile, hot.from.filter(|_| profile[hot.function].name != OWN_HOOKS))),
        );
    table
}

/// When the longest wait began, if that one wait is much of the amount and of the recording.
pub fn began(selection: &Selection, amount: &Amount) -> String {
    let is_one_long_wait = amount.longest > amount.value / 3 && amount.longest >= selection.facts.duration() / 20;
    let at = amount.longest_began / 1_000_000 * 1_000_000;
    if is_one_long_wait { frame::moment(selection, at) } else { String::new() }
}

/// Shares leave idle time out, so an idle row has none.
pub fn wall_time(selection: &Selection, rows: &[&WallRow]) -> Table {
    let (busy, rows) = (selection.busy(), || rows.iter().copied());
    let unless_idle = |row: &WallRow, text: String| if row.activity.is_idle() { String::new() } else { text };
    let objects = |row: &WallRow| match row.objects[..] {
        [] => String::new(),
        [only] => short_path(only),
        [heaviest, ..] => format!("{} +{}", short_path(heaviest), row.objects.len() - 1),
    };
    let line =
        |row: &WallRow| row.activity.line.map(|(file, line)| place(&selection.profile[file], line)).unwrap_or_default();
    let at_once = |row: &WallRow| match share(row.amount.value, selection.facts.duration()) {
        _ if !selection.is_of_goroutines() => String::new(),
        mean @ ..99.5 => format!("{mean:.1}"),
        mean => count(mean.round() as u64),
    };
    let mut table = Table::default();
    table
        .column("SHARE", Number, rows().map(|row| unless_idle(row, percent(row.amount.value, busy))))
        .column("TIME", Number, rows().map(|row| time(row.amount.value)))
        .column("AT ONCE", Number, rows().map(at_once))
        .column("STATE", Phrase, rows().map(|row| row.activity.state_name()))
        .column("WHAT", Phrase, rows().map(|row| row.activity.name()))
        .column("FROM", Subject, rows().map(|row| name_of(&selection.profile, row.activity.from)))
        .optional("LINE", Text, rows().map(line))
        .optional("ON", Text, rows().map(objects))
        .optional("LONGEST", Number, rows().map(|row| longest(&row.amount)))
        .optional("BEGAN", Number, rows().map(|row| unless_idle(row, began(selection, &row.amount))));
    table
}

pub fn stalls(stalls: &[(Culprit, Stall)]) -> Table {
    let (culprits, stalls) = (|| stalls.iter().map(|it| &it.0), || stalls.iter().map(|it| &it.1));
    let how =
        |culprit: &Culprit| culprit.call.as_ref().map_or("a long run".to_owned(), |call| format!("blocking {call}"));
    let mut table = Table::default();
    table
        .column("TIME", Number, stalls().map(|stall| time(stall.ns)))
        .column("LONGEST", Number, stalls().map(|stall| time(stall.longest)))
        .column("HELD A WORKER BY", Phrase, culprits().map(how))
        .column(
            "ASYNC FUNCTION",
            Subject,
            culprits().map(|it| it.function.as_deref().unwrap_or("(inlined: build with debug = 1)")),
        )
        .optional(
            "LINE",
            Text,
            stalls().map(|stall| stall.line().map(|(file, line)| place(file, line)).unwrap_or_default()),
        );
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
pub fn tree(selection: &Selection, (shape, nodes): (&Shape, &[Node]), total: u64, width: Option<usize>) -> Table {
    let profile = &selection.profile;
    let heading = match shape {
        Shape::Whole => "CALL TREE",
        Shape::Callees(_) => "FUNCTION AND ITS CALLEES",
        Shape::Callers(_) => "FUNCTION AND ITS CALLERS",
    };
    // Less the width of the other columns at their widest.
    let room = width.map_or(usize::MAX, |width| width.saturating_sub(44));
    let names = nodes.iter().zip(branches(nodes)).map(|(node, branch)| {
        let name = safe(&profile.label(node.function)).into_owned();
        format!("{branch}{}", fit_name(&name, room.saturating_sub(branch.width()).max(16)))
    });
    let own = |node: &Node| if node.own > 0 { percent(node.own, total) } else { String::new() };
    let mut table = Table::default();
    table
        .column("TOTAL", Number, nodes.iter().map(|node| percent(node.total, total)))
        .column("SELF", Number, nodes.iter().map(own))
        .column(
            if selection.has_waits() { "WALL TIME" } else { value_heading(selection) },
            Number,
            nodes.iter().map(|node| value(node.total, &selection.unit)),
        )
        .column(heading, Subject, names)
        .column("MODULE", Brief, nodes.iter().map(|node| module_of(profile, node.function)));
    table
}

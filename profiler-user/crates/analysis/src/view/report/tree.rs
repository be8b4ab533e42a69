//! `spent report --tree`, `--callers` and `--callees`.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::{Layout, frame, module_of, value_heading};
use crate::query::Selection;
use crate::query::tree::{Node, Shape};
use crate::view::table::{Kind::*, Table, paragraph};
use crate::view::text::{fit_name, percent, safe, value};

/// The columns beside the tree, when they are at their widest.
const OTHER_COLUMNS: usize = 6 + 2 + 6 + 2 + 8 + 2 + 2 + 16;

/// What precedes each node's name. Only a fork indents, so that deep stacks stay on the screen.
pub fn branches(nodes: &[Node]) -> Vec<String> {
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

pub fn write(
    selection: &Selection,
    shape: &Shape,
    nodes: &[Node],
    layout: &Layout,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (profile, total) = (&selection.profile, selection.total().value);
    let (heading, legend) = match shape {
        Shape::Whole => ("CALL TREE", "Each function calls the one below it, or the branches that start there."),
        Shape::Callees(_) => {
            ("FUNCTION AND ITS CALLEES", "Each function calls the one below it, or the branches that start there.")
        }
        Shape::Callers(_) => (
            "FUNCTION AND ITS CALLERS",
            "Each function is called by the one below it, or by the branches that start there.",
        ),
    };
    let room = layout.width.map_or(usize::MAX, |width| width.saturating_sub(OTHER_COLUMNS));
    let names = nodes.iter().zip(branches(nodes)).map(|(node, branch)| {
        let name = safe(&profile.label(node.function)).into_owned();
        format!("{branch}{}", fit_name(&name, room.saturating_sub(branch.width()).max(16)))
    });
    let own = |node: &Node| if node.own > 0 { percent(node.own, total) } else { String::new() };
    frame::title(selection, layout, out)?;
    writeln!(out)?;
    Table::default()
        .column("TOTAL", Number, nodes.iter().map(|node| percent(node.total, total)))
        .column("SELF", Number, nodes.iter().map(own))
        .column(value_heading(selection), Number, nodes.iter().map(|node| value(node.total, &selection.unit)))
        .column(heading, Subject, names)
        .column("MODULE", Brief, nodes.iter().map(|node| module_of(profile, node.function)))
        .write(layout.width, out)?;
    writeln!(out)?;
    let pruned = if layout.limit == Some(usize::MAX) { "" } else { " --limit 0 shows the small and distant ones too." };
    paragraph("", &format!("{legend}{pruned}"), layout.screen_width(), out)?;
    frame::quality(selection, layout, out)
}

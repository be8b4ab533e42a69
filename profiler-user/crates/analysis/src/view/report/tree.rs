//! `spent report --tree`, `--callers` and `--callees`.

use std::io::{self, Write};

use super::{Layout, frame, tables};
use crate::query::tree::{Node, Shape};
use crate::query::{Selection, States};
use crate::view::table::paragraph;

pub fn write(
    selection: &Selection,
    shape: &Shape,
    nodes: &[Node],
    layout: &Layout,
    out: &mut dyn Write,
) -> io::Result<()> {
    let legend = match shape {
        Shape::Whole | Shape::Callees(_) => "Each function calls the one below it, or the branches that start there.",
        Shape::Callers(_) => "Each function is called by the one below it, or by the branches that start there.",
    };
    frame::title(selection, layout, out)?;
    writeln!(out)?;
    let table = tables::tree(selection, (shape, nodes), selection.total().value, layout.width);
    table.write(layout.width, out)?;
    writeln!(out)?;
    let pruned = if layout.limit == Some(usize::MAX) { "" } else { " --limit 0 shows the small and distant ones too." };
    let with_waits = selection.has_waits() && selection.select.states == States::All;
    let wall = if with_waits { " Times are wall time, with waits; --state running leaves those out." } else { "" };
    paragraph("", &format!("{legend}{wall}{pruned}"), layout.screen_width(), out)?;
    frame::quality(selection, layout, out)
}

//! The page of a comparison.

use rustc_hash::FxHashMap;

use super::data::{Cause, Data, Function, Kind, Noise};
use super::import::{Importer, Naming, Tables};
use crate::profile::{Frame, FrameKind, FunctionId, State, file_name};
use crate::query::Row;
use crate::query::diff::{Change, Comparison, FunctionChange, LineMatch, Name, Side};
use crate::query::waits::activities;

/// A function that both sides have is one entry, whatever it and its module are called on each.
fn function(change: &FunctionChange) -> Function {
    let kind = match &change.name {
        Name { is_wait: true, .. } => Kind::Wait,
        Name { in_kernel: true, .. } => Kind::Kernel,
        _ => Kind::User,
    };
    Function::new(&change.label(), file_name(&change.module), kind, change.name.module_class)
}

struct AsInAfter<'a> {
    side: &'a Side,
    changes: &'a FxHashMap<&'a Name, &'a FunctionChange>,
    /// Only for BEFORE.
    renaming: Option<(&'a LineMatch<'a>, &'a FxHashMap<String, String>)>,
}

impl Naming for AsInAfter<'_> {
    fn function(&self, id: FunctionId) -> Function {
        function(self.changes[&self.side.names[id.index()]])
    }

    fn place(&self, frame: &Frame) -> (&str, u32) {
        let moved = self.renaming.and_then(|(lines, _)| lines.place(frame));
        moved.unwrap_or((self.side.selection.profile.file(frame).unwrap_or(""), frame.line))
    }

    fn command<'a>(&'a self, command: &'a str) -> &'a str {
        self.renaming.and_then(|(_, commands)| commands.get(command)).map_or(command, String::as_str)
    }

    fn source_text(&mut self, _: &Frame) -> Option<String> {
        None
    }
}

/// As in the table, a wait takes the place of the kernel's frames.
fn without_waiting_frames(side: &Side, mut row: Row) -> Row {
    let profile = &side.selection.profile;
    while let Some((callers, leaf)) = profile.split_leaf(row.stack)
        && row.state != State::Running
        && profile[leaf].kind == FrameKind::Kernel
    {
        row.stack = callers;
    }
    row
}

/// The spread between runs, as a share of both sides' time. It holds for any part of a function's time.
fn relative_spread(change: &Change) -> f64 {
    change.spread / (change.before * change.common + change.after).max(1.0)
}

impl Data {
    /// It leaves idle time out. The caller supplies the title, the facts and the notes.
    pub fn of_comparison(comparison: &Comparison) -> Self {
        let (mut tables, lines) = (Tables::new(comparison.unit()), LineMatch::of(&comparison.sides));
        let changes = FxHashMap::from_iter(comparison.functions.iter().map(|change| (&change.name, change)));
        let (mut variance, mut causes) = (Vec::new(), FxHashMap::default());
        for (channel, side) in (0..).zip(&comparison.sides) {
            let renaming = (channel == 0).then_some((&lines, &comparison.commands));
            let (mut naming, activity_of) =
                (AsInAfter { side, changes: &changes, renaming }, activities(&side.selection));
            let mut importer = Importer::new(&mut tables, &side.selection, &mut naming);
            let mut rows = FxHashMap::default();
            for row in side.selection.rows.iter().filter(|row| !side.selection.is_idle(row)) {
                let index = *rows.entry((row.stack, row.thread, row.cause)).or_insert_with(|| {
                    let cause = (row.state != State::Running).then(|| {
                        *causes.entry(side.wait_name(&activity_of(row))).or_insert_with_key(|name| {
                            let site = importer.tables.label(&name.text, "", Kind::Wait);
                            importer.tables.add_cause(Cause { site, ..Cause::default() })
                        })
                    });
                    variance.push(0.0);
                    importer.row(&without_waiting_frames(side, *row), cause.unwrap_or(0), channel, 0) as usize
                });
                let estimate = side.estimate(row);
                importer.tables.data.rows.weight[index] += estimate.weight.round() as u64;
                variance[index] += estimate.variance;
            }
        }
        let index_of = |change: &FunctionChange| tables.index_of(&function(change));
        let spreads = comparison.functions.iter().filter(|it| it.own.spread + it.total.spread > 0.0);
        let noise = Noise {
            bound: comparison.test.bound,
            quantum: comparison.test.quantum,
            capacity: comparison.test.capacity,
            common: comparison.common,
            variance,
            spreads: spreads
                .filter_map(|it| Some((index_of(it)?, [&it.own, &it.total].map(relative_spread))))
                .collect(),
            total_spread: relative_spread(&comparison.total),
            commands: tables.data.threads.iter().map(|it| tables.data.sites.func[it.command as usize]).collect(),
            edited: lines.edited().filter_map(|name| index_of(changes.get(name)?)).collect(),
        };
        Self { channels: &["before", "after"], noise: Some(noise), ..tables.finish() }
    }
}

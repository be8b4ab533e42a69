//! The page of one profile.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::data::{Cause, Data, Function, Kind};
use super::import::{Importer, Naming, Tables};
use super::{Timeline, labels, timeline};
use crate::profile::{CauseId, Frame, FrameKind, Frames, FunctionId, OWN_HOOKS, Pid, Profile, StackId, State};
use crate::query::waits::{Activity, activities, wall_rows};
use crate::query::wakers::{Details, Waker, wakers};
use crate::query::{Quality, Row, Selection, overview};
use crate::view::heading::{only, title};
use crate::view::quality;
use crate::view::report::cause;
use crate::view::report::tables::short_path;
use crate::view::report::wakers::waited_for;
use crate::view::text::safe;

const CHANNELS: [&str; 6] = ["running", "runnable", "blocked", "idle", "parked", "resting"];

/// An index into [`CHANNELS`].
fn channel(selection: &Selection, row: &Row) -> u8 {
    match (row.state, selection.is_idle(row)) {
        (State::Parked, is_idle) => 4 + u8::from(is_idle),
        (_, true) => 3,
        (state, false) => state as u8,
    }
}

/// Gives the text of a frame's line, where the page should have it.
pub type SourceText<'a> = &'a mut dyn FnMut(&Frame) -> Option<String>;

struct AsRecorded<'a> {
    profile: &'a Profile,
    source: SourceText<'a>,
}

impl Naming for AsRecorded<'_> {
    fn function(&self, id: FunctionId) -> Function {
        let (profile, module) = (self.profile, self.profile[id].module);
        let kind = if profile[id].kind == FrameKind::Kernel { Kind::Kernel } else { Kind::User };
        let module_name = if profile[id].name == OWN_HOOKS { "" } else { profile.module_name(module) };
        Function::new(&profile.label(id), module_name, kind, module.index())
    }

    fn place(&self, frame: &Frame) -> (&str, u32) {
        (self.profile.file(frame).unwrap_or(""), frame.line)
    }

    fn command<'a>(&'a self, command: &'a str) -> &'a str {
        command
    }

    fn source_text(&mut self, frame: &Frame) -> Option<String> {
        (self.source)(frame)
    }
}

/// Each stack's place in a depth-first walk of the call tree.
fn preorder(profile: &Profile) -> Vec<u32> {
    let count = profile.stack_count();
    let parent = |stack: usize| profile.split_leaf(StackId(stack as u32)).map_or(0, |(parent, _)| parent.index());
    let (mut sizes, mut ranks) = (vec![1; count], vec![0; count]);
    for stack in (1..count).rev() {
        sizes[parent(stack)] += sizes[stack];
    }
    let mut next_child = vec![1; count];
    for stack in 1..count {
        ranks[stack] = ranks[parent(stack)] + next_child[parent(stack)];
        next_child[parent(stack)] += sizes[stack];
    }
    ranks
}

/// Returns the page's row for each of the selection's. Waits and wakers are named and grouped as `report` has them.
fn add_rows(importer: &mut Importer) -> Vec<u32> {
    let (selection, profile) = (importer.selection, &importer.selection.profile);
    let (activity_of, waker_of) = (activities(selection), wakers(selection));
    let (mut rows, mut causes) = (FxHashMap::default(), FxHashMap::default());
    let wall_rows = wall_rows(selection).into_iter().filter(|row| row.objects.len() == 1);
    let own_rows = FxHashSet::from_iter(wall_rows.map(|row| (row.activity, row.objects[0])));
    let mut all_wakers = IndexMap::<Option<Waker>, BTreeSet<Pid>>::new();
    let mut add_cause = |importer: &mut Importer, id: CauseId, activity: Activity| {
        let cause = &profile[id];
        let waker_thread = cause.waker.and_then(|waker| waker.thread);
        let waker = (cause.state == State::Blocked).then(|| {
            let entry = all_wakers.entry(waker_of(cause));
            let index = entry.index() as u32 + 1;
            entry.or_default().extend(waker_thread.map(|thread| profile.process_of(thread).pid));
            index
        });
        let object = own_rows.contains(&(activity, cause.object.as_str())).then(|| short_path(&cause.object));
        let name = activity.full_name(object.as_deref(), activity.from.map(|from| profile.label(from)).as_deref());
        let behind = (!cause.behind.is_empty()).then(|| format!("behind {}", cause.behind));
        let cause = Cause {
            site: importer.tables.label(&name, "", Kind::Wait),
            object: safe(behind.as_ref().unwrap_or(&cause.object)).into_owned(),
            waker: waker.unwrap_or(0),
            waker_thread: waker_thread.map(|thread| labels::thread(profile, thread)).unwrap_or_default(),
            waker_stack: cause.waker.map_or(0, |waker| importer.stack(waker.stack)),
        };
        importer.tables.add_cause(cause)
    };
    let (ranks, mut indexes) = (preorder(profile), vec![0; selection.rows.len()]);
    let mut in_order = Vec::from_iter(selection.rows.iter().zip(&mut indexes));
    // The page goes through the rows once for each level of the graph, which is fastest in the graph's order.
    in_order.sort_by_cached_key(|(row, _)| (ranks[row.stack.index()], row.cause.index()));
    for (row, place) in in_order {
        let index = *rows.entry((row.stack, row.thread, row.cause)).or_insert_with(|| {
            let activity = (row.state != State::Running).then(|| activity_of(row));
            let cause =
                activity.map(|it| *causes.entry((row.cause, it)).or_insert_with(|| add_cause(importer, row.cause, it)));
            importer.row(row, cause.unwrap_or(0), channel(selection, row), 0)
        });
        importer.tables.data.rows.weight[index as usize] += row.amount.value;
        *place = index;
    }
    importer.tables.data.wakers.extend(all_wakers.into_iter().map(|(waker, waker_pids)| {
        safe(&waited_for(profile, waker, &Details { waker_pids, ..Details::default() })).into_owned()
    }));
    indexes
}

impl Data {
    /// The page opens on `selection`, and holds `drawn`: the timeline's events, or else the same with all frames.
    /// `source` is given the frames of that. Both are split as [`super::SPLIT`] says, unless they are events.
    pub fn of(selection: &Selection, drawn: &Selection, timeline: Option<&Timeline>, source: SourceText) -> Self {
        let (mut tables, mut naming) = (Tables::new(&drawn.unit), AsRecorded { profile: &drawn.profile, source });
        let has_runtime_frames = selection.profile.has_runtime_frames || drawn.profile.has_runtime_frames;
        let mut importer = Importer::new(&mut tables, drawn, &mut naming);
        importer.has_runtime_frames = has_runtime_frames;
        let rows = add_rows(&mut importer);
        let mut time = timeline::time(selection, timeline, &rows, &mut importer);
        if let Some(parked) = &selection.parked {
            let mut naming = AsRecorded { profile: &parked.profile, source: &mut |_| None };
            time.cells.add_slices(parked, &add_rows(&mut Importer::new(&mut tables, parked, &mut naming)));
        }

        let quality = Quality::of(selection);
        let summary = format!("Quality: {}", quality::summary(selection, &quality));
        let notes = quality::unfinished(selection).into_iter().chain(selection.notes.clone()).chain([summary]);
        let margin = selection.parked.as_ref().map(|parked| quality::of_goroutines(parked));
        let notes = notes
            .chain(margin)
            .chain(quality::notable_faults(selection, &quality))
            .chain(timeline::note(selection, timeline));
        let wall_rows = wall_rows(selection);
        let lead = || cause::sentence(selection, &quality, &wall_rows, &overview::hot_functions(selection));
        let frames = match selection.select.frames {
            Frames::All => "all",
            Frames::App | Frames::Usual => "app",
            Frames::Native => "native",
        };
        Self {
            title: title(selection),
            facts: labels::facts(selection, only(drawn), &quality),
            notes: notes.collect(),
            lead: cause::has_sentence(selection).then(lead).unwrap_or_default(),
            opens_on_goroutines: selection.is_of_goroutines()
                || cause::leading_goroutines(selection, &wall_rows).is_some(),
            frames: has_runtime_frames.then_some(frames),
            channels: &CHANNELS,
            time: Some(time),
            ..tables.finish()
        }
    }
}

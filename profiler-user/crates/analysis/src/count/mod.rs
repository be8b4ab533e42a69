//! The recordings of `spent count`: this file adds them up by function, and the others show or export that.
//!
//! An absent count is unknown, which is not 0.

pub mod html;
pub mod lcov;
mod listing;
pub mod report;
pub mod terminal;
mod text;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;
pub use listing::Annotation;
use rustc_hash::{FxHashMap, FxHashSet};
use spent_recording::{self as recording, FunctionCounts, Totals};

use crate::profile::{FileOffset, Frame, FunctionId, Import, ModuleId, Profile, Recordings};
use crate::query::lines::{Place, Routine, is_standard_library};
use crate::query::{Select, Selection, Split, describe};

pub type Count = Option<u64>;

pub struct Counts {
    /// The names and the facts; it has no rows.
    pub selection: Selection,
    /// The busiest first.
    pub functions: Vec<Function>,
}

/// A function of the source, with every copy that the compiler made of it.
pub struct Function {
    pub id: FunctionId,
    pub place: Option<Place>,
    pub routines: Vec<Routine>,
    pub calls: Count,
    pub blocks: BTreeMap<(ModuleId, FileOffset), Block>,
    pub lines: BTreeMap<Place, Count>,
}

pub struct Block {
    pub bytes: u32,
    pub place: Option<Place>,
    pub count: Count,
}

/// What a recording of time has for a function's own code, with all that is inlined in it.
#[derive(Clone, Copy, Default)]
pub struct Time {
    pub own: u64,
    pub total: u64,
}

pub fn add(sum: &mut Count, more: Count) {
    *sum = sum.zip(more).map(|(sum, more)| sum.saturating_add(more));
}

/// The final counts, or else what was last flushed of each function.
fn latest_rows(totals: &[Totals]) -> Vec<&FunctionCounts> {
    let final_rows: Vec<_> = totals.iter().flat_map(|totals| &totals.counts).collect();
    if !final_rows.is_empty() {
        return final_rows;
    }
    let (mut rows, mut newer) = (Vec::new(), FxHashSet::default());
    for flush in totals.iter().rev() {
        rows.extend(flush.counts_so_far.iter().filter(|row| !newer.contains(&row.frame)));
        newer.extend(flush.counts_so_far.iter().map(|row| row.frame));
    }
    rows
}

impl Counts {
    pub fn of(recordings: &Recordings) -> Result<Self> {
        if let Some(timed) = recordings.sources().iter().find(|source| source.header.metric.is_some()) {
            bail!("{} holds samples and no execution counts; make those with `spent count`", timed.label);
        }
        let mut selection = describe(recordings, &Select::default(), Split::default())?;
        let mut functions = IndexMap::new();
        for source in recordings.sources() {
            let (_, definitions) = recordings.open(source)?;
            let mut import =
                Import::new(&mut selection.profile, &definitions, &source.header.host, Default::default(), &|_| 0);
            let frames = (0..definitions.frames.len() as u32).map(recording::FrameId);
            let outermost: Vec<Frame> = frames.map(|frame| import.outermost_frame(frame)).collect();

            let rows = latest_rows(&definitions.totals);
            ensure!(!rows.is_empty(), "{} was cut short before any counts were written", source.label);
            if !definitions.is_finished() {
                let note = format!("{} was cut short, and has the counts up to its last flush", source.label);
                selection.facts.warnings.insert(note);
            }

            let place_of = |frame: &Frame| frame.file.filter(|_| frame.line > 0).map(|file| (file, frame.line));
            for row in rows {
                let entry = &outermost[row.frame as usize];
                let function = functions.entry((entry.function, entry.file)).or_insert_with(|| Function {
                    id: entry.function,
                    place: place_of(entry),
                    routines: Vec::new(),
                    calls: Some(0),
                    blocks: BTreeMap::new(),
                    lines: BTreeMap::new(),
                });
                let routine = Routine { function: entry.function, module: entry.module, start: Some(entry.offset) };
                function.routines.extend(Some(routine).filter(|routine| !function.routines.contains(routine)));
                add(&mut function.calls, row.calls);
                for block in &row.blocks {
                    let frame = &outermost[block.frame as usize];
                    let new = Block { bytes: block.bytes, place: place_of(frame), count: Some(0) };
                    add(&mut function.blocks.entry((frame.module, frame.offset)).or_insert(new).count, block.count);
                }
                for line in &row.lines {
                    let place = (selection.profile.add_file(&line.file), line.line);
                    add(function.lines.entry(place).or_insert(Some(0)), line.count);
                }
            }
        }
        let mut functions: Vec<Function> = functions.into_values().collect();
        functions.sort_by_key(|it| (Reverse(it.calls.unwrap_or(1)), &selection.profile[it.id].name));
        Ok(Self { selection, functions })
    }

    pub fn name(&self, function: &Function) -> &str {
        &self.selection.profile[function.id].name
    }

    /// Its name, with its file if it has namesakes.
    pub fn label(&self, function: &Function) -> Cow<'_, str> {
        self.selection.profile.label(function.id)
    }

    pub fn module_name(&self, function: &Function) -> &str {
        self.selection.profile.module_name(function.routines[0].module)
    }

    pub fn has_blocks(&self) -> bool {
        self.functions.iter().any(|function| !function.blocks.is_empty())
    }

    /// The functions with this name, or else with it as a part of theirs. With no name, all.
    pub fn named(&self, wanted: Option<&str>) -> Result<Vec<&Function>> {
        let Some(wanted) = wanted else { return Ok(self.functions.iter().collect()) };
        let is_exact = self.functions.iter().any(|function| self.name(function) == wanted);
        let fits = |it: &&Function| if is_exact { self.name(it) == wanted } else { self.name(it).contains(wanted) };
        let found: Vec<_> = self.functions.iter().filter(fits).collect();
        ensure!(!found.is_empty(), "no counted function matches {wanted:?}; `spent report` on the counts lists them");
        Ok(found)
    }

    /// For each function. Its copies that were inlined elsewhere have no calls, and so no time here.
    pub fn times_in(&self, timed: &Selection) -> Vec<Time> {
        let mut by_name = FxHashMap::<(&str, &str), Vec<usize>>::default();
        for (index, function) in self.functions.iter().enumerate() {
            by_name.entry((self.name(function), self.module_name(function))).or_default().push(index);
        }
        let profile = &timed.profile;
        let index_of = |frame: &Frame| {
            let namesakes = by_name.get(&(profile.name(frame), profile.module_name(frame.module)))?;
            let file_of = |index: usize| self.functions[index].place.map(|(file, _)| &self.selection.profile[file]);
            namesakes.iter().copied().find(|&index| namesakes.len() == 1 || file_of(index) == profile.file(frame))
        };
        let mut times = vec![Time::default(); self.functions.len()];
        for (stack, amount) in timed.all().stacks() {
            let called = profile.walk(stack).map(|frame| &profile[frame]).filter(|frame| !frame.inline);
            let mut indexes: Vec<_> = called.map(index_of).collect();
            if let Some(&Some(leaf)) = indexes.first() {
                times[leaf].own += amount.value;
            }
            indexes.sort_unstable();
            indexes.dedup();
            indexes.into_iter().flatten().for_each(|index| times[index].total += amount.value);
        }
        times
    }
}

impl Function {
    /// Its lines, without those that it inlines from the standard library. With no counted lines, its first.
    pub fn shown_lines<'a>(&'a self, profile: &'a Profile) -> impl Iterator<Item = (Place, Count)> + 'a {
        let is_shown = move |file| self.place.is_some_and(|own| own.0 == file) || !is_standard_library(&profile[file]);
        let lines =
            self.lines.iter().filter(move |(place, _)| is_shown(place.0)).map(|(&place, &count)| (place, count));
        lines.chain(self.place.filter(|_| self.lines.is_empty()).map(|place| (place, self.calls)))
    }

    /// The last line that a block of its own starts on.
    pub fn last_line(&self) -> Option<u32> {
        let (own_file, _) = self.place?;
        self.blocks.values().filter_map(|block| block.place).filter(|at| at.0 == own_file).map(|at| at.1).max()
    }

    /// Absent if no block holds the offset.
    pub fn count_at(&self, module: ModuleId, offset: FileOffset) -> Option<Count> {
        let (&(build, start), block) = self.blocks.range(..=(module, offset)).next_back()?;
        (build == module && offset - start < block.bytes.into()).then_some(block.count)
    }
}

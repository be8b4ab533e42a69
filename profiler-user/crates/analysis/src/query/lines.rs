//! Divides a selection's time among source lines and instructions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::stack_tree::{Outermost, StackNode, stack_tree};
use super::{Selection, Split, Threads, Time};
use crate::profile::{FileId, FileOffset, Frame, FrameKind, FunctionId, ModuleId, Profile};

/// Threads are kept apart as far as it takes to tell which user ran a module.
pub const SPLIT: Split = Split { threads: Threads::ByName, cpus: false, time: Time::Whole, mixed_units: false };

/// A file and a line in it.
pub type Place = (FileId, u32);

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub own: u64,
    /// With what it calls, and what is inlined in it.
    pub total: u64,
    /// The time for which it is the innermost line that the reader could change.
    nearest: u64,
    outermost: Outermost,
}

impl Cost {
    /// How much it deserves a look.
    pub fn heat(&self) -> u64 {
        self.own.max(self.nearest)
    }

    /// Says whether the node counted, which it doesn't below another that did.
    fn add_total(&mut self, node: &StackNode) -> bool {
        let counts = self.outermost.accepts(node);
        self.total += if counts { node.total.value } else { 0 };
        counts
    }

    /// Sorts the hottest first.
    fn rank(&self) -> Reverse<(u64, u64, u64)> {
        Reverse((self.heat(), self.nearest, self.total))
    }
}

pub struct Line {
    pub cost: Cost,
    /// The function that it is part of (not a closure within the line), and that function's build.
    pub function: FunctionId,
    pub module: ModuleId,
    /// The time in each function that it calls, and whether that was inlined.
    callees: BTreeMap<(FunctionId, bool), u64>,
    /// While the tree is walked: its nodes among the current one's callers, and perhaps some that were left since.
    open: Vec<StackNode>,
}

impl Line {
    /// The callee with the most time, if that is much: a passing interrupt is none.
    pub fn main_callee(&self) -> Option<(FunctionId, bool)> {
        self.callees
            .iter()
            .filter(|&(_, &value)| value > self.cost.total / 4)
            .max_by_key(|&(_, value)| value)
            .map(|(&callee, _)| callee)
    }
}

#[derive(Default)]
pub struct FunctionLines {
    pub cost: Cost,
    pub places: BTreeSet<Place>,
}

/// A function's machine code, with all that is inlined in it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Routine {
    pub function: FunctionId,
    pub module: ModuleId,
    /// The offset of its first instruction, if that is known.
    pub start: Option<FileOffset>,
}

#[derive(Default)]
pub struct Lines {
    /// The whole selection's, which shares are of.
    pub total: u64,
    pub lines: BTreeMap<Place, Line>,
    pub files: FxHashMap<FileId, Cost>,
    pub functions: FxHashMap<FunctionId, FunctionLines>,
    pub routines: FxHashMap<Routine, Cost>,
    /// By an offset that lies inside the instruction.
    instructions: BTreeMap<(ModuleId, FileOffset), Cost>,
    /// The self time that has no line, outside the kernel.
    pub without_lines: BTreeMap<ModuleId, u64>,
}

/// Code that a compiler inlines from its own libraries, which says little without the line that uses it.
pub fn is_standard_library(path: &str) -> bool {
    ["/rustc/", "/rust/deps/", "/usr/include/", "/usr/lib/gcc/", "/usr/lib/llvm"]
        .iter()
        .any(|top| path.starts_with(top))
        || ["/lib/rustlib/src/", "/include/c++/"].iter().any(|part| path.contains(part))
}

fn place_of(frame: &Frame) -> Option<Place> {
    frame.file.filter(|_| frame.line > 0).map(|file| (file, frame.line))
}

/// The keys of a table, the hottest first.
fn hottest<'a, Key: Copy + Ord>(costs: impl Iterator<Item = (Key, &'a Cost)>) -> Vec<Key> {
    let mut ranked: Vec<_> = costs.map(|(key, cost)| (cost.rank(), key)).collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, key)| key).collect()
}

/// How much the reader could do about a file.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Relevance {
    StandardLibrary,
    Own,
    /// The program's own, and on this machine.
    OwnWithSource,
}

/// A frame, and what holds for the stack that ends in it.
#[derive(Clone, Copy)]
struct Step<'a> {
    frame: &'a Frame,
    /// The frame in which it is inlined, or itself.
    host: &'a Frame,
    is_wanted: bool,
    /// The innermost line of the best relevance.
    nearest: Option<(Relevance, &'a Frame)>,
    /// The innermost line of the program's own in `host`. What the standard library inlines is its self time.
    user: Option<&'a Frame>,
}

impl<'a> Step<'a> {
    fn new(
        frame: &'a Frame,
        caller: Option<&Self>,
        only: Option<&[FunctionId]>,
        relevance_of: impl FnOnce(FileId) -> Relevance,
    ) -> Self {
        let inliner = caller.filter(|_| frame.inline);
        let is_wanted =
            only.is_none_or(|only| only.contains(&frame.function)) || inliner.is_some_and(|it| it.is_wanted);
        let relevance = place_of(frame).filter(|_| is_wanted).map(|(file, _)| relevance_of(file));
        // Far up the stack, a line that the reader lacks is only libc's call to `main`.
        let leaves_behind = only.is_none() && !frame.inline && frame.kind != FrameKind::Kernel;
        let outer =
            caller.and_then(|it| it.nearest).filter(|&(best, _)| best == Relevance::OwnWithSource || !leaves_behind);
        let own = relevance.filter(|&relevance| outer.is_none_or(|(best, _)| relevance >= best));
        Self {
            frame,
            host: inliner.map_or(frame, |it| it.host),
            is_wanted,
            nearest: own.map(|relevance| (relevance, frame)).or(outer),
            user: if relevance >= Some(Relevance::Own) { Some(frame) } else { inliner.and_then(|it| it.user) },
        }
    }
}

/// What a line's cost is shown to call: not what the standard library inlines in it.
fn as_callee(profile: &Profile, frame: &Frame) -> Option<(FunctionId, bool)> {
    let is_hidden = frame.inline && profile.file(frame).is_some_and(is_standard_library);
    (!is_hidden).then_some((frame.function, frame.inline))
}

impl Lines {
    /// With `only`, it takes just those functions and the code inlined in them.
    /// `has_source` tells the files that the reader has, and so could change.
    pub fn of(selection: &Selection, only: Option<&[FunctionId]>, has_source: impl Fn(&str) -> bool) -> Self {
        let profile = &selection.profile;
        let mut lines = Self { total: selection.total().value, ..Self::default() };
        let mut relevances = FxHashMap::<FileId, Relevance>::default();
        let mut relevance_of = |file: FileId| {
            *relevances.entry(file).or_insert_with(|| match &profile[file] {
                path if is_standard_library(path) => Relevance::StandardLibrary,
                path if has_source(path) => Relevance::OwnWithSource,
                _ => Relevance::Own,
            })
        };
        let mut path: Vec<Step> = Vec::new();
        for node in stack_tree(&selection.all()) {
            path.truncate(node.depth);
            let step = Step::new(&profile[node.frame], path.last(), only, &mut relevance_of);
            let call_site = path.last().filter(|caller| caller.is_wanted).and_then(|caller| place_of(caller.frame));
            if let Some((line, callee)) =
                call_site.and_then(|at| lines.lines.get_mut(&at)).zip(as_callee(profile, step.frame))
            {
                *line.callees.entry(callee).or_default() += node.total.value;
            }
            path.push(step);
            if step.is_wanted {
                lines.add_total(profile, &node, &path);
            }
            if let Some(own) = node.own {
                lines.add_own(&step, own.value);
            }
        }
        lines
    }

    /// `path` leads from the root to `node`.
    fn add_total(&mut self, profile: &Profile, node: &StackNode, path: &[Step]) {
        let Step { frame, host, .. } = path[node.depth];
        self.code_costs(host).into_iter().for_each(|cost| _ = cost.add_total(node));
        let function = self.functions.entry(frame.function).or_default();
        function.cost.add_total(node);
        let Some(place) = place_of(frame) else { return };
        function.places.insert(place);
        self.files.entry(place.0).or_default().add_total(node);
        let (function, module) = (frame.function, frame.module);
        let new = || Line { cost: Cost::default(), function, module, callees: BTreeMap::new(), open: Vec::new() };
        let line = self.lines.entry(place).or_insert_with(new);
        if line.cost.add_total(node) {
            line.function = function;
        }
        // Where a line recurs, only what it calls innermost counts, so this time leaves its outer call.
        while line.open.pop_if(|outer| outer.end <= node.position).is_some() {}
        if let Some(callee) = line.open.last().and_then(|outer| as_callee(profile, path[outer.depth + 1].frame)) {
            line.callees.entry(callee).and_modify(|value| *value -= node.total.value);
        }
        line.open.push(*node);
    }

    fn add_own(&mut self, leaf: &Step, value: u64) {
        let user = leaf.user.filter(|user| *user != leaf.frame);
        for frame in leaf.is_wanted.then_some(leaf.frame).into_iter().chain(user) {
            self.source_costs(frame).for_each(|cost| cost.own = cost.own.saturating_add(value));
        }
        if let Some((_, frame)) = leaf.nearest {
            self.source_costs(frame).for_each(|cost| cost.nearest += value);
        }
        if leaf.is_wanted {
            self.code_costs(leaf.host).into_iter().for_each(|cost| cost.own += value);
            let is_user_code = matches!(leaf.frame.kind, FrameKind::Native | FrameKind::Jit);
            if is_user_code && place_of(leaf.frame).is_none() && leaf.user.is_none() {
                *self.without_lines.entry(leaf.frame.module).or_default() += value;
            }
        }
    }

    /// Those of a frame's function, file and line.
    fn source_costs(&mut self, frame: &Frame) -> impl Iterator<Item = &mut Cost> {
        let function = self.functions.get_mut(&frame.function).map(|function| &mut function.cost);
        let file = place_of(frame).and_then(|(file, _)| self.files.get_mut(&file));
        let line = place_of(frame).and_then(|place| self.lines.get_mut(&place)).map(|line| &mut line.cost);
        [function, file, line].into_iter().flatten()
    }

    /// Those of the routine and the instruction of a frame that is not inlined.
    fn code_costs(&mut self, frame: &Frame) -> [&mut Cost; 2] {
        let routine = Routine { function: frame.function, module: frame.module, start: frame.function_start() };
        [self.routines.entry(routine).or_default(), self.instructions.entry((frame.module, frame.offset)).or_default()]
    }

    /// The cost of the instruction that has these offsets.
    pub fn instruction(&self, module: ModuleId, offsets: Range<FileOffset>) -> Cost {
        let inside = self.instructions.range((module, offsets.start)..(module, offsets.end));
        inside.fold(Cost::default(), |sum, (_, cost)| Cost {
            own: sum.own.saturating_add(cost.own),
            total: sum.total.saturating_add(cost.total),
            ..sum
        })
    }

    /// Leaves out the standard library's lines, unless there are no others.
    pub fn hottest_lines(&self, profile: &Profile) -> Vec<Place> {
        let ranked = hottest(self.lines.iter().map(|(&place, line)| (place, &line.cost)));
        let is_wanted = |place: &Place| match self.lines[place].cost {
            cost if is_standard_library(&profile[place.0]) => cost.nearest > 0,
            cost => cost.heat() > 0,
        };
        ranked.into_iter().filter(is_wanted).collect()
    }

    pub fn hottest_files(&self) -> Vec<FileId> {
        hottest(self.files.iter().map(|(&file, cost)| (file, cost)))
    }

    pub fn hottest_functions(&self) -> Vec<FunctionId> {
        hottest(self.functions.iter().map(|(&id, function)| (id, &function.cost)))
    }

    pub fn hottest_routines(&self) -> Vec<Routine> {
        hottest(self.routines.iter().map(|(&routine, cost)| (routine, cost)))
    }
}

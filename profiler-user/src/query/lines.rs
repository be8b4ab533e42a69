//! Divides a selection's time among source lines and instructions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Selection, Split, Threads, Time};
use crate::profile::{FileId, Frame, FrameKind, FunctionId, ModuleId, Profile, StackId};

pub const SPLIT: Split = Split { threads: Threads::Together, cpus: false, time: Time::Whole, mixed_units: false };

/// A file and a line in it.
pub type Place = (FileId, u32);

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub own: u64,
    /// With what it calls, and what is inlined in it.
    pub total: u64,
    /// The time for which it is the innermost line that the reader could change.
    nearest: u64,
    /// The stack that last added to `total`, so that recursion counts once.
    last_stack: StackId,
}

impl Cost {
    /// How much it deserves a look.
    pub fn heat(&self) -> u64 {
        self.own.max(self.nearest)
    }

    fn add(&mut self, stack: StackId, value: u64, is_own: bool, is_nearest: bool) {
        let add = |sum: &mut u64, wanted: bool| *sum = sum.saturating_add(if wanted { value } else { 0 });
        add(&mut self.total, std::mem::replace(&mut self.last_stack, stack) != stack);
        add(&mut self.own, is_own);
        add(&mut self.nearest, is_nearest);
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
    pub start: Option<u64>,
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
    instructions: BTreeMap<(ModuleId, u64), Cost>,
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

impl Lines {
    /// With `only`, it takes just those functions and the code inlined in them.
    /// `has_source` tells the files that the reader has, and so could change.
    pub fn of(selection: &Selection, only: Option<&[FunctionId]>, has_source: impl Fn(&str) -> bool) -> Self {
        let profile = &selection.profile;
        let mut lines = Self { total: selection.total().value, ..Self::default() };
        // For each file: whether it is the program's own and not the standard library's, and whether it is at hand.
        let mut standings = FxHashMap::<FileId, (bool, bool)>::default();
        for (stack, amount) in selection.stacks(|_| true) {
            let frames = profile.frames(stack);
            let mut inside = false;
            let wanted = frames.iter().enumerate().filter(|(_, frame)| {
                inside = only.is_none_or(|only| only.contains(&frame.function)) || (inside && frame.inline);
                inside
            });
            let wanted: Vec<usize> = wanted.map(|(depth, _)| depth).collect();
            let mut standing = |depth: usize| {
                let (file, _) = place_of(frames[depth])?;
                let is_own = || !is_standard_library(&profile[file]);
                Some(*standings.entry(file).or_insert_with(|| (is_own(), is_own() && has_source(&profile[file]))))
            };
            let standings: Vec<_> = wanted.iter().filter_map(|&depth| Some((standing(depth)?, depth))).collect();
            // Far up the stack, a line that the reader lacks is only libc's call to `main`.
            let last_user_call = frames.iter().rposition(|frame| !frame.inline && frame.kind != FrameKind::Kernel);
            let is_near = |depth| only.is_some() || Some(depth) >= last_user_call;
            let near = standings.iter().filter(|&&((_, at_hand), depth)| at_hand || is_near(depth));
            let nearest = near.max().map(|&(_, depth)| depth);
            // What the standard library inlines is the self time of the line that uses it.
            let last_call = frames.iter().rposition(|frame| !frame.inline).unwrap_or(0);
            let user = standings.iter().rfind(|&&((is_own, _), depth)| is_own && depth >= last_call);
            let user = user.map(|&(_, depth)| depth);
            lines.add_lines(profile, (stack, amount.value), &frames, &wanted, nearest, user);
            lines.add_code((stack, amount.value), &frames, &wanted);
        }
        lines
    }

    fn add_lines(
        &mut self,
        profile: &Profile,
        (stack, value): (StackId, u64),
        frames: &[&Frame],
        wanted: &[usize],
        nearest: Option<usize>,
        user: Option<usize>,
    ) {
        for &depth in wanted.iter().rev() {
            let (frame, callee) = (frames[depth], frames.get(depth + 1));
            let (is_own, is_nearest) = (callee.is_none() || user == Some(depth), nearest == Some(depth));
            let function = self.functions.entry(frame.function).or_default();
            function.cost.add(stack, value, is_own, is_nearest);
            let Some(place) = place_of(frame) else {
                if callee.is_none() && user.is_none() && matches!(frame.kind, FrameKind::Native | FrameKind::Jit) {
                    let sum = self.without_lines.entry(frame.module).or_default();
                    *sum = sum.saturating_add(value);
                }
                continue;
            };
            function.places.insert(place);
            self.files.entry(place.0).or_default().add(stack, value, is_own, is_nearest);
            let (function, module) = (frame.function, frame.module);
            let new = || Line { cost: Cost::default(), function, module, callees: BTreeMap::new() };
            let line = self.lines.entry(place).or_insert_with(new);
            line.function = function;
            let is_first = line.cost.last_stack != stack;
            line.cost.add(stack, value, is_own, is_nearest);
            let is_library = |callee: &Frame| profile.file(callee).is_some_and(is_standard_library);
            if let Some(callee) = callee.filter(|callee| is_first && !(callee.inline && is_library(callee))) {
                let sum = line.callees.entry((callee.function, callee.inline)).or_default();
                *sum = sum.saturating_add(value);
            }
        }
    }

    fn add_code(&mut self, (stack, value): (StackId, u64), frames: &[&Frame], wanted: &[usize]) {
        let host = |depth: usize| frames[..=depth].iter().rposition(|frame| !frame.inline).unwrap_or(0);
        let mut hosts: Vec<usize> = wanted.iter().map(|&depth| host(depth)).collect();
        hosts.dedup();
        for depth in hosts {
            let (frame, is_own) = (frames[depth], depth == host(frames.len() - 1));
            let start = frame.offset_in_function.map(|within| frame.offset.saturating_sub(within));
            let routine = Routine { function: frame.function, module: frame.module, start };
            self.routines.entry(routine).or_default().add(stack, value, is_own, false);
            self.instructions.entry((frame.module, frame.offset)).or_default().add(stack, value, is_own, false);
        }
    }

    /// The cost of the instruction that has these offsets.
    pub fn instruction(&self, module: ModuleId, offsets: Range<u64>) -> Cost {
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

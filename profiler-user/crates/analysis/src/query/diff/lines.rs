//! Matches BEFORE's source lines with AFTER's, which an edit higher up in the file has moved.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Name, Side};
use crate::profile::{Frame, file_name};

/// Machine code is taken to be unchanged if both sides have this share of their samples at the same offsets.
const SAME_CODE: f64 = 0.8;
/// A line with this share of its function, and this many samples, is not missing on the other side by chance.
const NOTABLE: (f64, u64) = (0.2, 10);

/// A function's samples in one file, on one side.
#[derive(Default)]
struct Body<'a> {
    path: &'a str,
    start_line: u32,
    by_line: BTreeMap<u32, u64>,
    /// The line of each offset, and its samples.
    by_offset: FxHashMap<u64, (u32, u64)>,
}

type Key<'a> = (&'a Name, &'a str);

/// For each line of a function of BEFORE from which on it holds: how far lines have moved.
type Shifts = BTreeMap<u32, i64>;

pub struct LineMatch<'a> {
    before: &'a Side,
    /// With AFTER's path. No shifts if the function's lines do not line up.
    functions: FxHashMap<Key<'a>, (&'a str, Option<Shifts>)>,
}

fn key<'a>(side: &'a Side, frame: &Frame) -> Option<Key<'a>> {
    let file = side.selection.profile.file(frame).filter(|_| frame.line > 0)?;
    let name = &side.names[frame.function.index()];
    // A function's own file may be renamed with it.
    Some((name, if frame.start_line > 0 { "" } else { file_name(file) }))
}

fn bodies(side: &Side) -> FxHashMap<Key<'_>, Body<'_>> {
    let (profile, mut samples) = (&side.selection.profile, vec![0; side.selection.profile.frame_count()]);
    for (stack, amount) in side.selection.all().stacks() {
        profile.walk(stack).for_each(|frame| samples[frame.index()] += amount.samples);
    }
    let mut bodies = FxHashMap::<Key, Body>::default();
    for (frame, samples) in profile.frame_ids().map(|id| &profile[id]).zip(samples).filter(|(_, it)| *it > 0) {
        let Some(body) = key(side, frame).map(|key| bodies.entry(key).or_default()) else { continue };
        (body.path, body.start_line) = (profile.file(frame).unwrap_or_default(), frame.start_line);
        *body.by_line.entry(frame.line).or_default() += samples;
        if let Some(offset) = frame.offset_in_function {
            body.by_offset.entry(offset).or_insert((frame.line, 0)).1 += samples;
        }
    }
    bodies
}

fn moved(shifts: &Shifts, line: u32) -> u32 {
    let shift = shifts.range(..=line).next_back().or(shifts.first_key_value()).map_or(0, |(_, &shift)| shift);
    (i64::from(line) + shift).clamp(1, u32::MAX.into()) as u32
}

impl Body<'_> {
    fn samples(&self) -> f64 {
        self.by_line.values().sum::<u64>() as f64
    }

    fn shares_code_with(&self, other: &Self) -> bool {
        let shared = self.by_offset.iter().filter(|(offset, _)| other.by_offset.contains_key(offset));
        shared.map(|(_, (_, samples))| samples).sum::<u64>() as f64 >= SAME_CODE * self.samples()
    }

    fn notable_lines(&self) -> impl Iterator<Item = u32> {
        let least = NOTABLE.1.max((NOTABLE.0 * self.samples()) as u64);
        self.by_line.iter().filter(move |(_, samples)| **samples >= least).map(|(&line, _)| line)
    }

    fn shifts_to(&self, new: &Self) -> Option<Shifts> {
        let shift = |from: u32, to: u32| (from, i64::from(to) - i64::from(from));
        if self.shares_code_with(new) && new.shares_code_with(self) {
            let pairs = self.by_offset.iter().filter_map(|(at, &(line, n))| Some((n, line, new.by_offset.get(at)?.0)));
            let mut pairs = Vec::from_iter(pairs);
            // The instruction with the most samples comes last, and so decides for its line.
            pairs.sort_unstable();
            return Some(pairs.into_iter().map(|(_, from, to)| shift(from, to)).collect());
        }
        let shifts = Shifts::from([shift(self.start_line, new.start_line)]);
        let has_lost = self.notable_lines().any(|line| !new.by_line.contains_key(&moved(&shifts, line)));
        let has_gained = new.notable_lines().any(|line| self.by_line.keys().all(|&old| moved(&shifts, old) != line));
        (!(has_lost && has_gained)).then_some(shifts)
    }
}

impl<'a> LineMatch<'a> {
    pub fn of([before, after]: &'a [Side; 2]) -> Self {
        let new = bodies(after);
        let functions = bodies(before).into_iter().filter_map(|(key, old)| {
            let new = new.get(&key)?;
            Some((key, (new.path, old.shifts_to(new))))
        });
        Self { before, functions: functions.collect() }
    }

    /// The file and line that a frame of BEFORE has in AFTER. `None` if AFTER lacks its function, or they differ.
    pub fn place(&self, frame: &Frame) -> Option<(&'a str, u32)> {
        let (path, shifts) = self.functions.get(&key(self.before, frame)?)?;
        Some((path, moved(shifts.as_ref()?, frame.line)))
    }

    /// The functions that were edited so that their lines cannot be compared.
    pub fn edited(&self) -> impl Iterator<Item = &'a Name> {
        self.functions.iter().filter(|(_, (_, shifts))| shifts.is_none()).map(|((name, _), _)| *name)
    }
}

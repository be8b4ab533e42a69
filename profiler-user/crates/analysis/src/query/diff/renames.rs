//! Finds the functions that were renamed between two builds: those with the same caller and the same shape.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Name;
use crate::profile::{Frame, FunctionId, Profile, file_name};
use crate::query::Selection;
use crate::query::overview::ranked;

/// With fewer, a function may be missing on one side by chance.
const LEAST_SAMPLES: u64 = 5;
/// The most functions of a side that are compared, each with each.
const MAX_COMPARED: usize = 200;
/// Each round follows renamed callers one step further.
const ROUNDS: usize = 4;

/// A function that only one side has.
#[derive(Default)]
struct Orphan {
    samples: u64,
    callers: FxHashMap<Option<FunctionId>, u64>,
    /// Samples by their offset and their line, both from the function's start.
    places: FxHashMap<(Option<u64>, Option<u32>), u64>,
    frame: Option<Frame>,
    own_name: String,
}

fn orphans(side: &Selection, names: &[Name], others: &[Name]) -> Vec<(FunctionId, Orphan)> {
    let (profile, known) = (&side.profile, FxHashSet::from_iter(others));
    let is_orphan =
        |id: FunctionId| profile[id].named && !names[id.index()].in_kernel && !known.contains(&names[id.index()]);
    let is_orphan = Vec::from_iter(profile.function_ids().map(is_orphan));
    let mut orphans = FxHashMap::<FunctionId, Orphan>::default();
    for (stack, amount) in side.all().stacks() {
        let frames = profile.walk(stack).map(|frame| &profile[frame]);
        let callers = frames.clone().skip(1).map(|caller| Some(caller.function)).chain([None]);
        for (frame, caller) in frames.zip(callers).filter(|(frame, _)| is_orphan[frame.function.index()]) {
            let orphan = orphans.entry(frame.function).or_default();
            let line = frame.line.checked_sub(frame.start_line).filter(|_| frame.start_line > 0);
            (orphan.samples, orphan.frame) = (orphan.samples + amount.samples, Some(*frame));
            *orphan.callers.entry(caller.filter(|&it| it != frame.function)).or_default() += amount.samples;
            *orphan.places.entry((frame.offset_in_function, line)).or_default() += amount.samples;
        }
    }
    let mut orphans = Vec::from_iter(orphans.into_iter().filter(|(_, orphan)| orphan.samples >= LEAST_SAMPLES));
    orphans.sort_by_key(|(id, orphan)| (std::cmp::Reverse(orphan.samples), *id));
    orphans.truncate(MAX_COMPARED);
    orphans.iter_mut().for_each(|(id, orphan)| orphan.own_name = own_name(&profile[*id].name));
    orphans
}

/// Its name with no scope, no type arguments and no parameters. It is empty for an operator or a lambda.
fn own_name(name: &str) -> String {
    let mut depth = 0usize;
    let outside = String::from_iter(name.chars().filter(|c| {
        depth += usize::from(matches!(c, '(' | '<' | '{'));
        let is_outside = depth == 0;
        depth = depth.saturating_sub(matches!(c, ')' | '>' | '}').into());
        is_outside
    }));
    let last = outside.trim_end_matches(" const").rsplit([':', '.', '#']).next().unwrap_or_default();
    if last.starts_with("operator") { String::new() } else { last.to_owned() }
}

fn has_same_shape(old: &Orphan, new: &Orphan) -> bool {
    let is_mostly_in = |one: &Orphan, other: &Orphan| {
        let shared = one.places.iter().filter(|(at, _)| **at != (None, None) && other.places.contains_key(at));
        2 * shared.map(|(_, samples)| samples).sum::<u64>() > one.samples
    };
    is_mostly_in(old, new) && is_mostly_in(new, old)
}

fn may_be_one(profiles: [&Profile; 2], old: &Orphan, new: &Orphan) -> bool {
    let Some((a, b)) = old.frame.as_ref().zip(new.frame.as_ref()) else { return false };
    // Two names in one build are two functions. A script has no build, but one line declares one function.
    let is_rebuilt = profiles[0][a.module] != profiles[1][b.module];
    let is_in_its_place = a.kind.is_script() && a.start_line > 0 && a.start_line == b.start_line;
    let is_in_its_file = profiles[0].file(a).map(file_name) == profiles[1].file(b).map(file_name);
    let has_moved = !old.own_name.is_empty() && old.own_name == new.own_name;
    (is_rebuilt || is_in_its_place) && (has_moved || is_in_its_file && has_same_shape(old, new))
}

/// Gives each renamed function of BEFORE its new name, and returns the old one for each of those.
pub fn follow(sides: [&Selection; 2], [old_names, new_names]: &mut [Vec<Name>; 2]) -> FxHashMap<Name, String> {
    let (mut olds, mut news) = (orphans(sides[0], old_names, new_names), orphans(sides[1], new_names, old_names));
    let main_caller = |orphan: &Orphan| ranked(orphan.callers.clone()).into_iter().find_map(|(caller, _)| caller);
    let callers = [&olds, &news].map(|all| FxHashMap::from_iter(all.iter().map(|(id, it)| (*id, main_caller(it)))));
    let mut renamed = FxHashMap::default();
    for _ in 0..ROUNDS {
        let pairs = olds.iter().flat_map(|old| news.iter().map(move |new| (old, new)));
        let pairs = pairs.filter(|((old, a), (new, b))| {
            callers[0][old].map(|it| &old_names[it.index()]) == callers[1][new].map(|it| &new_names[it.index()])
                && old_names[old.index()].module_class == new_names[new.index()].module_class
                && may_be_one(sides.map(|side| &side.profile), a, b)
        });
        let pairs = Vec::from_iter(pairs.map(|(old, new)| (old.0, new.0)));
        let is_only = |&&(old, new): &&(FunctionId, FunctionId)| {
            pairs.iter().filter(|pair| pair.0 == old || pair.1 == new).nth(1).is_none()
        };
        for &(old, new) in pairs.iter().filter(is_only) {
            let was = std::mem::replace(&mut old_names[old.index()], new_names[new.index()].clone());
            renamed.insert(new_names[new.index()].clone(), was.label());
            olds.retain(|orphan| orphan.0 != old);
            news.retain(|orphan| orphan.0 != new);
        }
    }
    renamed
}

#[cfg(test)]
mod tests {
    use super::own_name;

    #[test]
    fn a_functions_own_name_is_the_last_outside_all_brackets() {
        let names = [
            "main.(*Cache).Get",
            "ns::(anonymous namespace)::f(int)",
            "Map<K, V>::find(K const&) const",
            "f::{lambda()#1}::operator()()",
        ];
        assert_eq!(names.map(own_name), ["Get", "f", "find", ""]);
    }
}

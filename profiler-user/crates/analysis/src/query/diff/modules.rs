//! Decides which modules of the two sides are builds of the same thing.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::{FrameKind, Module, file_name};
use crate::query::Selection;
use crate::query::roles::Roles;

/// Every program has one, so it says nothing about which program it is.
const ENTRY_POINTS: [&str; 2] = ["main", "main.main"];
/// The most modules of a side that are compared by their functions, each with each.
const MAX_COMPARED: usize = 256;

/// One path on one side.
struct Candidate<'a> {
    side: usize,
    module: &'a Module,
    is_program: bool,
    is_command: bool,
    /// The names of its functions, without those of runtimes.
    functions: FxHashSet<&'a str>,
    /// Shared with the modules that it matches.
    class: Option<usize>,
}

pub struct Matching<'a> {
    /// By side and path. Modules that match have the same number.
    pub classes: FxHashMap<(usize, &'a str), usize>,
    /// Neither side ran more than one program.
    pub is_one_program: bool,
    /// What AFTER calls those of BEFORE's commands that were renamed.
    pub commands: FxHashMap<String, String>,
}

fn commands_of(selection: &Selection) -> FxHashSet<&str> {
    selection.by_thread.keys().map(|&thread| selection.profile.process_of(thread).command.as_str()).collect()
}

/// The kernel keeps 15 bytes of a command's name.
fn command_name(path: &str) -> &str {
    file_name(path).get(..15).unwrap_or(file_name(path))
}

fn renamed_commands(sides: [&Selection; 2], all: &[Candidate]) -> FxHashMap<String, String> {
    let commands = sides.map(commands_of);
    let [old, new] = [0, 1].map(|side| {
        let is_only_here = |name: &str| commands[side].contains(name) && !commands[1 - side].contains(name);
        let programs = all.iter().filter(|it| it.side == side && is_only_here(command_name(&it.module.path)));
        FxHashMap::from_iter(programs.filter_map(|it| Some((it.class?, command_name(&it.module.path).to_owned()))))
    });
    old.into_iter().filter_map(|(class, name)| Some((name, new.get(&class)?.clone()))).collect()
}

fn candidates<'a>(side: usize, selection: &'a Selection) -> impl Iterator<Item = Candidate<'a>> {
    let (profile, roles) = (&selection.profile, Roles::new(selection));
    let commands = commands_of(selection);
    let mut by_path = IndexMap::<&str, Candidate>::new();
    for id in profile.function_ids() {
        let (function, module) = (&profile[id], &profile[profile[id].module]);
        let candidate = by_path.entry(&module.path).or_insert_with(|| {
            let name = file_name(&module.path);
            let is_program = function.kind == FrameKind::Native && commands.contains(command_name(name));
            let is_command = selection.facts.header.command.first().is_some_and(|program| file_name(program) == name);
            Candidate { side, module, is_program, is_command, functions: FxHashSet::default(), class: None }
        });
        if ENTRY_POINTS.contains(&function.name.as_str()) {
            candidate.is_program = true;
        } else if function.named && roles.is_own(id) {
            candidate.functions.insert(&function.name);
        }
    }
    by_path.into_values()
}

/// Matches the modules that are left and have the same key, where `accept` takes how many each side has.
fn match_by<'a, Key: std::hash::Hash + Eq>(
    all: &mut [Candidate<'a>],
    key: impl Fn(&Candidate<'a>) -> Option<Key>,
    accept: fn([usize; 2]) -> bool,
) {
    let mut groups = FxHashMap::<Key, Vec<usize>>::default();
    for (index, candidate) in all.iter().enumerate().filter(|(_, candidate)| candidate.class.is_none()) {
        if let Some(key) = key(candidate) {
            groups.entry(key).or_default().push(index);
        }
    }
    for group in groups.into_values() {
        if accept([0, 1].map(|side| group.iter().filter(|&&index| all[index].side == side).count())) {
            group.iter().for_each(|&index| all[index].class = Some(group[0]));
        }
    }
}

/// Pairs the modules that are left and have most of their functions in common.
fn match_by_functions(all: &mut [Candidate]) {
    let [before, after] = [0, 1].map(|side| {
        let left = (0..all.len()).filter(|&index| all[index].side == side && all[index].class.is_none());
        Vec::from_iter(left.take(MAX_COMPARED))
    });
    let mut pairs = Vec::new();
    for (&old, &new) in before.iter().flat_map(|old| after.iter().map(move |new| (old, new))) {
        let common = all[old].functions.intersection(&all[new].functions).count();
        if 2 * common > all[old].functions.len().max(all[new].functions.len()) {
            pairs.push((common, old, new));
        }
    }
    pairs.sort_unstable();
    for (_, old, new) in pairs.into_iter().rev() {
        if all[old].class.is_none() && all[new].class.is_none() {
            (all[old].class, all[new].class) = (Some(old), Some(old));
        }
    }
}

/// `libssl.so.1.1` and `libssl.so.3` give the same.
fn without_version(path: &str) -> String {
    file_name(path).chars().filter(|c| c.is_alphabetic()).collect()
}

/// The surest evidence comes first.
pub fn match_modules<'a>(sides: [&'a Selection; 2]) -> Matching<'a> {
    let mut all = Vec::from_iter(candidates(0, sides[0]).chain(candidates(1, sides[1])));
    let programs = [0, 1].map(|side| all.iter().filter(|it| it.side == side && it.is_program).count());
    let is_one_program = programs.iter().all(|&count| count <= 1);

    let (on_both_sides, is_pair) = (|counts: [usize; 2]| !counts.contains(&0), |counts| counts == [1, 1]);
    match_by(&mut all, |it| Some(&it.module.path), on_both_sides);
    match_by(&mut all, |it| Some(&it.module.build_id).filter(|id| !id.is_empty()), on_both_sides);
    match_by(&mut all, |it| Some(file_name(&it.module.path)), on_both_sides);
    match_by(&mut all, |it| it.is_command.then_some(()), is_pair);
    match_by(&mut all, |it| (it.is_program && is_one_program).then_some(()), is_pair);
    match_by(&mut all, |it| Some(without_version(&it.module.path)), is_pair);
    match_by_functions(&mut all);

    let class = |(index, it): (usize, &Candidate<'a>)| ((it.side, it.module.path.as_str()), it.class.unwrap_or(index));
    Matching {
        classes: all.iter().enumerate().map(class).collect(),
        is_one_program,
        commands: renamed_commands(sides, &all),
    }
}

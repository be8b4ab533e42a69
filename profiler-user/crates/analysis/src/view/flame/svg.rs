//! A still flame graph, drawn by inferno from folded stacks.

use std::io::{self, Write};

use indexmap::{IndexMap, IndexSet};
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::labels;
use crate::profile::{FrameKind, FunctionId, Profile, StackId, State, Word};
use crate::query::{Quality, Selection, Split, Threads, Time, Unit};
use crate::view::heading::{only, title};
use crate::view::quality;
use crate::view::text::safe;

pub const SPLIT: Split = Split { threads: Threads::ByName, cpus: false, time: Time::Whole, mixed_units: false };

/// Above this many frames, recursion is drawn once. Folded stacks spell out every caller, so a recursion with time
/// at each level would take text that is quadratic in its depth, for a picture many screens high.
const FULL_DEPTH: usize = 256;
/// The most functions in a cycle that is drawn once.
const MAX_CYCLE_LENGTH: usize = 64;

/// A colour, and the ending that gives a name that colour. inferno colours by name, and hides these endings.
type Paint = ([u8; 3], &'static str);

/// By state: user frames, and the kernel's.
const PAINTS: [[Paint; 2]; 3] = [
    [([250, 170, 120], "_[j]"), ([238, 212, 112], "_[k]")],
    [([152, 212, 165], "_[i]"), ([138, 226, 216], " _[i]")],
    [([150, 198, 248], "_[w]"), ([208, 198, 255], " _[w]")],
];
const LABEL_PAINT: Paint = ([222, 225, 231], " _[j]");

/// A frame of a folded stack.
fn spell(palette: &mut PaletteMap, name: &str, (colour, ending): Paint) -> String {
    // The format has no escapes: U+037E looks like a semicolon, and a line that starts with "# " is a comment.
    let name =
        safe(name.trim()).replace(';', "\u{37e}").replace("# ", "#\u{a0}").replace(['\u{fffe}', '\u{ffff}'], "?");
    let name = name + ending;
    let shade = (crc32fast::hash(name.as_bytes()) % 20) as u8;
    let [r, g, b] = colour.map(|part| part - shade);
    palette.insert(&name, Color { r, g, b });
    name
}

/// The distinct chains of functions. Stacks that differ only in their lines are one chain.
#[derive(Default)]
struct Chains {
    /// Each chain's callers and its last function.
    links: IndexSet<(Option<usize>, FunctionId), FxBuildHasher>,
    lengths: Vec<usize>,
    by_stack: FxHashMap<StackId, usize>,
    has_collapsed: bool,
}

impl Chains {
    /// From the leaf to the root.
    fn walk(&self, chain: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(chain, |&chain| self.links[chain].0)
    }

    fn push(&mut self, callers: Option<usize>, function: FunctionId) -> usize {
        let length = callers.map_or(0, |callers| self.lengths[callers]);
        let in_reach = if length < FULL_DEPTH { 0 } else { MAX_CYCLE_LENGTH };
        let earlier = self.walk(callers).take(in_reach).find(|&chain| self.links[chain].1 == function);
        self.has_collapsed |= earlier.is_some();
        earlier.unwrap_or_else(|| {
            let (chain, is_new) = self.links.insert_full((callers, function));
            self.lengths.extend(is_new.then_some(length + 1));
            chain
        })
    }

    fn of(&mut self, profile: &Profile, mut stack: StackId) -> Option<usize> {
        let mut unknown = Vec::new();
        while let Some((callers, frame)) = profile.split_leaf(stack).filter(|_| !self.by_stack.contains_key(&stack)) {
            unknown.push((stack, profile[frame].function));
            stack = callers;
        }
        unknown.into_iter().rev().fold(self.by_stack.get(&stack).copied(), |callers, (stack, function)| {
            let chain = self.push(callers, function);
            self.by_stack.insert(stack, chain);
            Some(chain)
        })
    }
}

/// The folded stacks, with values in units of `divisor`.
fn fold(selection: &Selection, divisor: u64, chains: &mut Chains, palette: &mut PaletteMap) -> Vec<String> {
    let profile = &selection.profile;
    let mut sums = IndexMap::<_, u64, FxBuildHasher>::default();
    for row in &selection.rows {
        let wait = matches!(row.state, State::Blocked | State::Parked).then(|| labels::wait(&profile[row.cause]));
        let key = (&profile.process_of(row.thread).command, row.state, chains.of(profile, row.stack), wait);
        *sums.entry(key).or_default() += row.amount.value;
    }

    // Namesakes would be drawn as one where they have the same callers in the same command.
    let (mut seen, mut calls) = (FxHashSet::default(), Vec::new());
    for &(command, _, leaf, _) in sums.keys() {
        let links = chains.walk(leaf).take_while(|&chain| seen.insert((command, chain))).map(|it| chains.links[it]);
        calls.extend(links.filter_map(|(callers, function)| Some(((command, chains.links[callers?].1), function))));
    }
    let names = profile.distinct_labels(calls);

    let has_commands = sums.keys().any(|key| key.0 != sums.keys()[0].0);
    let has_waits = selection.has_waits();
    let mut spelled = vec![[const { None }; 3]; names.len()];
    let line = |(&(command, state, leaf, ref wait), &value): (&(&String, State, _, Option<String>), &u64)| {
        let (mut line, paints) = (String::new(), PAINTS[state as usize]);
        let mut push = |frame: &str| line.extend([if line.is_empty() { "" } else { ";" }, frame]);
        if has_commands {
            push(&spell(palette, command, LABEL_PAINT));
        }
        if has_waits {
            push(&spell(palette, state.word(), paints[0]));
        }
        for chain in Vec::from_iter(chains.walk(leaf)).into_iter().rev() {
            let function = chains.links[chain].1;
            let (index, paint) =
                (function.0 as usize, paints[usize::from(profile[function].kind == FrameKind::Kernel)]);
            push(spelled[index][state as usize].get_or_insert_with(|| spell(palette, &names[index], paint)));
        }
        if let Some(wait) = wait {
            push(&spell(palette, wait, LABEL_PAINT));
        }
        format!("{line} {}", ((value + divisor / 2) / divisor).max(1))
    };
    sums.iter().map(line).collect()
}

/// The selection must have rows.
pub fn write(selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    // inferno's counts are whole numbers.
    let (divisor, count_name) = match &selection.unit {
        Unit::Nanos => (1000, "µs".to_owned()),
        Unit::Events(event) => (1, safe(event).into_owned()),
    };
    let (mut chains, mut palette) = (Chains::default(), PaletteMap::default());
    let [r, g, b] = LABEL_PAINT.0;
    palette.insert("", Color { r, g, b });
    let folded = fold(selection, divisor, &mut chains, &mut palette);

    let quality = Quality::of(selection);
    let mut facts = labels::facts(selection, only(selection), &quality);
    facts.extend((!selection.facts.losses.is_empty()).then(|| quality::summary(selection, &quality)));
    facts.extend(chains.has_collapsed.then(|| format!("recursion above {FULL_DEPTH} frames is drawn once")));
    let legend = ["user code is orange, the kernel yellow", "running is orange, runnable green, blocked blue"];
    facts.push(legend[usize::from(selection.has_waits())].to_owned());
    let mut options = Options::default();
    options.title = title(selection);
    options.subtitle = Some(facts.join(" · "));
    options.count_name = count_name;
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 255, g: 255, b: 255 }));
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.palette_map = Some(&mut palette);
    from_lines(&mut options, folded.iter().map(String::as_str), out)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::fixture::{Fixture, header};
    use crate::query::{self, Select};

    #[test]
    fn a_deep_recursion_is_drawn_once_and_keeps_its_time() {
        let mut fixture = Fixture::new(&header());
        let stack = ["even", "odd"].repeat(FULL_DEPTH);
        for depth in [10, FULL_DEPTH + 10, FULL_DEPTH + 11, 2 * FULL_DEPTH] {
            fixture.run(&stack[..depth], 1);
        }
        let selection = query::run(&fixture.recordings(), &Select::default(), SPLIT).unwrap();
        let folded = fold(&selection, 1_000_000, &mut Chains::default(), &mut PaletteMap::default());
        let ends =
            Vec::from_iter(folded.iter().map(|line| (line.split(';').count(), line.rsplit(';').next().unwrap())));
        assert_eq!(ends, [(10, "odd_[j] 1"), (FULL_DEPTH, "odd_[j] 2"), (FULL_DEPTH - 1, "even_[j] 1")]);
    }
}

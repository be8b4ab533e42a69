//! Picks, from the names of a second run of the symbolizer, those that are better than the recording's.

use rustc_hash::FxHashMap;
use spent_recording::{Definitions, FrameName, Names};

use super::remedy;

/// How many frames have a name, and how many a source line.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Coverage {
    pub named: usize,
    pub with_lines: usize,
}

pub struct Improvement {
    /// What to append to the recording.
    pub names: Names,
    pub before: Coverage,
    pub after: Coverage,
    /// The modules that still have frames without lines, with how many and the remedy. The worst come first.
    pub remedies: Vec<(u32, usize, String)>,
}

/// Greater is better: a name, a line, a longer inline chain, a known start.
fn quality(name: &FrameName) -> (bool, bool, usize, bool) {
    let has_line = name.locations.iter().any(|location| location.line != 0);
    (!name.locations.is_empty(), has_line, name.locations.len(), name.offset_in_function.is_some())
}

fn coverage(names: &[Option<&FrameName>]) -> Coverage {
    let qualities = || names.iter().flatten().map(|name| quality(name));
    Coverage {
        named: qualities().filter(|quality| quality.0).count(),
        with_lines: qualities().filter(|quality| quality.1).count(),
    }
}

pub fn improve(definitions: &Definitions, mut new: Names) -> Improvement {
    let module_of = |name: &FrameName| definitions.frames[name.frame as usize].module;
    let mut best = vec![None; definitions.frames.len()];
    for name in definitions.names.iter().flat_map(|names| &names.frames) {
        best[name.frame as usize] = Some(name);
    }
    let before = coverage(&best);

    // A debug file without its binary only suggests the layout, so its functions must start where they did.
    let mut agreement = vec![0i64; definitions.modules.len()];
    for name in &new.frames {
        let old = best[name.frame as usize].and_then(|old| old.offset_in_function);
        if let Some((old, new)) = old.zip(name.offset_in_function).filter(|_| quality(name).1) {
            agreement[module_of(name) as usize] += if old == new { 1 } else { -1 };
        }
    }
    new.frames.retain(|name| {
        agreement[module_of(name) as usize] >= 0
            && best[name.frame as usize].is_none_or(|old| quality(name) > quality(old))
    });

    let mut is_improved = vec![false; definitions.modules.len()];
    for name in &new.frames {
        is_improved[module_of(name) as usize] = true;
        best[name.frame as usize] = Some(name);
    }
    let mut without_lines = vec![0; definitions.modules.len()];
    for (frame, name) in definitions.frames.iter().zip(&best) {
        without_lines[frame.module as usize] += usize::from(!name.is_some_and(|name| quality(name).1));
    }
    let after = coverage(&best);

    // The first run saw the file where it ran, so its remedy is the better one.
    new.modules.retain(|note| is_improved[note.module as usize] || remedy::is_for_this_run(&note.remedy));
    let notes = definitions.names.iter().flat_map(|names| &names.modules).chain(&new.modules);
    let latest: FxHashMap<_, _> = notes.map(|note| (note.module, &note.remedy)).collect();
    let remedies = latest.into_iter().map(|(module, remedy)| (module, without_lines[module as usize], remedy.clone()));
    let mut remedies: Vec<_> = remedies.filter(|(_, frames, remedy)| *frames > 0 && !remedy.is_empty()).collect();
    remedies.sort_by_key(|(module, frames, _)| (std::cmp::Reverse(*frames), *module));
    Improvement { names: new, before, after, remedies }
}

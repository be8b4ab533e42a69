//! What makes a comparison unfit for a verdict: anything by which a true growth could read as none.

use spent_recording::{LossKind, Mode};

use super::Comparison;
use crate::profile::{Frames, Nanos, State};
use crate::query::{Quality, Selection, States};

/// A few lost events move no total by more than its noise.
const MAX_LOST_SHARE: f64 = 0.01;
/// The share that the kernel skipped is an estimate over all processes, so it gets more room.
const MAX_SKIPPED_SHARE: f64 = 0.1;
const MAX_LENGTH_DIFFERENCE: f64 = 0.05;

/// A `usize` is a side: 0 for BEFORE, and 1 for AFTER.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// With the exit status.
    CommandFailed(usize, i32),
    Unfinished(usize),
    Damaged(usize),
    /// With the share of its samples or waits.
    Lost(usize, f64),
    /// With the flag in which the recordings differ.
    Options(&'static str),
    /// One is of the whole system, and the other is not.
    Targets,
    Lengths([Nanos; 2]),
    /// How many runs of a command each side has.
    Runs([usize; 2]),
}

/// Such a side's length is a result. That of any other was chosen.
pub(super) fn is_whole_runs(side: &Selection) -> bool {
    !side.facts.header.command.is_empty() && side.select.from.is_none() && side.select.to.is_none()
}

fn lost_share(side: &Selection) -> Option<f64> {
    let (facts, states) = (&side.facts, side.select.states);
    let lost = |kind, is_selected: bool| facts.losses.get(&kind).filter(|_| is_selected).map_or(0.0, |&n| n as f64);
    let lost = lost(LossKind::Samples, states.has(State::Running)) + lost(LossKind::Waits, states != States::Running);
    // Losses are of the whole recording, as the walks are, whatever part of it is selected.
    let kept = facts.unwound_in_kernel.saturating_add(facts.unwound_in_user).max(side.total().samples);
    let skipped = Quality::of(side).skipped.filter(|&share| states.has(State::Running) && share > MAX_SKIPPED_SHARE);
    Some(lost / (lost + kept as f64)).filter(|&share| share > MAX_LOST_SHARE).or(skipped)
}

/// The flags in which some recordings differ, unless the selection levels that.
fn differing_options(sides: [&Selection; 2]) -> impl Iterator<Item = &'static str> {
    let select = &sides[1].select;
    let options = Vec::from_iter(sides.iter().flat_map(|side| &side.facts.options).map(|options| {
        let mode = if options.mode == Mode::All { select.mode } else { options.mode };
        let has_kernel_frames = !options.no_kernel && !select.no_kernel && mode != Mode::User;
        (mode, has_kernel_frames, options.off_cpu && select.states != States::Running)
    }));
    let differ = |test: fn(&_, &_) -> bool| options.windows(2).any(|pair| test(&pair[0], &pair[1]));
    let [old, new] = sides.map(|side| side.profile.has_runtime_frames && select.frames != Frames::Native);
    let flags = [
        (old != new, "--no-runtimes"),
        (differ(|a: &(Mode, bool, bool), b| a.0 != b.0), "--mode"),
        (differ(|a, b| a.0 == b.0 && a.1 != b.1), "--no-kernel"),
        (differ(|a, b| a.2 != b.2), "--off-cpu"),
    ];
    flags.into_iter().filter(|(differs, _)| *differs).map(|(_, flag)| flag)
}

impl Comparison {
    pub fn obstacles(&self) -> Vec<Obstacle> {
        let sides = self.sides.each_ref().map(|side| &side.selection);
        let mut obstacles = Vec::new();
        for (index, side) in sides.into_iter().enumerate() {
            if is_whole_runs(side) {
                obstacles.extend(side.facts.failure.map(|status| Obstacle::CommandFailed(index, status)));
                let is_unfinished = !side.facts.unfinished.is_empty() && !self.is_normalized;
                obstacles.extend(is_unfinished.then_some(Obstacle::Unfinished(index)));
            }
            obstacles.extend((!side.facts.damage.is_empty()).then_some(Obstacle::Damaged(index)));
            obstacles.extend(lost_share(side).map(|share| Obstacle::Lost(index, share)));
        }
        obstacles.extend(differing_options(sides).map(Obstacle::Options));

        let [old, new] = sides.map(|side| side.facts.header.target.contains("whole system"));
        obstacles.extend((old != new && !sides[1].select.picks_threads()).then_some(Obstacle::Targets));
        if !self.is_normalized {
            let (runs, lengths) = (sides.map(|side| side.facts.recordings), sides.map(|side| side.facts.duration()));
            let have_exited = sides.iter().all(|side| is_whole_runs(side) && side.facts.exit_status.is_some());
            if have_exited {
                obstacles.extend((runs[0] != runs[1]).then_some(Obstacle::Runs(runs)));
            } else if lengths[0].abs_diff(lengths[1]) as f64 > MAX_LENGTH_DIFFERENCE * lengths[0] as f64 {
                obstacles.push(Obstacle::Lengths(lengths));
            }
        }
        obstacles
    }
}

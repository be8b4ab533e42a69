//! Finds code whose samples cluster in time, for a thread that is never idle.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::roles::Roles;
use super::schedule::{LaneId, Schedule};
use crate::profile::{FunctionId, State};

/// A burst has at least so many more samples with its function than without. It ends when as many go the other way.
const LEAST_LEAD: i64 = 10;
/// A function that has more of the samples outside its burst is always there.
const MOST_ELSEWHERE: f64 = 0.25;
/// A thread that runs for less than one part in so many is waiting, and not busy.
const SPARSEST: u64 = 10;

/// A run of samples, most of which have one function.
#[derive(Clone)]
struct Run {
    samples: Range<usize>,
    lead: i64,
    hits: usize,
}

/// The runs in which a function is on the stack more often than not, from the indexes of the samples that have it.
fn runs(hits: &[usize]) -> Vec<Run> {
    let (mut found, mut next) = (Vec::new(), 0);
    while let Some(&first) = hits.get(next) {
        let mut best = Run { samples: first..first + 1, lead: 1, hits: 1 };
        for (count, &sample) in (1..).zip(&hits[next..]) {
            let lead = 2 * count as i64 - (sample + 1 - first) as i64;
            if lead <= 0 || lead + LEAST_LEAD < best.lead {
                break;
            }
            if lead > best.lead {
                best = Run { samples: first..sample + 1, lead, hits: count };
            }
        }
        next += best.hits;
        found.extend(Some(best).filter(|run| run.lead >= LEAST_LEAD));
    }
    found
}

/// Each burst's function, and the rows of its first and last samples. No two overlap.
pub fn of(schedule: &Schedule, roles: &Roles, lane: LaneId) -> Vec<(FunctionId, [u32; 2])> {
    let (profile, interval) = (&schedule.selection.profile, schedule.selection.facts.header.wait_interval_ns);
    let rows = schedule.lanes[lane].rows.iter().copied();
    let samples = Vec::from_iter(rows.filter(|&index| schedule.row(index).state == State::Running));
    // Each function's samples, and how many of the program's frames lay inside it in the first.
    let mut hits = FxHashMap::<FunctionId, (Vec<usize>, usize)>::default();
    for (sample, &index) in samples.iter().enumerate() {
        let functions = profile.walk(schedule.row(index).stack).map(|frame| profile[frame].function);
        for (depth, function) in functions.filter(|&function| roles.is_own(function)).enumerate() {
            let (hits, _) = hits.entry(function).or_insert((Vec::new(), depth));
            if hits.last() != Some(&sample) {
                hits.push(sample);
            }
        }
    }
    let mut candidates = Vec::new();
    for (&function, (hits, depth)) in &hits {
        let stands_out = |run: &Run| {
            let elsewhere = samples.len() - run.samples.len();
            let [first, last] = [run.samples.start, run.samples.end - 1].map(|it| schedule.row(samples[it]).time);
            let is_busy = (last - first) / SPARSEST / run.samples.len() as u64 <= interval;
            is_busy
                && elsewhere >= run.samples.len()
                && (hits.len() - run.hits) as f64 <= MOST_ELSEWHERE * elsewhere as f64
        };
        candidates.extend(runs(hits).into_iter().filter(stands_out).map(|run| (run, *depth, function)));
    }
    candidates.sort_by_key(|(run, depth, function)| (-run.lead, *depth, *function, run.samples.start));
    let (mut taken, mut bursts) = (std::collections::BTreeMap::<usize, usize>::new(), Vec::new());
    for (Run { samples: run, .. }, _, function) in candidates {
        if taken.range(..run.end).next_back().is_none_or(|(_, &end)| end <= run.start) {
            taken.insert(run.start, run.end);
            bursts.push((function, [samples[run.start], samples[run.end - 1]]));
        }
    }
    bursts
}

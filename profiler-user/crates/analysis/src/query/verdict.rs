//! Decides whether one cause stands out. Every screen and page goes by this.

use super::stack_tree::function_totals;
use super::waits::{Activity, WallRow};
use super::{Quality, Selection};
use crate::profile::Nanos;

/// A cause has at least this share, and twice that of the next.
const LEAST_SHARE: f64 = 0.25;
/// Threads that are busy for less of the recording than this, all together, have no trouble to explain.
const LEAST_BUSY: f64 = 0.02;

/// Whether the largest part of `whole` stands out from the next.
pub fn stands_out(first: Nanos, second: Nanos, whole: Nanos) -> bool {
    first as f64 >= LEAST_SHARE * whole as f64 && first / 2 >= second
}

/// One activity: on one object if that has nearly all of its time, or else on all of them.
#[derive(Clone, Copy)]
pub struct Suspect<'a> {
    pub activity: Activity<'a>,
    pub object: Option<&'a str>,
    pub ns: Nanos,
}

pub enum Verdict<'a> {
    /// The threads did next to nothing but wait for work.
    Idle,
    One(Suspect<'a>),
    /// The two largest, of which the first does not stand out.
    Open([Suspect<'a>; 2]),
}

impl<'a> Verdict<'a> {
    pub fn of(selection: &Selection, quality: &Quality, rows: &[WallRow<'a>]) -> Self {
        let mut activities = indexmap::IndexMap::<Activity, (&WallRow, Nanos)>::new();
        for row in rows.iter().filter(|row| !row.activity.is_idle()) {
            // The weightiest of its rows comes first.
            activities.entry(row.activity).or_insert((row, 0)).1 += row.amount.value;
        }
        let mut suspects =
            Vec::from_iter(activities.into_iter().map(|(activity, (first, ns))| match first.objects[..] {
                [object] if ns - first.amount.value < ns / 10 => {
                    Suspect { activity, object: Some(object), ns: first.amount.value }
                }
                _ => Suspect { activity, object: None, ns },
            }));
        suspects.sort_by_key(|suspect| std::cmp::Reverse(suspect.ns));
        let busy = selection.busy();
        let is_idle = busy < selection.total().value && (busy as f64) < LEAST_BUSY * selection.facts.duration() as f64;
        let by_chance = (2.0 * quality.busy_margin * busy as f64) as Nanos;
        match suspects[..] {
            [] => Self::Idle,
            _ if is_idle => Self::Idle,
            [first, second, ..] if !stands_out(first.ns, second.ns, busy) || first.ns - second.ns < by_chance => {
                Self::Open([first, second])
            }
            [first, ..] => Self::One(first),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Waiters {
    Goroutines,
    Tasks,
}

/// What the program has that waits without holding a thread, and so is not seen.
pub fn unseen_waiters(selection: &Selection) -> Option<Waiters> {
    let profile = &selection.profile;
    let in_rows = function_totals(&selection.all());
    let mut names = profile.function_ids().filter(|id| in_rows[id.index()].is_some()).map(|id| &profile[id]);
    names.find_map(|function| match function.name.as_str() {
        "runtime.goexit" | "runtime.mcall" | "runtime.mstart" | "runtime.sysmon" => {
            (!selection.facts.has_goroutines).then_some(Waiters::Goroutines)
        }
        // Its frames may have been folded, so its file has to tell.
        _ => profile.has_executor(function.module).then_some(Waiters::Tasks),
    })
}

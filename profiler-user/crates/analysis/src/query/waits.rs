//! The rows of the wall-time screen.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::roles::Roles;
use super::{Amount, Row, Selection};
use crate::profile::{Cause, CauseId, Delay, FileId, FunctionId, Profile, Reason, StackId, State, Word};

/// An object gets a row of its own from this share of the waits that are otherwise alike.
const OWN_ROW_SHARE: f64 = 0.2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Activity<'a> {
    /// What to call it, if it is a wait for work.
    pub for_work: Option<&'a str>,
    pub state: State,
    pub syscall: &'a str,
    pub reason: Option<Reason>,
    pub is_throttled: bool,
    pub from: Option<FunctionId>,
    /// The line of `from`, if that is interpreted or a goroutine's.
    pub line: Option<(FileId, u32)>,
}

fn is_told_by_stack(cause: &Cause) -> bool {
    matches!(cause.state, State::Blocked | State::Parked) && cause.reason != Some(Reason::Scheduler)
}

impl<'a> Activity<'a> {
    /// A stack tells activities apart, unless they only wait to run.
    pub(super) fn of(profile: &'a Profile, roles: &Roles<'a>, cause: CauseId, stack: Option<StackId>) -> Self {
        let (cause, stack) = (&profile[cause], stack.filter(|_| is_told_by_stack(&profile[cause])));
        let for_work = cause.idle.as_deref();
        let from = stack.and_then(|stack| match for_work {
            _ if cause.state == State::Parked => roles.parked_frame(stack),
            Some(_) => roles.responsible_frame(stack, None),
            None => roles.waiting_frame(stack),
        });
        let in_script = from.filter(|frame| (frame.kind.is_script() || cause.state == State::Parked) && frame.line > 0);
        let (from, line) = (from.map(|frame| frame.function), in_script.and_then(|it| Some((it.file?, it.line))));
        let (syscall, reason) = if for_work.is_some() { ("", None) } else { (cause.syscall.as_str(), cause.reason) };
        let is_throttled = cause.delayed_by == Some(Delay::Quota);
        Self { for_work, state: cause.state, syscall, reason, is_throttled, from, line }
    }

    /// For time whose stack is not known, or does not matter.
    pub(super) fn bare(state: State, is_throttled: bool) -> Self {
        Self { for_work: None, state, syscall: "", reason: None, is_throttled, from: None, line: None }
    }

    /// `on a CPU`, `epoll_wait`, `fsync: disk flush`.
    pub fn name(&self) -> String {
        let reason = match (self.reason, self.syscall) {
            (Some(Reason::Disk), "fsync" | "fdatasync" | "sync" | "syncfs" | "msync" | "sync_file_range") => {
                "disk flush"
            }
            (Some(Reason::PageFault), _) => "page fault",
            (Some(Reason::Scheduler), _) => "waiting for a thread",
            (Some(Reason::Other), _) if self.state == State::Parked => "other",
            (Some(Reason::Other), "") => "in the kernel",
            (None | Some(Reason::Other), _) => "",
            (Some(reason), syscall) if syscall.contains(reason.word()) => "",
            (Some(reason), _) => reason.word(),
        };
        match (self.for_work, self.state) {
            (Some(label), _) => label.to_owned(),
            (_, State::Running) => "on a CPU".to_owned(),
            (_, State::Runnable) if self.is_throttled => "throttled by CPU quota".to_owned(),
            (_, State::Runnable) => "waiting for a CPU".to_owned(),
            _ if reason.is_empty() || self.syscall.is_empty() => format!("{}{reason}", self.syscall),
            _ => format!("{}: {reason}", self.syscall),
        }
    }

    /// `futex: lock on GIL in price`, or `idle: epoll_wait in serve`, where `from` is what to call the function.
    pub fn full_name(&self, object: Option<&str>, from: Option<&str>) -> String {
        let mut name = format!("{}{}", if self.is_idle() { "idle: " } else { "" }, self.name());
        name.extend(object.into_iter().flat_map(|object| [" on ", object]));
        name.extend(from.into_iter().flat_map(|from| [" in ", from]));
        name
    }

    pub fn state_name(&self) -> &'static str {
        if self.is_idle() { "idle" } else { self.state.word() }
    }

    pub fn is_idle(&self) -> bool {
        self.for_work.is_some()
    }
}

/// Returns what tells the activity of a selection's rows.
pub fn activities<'a>(selection: &'a Selection) -> impl Fn(&Row) -> Activity<'a> {
    let roles = Roles::new(selection);
    move |row| Activity::of(&selection.profile, &roles, row.cause, Some(row.stack))
}

/// The tasks that had the CPU for which the selection's threads waited, by name, the weightiest first.
pub fn rivals(selection: &Selection) -> Vec<(&str, u64)> {
    let mut sums = BTreeMap::<&str, u64>::new();
    for row in selection.rows.iter().filter(|row| row.state == State::Runnable) {
        *sums.entry(&selection.profile[row.cause].behind).or_default() += row.amount.value;
    }
    let mut rivals = Vec::from_iter(sums.into_iter().filter(|(name, _)| !name.is_empty()));
    rivals.sort_by_key(|&(_, ns)| Reverse(ns));
    rivals
}

#[derive(Debug)]
pub struct WallRow<'a> {
    pub activity: Activity<'a>,
    /// The weightiest first.
    pub objects: Vec<&'a str>,
    pub amount: Amount,
}

/// All of the selection's time, the weightiest first, but waits for work last.
pub fn wall_rows(selection: &Selection) -> Vec<WallRow<'_>> {
    let (profile, roles) = (&selection.profile, Roles::new(selection));
    let mut sums = FxHashMap::<(CauseId, Option<StackId>), Amount>::default();
    for row in &selection.rows {
        *sums.entry((row.cause, is_told_by_stack(&profile[row.cause]).then_some(row.stack))).or_default() += row.amount;
    }
    let mut activities = BTreeMap::<Activity, BTreeMap<&str, Amount>>::new();
    for ((cause, stack), amount) in sums {
        let activity = Activity::of(profile, &roles, cause, stack);
        let object = if activity.for_work.is_some() { "" } else { &profile[cause].object };
        *activities.entry(activity).or_default().entry(object).or_default() += amount;
    }

    let mut rows = Vec::new();
    for (activity, objects) in activities {
        let least = objects.values().map(|amount| amount.value as f64).sum::<f64>() * OWN_ROW_SHARE;
        let (large, mut small): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|(_, amount)| amount.value as f64 >= least);
        small.sort_by_key(|(_, amount)| Reverse(amount.value));
        rows.extend(large.chunks(1).chain([&small[..]]).filter(|part| !part.is_empty()).map(|part| WallRow {
            activity,
            objects: part.iter().map(|&(object, _)| object).filter(|object| !object.is_empty()).collect(),
            amount: part.iter().map(|&(_, amount)| amount).sum(),
        }));
    }
    rows.sort_by_key(|row| (row.activity.for_work.is_some(), Reverse(row.amount.value)));
    rows
}

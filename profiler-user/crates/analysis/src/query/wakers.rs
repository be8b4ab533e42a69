//! Who kept whom waiting. `report --by waker` and the flame page both group wakers this way.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::roles::Roles;
use super::waits::Activity;
use super::{Amount, Row, Selection};
use crate::profile::{Cause, FunctionId, Pid, Profile, State, WakerKind};

/// Fewer samples than this say too little of what a waker did.
const LEAST_DRAWS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Waker<'a> {
    pub kind: WakerKind,
    pub comm: Option<&'a str>,
    /// Where it ended the wait.
    pub function: Option<FunctionId>,
    /// Its exit did.
    pub has_exited: bool,
}

impl<'a> Waker<'a> {
    /// `None` for a wait that never ended.
    pub(crate) fn of(profile: &'a Profile, roles: &Roles<'a>, cause: &Cause) -> Option<Self> {
        let waker = cause.waker?;
        let is_exit = |function| matches!(function, "do_exit" | "do_notify_parent" | "exit_notify");
        let has_exited = waker.kind == WakerKind::Task && roles.kernel_names(waker.stack).any(is_exit);
        let function = roles.responsible(waker.stack, None).filter(|_| waker.kind != WakerKind::Timer && !has_exited);
        Some(Self { kind: waker.kind, comm: waker.thread.map(|it| profile[it].comm.as_str()), function, has_exited })
    }
}

/// Returns what tells the waker of a selection's causes.
pub fn wakers<'a>(selection: &'a Selection) -> impl Fn(&Cause) -> Option<Waker<'a>> {
    let roles = Roles::new(selection);
    move |cause| Waker::of(&selection.profile, &roles, cause)
}

/// A waiter, where it waited, and its waker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Waking<'a> {
    pub is_idle: bool,
    pub waiter: &'a str,
    pub from: Option<FunctionId>,
    pub waker: Option<Waker<'a>>,
}

impl<'a> Waking<'a> {
    pub(super) fn of(profile: &'a Profile, roles: &Roles<'a>, row: &Row) -> Self {
        let activity = Activity::of(profile, roles, row.cause, Some(row.stack));
        let waker = Waker::of(profile, roles, &profile[row.cause]);
        Self { is_idle: activity.is_idle(), waiter: &profile[row.thread].comm, from: activity.from, waker }
    }
}

/// What the waits of one [`Waking`] do not have in common.
#[derive(Default)]
pub struct Details<'a> {
    pub waiter_pids: BTreeSet<Pid>,
    pub waker_pids: BTreeSet<Pid>,
    /// What the wakers did most during the waits, and its share. For running time, `from` is the function that ran.
    pub meanwhile: Option<(Activity<'a>, f64)>,
}

/// The selection must keep each thread apart, and have watched its wakers.
pub fn details(selection: &Selection) -> FxHashMap<Waking<'_>, Details<'_>> {
    let (profile, roles) = (&selection.profile, Roles::new(selection));
    let mut all = FxHashMap::<Waking, (Details, BTreeMap<Activity, Amount>, u64)>::default();
    let mut seen = FxHashSet::default();
    for row in selection.rows.iter().filter(|row| row.state == State::Blocked) {
        let (details, did, waited) = all.entry(Waking::of(profile, &roles, row)).or_default();
        *waited += row.amount.value;
        details.waiter_pids.insert(profile.process_of(row.thread).pid);
        details.waker_pids.extend(profile[row.cause].waker.and_then(|it| Some(profile.process_of(it.thread?).pid)));
        let waiter = (row.thread, row.stack, row.cause);
        for (&(stack, cause), &amount) in
            selection.meanwhile.get(&waiter).filter(|_| seen.insert(waiter)).into_iter().flatten()
        {
            let mut activity = Activity::of(profile, &roles, cause, Some(stack));
            if activity.state == State::Running {
                activity.from = roles.responsible(stack, None);
            }
            *did.entry(activity).or_default() += amount;
        }
    }
    let all = all.into_iter();
    all.map(|(waking, (details, did, waited))| (waking, Details { meanwhile: main_part(did, waited), ..details }))
        .collect()
}

/// The largest of what wakers did during waits of this total length, if it is large and well known.
fn main_part(did: BTreeMap<Activity<'_>, Amount>, waited: u64) -> Option<(Activity<'_>, f64)> {
    let whole = waited.max(did.values().copied().sum::<Amount>().value);
    let running: Amount = did.iter().filter(|(it, _)| it.state == State::Running).map(|(_, amount)| *amount).sum();
    let largest = |is_running: bool| {
        let parts = did.iter().filter(|(activity, _)| (activity.state == State::Running) == is_running);
        parts.min_by_key(|(_, amount)| Reverse(amount.value)).map(|(activity, amount)| (*activity, amount.value))
    };
    // Running time is split among functions, so it is compared as a whole.
    let (activity, ns) = match (largest(true), largest(false)) {
        (_, Some(wait)) if wait.1 > running.value => wait,
        _ if running.samples < LEAST_DRAWS => return None,
        (Some(hottest), _) if hottest.1 >= running.value / 3 => hottest,
        _ => (Activity::bare(State::Running, false), running.value),
    };
    (ns >= whole / 5).then_some((activity, ns as f64 / whole.max(1) as f64))
}

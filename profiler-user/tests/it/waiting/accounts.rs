//! Checks the ledger against what the scheduler counts by itself: a thread's CPU clock, and its schedstat.

use std::collections::HashMap;
use std::fs;

use super::*;

/// How far the two may differ over this much time. The ledger starts a delay when a thread is woken, and the
/// scheduler only when the thread has reached its CPU's queue. That takes microseconds for each wait, but
/// milliseconds if the CPU is emulated and the host has put it aside. Only the ledger counts stolen time.
fn tolerance(profile: &Profile, wall_ns: f64) -> f64 {
    let (for_each_thread, share) = if in_guest() { (20e6, 0.10) } else { (2e6, 0.02) };
    for_each_thread + share * wall_ns + profile.stolen_ns()
}

/// For each thread of tests/workloads/waits.c and each state: how much more the ledger has than the thread's own
/// account, and the tolerance.
fn excesses(profile: &Profile) -> Vec<(&Value, &'static str, f64, f64)> {
    let printed = &profile.recorder.as_ref().unwrap().stdout;
    let tids = Vec::from_iter(printed.lines().filter_map(|line| line.split_once("-wall ")?.0.parse::<u64>().ok()));
    assert!(!tids.is_empty(), "{printed}");
    let of_thread = |tid| {
        let thread = threads(profile).iter().find(|thread| thread["tid"] == tid);
        let thread = thread.unwrap_or_else(|| panic!("no thread {tid} in {}", profile.info));
        let own = |part: &str| profile.figure(&format!("{tid}-{part}"));
        let (wall, running, runnable) = (own("wall"), own("running"), own("runnable"));
        let life = number(thread, "wall_ns");
        assert!((wall..=profile.count("duration_ns")).contains(&life), "{thread} measured {wall} ns of itself");

        // A thread cannot measure its own start and exit, and that time may be in any state.
        let unmeasured = life - wall;
        [("running_ns", running), ("runnable_ns", runnable), ("blocked_ns", wall - running - runnable)].map(
            |(key, own)| {
                let excess = number(thread, key) - own;
                (thread, key, excess - excess.clamp(0.0, unmeasured), tolerance(profile, wall))
            },
        )
    };
    tids.into_iter().flat_map(of_thread).collect()
}

#[track_caller]
pub fn assert_ledger_matches_own_accounts(profile: &Profile) {
    for (thread, key, excess, tolerance) in excesses(profile) {
        assert_near(&format!("the error in {key} of {thread}"), excess, 0.0, tolerance);
    }
}

/// For thousands of waits. The ledger starts each delay earlier than the scheduler does, and ends it later, by a time
/// that depends on the machine. So it may have more runnable time, and less of the others, but not the reverse.
#[track_caller]
pub fn assert_ledger_differs_only_by_longer_delays(profile: &Profile) {
    for (thread, key, excess, tolerance) in excesses(profile) {
        let error = if key == "runnable_ns" { -excess } else { excess };
        assert!(error <= tolerance, "{key} of {thread} is {excess} from its own account");
    }
}

/// How long each thread has been running, and how long runnable.
pub struct Schedstats(HashMap<u64, [f64; 2]>);

impl Schedstats {
    pub fn of_process(pid: &str) -> Self {
        let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let threads = tasks.filter_map(|task| {
            let text = fs::read_to_string(task.path().join("schedstat")).ok()?;
            let mut numbers = text.split(' ').map(|number| number.parse().ok());
            Some((task.file_name().to_str()?.parse().ok()?, [numbers.next()??, numbers.next()??]))
        });
        Self(threads.collect())
    }

    pub fn running_ns(&self) -> f64 {
        self.0.values().map(|[running, _]| running).sum()
    }

    pub fn of_machine() -> Self {
        let names = fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let pids = names.filter(|name| name.parse::<u32>().is_ok());
        Self(pids.flat_map(|pid| Self::of_process(&pid).0).collect())
    }

    /// With `self` read before the recording and `after` after it, asserts that each thread in both is in the ledger
    /// for the whole recording, and has no more time running or runnable there than the scheduler counted.
    #[track_caller]
    pub fn assert_ledger_is_within(&self, after: &Self, profile: &Profile) {
        let duration = profile.count("duration_ns");
        let survivors = Vec::from_iter(self.0.keys().filter(|tid| after.0.contains_key(tid)));
        assert!(!survivors.is_empty());
        for tid in survivors {
            let thread = threads(profile).iter().find(|thread| thread["tid"] == *tid);
            let thread = thread.unwrap_or_else(|| panic!("no thread {tid} in {}", profile.info));
            assert_eq!(number(thread, "wall_ns"), duration, "{thread}");
            let counted = [0, 1].map(|state| after.0[tid][state] - self.0[tid][state]);
            let least_blocked = duration - counted[0] - counted[1];
            let tolerance = tolerance(profile, duration);
            assert!(
                number(thread, "running_ns") <= counted[0] + tolerance
                    && number(thread, "runnable_ns") <= counted[1] + tolerance
                    && number(thread, "blocked_ns") >= least_blocked - tolerance,
                "the scheduler counted {counted:?} for {thread}"
            );
        }
    }
}

//! Each thread's exact running, runnable and blocked time. Every time here is on the pausable clock.
//!
//! The kernel can skip a hook, so each transition checks the state that it starts from. The scheduler's
//! own count of the thread's CPU time then tells how much of the gap was spent running.

use bytemuck::{Pod, Zeroable};

use crate::records::Task;

pub const MAX_THREADS: u32 = 1 << 17;

/// A thread's entry is in one of so many slots, or if that is taken in a hash map, which is slower.
pub const SLOTS: u32 = 1 << 9;

pub const RUNNING: u32 = 0;
pub const RUNNABLE: u32 = 1;
pub const BLOCKED: u32 = 2;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Ledger {
    pub state: u32,
    /// Set by the waker, which runs on another CPU and so writes nothing but this and the next seven.
    pub woken: u32,
    pub woken_at: u64,
    pub blocked_weight: u64,
    pub short_blocks: LengthSampler,
    /// One more than when a waker last found the thread still running, or 0.
    pub woken_early: u64,
    /// As in a [`crate::timeline::Gap`].
    pub waker: u64,
    pub context: u32,
    /// How often its cgroups had been throttled when it last became runnable.
    pub throttles: u32,
    /// Where the kernel counts that for the two nearest cgroups that have a CPU quota, or 0.
    pub quotas: [u64; 2],
    /// Not 0 if the timeline lacks something since the thread's last record.
    pub has_lost_gap: u64,
    /// When `state` began. The three totals reach up to here.
    pub since: u64,
    pub running: u64,
    pub runnable: u64,
    pub blocked: u64,
    pub short_delays: LengthSampler,
    /// The scheduler's count of its CPU time, when it last left a CPU.
    pub cpu_time: u64,
    /// How often it has gone on to a CPU.
    pub arrivals: u64,
    /// When the entry was made.
    pub began: u64,
    /// Names the thread, through an exec too.
    pub id: u64,
    /// For when the thread has already given up its IDs.
    pub task: Task,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Slot {
    /// That of its thread, or 0. It is one more while the entry is being written.
    pub key: u64,
    pub ledger: Ledger,
}

#[inline(always)]
pub fn slot_of(key: u64) -> u32 {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as u32
}

/// Time off the CPU: blocked from `start` to `woken`, then runnable until `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Wait {
    pub start: u64,
    pub woken: u64,
    pub end: u64,
    /// What each part stands for; 0 if it was not sampled.
    pub blocked_weight: u64,
    pub runnable_weight: u64,
    /// Not 0 if its cgroup was throttled while it was runnable.
    pub is_throttled: u64,
}

/// Joins a waker's record to its wait's.
pub fn wait_key(thread_id: u64, start: u64) -> u64 {
    thread_id.rotate_left(17) ^ start
}

impl Ledger {
    /// The time since the thread left the CPU. With no waking of its own, all of it was runnable.
    #[inline(always)]
    pub fn wait_until(&self, now: u64) -> Wait {
        let was_woken = self.state == BLOCKED && self.woken != 0;
        Wait {
            start: self.since,
            woken: if was_woken { self.woken_at.max(self.since).min(now) } else { self.since },
            end: now,
            blocked_weight: if was_woken { self.blocked_weight } else { 0 },
            runnable_weight: 0,
            is_throttled: 0,
        }
    }

    /// Books the wait that ends at `now`, which is not before `since`.
    #[inline(always)]
    pub fn arrive(&mut self, now: u64) -> Wait {
        let wait = self.wait_until(now);
        self.blocked += wait.woken - wait.start;
        self.runnable += wait.end - wait.woken;
        self.arrivals += 1;
        self.woken_early = 0;
        publish(&mut self.since, now);
        publish(&mut self.state, RUNNING);
        wait
    }

    /// Books the run that ends at `now`, which is not before `since`.
    #[inline(always)]
    pub fn leave(&mut self, now: u64, state: u32, cpu_time: u64) {
        self.running += now - self.since;
        self.cpu_time = cpu_time;
        publish(&mut self.since, now);
        // The waker on another CPU acts once it sees the new state, so that comes last.
        publish(&mut self.woken, 0);
        crate::arch::fence();
        publish(&mut self.state, state);
    }

    /// Whether the entry fits a thread that has been off the CPU, and is ready to go on.
    #[inline(always)]
    pub fn expects_arrival(&self, cpu_time: u64) -> bool {
        self.cpu_time == cpu_time && (self.state == RUNNABLE || self.state == BLOCKED && self.has_been_woken())
    }

    #[inline(always)]
    fn has_been_woken(&self) -> bool {
        self.woken != 0 || self.woken_early != 0
    }

    #[inline(always)]
    fn run_since_departure(&self, now: u64, cpu_time: u64) -> u64 {
        cpu_time.saturating_sub(self.cpu_time).min(now - self.since)
    }

    /// A thread that went to sleep and shows no sign of a waking slept until `now`.
    #[inline(always)]
    fn assume_waking(&mut self, now: u64) {
        if self.state == BLOCKED && !self.has_been_woken() {
            self.wake_exactly(now);
        }
    }

    #[inline(always)]
    fn wake_exactly(&mut self, now: u64) {
        (self.woken, self.woken_at, self.blocked_weight) = (1, now, now.saturating_sub(self.since));
        (self.waker, self.context) = (0, 0);
    }

    /// For a thread that is on a CPU, though its arrival was not seen. Returns the wait that this ended.
    #[inline(always)]
    pub fn repair_running(&mut self, now: u64, cpu_time: u64) -> Wait {
        let arrival = now - self.run_since_departure(now, cpu_time);
        self.assume_waking(arrival);
        self.has_lost_gap = 1;
        self.arrive(arrival)
    }

    /// For a thread that is off the CPU, when its departure, its waking or a whole run was not seen.
    #[inline(always)]
    pub fn repair_waiting(&mut self, now: u64, cpu_time: u64, is_asleep: bool) {
        let ran = self.run_since_departure(now, cpu_time);
        self.running += ran;
        self.has_lost_gap |= ran;
        self.since += ran;
        self.cpu_time = cpu_time;
        if self.state == RUNNING {
            self.state = BLOCKED;
            let waking = if is_asleep { now } else { self.woken_early.saturating_sub(1) };
            self.wake_exactly(waking);
        }
        self.assume_waking(now);
    }

    /// False for a copy that was taken in the middle of an update.
    #[inline(always)]
    pub fn adds_up(&self) -> bool {
        self.began.wrapping_add(self.running).wrapping_add(self.runnable).wrapping_add(self.blocked) == self.since
    }
}

/// A write that the compiler keeps in its place.
#[inline(always)]
fn publish<T: Copy>(place: &mut T, value: T) {
    // SAFETY: a reference is valid and aligned.
    unsafe { core::ptr::write_volatile(place, value) }
}

/// Samples short waits by length, with stratified sampling.
///
/// A thread's short waits are laid end to end and divided into intervals, and one random point in each
/// interval picks a wait. Every nanosecond has the same chance, as with a coin toss for each wait,
/// but the total is never more than one interval off, and most waits need no random number.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct LengthSampler {
    to_next_point: u32,
    /// From that point to the end of its interval.
    rest_of_interval: u32,
}

impl LengthSampler {
    #[inline(always)]
    pub fn new(interval: u64, random: u32) -> Self {
        let point = ((interval * u64::from(random)) >> 32) as u32;
        Self { to_next_point: point, rest_of_interval: interval as u32 - point }
    }

    /// True for one that is all zeros, whose first wait would always be picked.
    #[inline(always)]
    pub fn is_unset(&self) -> bool {
        self.to_next_point | self.rest_of_interval == 0
    }

    /// The time that this wait stands for. `interval` is at most a second.
    #[inline(always)]
    pub fn weigh(&mut self, length: u64, interval: u64, mut random: impl FnMut() -> u32) -> u64 {
        if length >= interval {
            return length;
        }
        let mut weight = 0;
        // A wait shorter than an interval spans two at most.
        for _ in 0..2 {
            if length as u32 > self.to_next_point {
                let next = Self::new(interval, random());
                self.to_next_point += self.rest_of_interval + next.to_next_point;
                self.rest_of_interval = next.rest_of_interval;
                weight += interval;
            }
        }
        self.to_next_point -= length as u32;
        weight
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(ledger: &Ledger) -> [u64; 3] {
        assert!(ledger.adds_up());
        [ledger.running, ledger.runnable, ledger.blocked]
    }

    /// It has run for 10, and has just gone to sleep.
    fn sleeper() -> Ledger {
        let mut ledger = Ledger::default();
        ledger.leave(10, BLOCKED, 10);
        ledger
    }

    #[test]
    fn a_sleep_whose_end_was_not_seen_is_not_booked_as_running() {
        let mut ledger = Ledger { woken: 1, woken_at: 110, ..sleeper() };
        ledger.repair_running(120, 17);
        ledger.leave(120, BLOCKED, 17);
        assert_eq!(totals(&ledger), [17, 3, 100]);

        let mut with_no_waking = sleeper();
        with_no_waking.repair_running(120, 17);
        with_no_waking.leave(120, BLOCKED, 17);
        assert_eq!(totals(&with_no_waking), [17, 0, 103]);
    }

    #[test]
    fn a_sleep_whose_start_was_not_seen_is_blocked_until_its_waking() {
        let mut ledger = Ledger { woken_early: 111, ..Ledger::default() };
        assert!(!ledger.expects_arrival(10));
        ledger.repair_waiting(113, 10, false);
        assert_eq!(ledger.arrive(113).blocked_weight, 100);
        assert_eq!(totals(&ledger), [10, 3, 100]);
    }

    #[test]
    fn a_preemption_that_was_not_seen_is_runnable() {
        let mut ledger = Ledger::default();
        ledger.repair_waiting(50, 10, false);
        ledger.arrive(50);
        assert_eq!(totals(&ledger), [10, 40, 0]);
    }

    #[test]
    fn a_sleep_with_no_waking_is_blocked_unless_the_waker_came_first() {
        let mut ledger = sleeper();
        assert!(!ledger.expects_arrival(10));
        ledger.repair_waiting(110, 10, false);
        ledger.arrive(110);
        assert_eq!(totals(&ledger), [10, 0, 100]);

        let mut overtaken = Ledger { woken_early: 10, ..sleeper() };
        assert!(overtaken.expects_arrival(10));
        overtaken.arrive(110);
        assert_eq!(totals(&overtaken), [10, 100, 0]);
    }

    #[test]
    fn a_whole_run_that_was_not_seen_is_taken_out_of_the_wait() {
        let mut ledger = Ledger { woken: 1, woken_at: 215, ..sleeper() };
        assert!(!ledger.expects_arrival(15));
        ledger.repair_waiting(217, 15, false);
        ledger.arrive(217);
        assert_eq!(totals(&ledger), [15, 2, 200]);
    }

    #[test]
    fn short_waits_in_step_with_the_interval_get_their_true_shares() {
        let mut seed = 1u64;
        let mut random = || {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (seed >> 32) as u32
        };
        let mut sampler = LengthSampler::new(1000, random());
        let mut weights = [0, 0];
        for _ in 0..100_000 {
            weights[0] += sampler.weigh(100, 1000, &mut random);
            weights[1] += sampler.weigh(900, 1000, &mut random);
        }
        assert!((weights[0] + weights[1]).abs_diff(100_000_000) <= 1000);
        assert!(weights[0].abs_diff(10_000_000) < 300_000, "{weights:?}");
        assert_eq!(sampler.weigh(1234, 1000, &mut random), 1234);
    }
}

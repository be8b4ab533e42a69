//! Each thread's exact running, runnable and blocked time. Every time here is on the pausable clock.

use bytemuck::{Pod, Zeroable};

use crate::records::Task;

pub const MAX_THREADS: u32 = 1 << 17;

pub const RUNNING: u32 = 0;
pub const RUNNABLE: u32 = 1;
pub const BLOCKED: u32 = 2;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Ledger {
    pub state: u32,
    /// Set by the waker, which runs on another CPU and so writes nothing but this and the next three.
    pub woken: u32,
    pub woken_at: u64,
    pub blocked_weight: u64,
    pub short_blocks: Strata,
    /// When `state` began. The three totals reach up to here.
    pub since: u64,
    pub running: u64,
    pub runnable: u64,
    pub blocked: u64,
    pub short_delays: Strata,
    /// How often it has gone on to a CPU.
    pub arrivals: u64,
    /// When the entry was made.
    pub began: u64,
    /// Names the thread, through an exec too.
    pub id: u64,
    /// For when the thread has already given up its IDs.
    pub task: Task,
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
        }
    }

    /// False for a copy that was taken in the middle of an update.
    #[inline(always)]
    pub fn adds_up(&self) -> bool {
        self.began.wrapping_add(self.running).wrapping_add(self.runnable).wrapping_add(self.blocked) == self.since
    }
}

/// Samples short waits by length.
///
/// A thread's short waits are laid end to end and cut into intervals, and one random point in each
/// interval picks a wait. Every nanosecond has the same chance, as with a coin toss for each wait,
/// but the total is never more than one interval off, and most waits need no random number.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Strata {
    to_next_point: u32,
    /// From that point to the end of its interval.
    rest_of_interval: u32,
}

impl Strata {
    #[inline(always)]
    pub fn new(interval: u64, random: u32) -> Self {
        let point = ((interval * u64::from(random)) >> 32) as u32;
        Self { to_next_point: point, rest_of_interval: interval as u32 - point }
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

    #[test]
    fn short_waits_in_step_with_the_interval_get_their_true_shares() {
        let mut seed = 1u64;
        let mut random = || {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (seed >> 32) as u32
        };
        let mut strata = Strata::new(1000, random());
        let mut weights = [0, 0];
        for _ in 0..100_000 {
            weights[0] += strata.weigh(100, 1000, &mut random);
            weights[1] += strata.weigh(900, 1000, &mut random);
        }
        assert!((weights[0] + weights[1]).abs_diff(100_000_000) <= 1000);
        assert!(weights[0].abs_diff(10_000_000) < 300_000, "{weights:?}");
        assert_eq!(strata.weigh(1234, 1000, &mut random), 1234);
    }
}

//! When to look at whose goroutines. The Go processes take turns, so together they cost no more than one.

use std::collections::VecDeque;

use spent_recording::{MonotonicTime, Nanos, Pid};

/// The time between two looks is at least so many times what one costs.
const REST_PER_COST: Nanos = 50;

pub struct Looks {
    /// The mean time between two, while they are cheap. Absent if there are to be none.
    period: Option<Nanos>,
    turns: VecDeque<Pid>,
    next: MonotonicTime,
    mean_cost: Nanos,
    random: fastrand::Rng,
}

impl Looks {
    pub fn new(period: Option<Nanos>) -> Self {
        let (turns, random) = (VecDeque::new(), fastrand::Rng::with_seed(1));
        Self { period, turns, next: MonotonicTime::default(), mean_cost: 0, random }
    }

    /// Returns false if there are to be no looks.
    pub fn add(&mut self, pid: Pid) -> bool {
        if self.period.is_some() && !self.turns.contains(&pid) {
            self.turns.push_back(pid);
        }
        self.period.is_some()
    }

    pub fn remove(&mut self, pid: Pid) {
        self.turns.retain(|&other| other != pid);
    }

    pub fn all(&self) -> Vec<Pid> {
        self.turns.iter().copied().collect()
    }

    pub fn next(&self) -> Option<MonotonicTime> {
        (!self.turns.is_empty()).then_some(self.next)
    }

    /// The next comes at a random time, so that looks cannot fall in step with the program.
    pub fn take_due(&mut self, now: MonotonicTime) -> Option<Pid> {
        let &pid = self.turns.front().filter(|_| now >= self.next)?;
        let rest = self.period?.max(self.mean_cost * REST_PER_COST);
        self.next = now + self.random.u64(rest / 2..=rest / 2 * 3);
        self.turns.rotate_left(1);
        Some(pid)
    }

    /// The first look also compiles unwind tables, which says nothing of the next.
    pub fn note_cost(&mut self, cost: Nanos) {
        let usual = 4 * self.mean_cost.max(self.period.unwrap_or(0) / REST_PER_COST);
        self.mean_cost = (7 * self.mean_cost + cost.min(usual)) / 8;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_take_turns_and_costly_looks_come_more_rarely() {
        const MS: Nanos = 1_000_000;
        for (cost, expected) in [(MS / 10, 2500), (4 * MS, 250)] {
            let (mut looks, mut counts) = (Looks::new(Some(20 * MS)), [0u32; 2]);
            [0, 1, 0].into_iter().for_each(|pid| _ = looks.add(Pid(pid)));
            while let Some(now) = looks.next().filter(|now| now.0 < 100_000 * MS) {
                counts[looks.take_due(now).unwrap().0 as usize] += 1;
                assert_eq!(looks.take_due(now), None);
                looks.note_cost(cost);
            }
            assert!(counts.iter().all(|count| count.abs_diff(expected) < expected / 10), "{counts:?}");
        }
    }
}

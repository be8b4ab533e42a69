//! What stays true of a process for whoever still refers to it: a late record, or a child that runs its code.

use std::sync::{Arc, Mutex, OnceLock};

use spent_recording::{MonotonicTime, Pid};
use spent_symbols::JitSymbols;

/// A process that forks and exits over and over must not keep a chain of all its ancestors.
const MAX_ANCESTORS: usize = 8;

/// Names one process between two execs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessKey(pub u64);

pub struct Life {
    pub key: ProcessKey,
    pub pid: Pid,
    /// Its fork or exec, if that was seen.
    pub start: Option<MonotonicTime>,
    end: OnceLock<MonotonicTime>,
    /// With the time of the fork.
    forked_from: OnceLock<(Arc<Life>, MonotonicTime)>,
    /// The names of its generated code. Only workers use them.
    pub jit: Mutex<Option<JitSymbols>>,
}

impl Life {
    pub fn new(key: ProcessKey, pid: Pid, start: Option<MonotonicTime>) -> Arc<Self> {
        Arc::new(Self { key, pid, start, end: OnceLock::new(), forked_from: OnceLock::new(), jit: Mutex::new(None) })
    }

    /// Its exit or its next exec.
    pub fn end(&self) -> Option<MonotonicTime> {
        self.end.get().copied()
    }

    pub fn set_end(&self, time: MonotonicTime) {
        self.end.get_or_init(|| time);
    }

    /// The processes whose memory it has a copy of, the nearest first, each with when that was copied.
    pub fn ancestors(&self) -> impl Iterator<Item = &(Arc<Life>, MonotonicTime)> {
        std::iter::successors(self.forked_from.get(), |(parent, _)| parent.forked_from.get()).take(MAX_ANCESTORS)
    }

    pub fn set_forked_from(&self, parent: &Arc<Life>, time: MonotonicTime) {
        let skipping_parent = parent.ancestors().next().filter(|_| parent.ancestors().count() == MAX_ANCESTORS);
        self.forked_from.get_or_init(|| skipping_parent.cloned().unwrap_or_else(|| (parent.clone(), time)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_line_of_forks_keeps_only_the_first_few() {
        let mut last = Life::new(ProcessKey(0), Pid(0), None);
        for pid in 1..100 {
            let child = Life::new(ProcessKey(pid.into()), Pid(pid), None);
            child.set_forked_from(&last, MonotonicTime(0));
            last = child;
        }
        assert_eq!(Vec::from_iter(last.ancestors().map(|(life, _)| life.pid.0)), [7, 6, 5, 4, 3, 2, 1, 0]);
    }
}

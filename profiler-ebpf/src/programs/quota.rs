//! Tells whether a thread's cgroup was throttled while the thread was runnable.
//!
//! The kernel counts a throttle when it ends, so the count has changed by the time that the thread runs.

use spent_ebpf::ledger::Ledger;

use crate::kernel::{Task, opaque, read};
use crate::maps::scheduler;

const MAX_DEPTH: u64 = 16;
const UNLIMITED: u64 = u64::MAX;

/// Notes the cgroups that have a quota. A thread with none then costs nothing.
#[inline(never)]
pub fn find(task: Task, ledger: &mut Ledger) {
    ledger.quotas = [0; 2];
    if scheduler!(group_throttles) == 0 {
        return;
    }
    let mut group: u64 = read(task.0 + scheduler!(task_group));
    for _ in 0..opaque(MAX_DEPTH) {
        let parent: u64 = read(group + scheduler!(group_parent));
        if parent == 0 {
            return;
        }
        if read::<u64>(group + scheduler!(group_quota)) != UNLIMITED {
            if ledger.quotas[0] != 0 {
                ledger.quotas[1] = group + scheduler!(group_throttles);
                return;
            }
            ledger.quotas[0] = group + scheduler!(group_throttles);
        }
        group = parent;
    }
}

#[inline(always)]
pub fn throttles(ledger: &Ledger) -> u32 {
    match ledger.quotas {
        [0, _] => 0,
        [only, 0] => read(only),
        [inner, outer] => read::<u32>(inner).wrapping_add(read(outer)),
    }
}

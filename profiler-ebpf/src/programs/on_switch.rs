//! Keeps the ledger at each context switch, and decides which waits get a stack.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use spent_ebpf::ledger::{BLOCKED, Ledger, RUNNABLE, RUNNING};

use crate::kernel::{Task, clock_now};
use crate::ledgers::ledger_of;
use crate::maps::{RESUMING, config, count, entry};
use crate::threads::{self, random};
use crate::{filter, quota, timeline};

const TASK_DEAD: u32 = 0x80;

#[btf_tracepoint(function = "sched_switch")]
fn on_switch(context: BtfTracePointContext) -> i32 {
    let (previous, next) = (Task(context.arg(1)), Task(context.arg(2)));
    // A dead thread may have given up its IDs already.
    let may_leave = filter::may_match(previous) || previous.sleep_state() & TASK_DEAD != 0;
    let may_arrive = filter::may_match(next);
    if !may_leave && !may_arrive {
        return 0;
    }
    if config!(record_waits) != 0
        && let Some(resuming) = entry(RESUMING.get_ptr_mut(0))
    {
        resuming.arrived = next.0;
        if resuming.task != 0 {
            // The kernel skipped the resume hook for the thread before.
            resuming.task = 0;
            count!(lost_waits);
        }
    }
    let now = clock_now();
    if may_leave {
        // The hook's fourth argument would tell the same, but some enterprise kernels lack it.
        let was_preempted = context.arg::<u64>(0) as u8 != 0;
        leave(previous, if was_preempted { 0 } else { previous.sleep_state() }, now);
    }
    if may_arrive {
        match ledger_of(next) {
            Some(ledger) => arrive(next, ledger, Some(previous), now),
            None if filter::matches(next) => threads::open(next, RUNNING),
            None => {}
        }
    }
    0
}

#[inline(always)]
fn leave(task: Task, task_state: u32, now: u64) {
    let state = if task_state != 0 { BLOCKED } else { RUNNABLE };
    let goes_on = task_state & TASK_DEAD == 0 && filter::matches_now(task);
    match ledger_of(task) {
        Some(ledger) if goes_on => {
            let now = now.max(ledger.since);
            if ledger.state != RUNNING {
                threads::repair_running(task, ledger, now);
            }
            if state == RUNNABLE {
                ledger.throttles = quota::throttles(ledger);
            }
            ledger.leave(now, state, task.cpu_time());
        }
        Some(ledger) => threads::close(task, ledger),
        None if goes_on && filter::matches_ids(task) => threads::open(task, state),
        None => {}
    }
}

#[inline(always)]
pub fn arrive(task: Task, ledger: &mut Ledger, previous: Option<Task>, now: u64) {
    let now = now.max(ledger.since);
    if !ledger.expects_arrival(task.cpu_time()) {
        threads::repair_waiting(task, ledger, now);
    }
    let was_preempted = ledger.state == RUNNABLE;
    let mut wait = ledger.arrive(now);
    if config!(record_waits) == 0 {
        return;
    }
    // A thread that was woken before it had left its CPU has no count to compare with.
    let was_counted = ledger.quotas[0] != 0 && (ledger.woken != 0 || was_preempted);
    wait.is_throttled = (was_counted && quota::throttles(ledger) != ledger.throttles).into();
    if config!(timeline_gaps) != 0 {
        timeline::add(task, ledger, &wait);
    }
    wait.runnable_weight = ledger.short_delays.weigh(wait.end - wait.woken, config!(wait_interval), random);
    if wait.blocked_weight | wait.runnable_weight != 0
        && let Some(resuming) = entry(RESUMING.get_ptr_mut(0))
    {
        resuming.task = task.0;
        resuming.birth = ledger.id;
        resuming.wait = wait;
        resuming.behind = previous.filter(|previous| previous.pid() != 0).map_or([0; 2], Task::comm);
        if wait.runnable_weight != 0 {
            quota::find(task, ledger);
        }
    }
}

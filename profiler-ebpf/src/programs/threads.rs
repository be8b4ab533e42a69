//! Opens, repairs and closes the ledger's entries.

use aya_ebpf::helpers::generated::bpf_get_prandom_u32;
use bytemuck::Zeroable;
use spent_ebpf::ledger::{Ledger, LengthSampler, RUNNING};
use spent_ebpf::records::{ThreadEnd, kind, section};

use crate::kernel::{Task, clock_now, monotonic_now, read_into};
use crate::ledgers::{self, ledger_of};
use crate::maps::{config, count};
use crate::{filter, overflow, quota};

#[inline(always)]
pub fn random() -> u32 {
    unsafe { bpf_get_prandom_u32() }
}

/// The thread's [`spent_ebpf::records::Task::birth`].
#[inline(always)]
pub fn birth(task: Task) -> u64 {
    // Only an exec changes a thread's ID, and that makes it the leader. No other thread needs the lookup.
    if config!(ledger) != 0
        && task.is_leader()
        && let Some(ledger) = ledger_of(task)
    {
        return ledger.id;
    }
    task.id()
}

/// Does nothing if the thread has an entry, or may already have made its last switch.
#[inline(never)]
pub fn open(task: Task, state: u32) {
    if task.is_exiting() {
        return;
    }
    filter::watch(task.pid());
    let now = clock_now();
    let mut ledger = Ledger {
        state,
        since: now,
        began: now,
        cpu_time: task.cpu_time(),
        id: task.id(),
        short_blocks: LengthSampler::new(config!(wait_interval), random()),
        short_delays: LengthSampler::new(config!(wait_interval), random()),
        ..Ledger::default()
    };
    task.describe(&mut ledger.task, ledger.id);
    quota::find(task, &mut ledger);
    ledger.throttles = quota::throttles(&ledger);
    if !ledgers::insert(task, &ledger) {
        count!(lost_threads);
    }
}

/// For a thread that is on a CPU, though its entry says that it is not. The stack of its last wait is gone.
#[inline(never)]
pub fn repair_running(task: Task, ledger: &mut Ledger, now: u64) {
    let wait = ledger.repair_running(now, task.cpu_time());
    if wait.end > wait.start {
        count!(repairs);
        if config!(record_waits) != 0 && wait.blocked_weight != 0 {
            count!(lost_waits);
        }
    }
}

/// For a thread that goes on to a CPU when its entry does not expect that.
#[inline(never)]
pub fn repair_waiting(task: Task, ledger: &mut Ledger, now: u64) {
    // No time passes in a pause, and the first entries are made in one, while their threads move.
    if now > ledger.since {
        count!(repairs);
    }
    ledger.repair_waiting(now, task.cpu_time(), false);
}

/// Sends the last totals of a running thread that has ended, or no longer matches.
#[inline(never)]
pub fn close(task: Task, ledger: &mut Ledger) {
    if ledger.state != RUNNING {
        repair_running(task, ledger, clock_now().max(ledger.since));
    }
    let mut record = ThreadEnd::zeroed();
    read_into(&mut record.contents, core::ptr::from_ref(ledger) as u64);
    if !ledgers::remove(task) {
        // The next thread with this `task_struct` would be taken for this one.
        count!(lost_threads);
    }
    // Stamped after the removal, so that it follows anything that the iterator saw of this entry.
    record.header.time = monotonic_now();
    record.header.value = clock_now();
    record.set_kinds(kind::THREAD_END, section::LEDGER);
    task.describe(&mut record.header.task, record.contents.id);
    if !overflow::send_end(&mut record) {
        count!(lost_threads);
    }
}

/// Makes the ledger agree with whether the running thread now matches.
#[inline(always)]
pub fn follow_change(task: Task) {
    match (ledger_of(task), filter::matches_now(task)) {
        (None, true) => open(task, RUNNING),
        (Some(ledger), false) => close(task, ledger),
        _ => {}
    }
}

//! Opens, repairs and closes the ledger's entries.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::generated::bpf_get_prandom_u32;
use bytemuck::Zeroable;
use spent_ebpf::ledger::{Ledger, RUNNING, Strata};
use spent_ebpf::records::{ThreadEnd, kind};

use crate::kernel::{Task, clock_now, monotonic_now, read_into};
use crate::maps::{LEDGER, config, counters, entry};
use crate::{filter, overflow};

#[inline(always)]
pub fn random() -> u32 {
    unsafe { bpf_get_prandom_u32() }
}

#[inline(always)]
pub fn ledger_of<'a>(task: Task) -> Option<&'a mut Ledger> {
    entry(LEDGER.get_ptr_mut(task.0))
}

#[inline(always)]
fn count_loss() {
    if let Some(counters) = counters() {
        counters.lost_threads += 1;
    }
}

/// Does nothing if the thread has an entry, or may already have made its last switch.
#[inline(never)]
pub fn open(task: Task, state: u32) {
    if task.is_exiting() {
        return;
    }
    let now = clock_now();
    let mut ledger = Ledger {
        state,
        since: now,
        began: now,
        cpu_time: task.cpu_time(),
        id: task.id(),
        short_blocks: Strata::new(config!(wait_interval), random()),
        short_delays: Strata::new(config!(wait_interval), random()),
        ..Ledger::default()
    };
    task.describe(&mut ledger.task);
    if LEDGER.insert(task.0, ledger, BPF_NOEXIST.into()).is_err() && ledger_of(task).is_none() {
        count_loss();
    }
}

#[inline(always)]
pub fn count_repair(lost_a_wait: bool) {
    if let Some(counters) = counters() {
        counters.repairs += 1;
        counters.lost_waits += u64::from(lost_a_wait);
    }
}

/// For a thread that is on a CPU, though its entry says that it is not. The stack of its last wait is gone.
#[inline(never)]
pub fn repair_running(task: Task, ledger: &mut Ledger, now: u64) {
    let wait = ledger.repair_running(now, task.cpu_time());
    if wait.end > wait.start {
        count_repair(config!(record_waits) != 0 && wait.blocked_weight != 0);
    }
}

/// For a thread that goes on to a CPU when its entry does not expect that.
#[inline(never)]
pub fn repair_waiting(task: Task, ledger: &mut Ledger, now: u64) {
    // No time passes in a pause, and the first entries are made in one, while their threads move.
    if now > ledger.since {
        count_repair(false);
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
    read_into(&mut record.ledger, core::ptr::from_ref(ledger) as u64);
    let _ = LEDGER.remove(task.0);
    // Stamped after the removal, so that it follows anything that the iterator saw of this entry.
    record.header.time = monotonic_now();
    record.header.value = clock_now();
    record.header.kind = kind::THREAD_END;
    task.describe(&mut record.header.task);
    if !overflow::send_end(&mut record) {
        count_loss();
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

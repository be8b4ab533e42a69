//! Opens and closes the ledger's entries.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::generated::bpf_get_prandom_u32;
use spent_ebpf::ledger::{Ledger, RUNNING, Strata};
use spent_ebpf::records::{ThreadEnd, kind};

use crate::filter;
use crate::kernel::{Task, clock_now, monotonic_now, read_into};
use crate::maps::{LEDGER, RINGS, config, counters, cpu, entry};
use crate::scratch::wake_flag;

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

/// Sends the last totals of a running thread that has ended, or no longer matches.
#[inline(never)]
pub fn close(task: Task, ledger: &Ledger) {
    let Some(mut entry) = RINGS.get(cpu()).and_then(|ring| ring.reserve_untyped::<ThreadEnd>(0)) else {
        let _ = LEDGER.remove(task.0);
        return count_loss();
    };
    let record = unsafe { entry.assume_init_mut() };
    read_into(&mut record.ledger, core::ptr::from_ref(ledger) as u64);
    let _ = LEDGER.remove(task.0);
    // Stamped after the removal, so that it follows anything that the iterator saw of this entry.
    record.header.time = monotonic_now();
    record.header.value = clock_now();
    record.header.kind = kind::THREAD_END;
    task.describe(&mut record.header.task);
    entry.submit(wake_flag(false));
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

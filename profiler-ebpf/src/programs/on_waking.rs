//! Ends the blocked part of a wait, and takes the waker's stack if that part is sampled.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use spent_ebpf::arch::fence;
use spent_ebpf::config::slot;
use spent_ebpf::ledger::{BLOCKED, wait_key};
use spent_ebpf::records::kind;
use spent_ebpf::timeline::context;

use crate::kernel::{Task, clock_now};
use crate::ledgers::ledger_of;
use crate::maps::{WAKING_WALKERS, config, count, load, store};
use crate::scratch::Scratch;
use crate::threads::{birth, random};
use crate::{filter, overflow, quota, waking_context, walk, walkers};

#[btf_tracepoint(function = "sched_waking")]
fn on_waking(context: BtfTracePointContext) -> i32 {
    waking(&context);
    0
}

#[inline(always)]
fn waking(context: &BtfTracePointContext) -> Option<()> {
    let sleeper = Task(context.arg(0));
    if !filter::may_match(sleeper) {
        return None;
    }
    let ledger = ledger_of(sleeper)?;
    let state = load(&ledger.state);
    fence();
    let (since, now) = (load(&ledger.since), clock_now());
    if state != BLOCKED {
        // The thread has not left its CPU yet, and may never.
        store(&mut ledger.woken_early, now + 1);
        return None;
    }
    let weight = ledger.short_blocks.weigh(now.saturating_sub(since), config!(wait_interval), random);
    ledger.throttles = quota::throttles(ledger);
    if config!(timeline_gaps) != 0 {
        let current = Task::current();
        let woken_by = waking_context::of(sleeper, current);
        (ledger.waker, ledger.context) = (if woken_by == context::TASK { birth(current) } else { 0 }, woken_by.into());
    }
    store(&mut ledger.woken_at, now);
    store(&mut ledger.blocked_weight, weight);
    fence();
    store(&mut ledger.woken, 1);
    if weight == 0 || config!(record_waits) == 0 {
        return None;
    }

    let waker = Task::current();
    let scratch = Scratch::begin(slot::WAKER, kind::WAKER, waker, birth(waker), wait_key(ledger.id, since))?;
    scratch.add_own_kernel_frames(context.as_ptr());
    if scratch.header().task.pid != 0 {
        walk::add_user_frames(scratch, waker);
    }
    walkers::hand_over(scratch, context, &WAKING_WALKERS);
    if !overflow::send_wait(scratch) {
        count!(lost_wakers);
    }
    Some(())
}

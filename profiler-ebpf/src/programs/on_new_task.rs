//! Follows a followed process's children, and opens each new thread's ledger.

use aya_ebpf::macros::{btf_tracepoint, raw_tracepoint};
use aya_ebpf::programs::{BtfTracePointContext, RawTracePointContext};
use spent_ebpf::ledger::RUNNABLE;
use spent_ebpf::timeline::context as woken_by;

use crate::kernel::{Task, read, tid_at};
use crate::maps::{PIDS, TIDS, config, offset};
use crate::{filter, ledgers, threads};

/// A raw tracepoint, since attaching a typed one takes a second pass over the kernel's BTF.
#[raw_tracepoint]
fn on_new_task(context: RawTracePointContext) -> i32 {
    follow(context.arg(0));
    0
}

#[btf_tracepoint(function = "sched_wakeup_new")]
fn on_new_task_with_ledger(context: BtfTracePointContext) -> i32 {
    let child = Task(context.arg(0));
    follow(child.0);
    if filter::matches(child) {
        threads::open(child, RUNNABLE);
        if config!(timeline_gaps) != 0
            && let Some(ledger) = ledgers::ledger_of(child)
        {
            (ledger.waker, ledger.context) = (threads::birth(Task::current()), woken_by::FORK.into());
        }
    }
    0
}

/// Every new task decides its own bits, so a reused ID never inherits them.
#[inline(always)]
fn follow(child: u64) {
    let tid = tid_at(child);
    if config!(by_pid) != 0 && read::<u32>(child + offset!(task_tid)) == read::<u32>(child + offset!(task_tgid)) {
        let is_followed = config!(no_children) == 0 && tid != 0 && filter::is_followed(Task::current().pid());
        filter::set(&PIDS, tid, is_followed);
        if is_followed {
            filter::watch(tid);
        }
    }
    if config!(by_tid) != 0 {
        filter::set(&TIDS, tid, false);
    }
}

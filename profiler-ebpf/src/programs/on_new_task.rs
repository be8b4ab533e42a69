//! Follows a followed process's children, and opens each new thread's ledger.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use spent_ebpf::ledger::RUNNABLE;

use crate::kernel::Task;
use crate::maps::{PIDS, TIDS, config};
use crate::{filter, threads};

#[btf_tracepoint(function = "sched_wakeup_new")]
fn on_new_task(context: BtfTracePointContext) -> i32 {
    let child = Task(context.arg(0));
    let tid = child.tid();
    // Every new task decides its own bits, so a reused ID never inherits them.
    if config!(by_pid) != 0 && tid == child.pid() {
        filter::set(&PIDS, tid, tid != 0 && filter::is_followed(Task::current().pid()));
    }
    if config!(by_tid) != 0 {
        filter::set(&TIDS, tid, false);
    }
    if config!(ledger) != 0 && filter::matches(child) {
        threads::open(child, RUNNABLE);
    }
    0
}

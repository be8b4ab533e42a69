//! Records a sampled wait as its thread resumes: the stack is still the same, and the length is known.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::macros::{btf_tracepoint, kprobe};
use aya_ebpf::programs::{BtfTracePointContext, ProbeContext};
use spent_ebpf::config::slot;
use spent_ebpf::ledger::RUNNING;
use spent_ebpf::records::kind;

use crate::kernel::{Task, clock_now};
use crate::ledgers::ledger_of;
use crate::maps::{RESUME_WALKERS, RESUMING, count, counters, entry, load};
use crate::scratch::Scratch;
use crate::{filter, object, on_switch, overflow, walk, walkers};

/// For Linux 6.16 and later. It also fires with no switch, and then finds nothing to record.
#[btf_tracepoint(function = "sched_exit_tp")]
fn on_resume(context: BtfTracePointContext) -> i32 {
    resume(&context);
    0
}

/// On `finish_task_switch`, for the kernels before.
#[kprobe]
fn on_resume_probe(context: ProbeContext) -> u32 {
    resume(&context);
    0
}

/// The kernel skipped the switch hook. This is the last chance for the wait to get its stack.
#[inline(never)]
fn arrive_late(task: Task) {
    if let Some(ledger) = ledger_of(task).filter(|ledger| ledger.state != RUNNING) {
        count!(repairs);
        on_switch::arrive(task, ledger, None, clock_now());
    }
}

#[inline(always)]
fn resume(context: &impl EbpfContext) -> Option<()> {
    let task = Some(Task::current()).filter(|&task| filter::may_match(task))?;
    let resuming = entry(RESUMING.get_ptr_mut(0))?;
    if resuming.arrived != task.0 {
        resuming.arrived = task.0;
        arrive_late(task);
    }
    if load(&resuming.task) == 0 {
        return None;
    }
    if core::mem::take(&mut resuming.task) != task.0 {
        // The kernel skipped this program for the thread before.
        count!(lost_waits);
        return None;
    }
    if counters()?.excluded != 0 {
        return None;
    }

    let scratch = Scratch::begin(slot::RESUME, kind::WAIT, task, resuming.birth, 0)?;
    let details = scratch.add_details();
    details.ledger.id = resuming.birth;
    details.wait = resuming.wait;
    details.behind = resuming.behind;
    scratch.add_own_kernel_frames(context.as_ptr());
    walk::add_user_frames(scratch, task);
    object::describe(details, task, |to, bytes, from| unsafe { bpf_probe_read_user(to, bytes, from as *const c_void) });
    walkers::hand_over(scratch, context, &RESUME_WALKERS);
    if !overflow::send_wait(scratch) {
        count!(lost_waits);
    }
    Some(())
}

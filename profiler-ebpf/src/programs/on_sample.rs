//! Takes a CPU sample.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::debug;
use spent_ebpf::arch::{Registers, SavedRegisters};
use spent_ebpf::config::slot;
use spent_ebpf::records::kind;

use crate::kernel::{Task, member};
use crate::maps::{config, control, count, counters, load};
use crate::scratch::Scratch;
use crate::{filter, threads, walk};

/// Returns 0, so that perf writes no sample of its own.
#[perf_event]
fn on_sample(context: PerfEventContext) -> u32 {
    sample(&context);
    0
}

#[inline(always)]
fn sample(context: &PerfEventContext) -> Option<()> {
    // The context is the interrupted registers, and then the period.
    let interrupted = unsafe { SavedRegisters::at(context.as_ptr() as u64) };
    let period = match config!(clock_period) {
        0 => member(context.as_ptr() as u64, size_of::<Registers>() as u64),
        period => period,
    };
    let in_kernel = interrupted.is_kernel_mode();
    if !load(&control()?.clock).is_running() {
        return None;
    }
    // No other program that adds to it can interrupt this one.
    counters()?.periods_seen += period;

    let task = Task::current();
    // A clock takes no samples on an idle CPU; see on_interrupt.rs.
    let is_interrupt = config!(interrupts) != 0
        && config!(clock_period) == 0
        && task.is_idle()
        && !task.kernel_stack_holds(interrupted.sp());
    if !is_interrupt && !filter::matches_ids(task) {
        return None;
    }
    if config!(ledger) != 0 && filter::can_change() && !is_interrupt {
        // A thread that has a CPU to itself can start or stop matching with no switch to show it.
        threads::follow_change(task);
    }
    let wants_mode = if in_kernel { config!(sample_kernel_mode) } else { config!(sample_user_mode) };
    if wants_mode == 0 || !filter::matches_now(task) {
        return None;
    }

    let scratch = Scratch::begin(slot::SAMPLE, kind::SAMPLE, task, threads::birth(task), period)?;
    scratch.header().in_kernel = in_kernel.into();
    if in_kernel && config!(kernel_frames) != 0 {
        scratch.add_own_kernel_frames(context.as_ptr());
    }
    walk::add_user_frames(scratch, task);
    if !scratch.send() {
        count!(lost_samples);
        debug!(context, "the ring is full: lost a sample of PID {}", scratch.header().task.pid);
    }
    Some(())
}

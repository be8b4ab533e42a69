//! Takes a CPU sample.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::debug;
use spent_ebpf::arch::{self, Registers, SavedRegisters};
use spent_ebpf::config::{Counters, slot};
use spent_ebpf::records::{ending, kind, section};

use crate::kernel::{Task, member, monotonic_now};
use crate::maps::{SAMPLE_WALKERS, config, control, count, counters, load};
use crate::scratch::Scratch;
use crate::{filter, threads, walk, walkers};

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
    let clock = load(&control()?.clock);
    if !clock.is_running() {
        return None;
    }
    let (counters, task) = (counters()?, Task::current());
    // No other program that adds to it can interrupt this one.
    counters.periods_seen += period;
    if config!(nmi_ring_bytes) != 0 {
        time_cycles(counters, task, period, clock.read(monotonic_now()));
    }

    // A clock takes no samples on an idle CPU; see on_interrupt.rs.
    let is_interrupt = config!(interrupts) != 0
        && config!(clock_period) == 0
        && task.is_idle()
        && !task.kernel_stack_holds(interrupted.sp());
    if !is_interrupt && !filter::matches_ids(task) {
        return None;
    }
    // An NMI in the kernel may have interrupted a hook, which is changing the ledger or holds one of its locks.
    let may_be_nmi_in_kernel = config!(nmi_ring_bytes) != 0 && in_kernel;
    if config!(ledger) != 0 && filter::can_change() && !is_interrupt && !may_be_nmi_in_kernel {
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
    if may_be_nmi_in_kernel && task.is_in_guest() {
        scratch.add_section::<()>(section::GUEST);
    }
    if may_be_nmi_in_kernel && lacks_user_registers(task, interrupted) {
        scratch.header().ending = ending::ENTERING_KERNEL;
    } else {
        walk::add_user_frames(scratch, task);
    }
    walkers::hand_over(scratch, context, &SAMPLE_WALKERS);
    if !scratch.send() {
        count!(lost_samples);
        debug!(context, "the ring is full: lost a sample of PID {}", scratch.header().task.pid);
    }
    Some(())
}

/// Some CPUs count cycles while they are idle and some do not, and the clock rate changes. So only the time between
/// two samples of one unbroken run tells how long a cycle takes.
#[inline(always)]
fn time_cycles(counters: &mut Counters, task: Task, period: u64, now: u64) {
    let run = if task.is_idle() { 0 } else { task.run_id() };
    if run != 0 {
        counters.busy_cycles += period;
    }
    if run != 0 && run == counters.last_run {
        counters.timed_cycles += period;
        counters.timed_ns += now.saturating_sub(counters.last_sampled_at);
    }
    (counters.last_run, counters.last_sampled_at) = (run, now);
}

#[inline(always)]
fn lacks_user_registers(task: Task, interrupted: SavedRegisters) -> bool {
    arch::is_entering_kernel(interrupted.sp(), task.user_registers_address()) && task.user_memory().is_some()
}

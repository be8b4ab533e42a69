//! The programs that add a runtime's frames to a record.
//!
//! Each runtime has programs of its own, which user space loads when it first sees that runtime. A hook builds the rest
//! of the record, and ends in a tail call to one. That needs a program for each type of hook.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{btf_tracepoint, kprobe, perf_event};
use aya_ebpf::programs::{BtfTracePointContext, PerfEventContext, ProbeContext};
use spent_ebpf::config::slot;
use spent_ebpf::runtimes::jit::{Unwinder, hotspot, v8};
use spent_ebpf::runtimes::{JIT_RUNTIMES, Walker, go, php, python, ruby};

use crate::kernel::Task;
use crate::maps::{INTERPRETERS, Walkers, config, control, count, load};
use crate::scratch::Scratch;
use crate::{interpreters, jit, overflow};

/// An entry of [`INTERPRETERS`]. The PID is 0 for none.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Found {
    pub pid: u32,
    runtime: u32,
}

impl Found {
    #[inline(always)]
    pub fn walks_native_stack(&self) -> bool {
        JIT_RUNTIMES.contains(&load(&self.runtime))
    }
}

/// Notes which entry of [`INTERPRETERS`] the task's process has, if any.
/// Until user space has seen a forked process, its parent's serves.
#[inline(always)]
pub fn find(scratch: &mut Scratch, task: Task, is_new_process: bool) {
    if config!(runtimes) != 0 && control().is_some_and(|control| load(&control.has_walkers) != 0) {
        look_up(scratch, task, is_new_process);
    }
}

#[inline(never)]
fn look_up(scratch: &mut Scratch, task: Task, is_new_process: bool) {
    let mut pid = scratch.header().task.pid;
    if is_new_process && INTERPRETERS.get_ptr(pid).is_none() && task.runs_parents_program() {
        pid = task.parent().pid();
    }
    if let Some(interpreter) = unsafe { INTERPRETERS.get(pid) } {
        scratch.interpreter = Found { pid, runtime: interpreter.runtime as u32 };
    }
}

/// Returns only if the record needs no walker, or that is not loaded yet.
#[inline(always)]
pub fn hand_over(scratch: &Scratch, context: &impl EbpfContext, walkers: &Walkers) {
    if config!(runtimes) != 0 && load(&scratch.interpreter.pid) != 0 {
        unsafe { walkers.tail_call(context, scratch.interpreter.runtime) };
    }
}

/// Sends the record, or counts its loss.
#[inline(always)]
fn send<const SLOT: u32>(scratch: &mut Scratch) -> bool {
    let is_sent = if SLOT == slot::SAMPLE { scratch.send() } else { overflow::send_wait(scratch) };
    match SLOT {
        _ if is_sent => {}
        slot::SAMPLE => count!(lost_samples),
        slot::RESUME => count!(lost_waits),
        _ => count!(lost_wakers),
    }
    is_sent
}

/// Completes and sends the record that a hook has left in its slot.
#[inline(always)]
fn with_chain<W: Walker, const SLOT: u32>() {
    let Some(scratch) = Scratch::of(SLOT) else { return };
    interpreters::add_chain::<W, SLOT>(scratch);
    if !send::<SLOT>(scratch) {
        interpreters::forget_described(scratch);
    }
}

#[inline(always)]
fn with_jit<U: Unwinder, const SLOT: u32>() {
    let Some(scratch) = Scratch::of(SLOT) else { return };
    jit::add_frames::<U>(scratch);
    send::<SLOT>(scratch);
}

macro_rules! programs {
    ($run:ident $walker:ty: $sample:ident $resume:ident $resume_probe:ident $waking:ident) => {
        #[perf_event]
        fn $sample(_: PerfEventContext) -> u32 {
            $run::<$walker, { slot::SAMPLE }>();
            0
        }

        #[btf_tracepoint(function = "sched_exit_tp")]
        fn $resume(_: BtfTracePointContext) -> i32 {
            $run::<$walker, { slot::RESUME }>();
            0
        }

        #[kprobe]
        fn $resume_probe(_: ProbeContext) -> u32 {
            $run::<$walker, { slot::RESUME }>();
            0
        }

        #[btf_tracepoint(function = "sched_waking")]
        fn $waking(_: BtfTracePointContext) -> i32 {
            $run::<$walker, { slot::WAKER }>();
            0
        }
    };
}

programs!(with_chain python::Python: python_on_sample python_on_resume python_on_resume_probe python_on_waking);
programs!(with_chain ruby::Ruby: ruby_on_sample ruby_on_resume ruby_on_resume_probe ruby_on_waking);
programs!(with_chain php::Php: php_on_sample php_on_resume php_on_resume_probe php_on_waking);
programs!(with_chain go::Go: go_on_sample go_on_resume go_on_resume_probe go_on_waking);
programs!(with_jit hotspot::HotSpot: jvm_on_sample jvm_on_resume jvm_on_resume_probe jvm_on_waking);
programs!(with_jit v8::V8: v8_on_sample v8_on_resume v8_on_resume_probe v8_on_waking);

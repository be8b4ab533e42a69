//! Starts following COMMAND, and sends each new image's arguments, which /proc loses at its exit.

mod context;

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use spent_ebpf::exec::Exec;
use spent_ebpf::records::{MAX_ARGV_BYTES, kind};

use crate::kernel::{Task, member, monotonic_now, opaque};
use crate::maps::{PIDS, RINGS, config, control, counters, cpu, load, offset, store};
use crate::scratch::wake_flag;
use crate::{filter, threads};

#[raw_tracepoint]
fn on_exec(context: RawTracePointContext) -> i32 {
    exec(&context);
    0
}

#[inline(always)]
fn exec(context: &RawTracePointContext) -> Option<()> {
    let task = Task::current();
    let pid = task.pid();
    let control = control()?;
    if pid != 0 && pid == load(&control.launched_pid) {
        store(&mut control.launched_pid, 0);
        filter::set(&PIDS, pid, true);
        debug!(context, "following PID {} from its exec", pid);
    }
    if !filter::matches_ids(task) {
        return None;
    }
    if config!(ledger) != 0 {
        threads::follow_change(task);
    }

    let mm = task.user_memory()?;
    let start: u64 = member(mm, offset!(mm_arg_start));
    let wanted = if config!(argv) == 0 { 0 } else { member::<u64>(mm, offset!(mm_arg_end)).wrapping_sub(start) };
    let Some(mut entry) = RINGS.get(cpu())?.reserve_untyped::<Exec>(0) else {
        counters()?.lost_execs += 1;
        return None;
    };
    let record = unsafe { entry.assume_init_mut() };
    let bytes = opaque(wanted).min(MAX_ARGV_BYTES as u64);
    let failed = unsafe { bpf_probe_read_user(record.argv.as_mut_ptr().cast(), bytes as u32, start as *const c_void) };
    context::describe(record, task);
    record.header.time = monotonic_now();
    record.header.value = if failed == 0 { bytes } else { 0 };
    record.header.kind = kind::EXEC;
    task.describe(&mut record.header.task);
    // The reader should open the new image's files while the process still has them.
    entry.submit(wake_flag(true));
    Some(())
}

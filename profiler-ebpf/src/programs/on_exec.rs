//! Starts following COMMAND, and sends each new program's arguments, which /proc loses at its exit.

mod context;

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use spent_ebpf::exec::Exec;
use spent_ebpf::records::{FixedRecord, MAX_ARGV_BYTES, ending, kind, section};

use crate::kernel::{Task, member, monotonic_now, opaque, read};
use crate::maps::{PIDS, RINGS, config, control, count, cpu, load, offset, store};
use crate::ring::Ring;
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
        filter::watch(pid);
        debug!(context, "following PID {} from its exec", pid);
    }
    if !filter::matches_ids(task) {
        return None;
    }
    if config!(ledger) != 0 {
        threads::follow_change(task);
    }

    if send(task).is_none() {
        count!(lost_execs);
    }
    Some(())
}

#[inline(always)]
fn send(task: Task) -> Option<()> {
    let mm = task.user_memory()?;
    let start: u64 = member(mm, offset!(mm_arg_start));
    let wanted = if config!(argv) == 0 { 0 } else { member::<u64>(mm, offset!(mm_arg_end)).wrapping_sub(start) };
    let mut entry = RINGS.get(cpu())?.reserve_untyped::<FixedRecord<Exec>>(0)?;
    let record = unsafe { entry.assume_init_mut() };
    record.set_kinds(kind::EXEC, section::EXEC);

    let exec = &mut record.contents;
    let bytes = opaque(wanted).min(MAX_ARGV_BYTES as u64);
    exec.argv_bytes = bytes;
    if unsafe { bpf_probe_read_user(exec.argv.as_mut_ptr().cast(), bytes as u32, start as *const c_void) } != 0 {
        exec.argv_bytes = 0;
        count!(unreadable_arguments);
    }
    context::describe(exec, task);

    let header = &mut record.header;
    (header.time, header.cpu) = (monotonic_now(), cpu());
    header.value = filter::cgroup_id(read(read::<u64>(task.0 + offset!(task_cgroups)) + offset!(css_set_cgroup)));
    (header.version, header.ending, header.in_kernel, header.has_new_code) = (0, ending::COMPLETE, 1, 0);
    task.describe(&mut header.task, threads::birth(task));
    record.contents.header = record.header;
    // The reader should open the new program's files while the process still has them.
    entry.submit(Ring::for_hooks(cpu()).wake_flag(true));
    Some(())
}

//! Counts each thread's system calls, their errors and their wall time.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use spent_ebpf::arch::SavedRegisters;
use spent_ebpf::records::{COMPAT_SYSCALL, SyscallCounts, SyscallKey};

use crate::filter;
use crate::kernel::{Task, clock_now};
use crate::maps::{SYSCALLS, control, count, entry, load};

const LARGEST_ERRNO: i64 = 4095;

#[inline(always)]
fn key(task: Task, registers: SavedRegisters, number: u64) -> SyscallKey {
    let compat = if registers.is_compat() { COMPAT_SYSCALL } else { 0 };
    SyscallKey { thread: task.id(), number: u64::from(number as u32) | compat }
}

#[btf_tracepoint(function = "sys_enter")]
fn on_syscall_enter(context: BtfTracePointContext) -> i32 {
    enter(unsafe { SavedRegisters::at(context.arg(0)) }, context.arg(1));
    0
}

#[btf_tracepoint(function = "sys_exit")]
fn on_syscall_exit(context: BtfTracePointContext) -> i32 {
    exit(unsafe { SavedRegisters::at(context.arg(0)) }, context.arg(1));
    0
}

#[inline(always)]
fn enter(registers: SavedRegisters, number: u64) -> Option<()> {
    let task = Task::current();
    if !filter::matches(task) || !load(&control()?.clock).is_running() {
        return None;
    }
    let key = key(task, registers, number);
    let counts = entry(SYSCALLS.get_ptr_mut(key)).or_else(|| {
        SYSCALLS.insert(key, SyscallCounts::default(), BPF_NOEXIST.into()).ok()?;
        entry(SYSCALLS.get_ptr_mut(key))
    });
    let Some(counts) = counts else {
        count!(lost_syscalls);
        return None;
    };
    task.describe(&mut counts.task, key.thread);
    counts.count += 1;
    counts.entered = clock_now() + 1;
    Some(())
}

#[inline(always)]
fn exit(registers: SavedRegisters, result: i64) -> Option<()> {
    let task = Task::current();
    if !filter::matches_ids(task) {
        return None;
    }
    let key = key(task, registers, registers.syscall() as u64);
    let counts = entry(SYSCALLS.get_ptr_mut(key)).filter(|counts| counts.entered != 0)?;
    counts.ns += clock_now().saturating_sub(core::mem::take(&mut counts.entered) - 1);
    counts.errors += u64::from((-LARGEST_ERRNO..0).contains(&result));
    Some(())
}

//! Counts each thread's system calls, their errors and their wall time.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use spent_ebpf::arch::{self, Registers};
use spent_ebpf::records::{COMPAT_SYSCALL, SyscallCounts, SyscallKey};

use crate::filter;
use crate::kernel::{Task, clock_now, member, read};
use crate::maps::{SYSCALLS, control, counters, entry, load};

const LARGEST_ERRNO: i64 = 4095;

#[inline(always)]
fn key(task: Task, registers: u64, number: u64) -> SyscallKey {
    let is_compat = arch::is_compat(read(registers + Registers::MODE_OFFSET as u64));
    SyscallKey { thread: task.id(), number: u64::from(number as u32) | if is_compat { COMPAT_SYSCALL } else { 0 } }
}

#[btf_tracepoint(function = "sys_enter")]
fn on_syscall_enter(context: BtfTracePointContext) -> i32 {
    enter(context.arg(0), context.arg(1));
    0
}

#[btf_tracepoint(function = "sys_exit")]
fn on_syscall_exit(context: BtfTracePointContext) -> i32 {
    exit(context.arg(0), context.arg(1));
    0
}

#[inline(always)]
fn enter(registers: u64, number: u64) -> Option<()> {
    let task = Task::current();
    if !filter::matches(task) || !load(&control()?.clock).is_running() {
        return None;
    }
    let key = key(task, registers, number);
    if SYSCALLS.get_ptr(key).is_none() {
        let _ = SYSCALLS.insert(key, SyscallCounts::default(), BPF_NOEXIST.into());
    }
    let Some(counts) = entry(SYSCALLS.get_ptr_mut(key)) else {
        counters()?.lost_syscalls += 1;
        return None;
    };
    task.describe(&mut counts.task);
    counts.count += 1;
    counts.entered = clock_now() + 1;
    Some(())
}

#[inline(always)]
fn exit(registers: u64, result: i64) -> Option<()> {
    let task = Task::current();
    if !filter::matches_ids(task) {
        return None;
    }
    let key = key(task, registers, member(registers, Registers::SYSCALL_OFFSET as u64));
    let counts = entry(SYSCALLS.get_ptr_mut(key)).filter(|counts| counts.entered != 0)?;
    counts.ns += clock_now().saturating_sub(core::mem::take(&mut counts.entered) - 1);
    counts.errors += u64::from((-LARGEST_ERRNO..0).contains(&result));
    Some(())
}

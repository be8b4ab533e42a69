//! Visits every thread, to find those that were already waiting, or never stop.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_copy_from_user_task, bpf_get_task_stack, bpf_seq_write};
use spent_ebpf::config::slot;
use spent_ebpf::ledger::{BLOCKED, RUNNABLE, RUNNING};
use spent_ebpf::records::{ending, kind};

use crate::kernel::{Task, clock_now, member, read_into};
use crate::ledgers::{key_of, ledger_of};
use crate::maps::{config, control, count, load, offset};
use crate::scratch::{KERNEL_STACK_BYTES, Scratch};
use crate::threads;
use crate::{filter, object, quota, walk};

/// It may sleep, to read another task's memory. The kernel repeats a visit that overflows its buffer,
/// so a visit changes no total.
#[unsafe(link_section = "iter.s/task")]
#[unsafe(no_mangle)]
extern "C" fn visit_task(context: *mut c_void) -> i32 {
    // The context is a pointer to the iterator's state, which starts with its file, and then the task.
    let task: u64 = member(context as u64, 8);
    if task != 0 {
        visit(Task(task), member(member(context as u64, 0), 0));
    }
    0
}

#[inline(always)]
fn visit(task: Task, file: u64) -> Option<()> {
    if !filter::matches_ids(task) {
        return None;
    }
    filter::watch(task.pid());
    // This program can be held up anywhere. With the clock read first, an entry that has changed since is
    // newer than `now`, and one that has not is as the task was when it was read.
    let now = clock_now();
    let (is_asleep, is_running) = (task.is_asleep(), task.get::<u8>(offset!(task_on_cpu)) != 0);
    let cpu_time = task.cpu_time();
    if ledger_of(task).is_none() && filter::matches_now(task) {
        threads::open(
            task,
            if is_running {
                RUNNING
            } else if is_asleep {
                BLOCKED
            } else {
                RUNNABLE
            },
        );
    }

    let scratch = Scratch::begin(slot::ITERATOR, kind::THREAD, task, 0, 0)?;
    let details = scratch.add_details();
    (details.ledger_key, details.behind) = (key_of(task), [0; 2]);
    // The record is stamped before this lookup, so that it comes before the thread's end.
    let ledger = ledger_of(task)?;
    for _ in 0..3 {
        read_into(&mut details.ledger, core::ptr::from_ref(ledger) as u64);
        if details.ledger.adds_up() {
            break;
        }
    }
    if !details.ledger.adds_up() {
        count!(repairs);
    }
    let header = scratch.header();
    header.task.birth = details.ledger.id;
    header.value = now.max(details.ledger.since);
    // Only the copy is repaired. The thread's next switch does the same to the entry, and counts it.
    if header.value > details.ledger.since && is_running != (details.ledger.state == RUNNING) {
        if is_running {
            details.ledger.repair_running(now, cpu_time);
        } else {
            details.ledger.repair_waiting(now, cpu_time, is_asleep);
        }
    }
    header.cpu = task.get(offset!(task_cpu));
    details.wait = details.ledger.wait_until(header.value);
    if details.ledger.state == BLOCKED && details.ledger.woken == 0 && is_asleep {
        details.wait.woken = details.wait.end;
    }
    details.wait.blocked_weight = details.wait.woken - details.wait.start;
    details.wait.runnable_weight = details.wait.end - details.wait.woken;
    details.wait.is_throttled = (quota::throttles(&details.ledger) != details.ledger.throttles).into();

    let is_known = details.ledger.since < load(&control()?.stacks_known_before);
    if details.ledger.state == RUNNING || is_known || config!(record_waits) == 0 {
        header.ending = ending::NOT_TAKEN;
    } else {
        scratch.add_kernel_frames(|end| unsafe { bpf_get_task_stack(task.0 as *mut _, end, KERNEL_STACK_BYTES, 0) });
        walk::add_registers(scratch, task);
        object::describe(details, task, |to, bytes, from| unsafe {
            bpf_copy_from_user_task(to, bytes, from as *const c_void, task.0 as *mut _, 0)
        });
    }
    let (start, length) = scratch.finish();
    // It fails only when the buffer is full, and then the kernel repeats the visit.
    unsafe { bpf_seq_write(file as *mut _, start, length as u32) };
    Some(())
}

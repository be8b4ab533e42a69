//! Tells what is waking a thread: the task that has the CPU, or some kind of interrupt.
//!
//! The kernel's preemption count says whether the CPU is in an interrupt, and a few tracepoints say what for.

use aya_ebpf::btf_maps::PerCpuArray;
use aya_ebpf::macros::{btf_map, raw_tracepoint};
use aya_ebpf::programs::RawTracePointContext;
use spent_ebpf::timeline::context;

use crate::kernel::{Task, read};
use crate::maps::{entry, scheduler};

/// Bits of the preemption count.
const IN_SOFTIRQ: u32 = 1 << 8;
const IN_HARDIRQ: u32 = 0x7fff << 16;

const TIMER_SOFTIRQ: u32 = 1;
const NET_TX_SOFTIRQ: u32 = 2;
const NET_RX_SOFTIRQ: u32 = 3;
const BLOCK_SOFTIRQ: u32 = 4;

#[repr(C)]
struct Interrupts {
    count_at: u64,
    /// The task that has queued a packet for this machine. It delivers that itself, in its next softirq.
    sender: u64,
    /// The same for the packets of the softirq that is being served.
    served_sender: u64,
    softirq: u32,
    is_in_timer: u32,
}

#[btf_map]
static INTERRUPTS: PerCpuArray<Interrupts, 1> = PerCpuArray::new();

#[inline(always)]
fn this_cpu<'a>() -> Option<&'a mut Interrupts> {
    entry(INTERRUPTS.get_ptr_mut(0))
}

#[inline(always)]
fn preemption_count(cpu: &mut Interrupts, current: Task) -> u32 {
    if scheduler!(count_from_queue) == 0 {
        return current.get(scheduler!(count_in_task));
    }
    if cpu.count_at == 0 {
        let queue: u64 = read(read::<u64>(current.0 + scheduler!(task_fair_queue)) + scheduler!(fair_queue_queue));
        cpu.count_at = queue.wrapping_add(scheduler!(count_from_queue));
    }
    read(cpu.count_at)
}

#[inline(always)]
fn waits_for_disk(task: Task) -> bool {
    let bit = scheduler!(task_in_iowait);
    read::<u8>(task.0 + bit / 8) >> (bit % 8) & 1 != 0
}

/// One of [`context`].
#[inline(always)]
pub fn of(sleeper: Task, current: Task) -> u8 {
    let Some(cpu) = this_cpu() else { return context::UNKNOWN };
    if cpu.is_in_timer != 0 {
        return context::TIMER;
    }
    let count = preemption_count(cpu, current);
    let softirq = if count & IN_HARDIRQ == 0 { cpu.softirq } else { u32::MAX };
    match softirq {
        _ if count & (IN_HARDIRQ | IN_SOFTIRQ) == 0 && !current.is_idle() => context::TASK,
        NET_RX_SOFTIRQ if cpu.served_sender == current.0 => context::TASK,
        NET_RX_SOFTIRQ | NET_TX_SOFTIRQ => context::NETWORK,
        TIMER_SOFTIRQ => context::TIMER,
        BLOCK_SOFTIRQ => context::DISK,
        _ if waits_for_disk(sleeper) => context::DISK,
        _ => context::INTERRUPT,
    }
}

#[raw_tracepoint]
fn on_softirq(context: RawTracePointContext) -> i32 {
    if let Some(cpu) = this_cpu() {
        cpu.softirq = context.arg::<u64>(0) as u32;
        if cpu.softirq == NET_RX_SOFTIRQ {
            cpu.served_sender = core::mem::take(&mut cpu.sender);
        }
    }
    0
}

/// The loopback device and veth pass their packets on this way.
#[raw_tracepoint]
fn on_local_packet(_: RawTracePointContext) -> i32 {
    let (Some(cpu), current) = (this_cpu(), Task::current()) else { return 0 };
    cpu.sender = match preemption_count(cpu, current) & (IN_HARDIRQ | IN_SOFTIRQ) {
        0 => current.0,
        IN_SOFTIRQ if cpu.softirq == NET_RX_SOFTIRQ => cpu.served_sender,
        _ => 0,
    };
    0
}

#[raw_tracepoint]
fn on_timer_entry(_: RawTracePointContext) -> i32 {
    this_cpu().into_iter().for_each(|cpu| cpu.is_in_timer = 1);
    0
}

#[raw_tracepoint]
fn on_timer_exit(_: RawTracePointContext) -> i32 {
    this_cpu().into_iter().for_each(|cpu| cpu.is_in_timer = 0);
    0
}

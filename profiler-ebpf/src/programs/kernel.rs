//! Reading the kernel's own structures, at the offsets that user space found in its BTF.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{
    bpf_get_current_task_btf, bpf_ktime_get_ns, bpf_loop, bpf_probe_read_kernel, bpf_probe_read_user, bpf_task_pt_regs,
};
use spent_ebpf::arch::SavedRegisters;
use spent_ebpf::records;

use crate::maps::{config, control, load, offset};

const TASK_WAKING: u32 = 0x200;
const PF_VCPU: u32 = 0x1;
const PF_EXITING: u32 = 0x4;
/// PF_IO_WORKER, PF_USER_WORKER and PF_KTHREAD.
const NEVER_IN_USER_MODE: u32 = 0x10 | 0x4000 | 0x20_0000;
const MAX_NAMESPACE_LEVEL: u64 = 32;
/// A `struct upid` is a number and a pointer.
const UPID_BYTES: u64 = 16;

#[inline(always)]
pub fn monotonic_now() -> u64 {
    unsafe { bpf_ktime_get_ns() }
}

/// The clock that stands still in a pause.
#[inline(always)]
pub fn clock_now() -> u64 {
    let clock = control().map(|control| load(&control.clock));
    clock.map_or(0, |clock| clock.read(monotonic_now()))
}

/// Hides what the compiler knows of a value, so that it keeps the check that the verifier needs.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack, preserves_flags)) };
    value
}

/// The lesser of the two. Linux 6.1 would lose the bound if the compiler spilled the value before it compared.
#[inline(always)]
pub fn at_most(mut value: u64, most: u64) -> u64 {
    unsafe {
        core::arch::asm!(
            "if {0} <= {1} goto +1",
            "{0} = {1}",
            inout(reg) value,
            in(reg) most,
            options(nomem, nostack, preserves_flags),
        );
    }
    value
}

/// Runs `body` until it returns 1. The verifier checks it once, so its state must live in a map.
#[inline(always)]
pub fn repeat<T>(limit: u32, body: extern "C" fn(u64, &mut T) -> i64, context: &mut T) {
    unsafe { bpf_loop(limit, body as *mut c_void, (context as *mut T).cast(), 0) };
}

pub const GO_ON: i64 = 0;
pub const STOP: i64 = 1;

/// Reads from any kernel address; a fault gives zeros.
#[inline(always)]
pub fn read<T: Copy>(address: u64) -> T {
    let mut value = core::mem::MaybeUninit::<T>::uninit();
    unsafe {
        bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as *const c_void);
        value.assume_init()
    }
}

#[inline(always)]
pub fn read_into<T>(value: &mut T, address: u64) {
    unsafe { bpf_probe_read_kernel((value as *mut T).cast(), size_of::<T>() as u32, address as *const c_void) };
}

/// As [`read_into`], from the current task's memory.
#[inline(always)]
pub fn read_user_into<T>(value: &mut T, address: u64) {
    unsafe { bpf_probe_read_user((value as *mut T).cast(), size_of::<T>() as u32, address as *const c_void) };
}

/// Reads with a plain load, which is far cheaper, through a pointer whose type the verifier knows.
#[inline(always)]
pub fn member<T: Copy>(typed_pointer: u64, offset: u64) -> T {
    unsafe { core::ptr::read_volatile(typed_pointer.wrapping_add(offset) as *const T) }
}

/// A `struct pid`'s number in the profiler's namespace, or 0.
#[inline(never)]
fn number_in_our_namespace(pid: u64) -> u32 {
    let deepest = u64::from(read::<u32>(pid + offset!(pid_level)));
    for level in 1..=MAX_NAMESPACE_LEVEL {
        if level > opaque(deepest) {
            break;
        }
        let upid = pid + offset!(pid_numbers) + level * UPID_BYTES;
        if read::<u32>(read::<u64>(upid + offset!(upid_ns)) + offset!(pid_namespace_inode)) == config!(pid_namespace) {
            return read(upid);
        }
    }
    0
}

/// As [`Task::tid`], through a pointer of any type.
#[inline(always)]
pub fn tid_at(task: u64) -> u32 {
    if config!(pid_namespace) == 0 {
        read(task + offset!(task_tid))
    } else {
        number_in_our_namespace(read(task + offset!(task_thread_pid)))
    }
}

/// A pointer to a `task_struct` whose type the verifier knows.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        Self(unsafe { bpf_get_current_task_btf() } as u64)
    }

    #[inline(always)]
    pub fn get<T: Copy>(self, offset: u64) -> T {
        member(self.0, offset)
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.get(offset!(task_leader)))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.get(offset!(task_parent)))
    }

    /// Whether it has made no exec since its fork.
    #[inline(always)]
    pub fn runs_parents_program(self) -> bool {
        self.get::<u64>(offset!(task_exec_id)) == self.get::<u64>(offset!(task_parent_exec_id))
    }

    #[inline(always)]
    pub fn is_only_thread(self) -> bool {
        member::<u32>(self.get(offset!(task_signal)), offset!(signal_threads)) == 1
    }

    /// 0 for the idle task, and for a task that the profiler's namespace cannot see.
    #[inline(always)]
    pub fn tid(self) -> u32 {
        if config!(pid_namespace) == 0 { self.get(offset!(task_tid)) } else { tid_at(self.0) }
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        if config!(pid_namespace) == 0 { self.get(offset!(task_tgid)) } else { self.leader().tid() }
    }

    #[inline(always)]
    pub fn comm(self) -> [u64; 2] {
        [self.get(offset!(task_comm)), self.get(offset!(task_comm) + 8)]
    }

    /// Tells this thread from every other, one with the same TID too. See [`crate::threads::birth`].
    #[inline(always)]
    pub fn id(self) -> u64 {
        let tid: u32 = self.get(offset!(task_tid));
        self.get::<u64>(offset!(task_start_time)).wrapping_add(u64::from(tid) << 42)
    }

    #[inline(always)]
    pub fn is_leader(self) -> bool {
        self.get::<u32>(offset!(task_tid)) == self.get::<u32>(offset!(task_tgid))
    }

    #[inline(always)]
    pub fn describe(self, task: &mut records::Task, birth: u64) {
        task.birth = birth;
        task.pid = self.pid();
        task.tid = self.tid();
        task.mappings_key = self.leader().id().wrapping_add(self.get(offset!(task_exec_id)));
        task.comm = self.comm();
    }

    /// The scheduler's own count. While the task runs, it is up to a tick behind.
    #[inline(always)]
    pub fn cpu_time(self) -> u64 {
        self.get(offset!(task_cpu_time))
    }

    /// 0 unless it has set out to sleep or to die, and no waker has got to it.
    #[inline(always)]
    pub fn sleep_state(self) -> u32 {
        self.get::<u32>(offset!(task_state)) & !TASK_WAKING
    }

    #[inline(always)]
    pub fn is_asleep(self) -> bool {
        self.sleep_state() != 0
    }

    /// Stays the same for as long as this thread keeps its CPU.
    #[inline(always)]
    pub fn run_id(self) -> u64 {
        let switches = self.get::<u64>(offset!(task_sleeps)).wrapping_add(self.get(offset!(task_preemptions)));
        u64::from(self.get::<u32>(offset!(task_tid))).wrapping_add(switches << 32)
    }

    /// Whether it is a virtual CPU that is running its guest's code.
    #[inline(always)]
    pub fn is_in_guest(self) -> bool {
        self.get::<u32>(offset!(task_flags)) & PF_VCPU != 0
    }

    #[inline(always)]
    pub fn is_idle(self) -> bool {
        self.get::<u32>(offset!(task_tid)) == 0
    }

    /// False for a stack pointer in an interrupt, which has a stack of its own.
    #[inline(always)]
    pub fn kernel_stack_holds(self, sp: u64) -> bool {
        let bottom: u64 = read(self.0 + offset!(task_stack));
        (bottom..=self.user_registers_address()).contains(&sp)
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        self.get::<u32>(offset!(task_flags)) & PF_EXITING != 0
    }

    /// Its `mm_struct`, if its user registers belong to that. An exec sets `start_code` last.
    #[inline(always)]
    pub fn user_memory(self) -> Option<u64> {
        let mm: u64 = self.get(offset!(task_mm));
        let is_user = self.get::<u32>(offset!(task_flags)) & NEVER_IN_USER_MODE == 0;
        (is_user && mm != 0 && member::<u64>(mm, offset!(mm_start_code)) != 0).then_some(mm)
    }

    /// As a plain number. The verifier allows no arithmetic with the pointer, and a read hides that it was one.
    #[inline(always)]
    pub fn user_registers_address(self) -> u64 {
        let pointer = self.user_registers().address();
        read(&raw const pointer as u64)
    }

    /// The registers that it had when it last entered the kernel.
    #[inline(always)]
    pub fn user_registers(self) -> SavedRegisters {
        unsafe { SavedRegisters::at(bpf_task_pt_regs(self.0 as *mut _) as u64) }
    }
}

//! arm64: its registers and system calls, and the step from a frame to its caller.

pub mod jit;
mod registers;
mod rule;
mod step;
mod syscalls;

pub use registers::{Registers, SavedRegisters};
pub use rule::{Rule, Saved};
pub use step::{
    Cursor, GO_REGISTER, GO_THREAD_LOCAL, LARGEST_GUESSED_FRAME, SIGNAL_FAULT_ADDRESS, frame_address, step,
    step_to_goroutine,
};
pub(super) use syscalls::{SYSCALLS_ON_DESCRIPTOR, other_operand_of};

/// The built programs of `programs/`.
#[cfg(not(target_arch = "bpf"))]
pub static PROFILE_OBJECT: &crate::Aligned<[u8]> = &crate::Aligned(*include_bytes!("../../../objects/aarch64.o"));

/// The ABI has no red zone, but Go keeps its caller's frame pointer just below the stack pointer.
pub const RED_ZONE: u64 = 16;
/// How wide a user address is, unless the process asks for wider ones.
pub const USER_ADDRESS_BITS: u32 = 48;
/// Where a `task_struct` keeps the thread pointer.
pub const THREAD_POINTER_MEMBER: &str = "thread.uw.tp_value";
/// Whether that member is brought up to date only when the thread leaves a CPU.
pub const THREAD_POINTER_LAGS: bool = true;
/// Thread-local variables lie above the thread pointer.
pub const THREAD_LOCALS_DIRECTION: i64 = 1;
pub const FUTEX_SYSCALL: i64 = 98;

/// No prologue here points the frame pointer at no frame for a moment.
#[inline(always)]
pub fn raises_frame_pointer(_code: [u8; 4]) -> bool {
    false
}

/// The kernel saves the user's registers before it unmasks any interrupt, a pseudo-NMI included.
#[inline(always)]
pub fn is_entering_kernel(_sp: u64, _user_registers: u64) -> bool {
    false
}

/// Keeps other CPUs from seeing the memory accesses on its two sides out of order.
#[inline(always)]
pub fn fence() {
    #[cfg(not(target_arch = "bpf"))]
    core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst);
    // eBPF has no barrier, but an atomic operation that returns a value is one.
    #[cfg(target_arch = "bpf")]
    // SAFETY: it adds to a local word.
    unsafe {
        let mut word = 0u64;
        core::arch::asm!("{0} = atomic_fetch_add((u64 *)({1} + 0), {0})", inout(reg) 0u64 => _, in(reg) &raw mut word);
    }
}

/// Whether this PSTATE makes a `b.cond` jump. `condition` is the low four bits of the instruction.
#[inline(always)]
pub fn meets_condition(flags: u64, condition: u64) -> bool {
    let [overflow, carry, zero, negative] = [flags >> 28 & 1, flags >> 29 & 1, flags >> 30 & 1, flags >> 31 & 1];
    let at_least = negative ^ overflow ^ 1;
    // The conditions come in pairs, of which the second is the opposite of the first. The last pair always holds.
    let pairs = zero
        | carry << 1
        | negative << 2
        | overflow << 3
        | (carry & (zero ^ 1)) << 4
        | at_least << 5
        | (at_least & (zero ^ 1)) << 6;
    condition >= 14 || (pairs >> (condition / 2) ^ condition) & 1 != 0
}

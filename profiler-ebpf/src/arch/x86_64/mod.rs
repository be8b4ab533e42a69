//! x86-64: its registers and system calls, and the step from a frame to its caller.

pub mod jit;
mod registers;
mod rule;
mod step;
mod syscalls;

pub use registers::{Registers, SavedRegisters};
pub use rule::{Indirect, Rule};
pub use step::{
    Cursor, GO_REGISTER, GO_THREAD_LOCAL, LARGEST_GUESSED_FRAME, SIGNAL_FAULT_ADDRESS, frame_address, step,
    step_to_goroutine,
};
pub(super) use syscalls::{SYSCALLS_ON_DESCRIPTOR, other_operand_of};

/// The built programs of `programs/`.
#[cfg(not(target_arch = "bpf"))]
pub static PROFILE_OBJECT: &crate::Aligned<[u8]> = &crate::Aligned(*include_bytes!("../../../objects/x86_64.o"));

/// Bytes below the stack pointer that a leaf function may use.
pub const RED_ZONE: u64 = 128;
/// How wide a user address is, unless the process asks for wider ones.
pub const USER_ADDRESS_BITS: u32 = 47;
/// Where a `task_struct` keeps the thread pointer.
pub const THREAD_POINTER_MEMBER: &str = "thread.fsbase";
/// Whether that member is brought up to date only when the thread leaves a CPU.
pub const THREAD_POINTER_LAGS: bool = false;
/// Thread-local variables lie below the thread pointer.
pub const THREAD_LOCALS_DIRECTION: i64 = -1;
pub const FUTEX_SYSCALL: i64 = 202;

/// Whether the code starts with `add rbp, N`, before which the frame pointer points at no frame.
#[inline(always)]
pub fn raises_frame_pointer(code: [u8; 4]) -> bool {
    matches!(code, [0x48, 0x81 | 0x83, 0xc5, _])
}

/// Whether an NMI came while the kernel was saving or restoring the user's registers, which are then those of
/// an earlier entry. `sp` is the kernel's, and `user_registers` is where it saves them, at the top of its stack.
#[inline(always)]
pub fn is_entering_kernel(sp: u64, user_registers: u64) -> bool {
    /// Each CPU's entry stack lies in this half terabyte.
    const CPU_ENTRY_AREA: u64 = 0xffff_fe00_0000_0000;
    let is_still_users = sp >> 63 == 0;
    let is_among_them = sp.wrapping_sub(user_registers).wrapping_sub(1) < size_of::<Registers>() as u64;
    is_still_users || is_among_them || sp >> 39 == CPU_ENTRY_AREA >> 39
}

/// x86-64 reorders neither two loads nor two stores, which is all that the callers need.
#[inline(always)]
pub fn fence() {}

/// Whether these flags make a conditional branch jump. `condition` is the low four bits of its opcode.
#[inline(always)]
pub fn meets_condition(flags: u64, condition: u64) -> bool {
    let [carry, parity, zero, sign, overflow] =
        [flags & 1, flags >> 2 & 1, flags >> 6 & 1, flags >> 7 & 1, flags >> 11 & 1];
    let less = sign ^ overflow;
    // The conditions come in pairs, of which the second is the opposite of the first.
    let pairs = overflow
        | carry << 1
        | zero << 2
        | (carry | zero) << 3
        | sign << 4
        | parity << 5
        | less << 6
        | (less | zero) << 7;
    (pairs >> (condition / 2) ^ condition) & 1 != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_registers_count_once_the_last_is_pushed() {
        let (saved_at, user_stack) = (0xffff_c900_0123_ff58, 0x7ffc_1234_5678);
        let (entry_stack, irq_stack) = (0xffff_fe00_0000_3000, 0xffff_c900_0000_3f00);
        let entering = [user_stack, entry_stack, saved_at + size_of::<Registers>() as u64, saved_at + 8];
        assert_eq!(entering.map(|sp| is_entering_kernel(sp, saved_at)), [true; 4]);
        assert_eq!([saved_at, saved_at - 512, irq_stack].map(|sp| is_entering_kernel(sp, saved_at)), [false; 3]);
    }
}

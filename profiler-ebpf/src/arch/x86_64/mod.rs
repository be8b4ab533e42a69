//! x86-64: its registers and system calls, and the step from a frame to its caller.

mod registers;
mod rule;
mod step;
mod syscalls;

pub use registers::{Registers, SavedRegisters};
pub use rule::{Indirect, Rule};
pub use step::{Cursor, LARGEST_GUESSED_FRAME, SIGNAL_FAULT_ADDRESS, Step, frame_address, step, step_to_goroutine};
pub use syscalls::{Operand, operand_of};

/// The built programs of `programs/`.
#[cfg(not(target_arch = "bpf"))]
pub static PROFILE_OBJECT: &crate::Aligned<[u8]> = &crate::Aligned(*include_bytes!("../../../objects/profile.o"));

/// Bytes below the stack pointer that a leaf function may use.
pub const RED_ZONE: u64 = 128;
/// How wide a user address is, unless the process asks for wider ones.
pub const USER_ADDRESS_BITS: u32 = 47;
/// What a frame pointer points at: the caller's frame pointer, and the return address. The CFA is just above.
pub const FRAME_RECORD_BYTES: u64 = 16;
/// Where a `task_struct` keeps the thread pointer.
pub const THREAD_POINTER_MEMBER: &str = "thread.fsbase";

/// Whether the code starts with `add rbp, N`, before which the frame pointer points at no frame.
#[inline(always)]
pub fn raises_frame_pointer(code: [u8; 4]) -> bool {
    matches!(code, [0x48, 0x81 | 0x83, 0xc5, _])
}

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

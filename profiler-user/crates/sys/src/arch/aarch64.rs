//! arm64's registers and instructions.

use std::arch::{asm, naked_asm};

use spent_recording::{Address, Tid};

use super::SystemCall;

/// Reads the registers of a task that ptrace has stopped. They are all zeros if it was killed meanwhile.
pub(crate) fn system_call_of(tid: Tid) -> SystemCall {
    // SAFETY: the struct holds only integers, and the request writes no more than its size.
    let registers = unsafe {
        let mut registers: libc::user_regs_struct = std::mem::zeroed();
        let mut place = libc::iovec { iov_base: (&raw mut registers).cast(), iov_len: size_of_val(&registers) };
        libc::ptrace(libc::PTRACE_GETREGSET, tid.0, libc::NT_PRSTATUS as usize, &raw mut place);
        registers
    };
    // During the stop, the kernel sets x7 to tell the way out from the way in.
    let [x0, x1, x2, x3, x4, x5, _, is_leaving, number, ..] = registers.regs;
    SystemCall {
        number: number as i64,
        arguments: [x0, x1, x2, x3, x4, x5],
        result: if is_leaving == 1 { x0 as i64 } else { 0 },
        return_address: Address(registers.pc),
    }
}

/// The bits of a return address that are not its signature. They depend on how the kernel was built.
pub fn code_address_mask() -> u64 {
    // Every bit of a user address. Bit 55 would make it the kernel's.
    let mut mask: u64 = (1 << 55) - 1;
    // SAFETY: `xpaclri` clears the signature in x30. On a CPU that signs nothing, it does nothing.
    unsafe { asm!("hint #7", inout("x30") mask, options(nomem, nostack, pure)) };
    mask
}

/// The size of an SVE register, as a process has it unless it asks for another.
pub fn vector_bytes() -> Option<u64> {
    const PR_SVE_GET_VL: i32 = 51;
    // SAFETY: the request takes no pointers.
    u64::try_from(unsafe { libc::prctl(PR_SVE_GET_VL) }).ok().map(|answer| answer & 0xffff)
}

/// Does nothing. It is there to time a uprobe on an instruction that the kernel emulates.
// SAFETY: it only returns.
#[unsafe(naked)]
pub extern "C" fn starts_with_emulated_instruction() {
    naked_asm!("b 2f", "2:", "ret")
}

/// Does nothing. It is there to time a uprobe on an instruction that the kernel single-steps.
// SAFETY: it changes only a register that is the caller's to save.
#[unsafe(naked)]
pub extern "C" fn starts_with_stepped_instruction() {
    naked_asm!("mov x0, x1", "ret")
}

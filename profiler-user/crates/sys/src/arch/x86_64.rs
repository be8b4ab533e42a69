//! x86-64's registers and instructions.

use std::arch::naked_asm;

use spent_recording::{Address, Tid};

use super::SystemCall;

/// Reads the registers of a task that ptrace has stopped. They are all zeros if it was killed meanwhile.
pub(crate) fn system_call_of(tid: Tid) -> SystemCall {
    // SAFETY: the struct holds only integers, and is the one that the request fills.
    let registers = unsafe {
        let mut registers: libc::user_regs_struct = std::mem::zeroed();
        libc::ptrace(libc::PTRACE_GETREGS, tid.0, 0usize, &raw mut registers);
        registers
    };
    SystemCall {
        number: registers.orig_rax as i64,
        arguments: [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9],
        // On the way in, the kernel has set it to -ENOSYS.
        result: registers.rax as i64,
        return_address: Address(registers.rip),
    }
}

/// The bits of a return address that are not its signature. x86-64 signs none.
pub fn code_address_mask() -> u64 {
    u64::MAX
}

/// Does nothing. It is there to time a uprobe on an instruction that the kernel emulates.
// SAFETY: it only returns.
#[unsafe(naked)]
pub extern "C" fn starts_with_emulated_instruction() {
    naked_asm!("jmp 2f", "2:", "ret")
}

/// Does nothing. It is there to time a uprobe on an instruction that the kernel single-steps.
// SAFETY: it changes only a register that is the caller's to save.
#[unsafe(naked)]
pub extern "C" fn starts_with_stepped_instruction() {
    naked_asm!("mov eax, edi", "ret")
}

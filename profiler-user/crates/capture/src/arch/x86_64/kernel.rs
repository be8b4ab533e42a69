//! What Linux names or numbers differently on x86-64.

use spent_ebpf::records::COMPAT_SYSCALL;
use syscalls::Sysno;

/// Prefixes of the functions through which a hardware interrupt enters the kernel.
pub const INTERRUPT_ENTRIES: &[&str] = &["asm_sysvec_", "asm_common_interrupt", "asm_fred_entrypoint", "xen_pv_evtchn"];

/// Prefixes of the functions through which a page fault reaches the kernel's portable code.
pub const PAGE_FAULT_ENTRIES: &[&str] = &["do_user_addr_fault", "exc_page_fault", "asm_exc_page_fault"];

/// The name of a system call of the native ABI.
pub fn syscall_name(number: u64) -> Option<&'static str> {
    Sysno::new(number as usize).map(|syscall| syscall.name())
}

/// What to show for a system call that has no name. The i386 ABI has numbers of its own, which are not looked up.
pub fn unnamed_syscall(number: u64) -> String {
    if number & COMPAT_SYSCALL != 0 {
        format!("32-bit syscall {}", number as u32)
    } else {
        format!("syscall {}", number as i32)
    }
}

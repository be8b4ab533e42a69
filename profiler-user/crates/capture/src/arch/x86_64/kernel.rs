//! What Linux names differently on x86-64.

/// Prefixes of the functions through which a hardware interrupt enters the kernel.
pub const INTERRUPT_ENTRIES: &[&str] = &["asm_sysvec_", "asm_common_interrupt", "asm_fred_entrypoint", "xen_pv_evtchn"];

/// Prefixes of the functions through which a page fault reaches the kernel's portable code.
pub const PAGE_FAULT_ENTRIES: &[&str] = &["do_user_addr_fault", "exc_page_fault", "asm_exc_page_fault"];

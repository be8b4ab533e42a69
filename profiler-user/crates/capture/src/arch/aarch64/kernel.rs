//! What Linux names differently on arm64.

/// Prefixes of the functions through which a hardware interrupt enters the kernel.
pub const INTERRUPT_ENTRIES: &[&str] =
    &["el1_interrupt", "el0_interrupt", "el1h_64_irq", "el0t_64_irq", "el0t_32_irq", "el1h_64_fiq", "el0t_64_fiq"];

/// Prefixes of the functions through which a page fault reaches the kernel's portable code.
pub const PAGE_FAULT_ENTRIES: &[&str] = &["do_page_fault", "do_mem_abort"];

//! Where waits and totals go when their ring is full, as when thousands of threads wake at once.
//!
//! They are hash maps that take memory only while they hold something.

use bytemuck::{Pod, Zeroable};

/// With the kernel's own fields, an entry stays within an allocation of 2 KiB.
pub const RECORD_BYTES: usize = 1960;
pub const MAX_RECORDS: u32 = 1 << 16;

/// Only has to differ from the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    pub time: u64,
    pub random: u64,
}

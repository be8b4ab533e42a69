//! Unwind tables as the kernel holds them.
//!
//! A file's table is divided into pages by file offset. A page enters the kernel when a stack first
//! needs it, and so does a process's mapping, so the kernel holds only what is hot.

use bytemuck::{Pod, Zeroable};

use crate::arch::Rule;

/// A page covers 2^14 bytes of a file.
pub const PAGE_SHIFT: u32 = 14;
/// A page has an index of its blocks, as each step of a search through cold rows misses the CPU's cache.
pub const BLOCK_SHIFT: u32 = 8;
pub const BLOCKS: usize = 1 << (PAGE_SHIFT - BLOCK_SHIFT);

/// The kernel holds rows in parts, which are made as they are needed. When the last is full, the
/// oldest makes room.
pub const PART_ROWS: u32 = 1 << 18;
pub const MAX_PARTS: u32 = 32;
pub const MAX_PAGES: u32 = 1 << 15;
pub const MAX_PROCESSES: u32 = 1 << 13;
pub const MAX_MAPPINGS: usize = 60;

/// The kernel notes which interpreted code it has described, in so many sets of two.
pub const KNOWN_CODE_SETS: u32 = 1 << 14;
/// And where it last found each interpreter's thread, in so many slots.
pub const HINTS: u32 = 1 << 12;
/// And what it found at so many places in a JIT runtime's code.
pub const SITE_SETS: u32 = 1 << 12;

/// The rule from `offset` up to the next row's. A page's first row starts where the page does.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Row {
    pub offset: u32,
    pub rule: Rule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct PageKey {
    pub file: u32,
    pub page: u32,
}

/// Where a page's rows are.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PageSpan {
    pub part: u32,
    pub first: u32,
    /// Counted from `first`: the row that holds where each block starts, and at the end the last row.
    pub block_rows: [u16; BLOCKS + 2],
}

impl PageSpan {
    /// `rows` are a whole page's.
    pub fn new(part: u32, first: u32, rows: &[Row]) -> Self {
        let starts_by = |row: &Row, block: usize| (row.offset - rows[0].offset) as usize <= block << BLOCK_SHIFT;
        let block_rows = core::array::from_fn(|block| rows.partition_point(|row| starts_by(row, block)) as u16 - 1);
        Self { part, first, block_rows }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Mapping {
    pub start: u64,
    pub length: u64,
    /// The file offset of `start`.
    pub offset: u32,
    /// Never reused. 0 for code that all follows `rule`, as generated code does.
    pub file: u32,
    /// In a file, what stands in for [`Rule::FRAME_POINTER`]: that, or [`Rule::COMPLEX`] until it is trusted.
    pub rule: Rule,
    pub padding: u32,
}

/// The mappings that a process's stacks have passed through since its last exec.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessMappings {
    /// Records carry it, so that user space can tell a walk that used a mapping since replaced.
    pub version: u32,
    pub count: u32,
    /// Differs for each process and each version, and is never 0.
    pub serial: u32,
    pub padding: u32,
    pub mappings: [Mapping; MAX_MAPPINGS],
}

//! Memory shared with the kernel.

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::mm::{self, MapFlags, ProtFlags};

pub struct Shared {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: through a shared reference, the memory is only used atomically or read.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

impl Shared {
    /// `offset` is a multiple of the page size.
    pub fn map(fd: BorrowedFd, offset: u64, bytes: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is mapped over.
        let start = unsafe { mm::mmap(std::ptr::null_mut(), bytes, access, MapFlags::SHARED, fd, offset) }?;
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, bytes })
    }

    fn place<T>(&self, offset: usize, count: usize) -> *mut T {
        assert!(offset.is_multiple_of(align_of::<T>()) && offset + count * size_of::<T>() <= self.bytes);
        self.start.as_ptr().wrapping_add(offset).cast()
    }

    pub fn u64_at(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: `place` checks the bounds and the alignment, and the mapping lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.place(offset, 1)) }
    }

    pub fn u32_at(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: as in `u64_at`.
        unsafe { AtomicU32::from_ptr(self.place(offset, 1)) }
    }

    pub fn read(&self, offset: usize, to: &mut [u8]) {
        // SAFETY: `place` checks the bounds, and any bytes are valid.
        unsafe { self.place::<u8>(offset, to.len()).copy_to_nonoverlapping(to.as_mut_ptr(), to.len()) }
    }

    pub fn write(&mut self, offset: usize, from: &[u8]) {
        // SAFETY: `place` checks the bounds, and nothing else in this process borrows the memory.
        unsafe { self.place::<u8>(offset, from.len()).copy_from_nonoverlapping(from.as_ptr(), from.len()) }
    }
}

/// Calls `use_it` with the kernel's BTF. From Linux 6.16 that can be mapped, which saves copying megabytes.
pub fn with_kernel_btf<T>(use_it: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
    const PATH: &str = "/sys/kernel/btf/vmlinux";
    let file = File::open(PATH)?;
    let bytes = file.metadata()?.len() as usize;
    // SAFETY: the kernel chooses the address, so nothing is mapped over.
    let mapped = unsafe { mm::mmap(std::ptr::null_mut(), bytes, ProtFlags::READ, MapFlags::PRIVATE, &file, 0) };
    let Some(start) = mapped.ok().and_then(|start| NonNull::new(start.cast())) else {
        return Ok(use_it(&std::fs::read(PATH)?));
    };
    let mapping = Shared { start, bytes };
    // SAFETY: the mapping outlives the call, and the kernel never changes its BTF.
    Ok(use_it(unsafe { std::slice::from_raw_parts(mapping.start.as_ptr(), bytes) }))
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no borrow of it is left.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.bytes) };
    }
}

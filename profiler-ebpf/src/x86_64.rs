//! All that is particular to x86-64: its registers, and the step from a frame to its caller.

#[path = "x86_64/rule.rs"]
mod rule;
#[path = "x86_64/step.rs"]
mod step;

use bytemuck::{Pod, Zeroable};
pub use rule::{Indirect, Rule};
pub use step::{Cursor, LARGEST_GUESSED_FRAME, SIGNAL_FAULT_ADDRESS, Step, frame_address, step, step_to_goroutine};

/// Bytes below the stack pointer that a leaf function may use.
pub const RED_ZONE: u64 = 128;

/// The kernel's `pt_regs`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    pub r15: u64,
    pub r14: u64,
    pub r13: u64,
    pub r12: u64,
    pub bp: u64,
    pub bx: u64,
    pub r11: u64,
    pub r10: u64,
    pub r9: u64,
    pub r8: u64,
    pub ax: u64,
    pub cx: u64,
    pub dx: u64,
    pub si: u64,
    pub di: u64,
    pub orig_ax: u64,
    pub ip: u64,
    pub cs: u64,
    pub flags: u64,
    pub sp: u64,
    pub ss: u64,
}

impl Registers {
    /// Where the word is that [`is_kernel_mode`] and [`is_compat`] test.
    pub const MODE_OFFSET: usize = core::mem::offset_of!(Self, cs);
    pub const SYSCALL_OFFSET: usize = core::mem::offset_of!(Self, orig_ax);

    #[inline(always)]
    pub fn cursor(&self) -> Cursor {
        Cursor {
            pc: self.ip,
            sp: self.sp,
            fp: self.bp,
            pc_is_return_address: 0,
            bx_at: Cursor::BX_IS_HERE,
            bx: self.bx,
        }
    }

    /// Negative outside a system call.
    #[inline(always)]
    pub fn syscall(&self) -> i64 {
        if is_compat(self.cs) { -1 } else { self.orig_ax as i64 }
    }

    #[inline(always)]
    pub fn syscall_arguments(&self) -> [u64; 4] {
        [self.di, self.si, self.dx, self.r10]
    }
}

#[inline(always)]
pub fn is_kernel_mode(mode: u64) -> bool {
    mode & 3 == 0
}

/// Whether 32-bit code is running.
#[inline(always)]
pub fn is_compat(mode: u64) -> bool {
    mode as u16 == 0x23
}

/// Whether the code starts with `add rbp, N`, before which the frame pointer points at no frame.
#[inline(always)]
pub fn raises_frame_pointer(code: [u8; 4]) -> bool {
    matches!(code, [0x48, 0x81 | 0x83, 0xc5, _])
}

/// Where a system call names the thing that it waits on.
#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    None,
    Descriptor,
    PollList,
    SelectSets,
    FirstPath,
    SecondPath,
}

#[inline(always)]
pub fn operand_of(syscall: i64) -> Operand {
    const fn mask(numbers: &[u32], word: u32) -> u64 {
        match numbers {
            [] => 0,
            [number, rest @ ..] => (((*number / 64 == word) as u64) << (*number % 64)) | mask(rest, word),
        }
    }
    // read write, ioctl pread64 pwrite64 readv writev, sendfile, connect accept sendto recvfrom sendmsg recvmsg,
    // fcntl flock fsync fdatasync, ftruncate getdents, readahead getdents64 fadvise64, splice tee sync_file_range
    // vmsplice, fallocate accept4 preadv pwritev recvmmsg syncfs sendmmsg, copy_file_range preadv2 pwritev2
    const ON_DESCRIPTOR: &[u32] = &[
        0, 1, 16, 17, 18, 19, 20, 40, 42, 43, 44, 45, 46, 47, 72, 73, 74, 75, 77, 78, 187, 217, 221, 275, 276, 277,
        278, 285, 288, 295, 296, 299, 306, 307, 326, 327, 328,
    ];
    let word = match syscall >> 6 {
        0 => const { mask(ON_DESCRIPTOR, 0) },
        1 => const { mask(ON_DESCRIPTOR, 1) },
        2 => const { mask(ON_DESCRIPTOR, 2) },
        3 => const { mask(ON_DESCRIPTOR, 3) },
        4 => const { mask(ON_DESCRIPTOR, 4) },
        5 => const { mask(ON_DESCRIPTOR, 5) },
        _ => 0,
    };
    match syscall {
        _ if (word >> (syscall & 63)) & 1 != 0 => Operand::Descriptor,
        // poll, ppoll
        7 | 271 => Operand::PollList,
        // select, pselect6
        23 | 270 => Operand::SelectSets,
        // open, stat, lstat, truncate, rename, mkdir, rmdir, creat, unlink
        2 | 4 | 6 | 76 | 82..=85 | 87 => Operand::FirstPath,
        // openat, mkdirat, newfstatat, unlinkat, renameat, renameat2, statx, openat2
        257 | 258 | 262..=264 | 316 | 332 | 437 => Operand::SecondPath,
        _ => Operand::None,
    }
}

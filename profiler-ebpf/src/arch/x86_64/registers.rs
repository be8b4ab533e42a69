//! A thread's registers, as the kernel saves them.

use bytemuck::{Pod, Zeroable};

use super::Cursor;

/// The code segment of 32-bit programs.
const COMPAT_SEGMENT: u16 = 0x23;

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
    #[inline(always)]
    pub fn cursor(&self, _address_mask: u64) -> Cursor {
        leaf_cursor(self.ip, self.sp, self.bp, self.bx)
    }
}

#[inline(always)]
fn leaf_cursor(pc: u64, sp: u64, fp: u64, bx: u64) -> Cursor {
    Cursor { pc, sp, fp, pc_is_return_address: 0, bx_at: Cursor::BX_IS_HERE, bx }
}

/// [`Registers`] in the kernel's own memory. A few plain loads cost far less than a copy of them all.
#[derive(Clone, Copy)]
pub struct SavedRegisters(*const Registers);

macro_rules! load {
    ($saved:ident.$register:ident as $width:ty) => {
        // SAFETY: the caller of `SavedRegisters::at` promised that it can be read.
        unsafe { (&raw const (*$saved.0).$register).cast::<$width>().read_volatile() }
    };
    ($saved:ident.$register:ident) => {
        load!($saved.$register as u64)
    };
}

impl SavedRegisters {
    /// # Safety
    ///
    /// `address` holds [`Registers`] for as long as the result is used.
    #[inline(always)]
    pub unsafe fn at(address: u64) -> Self {
        Self(address as *const Registers)
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    pub fn cursor(self, _address_mask: u64) -> Cursor {
        leaf_cursor(load!(self.ip), load!(self.sp), load!(self.bp), load!(self.bx))
    }

    #[inline(always)]
    pub fn pc(self) -> u64 {
        load!(self.ip)
    }

    #[inline(always)]
    pub fn sp(self) -> u64 {
        load!(self.sp)
    }

    #[inline(always)]
    pub fn flags(self) -> u64 {
        load!(self.flags)
    }

    /// For a sample's context, of which the verifier allows only whole words to be read.
    #[inline(always)]
    pub fn is_kernel_mode(self) -> bool {
        load!(self.cs) & 3 == 0
    }

    /// Whether 32-bit code is running. It reads two bytes, which is all that newer kernels declare.
    #[inline(always)]
    pub fn is_compat(self) -> bool {
        load!(self.cs as u16) == COMPAT_SEGMENT
    }

    /// The last two registers that a call preserves, in which an interpreter may keep its frame and its position.
    #[inline(always)]
    pub fn pinned(self) -> [u64; 2] {
        [load!(self.r14), load!(self.r15)]
    }

    /// Negative outside a system call. 32-bit code has numbers of its own.
    #[inline(always)]
    pub fn syscall(self) -> i64 {
        load!(self.orig_ax as i64)
    }

    #[inline(always)]
    pub fn syscall_arguments(self) -> [u64; 4] {
        [load!(self.di), load!(self.si), load!(self.dx), load!(self.r10)]
    }
}

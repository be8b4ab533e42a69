//! A thread's registers, as the kernel saves them.

use bytemuck::{Pod, Zeroable};

use super::Cursor;

const G: usize = 28;
const FP: usize = 29;
const LR: usize = 30;
/// Bits of PSTATE.
const EXCEPTION_LEVEL: u64 = 0b1111;
const IS_32_BIT: u64 = 1 << 4;

/// The kernel's `user_pt_regs`, with which both its `pt_regs` and a sample's context start.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    pub x: [u64; 31],
    pub sp: u64,
    pub pc: u64,
    pub pstate: u64,
}

/// The start of the kernel's `pt_regs`.
#[repr(C)]
struct KernelRegisters {
    user: Registers,
    /// x0 gets the call's result.
    first_argument: u64,
    syscall: i32,
}

impl Registers {
    #[inline(always)]
    pub fn cursor(&self, address_mask: u64) -> Cursor {
        let (pc, sp) = (self.pc, self.sp);
        Cursor { pc, sp, fp: self.x[FP], lr: self.x[LR], g: self.x[G], address_mask, ..Cursor::default() }
    }
}

/// [`Registers`] in the kernel's own memory. A few plain loads cost far less than a copy of them all.
#[derive(Clone, Copy)]
pub struct SavedRegisters(*const KernelRegisters);

macro_rules! load {
    ($saved:ident.$($register:tt)+) => {
        // SAFETY: the caller of `SavedRegisters::at` promised that it can be read.
        unsafe { (&raw const (*$saved.0).$($register)+).read_volatile() }
    };
}

impl SavedRegisters {
    /// # Safety
    ///
    /// `address` holds [`Registers`] for as long as the result is used. To ask for a system call, it must hold
    /// a whole `pt_regs`.
    #[inline(always)]
    pub unsafe fn at(address: u64) -> Self {
        Self(address as *const KernelRegisters)
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    pub fn cursor(self, address_mask: u64) -> Cursor {
        Cursor {
            pc: self.pc(),
            sp: self.sp(),
            fp: load!(self.user.x[FP]),
            lr: load!(self.user.x[LR]),
            g: load!(self.user.x[G]),
            address_mask,
            ..Cursor::default()
        }
    }

    #[inline(always)]
    pub fn pc(self) -> u64 {
        load!(self.user.pc)
    }

    #[inline(always)]
    pub fn sp(self) -> u64 {
        load!(self.user.sp)
    }

    #[inline(always)]
    pub fn flags(self) -> u64 {
        load!(self.user.pstate)
    }

    #[inline(always)]
    pub fn is_kernel_mode(self) -> bool {
        self.flags() & EXCEPTION_LEVEL != 0
    }

    /// Whether 32-bit code is running.
    #[inline(always)]
    pub fn is_compat(self) -> bool {
        self.flags() & IS_32_BIT != 0
    }

    /// The last two registers that a call preserves, in which an interpreter may keep its frame and its position.
    #[inline(always)]
    pub fn pinned(self) -> [u64; 2] {
        [load!(self.user.x[27]), load!(self.user.x[28])]
    }

    /// Negative outside a system call. 32-bit code has numbers of its own.
    #[inline(always)]
    pub fn syscall(self) -> i64 {
        load!(self.syscall).into()
    }

    #[inline(always)]
    pub fn syscall_arguments(self) -> [u64; 4] {
        [load!(self.first_argument), load!(self.user.x[1]), load!(self.user.x[2]), load!(self.user.x[3])]
    }
}

//! All that is particular to x86-64: its registers, and the step from a frame to its caller.
//!
//! The CFA is the stack pointer before the call, so the return address is at CFA - 8.

use bytemuck::{Pod, Zeroable};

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
        Cursor { pc: self.ip, sp: self.sp, fp: self.bp, pc_is_return_address: 0 }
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

/// The registers that a walk carries from frame to frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Cursor {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// 1, or 0 for a leaf and for code that a signal interrupted.
    pub pc_is_return_address: u64,
}

impl Cursor {
    /// An address inside the frame's instruction. A return address may already be the next function's.
    #[inline(always)]
    pub fn address(&self) -> u64 {
        self.pc.wrapping_sub(self.pc_is_return_address)
    }
}

/// How to get from a frame to its caller: a kind (4 bits), where the caller's frame pointer is saved
/// (8 bits), and a distance in words (20 bits).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Rule(u32);

impl Rule {
    /// Only user space can take this step, since it needs other registers.
    pub const COMPLEX: Self = Self(0);
    pub const OUTERMOST: Self = Self(1);
    /// There is no unwind data, so guess: CFA = fp + 16, and the caller's fp is at CFA - 16.
    pub const FRAME_POINTER: Self = Self(2);
    /// The kernel's signal frame is at sp, and holds the interrupted registers.
    pub const SIGNAL: Self = Self(3);
    /// A 16-byte PLT stub that pushes a word: CFA = sp + 8, and 8 more from its 11th byte on.
    pub const PLT: Self = Self(4);
    /// A stub that only aligns the stack for its call: CFA = the next multiple of 16 above sp.
    pub const ALIGNING_STUB: Self = Self(5);
    /// Just after a `clone` call, which returns in both threads. Only its result tells them apart.
    pub const CLONE: Self = Self(6);
    /// As [`Rule::FRAME_POINTER`], but no guess: the frame is on another stack than sp, which may lie lower.
    pub const OTHER_STACK: Self = Self(10);
    /// A function with no frame: CFA = sp + 8.
    pub const LEAF: Self = Self(Self::FROM_SP | (1 << 12));

    const FROM_SP: u32 = 7;
    const FROM_FP: u32 = 8;
    const REALIGNED: u32 = 9;

    /// CFA = sp + `cfa`. The caller's fp is at CFA - `fp_below_cfa`, or still in its register if that is 0.
    pub fn from_sp(cfa: i64, fp_below_cfa: i64) -> Self {
        Self::pack(Self::FROM_SP, cfa, fp_below_cfa)
    }

    /// CFA = fp + `cfa`.
    pub fn from_fp(cfa: i64, fp_below_cfa: i64) -> Self {
        Self::pack(Self::FROM_FP, cfa, fp_below_cfa)
    }

    /// A frame that realigned the stack: the CFA is saved at fp - `below_fp`, and the caller's fp at fp.
    pub fn realigned(below_fp: i64) -> Self {
        Self::pack(Self::REALIGNED, below_fp, 0)
    }

    fn pack(kind: u32, distance: i64, slot: i64) -> Self {
        let fits = |bytes: i64, bits: u32| bytes % 8 == 0 && (0..8 << bits).contains(&bytes);
        if fits(distance, 20) && fits(slot, 8) {
            Self(kind | ((slot as u32 / 8) << 4) | ((distance as u32 / 8) << 12))
        } else {
            Self::COMPLEX
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// The cursor is now at the caller.
    Caller,
    Outermost,
    /// The rule is [`Rule::COMPLEX`] or [`Rule::CLONE`].
    NeedsRegisters,
    Unreadable,
    /// The rule led down the stack, or to a CFA that can't be one.
    Implausible,
}

/// Offsets in the kernel's `ucontext`.
const SIGNAL_FP: u64 = 120;
const SIGNAL_SP: u64 = 160;
const SIGNAL_PC: u64 = 168;

/// No frame that is found by guessing is larger.
const LARGEST_GUESSED_FRAME: u64 = 1 << 20;

/// Moves the cursor to its caller, and leaves it as it was if it cannot. `read` gets a word of the stack.
#[inline(always)]
pub fn step(cursor: &mut Cursor, rule: Rule, mut read: impl FnMut(u64) -> Option<u64>) -> Step {
    let Cursor { pc, sp, fp, .. } = *cursor;
    let distance = u64::from(rule.0 >> 12) * 8;
    let slot = u64::from((rule.0 >> 4) & 0xff) * 8;
    let saved = |cfa: u64| (cfa, if slot == 0 { 0 } else { cfa.wrapping_sub(slot) });
    let (mut cfa, fp_at) = match rule {
        _ if rule.0 & 0xf == Rule::FROM_SP => saved(sp.wrapping_add(distance)),
        _ if rule.0 & 0xf == Rule::FROM_FP => saved(fp.wrapping_add(distance)),
        _ if rule.0 & 0xf == Rule::REALIGNED => match read(fp.wrapping_sub(distance)) {
            Some(cfa) => (cfa, fp),
            None => return Step::Unreadable,
        },
        Rule::OUTERMOST => return Step::Outermost,
        Rule::FRAME_POINTER if fp.wrapping_sub(sp) > LARGEST_GUESSED_FRAME => return Step::Implausible,
        Rule::FRAME_POINTER | Rule::OTHER_STACK => (fp.wrapping_add(16), fp),
        // The interrupted pc lies where a return address would.
        Rule::SIGNAL => (sp.wrapping_add(SIGNAL_PC + 8), sp.wrapping_add(SIGNAL_FP)),
        Rule::PLT => (sp.wrapping_add(if pc & 15 >= 11 { 16 } else { 8 }), 0),
        Rule::ALIGNING_STUB => (sp.wrapping_add(16) & !15, 0),
        _ => return Step::NeedsRegisters,
    };
    if cfa <= sp && rule != Rule::OTHER_STACK || !cfa.is_multiple_of(8) {
        return Step::Implausible;
    }
    let Some(fp) = (if fp_at == 0 { Some(fp) } else { read(fp_at) }) else { return Step::Unreadable };
    let Some(pc) = read(cfa - 8) else { return Step::Unreadable };
    if rule == Rule::SIGNAL {
        let Some(interrupted_sp) = read(sp.wrapping_add(SIGNAL_SP)) else { return Step::Unreadable };
        cfa = interrupted_sp;
    } else if pc == 0 {
        // Coroutines end their stacks so, but a guess can land on any zero.
        return if matches!(rule, Rule::FRAME_POINTER | Rule::OTHER_STACK) {
            Step::Implausible
        } else {
            Step::Outermost
        };
    }
    *cursor = Cursor { pc, sp: cfa, fp, pc_is_return_address: u64::from(rule != Rule::SIGNAL) };
    Step::Caller
}

/// The address to record for a frame. A signal's return stub was never called, so nothing is taken off.
#[inline(always)]
pub fn frame_address(cursor: &Cursor, rule: Rule) -> u64 {
    if rule == Rule::SIGNAL { cursor.pc } else { cursor.address() }
}

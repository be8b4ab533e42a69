//! How to get from a frame to its caller, in 32 bits.
//!
//! The CFA is the stack pointer at the call. The return address is in the link register until the function saves it.
//! Compilers save the caller's frame pointer just below it, if at all, and the two make the frame record.
//! GCC and Go put that at the bottom of the frame, and LLVM near the top.

use bytemuck::{Pod, Zeroable};

use crate::arch::words;

/// From the low bits up: a kind (4), three flags, the slot of the return address (6), and an operand (19).
/// The operand of an ordinary rule is the CFA, in words above the rule's base register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Rule(u32);

pub(super) mod kind {
    pub const OUTERMOST: u32 = 1;
    pub const PLANTED: u32 = 2;
    pub const SIGNAL: u32 = 3;
    pub const CLONE: u32 = 4;
    pub const FROM_SP: u32 = 5;
    pub const FROM_FP: u32 = 6;
    pub const GO_INJECTED: u32 = 7;
    pub const GO_SYSTEM_STACK: u32 = 8;
    pub const GO_C_CALL: u32 = 9;
    // The guesses come last, so that one comparison finds both.
    pub const FRAME_POINTER: u32 = 14;
    pub const ASSUMED: u32 = 15;
}

const HAS_LR: u32 = 1 << 4;
const HAS_FP: u32 = 1 << 5;
/// The slot counts words up from the base register, and not down from the CFA.
const SLOT_IS_FROM_BASE: u32 = 1 << 6;
const SLOT_SHIFT: u32 = 7;
const SLOT_BITS: u32 = 6;
const OPERAND_SHIFT: u32 = 13;
const OPERAND_BITS: u32 = 19;
/// A frame record at the top of a frame of two words.
const ONLY_A_RECORD: u32 = HAS_LR | HAS_FP | (1 << SLOT_SHIFT) | (2 << OPERAND_SHIFT);

/// How many bytes below the CFA each of the caller's registers is saved. `None` while it is in its register.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Saved {
    pub lr: Option<i64>,
    pub fp: Option<i64>,
}

impl Rule {
    /// Only user space can take this step, with the full CFI. Without CFI, nobody can.
    pub const COMPLEX: Self = Self(0);
    /// A JIT runtime's code, from which only its own unwinder can step.
    pub const RUNTIME: Self = Self(1 << OPERAND_SHIFT);
    pub const OUTERMOST: Self = Self(kind::OUTERMOST);
    /// Outermost too: the byte before a return address that a runtime gave to a new stack.
    pub const PLANTED: Self = Self(kind::PLANTED);
    /// There is no unwind data, so guess that fp points at this frame's record. That leaves the CFA unknown.
    pub const FRAME_POINTER: Self = Self(kind::FRAME_POINTER | ONLY_A_RECORD);
    /// The kernel's signal frame is at sp.
    pub const SIGNAL: Self = Self(kind::SIGNAL);
    /// Just after a `clone` call, which returns in both threads. Only its result tells them apart.
    pub const CLONE: Self = Self(kind::CLONE);
    /// The frame record is at fp, and the CFA just above it.
    pub const FRAMED: Self = Self(kind::FROM_FP | ONLY_A_RECORD);
    /// A function with no frame: CFA = sp.
    pub const LEAF: Self = Self(kind::FROM_SP);
    /// Go's `asmcgocall` on the system stack: the goroutine is at sp, and its depth one word higher.
    pub const GO_C_CALL: Self = Self(kind::GO_C_CALL);

    fn pack(kind: u32, cfa: i64, saved: Saved) -> Option<Self> {
        let (flags, lr_below_cfa) = match (saved.lr, saved.fp) {
            (None, None) => (0, 0),
            (Some(lr), None) => (HAS_LR, lr),
            (None, Some(fp)) => (HAS_FP, fp.checked_sub(8)?),
            (Some(lr), Some(fp)) => (fp.checked_sub(lr)? == 8).then_some((HAS_LR | HAS_FP, lr))?,
        };
        let from_base = || Some(SLOT_IS_FROM_BASE | words(cfa.checked_sub(lr_below_cfa)?, SLOT_BITS)? << SLOT_SHIFT);
        let slot = words(lr_below_cfa, SLOT_BITS).map(|slot| slot << SLOT_SHIFT).or_else(from_base)?;
        Some(Self(kind | flags | slot | words(cfa, OPERAND_BITS)? << OPERAND_SHIFT))
    }

    /// CFA = sp + `cfa`.
    pub fn from_sp(cfa: i64, saved: Saved) -> Self {
        Self::pack(kind::FROM_SP, cfa, saved).unwrap_or(Self::COMPLEX)
    }

    /// CFA = fp + `cfa`.
    pub fn from_fp(cfa: i64, saved: Saved) -> Self {
        Self::pack(kind::FROM_FP, cfa, saved).unwrap_or(Self::COMPLEX)
    }

    /// For a function that Go's signal handler made a goroutine call. It saved the link register at the CFA first.
    pub fn go_injected(cfa: i64, saved: Saved) -> Self {
        Self::pack(kind::GO_INJECTED, cfa, saved).unwrap_or(Self::COMPLEX)
    }

    /// Go's `systemstack`: it will return to the goroutine at this offset in the runtime's `m`.
    pub fn go_system_stack(goroutine_offset: i64) -> Self {
        Self::pack(kind::GO_SYSTEM_STACK, goroutine_offset, Saved::default()).unwrap_or(Self::COMPLEX)
    }

    /// Go's `morestack`, which was called by the goroutine at this offset in the runtime's `m`, if that has one still.
    pub fn go_stack_growth(goroutine_offset: i64) -> Self {
        Self::go_system_stack(goroutine_offset + crate::arch::GO_GROWS_STACK as i64)
    }

    /// Marks a rule from sp as a guess: it takes the code for a function, and no `ret` bore that out.
    pub fn assumed(self) -> Self {
        if self.is_from_sp() { Self(self.0 & !15 | kind::ASSUMED) } else { self }
    }

    #[inline(always)]
    pub fn is_guess(self) -> bool {
        self.kind() >= kind::FRAME_POINTER
    }

    pub fn is_from_sp(self) -> bool {
        self.kind() == kind::FROM_SP
    }

    /// Whether it undoes an ordinary call, and is no guess.
    pub fn is_plain(self) -> bool {
        matches!(self.kind(), kind::FROM_SP | kind::FROM_FP)
    }

    /// Whether it is for [`step_to_goroutine`](super::step_to_goroutine).
    #[inline(always)]
    pub fn leads_to_goroutine(self) -> bool {
        matches!(self.kind(), kind::GO_SYSTEM_STACK | kind::GO_C_CALL)
    }

    /// How far above its base register the frame record is, if both of its halves are saved.
    #[inline(always)]
    pub fn record_offset(self) -> Option<u64> {
        (self.has_lr() && self.has_fp()).then(|| self.lr_offset().wrapping_sub(8))
    }

    #[inline(always)]
    pub(super) fn kind(self) -> u32 {
        self.0 & 15
    }

    #[inline(always)]
    pub(super) fn has_lr(self) -> bool {
        self.0 & HAS_LR != 0
    }

    #[inline(always)]
    pub(super) fn has_fp(self) -> bool {
        self.0 & HAS_FP != 0
    }

    /// In bytes.
    #[inline(always)]
    pub(super) fn operand(self) -> u64 {
        u64::from(self.0 >> OPERAND_SHIFT) * 8
    }

    /// How far above the base register the return address is, or would be.
    #[inline(always)]
    pub(super) fn lr_offset(self) -> u64 {
        let slot = u64::from((self.0 >> SLOT_SHIFT) % (1 << SLOT_BITS)) * 8;
        if self.0 & SLOT_IS_FROM_BASE != 0 { slot } else { self.operand().wrapping_sub(slot) }
    }
}

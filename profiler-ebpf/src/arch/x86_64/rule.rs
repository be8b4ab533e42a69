//! How to get from a frame to its caller, in 32 bits.
//!
//! The CFA is the stack pointer before the call, so the return address is at CFA - 8.

use bytemuck::{Pod, Zeroable};

use crate::arch::words;

/// From the low bits up: a kind (4), the slots of the caller's rbp (5) and rbx (4), and an operand (19).
/// A slot counts words below the CFA, and is 0 while the value is still in its register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Rule(u32);

pub(super) mod kind {
    pub const OUTERMOST: u32 = 1;
    pub const PLANTED: u32 = 2;
    pub const SIGNAL: u32 = 3;
    pub const PLT: u32 = 4;
    pub const ALIGNING_STUB: u32 = 5;
    pub const CLONE: u32 = 6;
    pub const FROM_SP: u32 = 7;
    pub const FROM_FP: u32 = 8;
    pub const REALIGNED: u32 = 9;
    pub const FROM_REGISTER: u32 = 10;
    pub const INDIRECT: u32 = 11;
    pub const GO_SYSTEM_STACK: u32 = 12;
    pub const GO_C_CALL: u32 = 13;
    // The guesses come last, so that one comparison finds both.
    pub const FRAME_POINTER: u32 = 14;
    pub const ASSUMED: u32 = 15;
}

const FP_SHIFT: u32 = 4;
const BX_SHIFT: u32 = 9;
const OPERAND_SHIFT: u32 = 13;
pub(super) const BX_LOST: u32 = 15;
/// DWARF's number for rbx.
pub(super) const BX: u32 = 3;

/// A CFA that is kept in memory, as by code that switches stacks: `*(base + first) + last`, or with a
/// `second`, `*(*(base + first) + second) + last`.
#[derive(Clone, Copy, Default)]
pub struct Indirect {
    /// The base is rbx, and not rsp.
    pub from_bx: bool,
    pub first: i64,
    pub second: Option<i64>,
    pub last: i64,
}

impl Rule {
    /// Only user space can take this step, with the full CFI. Without CFI, nobody can.
    pub const COMPLEX: Self = Self(0);
    /// A JIT runtime's code, from which only its own unwinder can step.
    pub const RUNTIME: Self = Self(1 << OPERAND_SHIFT);
    pub const OUTERMOST: Self = Self(kind::OUTERMOST);
    /// Outermost too: the byte before a return address that a runtime put at the top of a new stack.
    pub const PLANTED: Self = Self(kind::PLANTED);
    /// There is no unwind data, so guess: CFA = fp + 16, and the caller's fp is at CFA - 16.
    pub const FRAME_POINTER: Self = Self::new(kind::FRAME_POINTER, 2, BX_LOST, 2);
    /// The kernel's signal frame is at sp. Its pc lies where a return address would, for a CFA of sp + 176.
    pub const SIGNAL: Self = Self::new(kind::SIGNAL, 7, 6, 22);
    /// A 16-byte PLT stub that pushes a word: CFA = sp + 8, and 8 more from its 11th byte on.
    pub const PLT: Self = Self(kind::PLT);
    /// A stub that only aligns the stack for its call: CFA = the next multiple of 16 above sp.
    pub const ALIGNING_STUB: Self = Self(kind::ALIGNING_STUB);
    /// Just after a `clone` call, which returns in both threads. Only its result tells them apart.
    pub const CLONE: Self = Self(kind::CLONE);
    /// As [`Rule::FRAME_POINTER`], but no guess.
    pub const FRAMED: Self = Self::new(kind::FROM_FP, 2, BX_LOST, 2);
    /// A function with no frame: CFA = sp + 8.
    pub const LEAF: Self = Self::new(kind::FROM_SP, 0, 0, 1);

    const fn new(kind: u32, fp_slot: u32, bx_slot: u32, operand: u32) -> Self {
        Self(kind | (fp_slot << FP_SHIFT) | (bx_slot << BX_SHIFT) | (operand << OPERAND_SHIFT))
    }

    fn pack(kind: u32, operand: Option<u32>, fp_below_cfa: i64) -> Self {
        operand.zip(words(fp_below_cfa, 5)).map_or(Self::COMPLEX, |(operand, slot)| Self::new(kind, slot, 0, operand))
    }

    /// CFA = sp + `cfa`. The caller's fp is at CFA - `fp_below_cfa`, or still in its register if that is 0.
    pub fn from_sp(cfa: i64, fp_below_cfa: i64) -> Self {
        Self::pack(kind::FROM_SP, words(cfa, 19), fp_below_cfa)
    }

    /// CFA = fp + `cfa`.
    pub fn from_fp(cfa: i64, fp_below_cfa: i64) -> Self {
        Self::pack(kind::FROM_FP, words(cfa, 19), fp_below_cfa)
    }

    /// CFA = the register with this DWARF number + `cfa`. The kernel knows only rbx.
    pub fn from_register(register: u16, cfa: i64, fp_below_cfa: i64) -> Self {
        let operand = words(cfa, 15).filter(|_| register < 16).map(|cfa| (cfa << 4) | u32::from(register));
        Self::pack(kind::FROM_REGISTER, operand, fp_below_cfa)
    }

    /// A frame that realigned the stack: the CFA is saved at fp - `below_fp`, and the caller's fp at fp.
    pub fn realigned(below_fp: i64) -> Self {
        Self::pack(kind::REALIGNED, words(below_fp, 19), 0)
    }

    pub fn indirect(cfa: Indirect, fp_below_cfa: i64) -> Self {
        let operand = || {
            let second = cfa.second.map_or(Some(0), |second| words(second.checked_add(8)?, 3).filter(|&it| it > 0))?;
            Some(u32::from(cfa.from_bx) | (second << 1) | (words(cfa.last, 6)? << 4) | (words(cfa.first, 9)? << 10))
        };
        Self::pack(kind::INDIRECT, operand(), fp_below_cfa)
    }

    /// Go's `systemstack` with no frame: it will return to the goroutine at this offset in the runtime's `m`.
    pub fn go_system_stack(goroutine_offset: i64) -> Self {
        Self::pack(kind::GO_SYSTEM_STACK, words(goroutine_offset, 19), 0)
    }

    /// Go's `morestack`, which was called by the goroutine at this offset in the runtime's `m`, if that has one still.
    pub fn go_stack_growth(goroutine_offset: i64) -> Self {
        Self::go_system_stack(goroutine_offset + crate::arch::GO_GROWS_STACK as i64)
    }

    /// Go's `asmcgocall` with no frame: the goroutine is at sp + `goroutine_at`, and its depth one word lower.
    pub fn go_c_call(goroutine_at: i64) -> Self {
        Self::pack(kind::GO_C_CALL, words(goroutine_at, 19), 0)
    }

    /// The caller's rbx is at CFA - `below_cfa`, or still in its register if that is 0, or lost.
    pub fn with_bx(self, below_cfa: Option<i64>) -> Self {
        let slot = below_cfa.and_then(|bytes| words(bytes, 4)).unwrap_or(BX_LOST);
        if self == Self::COMPLEX { self } else { Self(self.0 & !(15 << BX_SHIFT) | (slot << BX_SHIFT)) }
    }

    /// Marks a rule from sp as a guess: it takes the code for a function, and no `ret` bore that out.
    pub fn assumed(self) -> Self {
        if self.kind() == kind::FROM_SP { Self(self.0 & !15 | kind::ASSUMED) } else { self }
    }

    #[inline(always)]
    pub fn is_guess(self) -> bool {
        self.kind() >= kind::FRAME_POINTER
    }

    /// Whether the two find the CFA in the same way, guessed or not.
    pub fn has_same_cfa(self, other: Self) -> bool {
        let plain_kind = |rule: Self| if rule.kind() == kind::ASSUMED { kind::FROM_SP } else { rule.kind() };
        (plain_kind(self), self.operand()) == (plain_kind(other), other.operand())
    }

    pub fn is_from_sp(self) -> bool {
        self.kind() == kind::FROM_SP
    }

    /// Whether it undoes an ordinary call, and is no guess.
    pub fn is_plain(self) -> bool {
        (kind::FROM_SP..=kind::INDIRECT).contains(&self.kind())
    }

    /// Whether it is for [`step_to_goroutine`](super::step_to_goroutine).
    #[inline(always)]
    pub fn leads_to_goroutine(self) -> bool {
        matches!(self.kind(), kind::GO_SYSTEM_STACK | kind::GO_C_CALL)
    }

    /// The register that it starts from, if that is not rsp or rbp, and the same rule for a start from rbx.
    pub fn other_register(self) -> Option<(u16, Self)> {
        let from_bx = Self(self.0 & !(15 << OPERAND_SHIFT) | (BX << OPERAND_SHIFT));
        (self.kind() == kind::FROM_REGISTER).then_some((self.operand() as u16 & 15, from_bx))
    }

    #[inline(always)]
    pub(super) fn kind(self) -> u32 {
        self.0 & 15
    }

    #[inline(always)]
    pub(super) fn fp_slot(self) -> u64 {
        ((self.0 >> FP_SHIFT) & 31).into()
    }

    #[inline(always)]
    pub(super) fn bx_slot(self) -> u64 {
        ((self.0 >> BX_SHIFT) & 15).into()
    }

    #[inline(always)]
    pub(super) fn operand(self) -> u64 {
        (self.0 >> OPERAND_SHIFT).into()
    }

    /// The inverse of [`Rule::indirect`].
    #[inline(always)]
    pub(super) fn indirect_cfa(self) -> Indirect {
        let operand = self.operand() as i64;
        let second = (operand >> 1) & 7;
        Indirect {
            from_bx: operand & 1 != 0,
            first: (operand >> 10) * 8,
            second: (second != 0).then_some((second - 1) * 8),
            last: ((operand >> 4) & 63) * 8,
        }
    }
}

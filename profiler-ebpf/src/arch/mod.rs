//! All that differs by the CPU's architecture. Every other module goes through this one.

#![expect(unexpected_cfgs, reason = "the eBPF build sets `bpf_target_arch` to the architecture that it is for")]

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
mod aarch64;
#[cfg(any(target_arch = "x86_64", bpf_target_arch = "x86_64"))]
mod x86_64;

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
pub use aarch64::*;
#[cfg(any(target_arch = "x86_64", bpf_target_arch = "x86_64"))]
pub use x86_64::*;

/// What came of a [`step`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// The cursor is now at the caller.
    Caller,
    Outermost,
    /// The return address is 0, or no address at all. Fibers start so, but a wrong rule finds the same.
    NoReturnAddress,
    /// The rule needs more than the cursor holds.
    NeedsRegisters,
    Unreadable,
    /// The rule led to a CFA that can't be one.
    Implausible,
}

impl Cursor {
    /// An address inside the frame's instruction. A return address may already be the next function's.
    #[inline(always)]
    pub fn address(&self) -> u64 {
        self.pc.wrapping_sub(self.pc_is_return_address)
    }

    /// Whether a call through a null pointer has just faulted here. Its return address is where the call left it.
    #[inline(always)]
    pub fn called_null(&self) -> bool {
        self.pc_is_return_address == 0 && self.pc < 4096
    }

    /// How far the frame record ends above sp, if fp is this frame's own. `None` if it can't be.
    #[inline(always)]
    pub fn guessed_size(&self) -> Option<u64> {
        let below_fp = self.fp.wrapping_sub(self.sp);
        (below_fp <= LARGEST_GUESSED_FRAME - FRAME_RECORD_BYTES).then_some(below_fp.wrapping_add(FRAME_RECORD_BYTES))
    }
}

/// What a frame pointer points at: the caller's frame pointer, and then the return address.
pub const FRAME_RECORD_BYTES: u64 = 16;

/// Offsets in Go's `g`: `stack.hi`, `m`, `sched.sp` and `sched.pc`.
pub const GO_STACK_TOP: u64 = 8;
pub const GO_THREAD: u64 = 48;
pub const GO_SAVED_SP: u64 = 56;
pub const GO_SAVED_PC: u64 = 64;
/// Added to the offset in a rule of Go's system stack, it marks that of `morestack`.
const GO_GROWS_STACK: u64 = 1024;

/// A number of bytes as words, if they fit in so many bits.
fn words(bytes: i64, bits: u32) -> Option<u32> {
    (bytes % 8 == 0 && (0..8 << bits).contains(&bytes)).then_some((bytes / 8) as u32)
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
    let word = match syscall >> 6 {
        0 => const { mask(SYSCALLS_ON_DESCRIPTOR, 0) },
        1 => const { mask(SYSCALLS_ON_DESCRIPTOR, 1) },
        2 => const { mask(SYSCALLS_ON_DESCRIPTOR, 2) },
        3 => const { mask(SYSCALLS_ON_DESCRIPTOR, 3) },
        4 => const { mask(SYSCALLS_ON_DESCRIPTOR, 4) },
        5 => const { mask(SYSCALLS_ON_DESCRIPTOR, 5) },
        _ => 0,
    };
    if (word >> (syscall & 63)) & 1 != 0 { Operand::Descriptor } else { other_operand_of(syscall) }
}

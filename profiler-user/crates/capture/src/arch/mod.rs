//! All that this crate knows of the CPU. No other module decodes an instruction or names a register.
//!
//! Each architecture has a folder with the modules below. The types in this file are common to all of them.
//! The unwind rules and the step that follows them are shared with the kernel, so they are in `spent_ebpf::arch`.
//!
//! | For | Module | What it provides |
//! |---|---|---|
//! | unwinding | [`cfi`] | compact rules from DWARF's call frame information |
//! | | [`evaluate`] | one step with all known registers, by a compact rule or by the full CFI |
//! | | [`frames`] | the layout of a frame |
//! | | [`go`] | rules from the Go runtime's table, and the data that a function refers to |
//! | | [`gaps`] | rules for code that has no CFI, from its instructions |
//! | | [`generated`] | the rule for a JIT compiler's code |
//! | | [`calls`], [`exits`] | evidence for or against a step that was guessed |
//! | counting | [`instruction`] | a decoder, and each instruction's [`ControlFlow`] |
//! | | [`jump_tables`] | the targets of a function's indirect jumps |
//! | | [`probes`] | the breakpoint, each block's [`ProbeSite`], and signs of a process that probes would break |
//! | waits | [`kernel`] | the names of the kernel's entry points |

#[cfg(target_arch = "aarch64")]
mod aarch64;
pub mod dwarf;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::ops::Range;

use spent_ebpf::arch::Rule;

#[cfg(target_arch = "aarch64")]
use self::aarch64 as native;
pub use self::native::{
    calls, cfi, evaluate, exits, frames, gaps, generated, go, instruction, jump_tables, kernel, probes,
};
#[cfg(target_arch = "x86_64")]
use self::x86_64 as native;

/// For each run of a Go function's addresses, how far the stack pointer is below its value at the entry.
pub type GoDepths = [(Range<u64>, i32)];

/// What lies before an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Before {
    DirectCall { target: u64 },
    IndirectCall,
    NoCall,
    Unreadable,
}

/// A way from some code to its `ret`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exit {
    pub rule: Rule,
    /// The way there passes a call. If that never returns, the rule is that of some other code.
    pub passes_call: bool,
    /// The caller goes on with its stack pointer at the CFA. Some runtimes move it.
    pub leaves_sp_at_cfa: bool,
}

/// What the code ahead of an address says of its frame.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ahead {
    pub exit: Option<Exit>,
    /// It gets to an indirect jump without touching the stack, as a stub does, and an interpreter too.
    pub only_jumps: bool,
    /// It is a subroutine within its function, and has this many bytes on top of that function's frame.
    pub subroutine_bytes: u64,
}

/// Where execution goes after an instruction. The targets are addresses as linked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ControlFlow {
    /// To the next instruction.
    Next,
    Jump {
        target: u64,
    },
    /// To the target or to the next instruction. A probe on it can tell which.
    Branch {
        target: u64,
    },
    /// To the next instruction, and later to the target if the hardware transaction that it starts is aborted.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only x86-64 has transactions"))]
    Transaction {
        target: u64,
    },
    /// A call or a system call: to the next instruction, if it returns.
    Call,
    /// A return, an indirect jump or a trap: the instruction does not say where.
    Unknown,
}

/// An instruction that is safe to probe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProbeSite {
    /// As linked.
    pub address: u64,
    pub length: u8,
    /// For a conditional branch, its condition, as [`spent_ebpf::probes::Cookie`] takes it.
    pub condition: Option<u8>,
    /// The kernel emulates the instruction, which is cheaper than single-stepping a copy of it.
    pub is_emulated: bool,
}

//! Which instructions may carry a uprobe, and which processes a uprobe would break.

use super::decode::{INSTRUCTION_BYTES, Operation};
use super::instruction::Instruction;
use crate::arch::ProbeSite;

/// `brk #5`, which the kernel writes over a probed instruction.
pub const BREAKPOINT: &[u8] = &0xd420_00a0u32.to_le_bytes();

/// Lines need the count of every edge, and the flags do not tell which way a `cbz` or a `tbz` went.
pub const COUNTS_LINES: bool = false;

/// Whether a mapped file is one of Valgrind's tools, or QEMU in user mode.
pub fn is_binary_translator(file_name: &str) -> bool {
    file_name.ends_with("-arm64-linux") || file_name.starts_with("qemu-aarch64")
}

/// No site is a call or a return, so a probe leaves a guarded control stack alone.
pub fn has_shadow_stack(_status: &str) -> bool {
    false
}

pub fn requests_shadow_stack(_tunables: &str) -> bool {
    false
}

/// The cheapest safe place for the probe of a basic block.
pub fn best_site(block: &[Instruction]) -> Option<ProbeSite> {
    // A trap between an exclusive load and its store makes the store fail, every time that it is tried.
    if block.iter().any(|instruction| instruction.word & 0x3f80_0000 == 0x0800_0000) {
        return None;
    }
    let emulated = block.last().filter(|last| matches!(last.operation, Operation::Jump(_) | Operation::Branch(_)));
    let instruction = emulated.or_else(|| block.iter().find(|instruction| is_plain(instruction)))?;
    let tests_flags = instruction.word & 0xff00_0010 == 0x5400_0000;
    Some(ProbeSite {
        address: instruction.address(),
        length: INSTRUCTION_BYTES as u8,
        condition: tests_flags.then_some(instruction.word as u8 & 0xf),
        is_emulated: emulated.is_some(),
    })
}

/// Arithmetic, an ordinary load or store, or a hint such as `nop`, `bti` and `paciasp`.
fn is_plain(instruction: &Instruction) -> bool {
    let is_hint = instruction.word & 0xffff_f01f == 0xd503_201f;
    let is_system = instruction.word & 0xffc0_0000 == 0xd500_0000;
    match instruction.operation {
        Operation::Add { .. } | Operation::Transfer(_) => true,
        Operation::Other(written) => is_hint || written.is_some() && !is_system,
        _ => false,
    }
}

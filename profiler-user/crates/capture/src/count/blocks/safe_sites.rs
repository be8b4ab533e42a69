//! Which x86-64 instructions may carry a probe.
//!
//! This is an allow-list, because the kernel accepts probes that it then gets wrong. Linux 6.1 and
//! 6.12 take some vector instructions for the branches that share their opcodes, and skip them.
//! Later kernels turn a probed long `nop` into a call, which overwrites the red zone.

use iced_x86::{ConditionCode, EncodingKind, Instruction, Mnemonic, OpKind};

use super::Site;

/// The cheapest safe place for the probe of a block.
pub fn best_site(block: &[Instruction]) -> Option<Site> {
    let emulated = block.iter().rfind(|instruction| is_emulated(instruction));
    let stepped = || block.iter().filter(|instruction| is_plain(instruction)).min_by_key(|it| uses_memory(it));
    let instruction = emulated.or_else(stepped)?;
    Some(Site {
        address: instruction.ip(),
        length: instruction.len() as u8,
        condition: (emulated.is_some() && instruction.is_jcc_short_or_near())
            .then(|| instruction.condition_code() as u8 - ConditionCode::o as u8),
        is_emulated: emulated.is_some(),
    })
}

/// The lengths rule out prefixes.
fn is_emulated(instruction: &Instruction) -> bool {
    match instruction.len() {
        1 => instruction.code() == iced_x86::Code::Push_r64,
        2 => instruction.is_jcc_short() || instruction.is_jmp_short() || is_push_of_new_register(instruction),
        5 => instruction.is_jmp_near() || instruction.is_call_near(),
        6 => instruction.is_jcc_near(),
        _ => false,
    }
}

fn is_push_of_new_register(instruction: &Instruction) -> bool {
    instruction.code() == iced_x86::Code::Push_r64 && instruction.op0_register().number() >= 8
}

fn uses_memory(instruction: &Instruction) -> bool {
    instruction.is_stack_instruction()
        || (instruction.mnemonic() != Mnemonic::Lea && instruction.op_kinds().any(|kind| kind == OpKind::Memory))
}

/// An everyday instruction on general registers, with no prefix that the kernel treats specially.
fn is_plain(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let is_listed = match instruction.mnemonic() {
        Mov | Movzx | Movsx | Movsxd | Lea | Cdq | Cdqe | Cqo | Pop | Leave | Ret => true,
        Add | Adc | Sub | Sbb | Imul | Inc | Dec | Neg | Cmp | Test => true,
        And | Or | Xor | Not | Shl | Shr | Sar | Rol | Ror => true,
        Call | Jmp => instruction.is_call_near_indirect() || instruction.is_jmp_near_indirect(),
        Nop => instruction.len() == 1,
        _ => false,
    };
    let has_prefix = instruction.has_lock_prefix()
        || instruction.has_rep_prefix()
        || instruction.has_repne_prefix()
        || instruction.has_segment_prefix();
    let is_general =
        |operand| instruction.op_kind(operand) != OpKind::Register || instruction.op_register(operand).is_gpr();
    is_listed
        && instruction.encoding() == EncodingKind::Legacy
        && !has_prefix
        && (0..instruction.op_count()).all(is_general)
}

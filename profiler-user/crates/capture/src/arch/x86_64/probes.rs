//! Which instructions may carry a uprobe, and which processes a uprobe would break.
//!
//! The instructions are an allow-list, because the kernel accepts probes that it then gets wrong. Linux 6.1 and
//! 6.12 take some vector instructions for the branches that share their opcodes, and skip them.
//! Later kernels turn a probed long `nop` into a call, which overwrites the red zone.

use iced_x86::{ConditionCode, EncodingKind, Instruction, Mnemonic, OpKind};

use super::instruction;
use crate::arch::ProbeSite;

/// `int3`, which the kernel writes over the start of a probed instruction.
pub const BREAKPOINT: &[u8] = &[0xcc];

pub const COUNTS_LINES: bool = true;

/// Whether a mapped file is one of Valgrind's tools, or QEMU in user mode.
pub fn is_binary_translator(file_name: &str) -> bool {
    file_name.ends_with("-amd64-linux") || file_name.starts_with("qemu-x86_64")
}

/// Whether a thread has a shadow stack, going by the text of its /proc/TID/status.
pub fn has_shadow_stack(status: &str) -> bool {
    status.lines().any(|line| line.starts_with("x86_Thread_features:") && line.contains("shstk"))
}

/// Whether this value of `GLIBC_TUNABLES` asks the loader to turn a shadow stack on.
pub fn requests_shadow_stack(tunables: &str) -> bool {
    tunables.replace("-SHSTK", "").contains("SHSTK")
}

/// The cheapest safe place for the probe of a basic block.
pub fn best_site(block: &[instruction::Instruction]) -> Option<ProbeSite> {
    let instructions = || block.iter().map(|instruction| &instruction.0);
    let emulated = instructions().rfind(|instruction| is_emulated(instruction));
    let stepped = || instructions().filter(|instruction| is_plain(instruction)).min_by_key(|it| uses_memory(it));
    let instruction = emulated.or_else(stepped)?;
    let is_branch = emulated.is_some() && instruction.is_jcc_short_or_near();
    Some(ProbeSite {
        address: instruction.ip(),
        length: instruction.len() as u8,
        // The low four bits of the opcode.
        condition: is_branch.then(|| instruction.condition_code() as u8 - ConditionCode::o as u8),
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

#[cfg(test)]
mod tests {
    use super::*;

    fn site(bytes: &[u8]) -> Option<ProbeSite> {
        best_site(&instruction::decode(bytes, 0))
    }

    #[test]
    fn what_the_kernel_may_get_wrong_carries_no_probe() {
        let risky: [(&str, &[u8]); 9] = [
            ("vmovdqu [rdi], ymm0", &[0xc5, 0xfe, 0x7f, 0x07]),
            ("vpcmpeqb ymm0, ymm0, ymm1", &[0xc5, 0xfd, 0x74, 0xc1]),
            ("lock add [rdi], eax", &[0xf0, 0x01, 0x07]),
            ("rep movsb", &[0xf3, 0xa4]),
            ("mov ss, eax", &[0x8e, 0xd0]),
            ("endbr64", &[0xf3, 0x0f, 0x1e, 0xfa]),
            ("a nop of five bytes", &[0x0f, 0x1f, 0x44, 0x00, 0x00]),
            ("xchg r8, rax", &[0x49, 0x90]),
            ("syscall", &[0x0f, 0x05]),
        ];
        for (name, bytes) in risky {
            assert_eq!(site(bytes), None, "{name}");
            let then_return = [bytes, &[0xc3]].concat();
            assert_eq!(site(&then_return).map(|site| site.address), Some(bytes.len() as u64), "{name}");
        }
    }

    #[test]
    fn a_branch_is_preferred_and_gives_its_condition() {
        // dec eax; jne 0
        let expected = ProbeSite { address: 2, length: 2, condition: Some(5), is_emulated: true };
        assert_eq!(site(&[0xff, 0xc8, 0x75, 0xfc]), Some(expected));
    }

    #[test]
    fn a_shadow_stack_counts_if_it_is_on_or_asked_for() {
        assert!(has_shadow_stack("Name:\tapp\nx86_Thread_features:\tshstk wrss\n"));
        assert!(!has_shadow_stack("Name:\tshstk\nx86_Thread_features:\t\nx86_Thread_features_locked:\tshstk\n"));
        assert!(requests_shadow_stack("glibc.cpu.hwcaps=SHSTK"));
        assert!(!requests_shadow_stack("glibc.cpu.hwcaps=-SHSTK"));
    }
}

//! Rules for a JIT compiler's code, which has no unwind data.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, Register};
use spent_ebpf::arch::Rule;

use super::gaps::{Code, ends_block, writes};
use crate::sys::task;

/// The rule for the generated code around an address of a live process.
pub fn generated_code_rule(tid: u32, address: u64) -> Option<Rule> {
    // `sub rsp, 8; call rcx; add rsp, 8; ret`: Python's `-X perf` trampolines set no frame pointer.
    const TRAMPOLINE: &[u8] = b"\x48\x83\xec\x08\xff\xd1\x48\x83\xc4\x08\xc3";
    let mut code = [0; 64];
    task::read_memory(tid, address & !63, &mut code).then_some(())?;
    let is_python = code.windows(TRAMPOLINE.len()).any(|bytes| bytes == TRAMPOLINE);
    Some(if is_python { Rule::ALIGNING_STUB } else { Rule::FRAME_POINTER })
}

/// What the instruction adds to the register, if that is a constant.
fn added_to(register: Register, instruction: &Instruction) -> Option<i64> {
    let constant = instruction.try_immediate(1).ok().filter(|_| instruction.op0_register() == register)? as i64;
    match instruction.mnemonic() {
        Mnemonic::Add => Some(constant),
        Mnemonic::Sub => Some(-constant),
        _ => None,
    }
}

/// The rule for a leaf that is about to set its frame pointer or to return, where the frame pointer
/// would skip the caller. `bytes` are the code from the leaf's next instruction on.
pub fn rule_outside_frame(bytes: &[u8]) -> Option<Rule> {
    let (mut code, mut info) = (Code::new(0, bytes), InstructionInfoFactory::new());
    // HotSpot may point it at the bottom of the frame first, and then move it up.
    let raised_by = |instruction: &Instruction| added_to(Register::RBP, instruction).filter(|&bytes| bytes > 0);
    if let Some(bytes) = raised_by(&code.at(0)?) {
        return Some(Rule::from_fp(bytes + 16, 16));
    }
    let (mut address, mut sp) = (0, 0);
    let cfa = loop {
        let instruction = code.at(address)?;
        address = instruction.next_ip();
        match (instruction.mnemonic(), instruction.op0_register(), instruction.op1_register()) {
            (Mnemonic::Ret, ..) => break sp + 8,
            (Mnemonic::Mov, Register::RBP, Register::RSP) => {
                break sp + raised_by(&code.at(address).filter(|next| !next.is_invalid())?).unwrap_or(0) + 16;
            }
            (Mnemonic::Push, Register::RBP, _) => sp -= 8,
            (Mnemonic::Call, ..) => return None,
            _ if ends_block(&instruction) => return None,
            _ if writes(&instruction, Register::RBP, &mut info) => return None,
            _ if writes(&instruction, Register::RSP, &mut info) => sp += added_to(Register::RSP, &instruction)?,
            _ => {}
        }
    };
    (cfa >= 8).then(|| Rule::from_sp(cfa, 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rule at each instruction.
    fn rules(instructions: &[&[u8]]) -> Vec<Option<Rule>> {
        (0..instructions.len()).map(|first| rule_outside_frame(&instructions[first..].concat())).collect()
    }

    #[test]
    fn only_the_ends_of_a_function_with_a_pushed_frame_are_outside_it() {
        // push rbp; mov rbp, rsp; push rsi; mov rsp, rbp; pop rbp; cmp rcx, 2; jg; ret 16
        let function: [&[u8]; _] = [
            b"\x55",
            b"\x48\x89\xe5",
            b"\x56",
            b"\x48\x8b\xe5",
            b"\x5d",
            b"\x48\x83\xf9\x02",
            b"\x7f\x03",
            b"\xc2\x10\0",
        ];
        let (leaf, pushed) = (Some(Rule::LEAF), Some(Rule::from_sp(16, 0)));
        assert_eq!(rules(&function), [leaf, pushed, None, None, None, leaf, leaf, leaf]);
    }

    #[test]
    fn a_frame_pointer_that_is_set_in_two_steps_is_followed_through_both() {
        // sub rsp, 24; mov [rsp + 16], rbp; mov rbp, rsp; add rbp, 16; add rsp, 16; pop rbp; ret
        let function: [&[u8]; _] = [
            b"\x48\x81\xec\x18\0\0\0",
            b"\x48\x89\x6c\x24\x10",
            b"\x48\x8b\xec",
            b"\x48\x83\xc5\x10",
            b"\x48\x83\xc4\x10",
            b"\x5d",
            b"\xc3",
        ];
        let (leaf, reserved) = (Some(Rule::LEAF), Some(Rule::from_sp(32, 0)));
        assert_eq!(rules(&function), [leaf, reserved, reserved, Some(Rule::from_fp(32, 16)), None, None, leaf]);
    }

    #[test]
    fn the_next_function_is_not_taken_for_this_ones_start() {
        for last in [&b"\xe8\0\0\0\0"[..], b"\xeb\xf0", b"\xff\xe0", b"\xcc", b"\xf4", b"\x0f\x0b"] {
            assert_eq!(rules(&[last, b"\x55", b"\x48\x89\xe5", b"\x56"])[..2], [None, Some(Rule::LEAF)], "{last:x?}");
        }
    }
}

//! The relocations and stubs of x86-64.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};
use object::elf;

use super::{PltStub, PltTarget, RelocationKind};

pub fn relocation_kind(r_type: u32) -> RelocationKind {
    match r_type {
        elf::R_X86_64_64 => RelocationKind::Absolute(8),
        elf::R_X86_64_32 => RelocationKind::Absolute(4),
        elf::R_X86_64_RELATIVE => RelocationKind::Relative,
        elf::R_X86_64_IRELATIVE => RelocationKind::Ifunc,
        _ => RelocationKind::Other,
    }
}

/// Linkers lay the PLT out in many ways, but each stub ends in a jump, and either jumps through
/// its slot in the GOT or pushes the index of its relocation.
pub fn plt_stubs(code: &[u8], address: u64) -> Vec<PltStub> {
    let mut stubs = Vec::new();
    let (mut start, mut pushed) = (None, None);
    for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
        match instruction.mnemonic() {
            Mnemonic::Nop | Mnemonic::Int3 => continue,
            Mnemonic::Push => pushed = instruction.try_immediate(0).ok(),
            _ => {}
        }
        let first = *start.get_or_insert(instruction.ip());
        if instruction.mnemonic() == Mnemonic::Jmp {
            let target = match instruction.is_ip_rel_memory_operand() {
                true => Some(PltTarget::Slot(instruction.ip_rel_memory_address())),
                false => pushed.map(|index| PltTarget::Relocation(index as usize)),
            };
            stubs.extend(target.map(|target| PltStub { addresses: first..instruction.next_ip(), target }));
            (start, pushed) = (None, None);
        }
    }
    stubs
}

pub fn first_jump_target(code: &[u8], address: u64) -> Option<u64> {
    let mut instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let jump = instructions.find(|instruction| instruction.mnemonic() == Mnemonic::Jmp)?;
    (jump.op0_kind() == OpKind::NearBranch64).then(|| jump.near_branch_target())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::Arch;

    /// `jmp *0x100(%rip)`, `push $3`, `jmp .-11`: a stub that is bound lazily.
    const LAZY_STUB: [u8; 16] = [0xff, 0x25, 0, 1, 0, 0, 0x68, 3, 0, 0, 0, 0xe9, 0xf0, 0xff, 0xff, 0xff];

    #[test]
    fn both_halves_of_a_lazy_stub_lead_to_its_relocation() {
        let expected = [
            PltStub { addresses: 0x1000..0x1006, target: PltTarget::Slot(0x1106) },
            PltStub { addresses: 0x1006..0x1010, target: PltTarget::Relocation(3) },
        ];
        assert_eq!(Arch::of_elf(elf::EM_X86_64).plt_stubs(&LAZY_STUB, 0x1000), expected);
    }

    #[test]
    fn the_code_of_another_architecture_is_not_decoded_as_x86() {
        assert_eq!(Arch::of_elf(elf::EM_RISCV).plt_stubs(&LAZY_STUB, 0x1000), []);
    }
}

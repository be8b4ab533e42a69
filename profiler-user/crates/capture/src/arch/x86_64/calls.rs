//! What the instructions around a return address say of it.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

use super::gaps::Code;
use crate::arch::Before;
use crate::unwind::text::ReadCode;

/// Without prefixes, which do not matter when it is read from its end.
const LONGEST_CALL: usize = 7;

pub fn instruction_at(code: &mut impl ReadCode, address: u64) -> Option<Instruction> {
    let mut bytes = [0; 15];
    let length = code.read(address, &mut bytes);
    Some(Decoder::with_ip(64, &bytes[..length], address, DecoderOptions::NONE).decode()).filter(|it| !it.is_invalid())
}

pub fn before(code: &mut impl ReadCode, address: u64) -> Before {
    let mut found = Before::Unreadable;
    for length in (2..=LONGEST_CALL).rev() {
        let (start, mut bytes) = (address.wrapping_sub(length as u64), [0; LONGEST_CALL]);
        if code.read(start, &mut bytes[..length]) < length {
            continue;
        }
        let instruction = Decoder::with_ip(64, &bytes[..length], start, DecoderOptions::NONE).decode();
        match instruction.len() == length {
            true if instruction.is_call_near_indirect() => return Before::IndirectCall,
            true if instruction.is_call_near() => {
                found = Before::DirectCall { target: instruction.near_branch_target() }
            }
            _ if found == Before::Unreadable => found = Before::NoCall,
            _ => {}
        }
    }
    found
}

/// Whether the code stops the program here, as it does after a call that must not return.
pub fn is_trap(code: &mut impl ReadCode, address: u64) -> bool {
    instruction_at(code, address).is_some_and(|it| matches!(it.mnemonic(), Mnemonic::Hlt | Mnemonic::Ud2))
}

/// Whether a function may go on in other code, as with a tail call.
pub fn jumps_out(mut function: Code) -> bool {
    let addresses = function.addresses();
    std::iter::successors(function.at(addresses.start), |last| function.at(last.next_ip())).any(|it| {
        match it.flow_control() {
            FlowControl::IndirectBranch => true,
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                !addresses.contains(&it.near_branch_target())
            }
            _ => false,
        }
    })
}

/// The targets of a function's direct jumps to other code.
pub fn outside_targets(mut function: Code) -> Vec<u64> {
    let addresses = function.addresses();
    let instructions = std::iter::successors(function.at(addresses.start), |last| function.at(last.next_ip()));
    let jumps = instructions.filter(|it| it.is_jmp_short_or_near() || it.is_jcc_short_or_near());
    jumps.map(|jump| jump.near_branch_target()).filter(|target| !addresses.contains(target)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_call_is_found_from_its_end() {
        let after = |instruction: &[u8]| before(&mut [&[0x90; 8], instruction].concat(), 8 + instruction.len() as u64);
        assert_eq!(after(b"\xe8\x10\0\0\0"), Before::DirectCall { target: 29 });
        for call in
            [&b"\xff\xd0"[..], b"\x41\xff\xd2", b"\xff\x50\x08", b"\xff\x15\0\x01\0\0", b"\xff\x94\x24\0\x01\0\0"]
        {
            assert_eq!(after(call), Before::IndirectCall, "{call:x?}");
        }
        assert_eq!(after(b"\xff\xe3"), Before::NoCall);
        assert_eq!(before(&mut Vec::new(), 100), Before::Unreadable);
    }
}

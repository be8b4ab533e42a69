//! Decodes machine code, by the recording's architecture and not the reader's.

use std::ops::Range;

use anyhow::{Result, ensure};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Formatter, IntelFormatter, MemorySizeOptions};

pub struct Instruction {
    /// As linked.
    pub addresses: Range<u64>,
    pub text: String,
    /// Where a direct call or jump leads.
    pub target: Option<u64>,
}

pub fn disassemble(arch: &str, is_64_bit: bool, code: &[u8], address: u64) -> Result<Vec<Instruction>> {
    ensure!(arch == "x86_64", "only x86-64 code can be disassembled");
    Ok(decode(code, address, if is_64_bit { 64 } else { 32 }))
}

fn decode(code: &[u8], address: u64, bits: u32) -> Vec<Instruction> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_first_operand_char_index(8);
    options.set_memory_size_options(MemorySizeOptions::Minimal);
    let instructions = Decoder::with_ip(bits, code, address, DecoderOptions::NONE).into_iter().map(|decoded| {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        let is_direct = matches!(
            decoded.flow_control(),
            FlowControl::Call | FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
        );
        let target = Some(decoded.near_branch_target()).filter(|&target| is_direct && target != 0);
        Instruction { addresses: decoded.ip()..decoded.next_ip(), text, target }
    });
    instructions.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_decodes_with_its_addresses_and_its_target() {
        let code = decode(&[0x48, 0xff, 0xc8, 0x75, 0xfb, 0x0f, 0x05], 0x1000, 64);
        let seen: Vec<_> = code.iter().map(|one| (one.addresses.clone(), one.text.as_str(), one.target)).collect();
        assert_eq!(
            seen,
            [
                (0x1000..0x1003, "dec     rax", None),
                (0x1003..0x1005, "jne     0x1000", Some(0x1000)),
                (0x1005..0x1007, "syscall", None)
            ]
        );
    }
}

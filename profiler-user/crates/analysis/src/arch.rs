//! All that differs by CPU architecture: machine code, and the kernel's entry points.
//!
//! It goes by the recording's architecture, and never by the reader's.

use std::ops::Range;

use anyhow::{Result, bail};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Formatter, IntelFormatter, MemorySizeOptions};
use spent_recording::{Address, Header};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    /// Its recordings open, but nothing is known of its code.
    Unknown,
}

/// How a CPU entered the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelEntry {
    Syscall,
    PageFault,
    Interrupt,
}

pub struct Instruction {
    /// As linked.
    pub addresses: Range<Address>,
    pub text: String,
    /// Where a direct call or jump leads.
    pub target: Option<Address>,
}

impl Arch {
    pub fn of(header: &Header) -> Self {
        match header.arch.as_str() {
            "x86_64" => Self::X86_64,
            _ => Self::Unknown,
        }
    }

    pub fn disassemble(self, is_64_bit: bool, code: &[u8], address: Address) -> Result<Vec<Instruction>> {
        match self {
            Self::X86_64 => Ok(decode_x86(code, address, if is_64_bit { 64 } else { 32 })),
            Self::Unknown => bail!("only x86-64 code can be disassembled"),
        }
    }

    /// The way into the kernel that a function belongs to, if it belongs to one.
    pub fn kernel_entry(self, function: &str) -> Option<KernelEntry> {
        match self {
            Self::X86_64 => x86_kernel_entry(function),
            Self::Unknown => None,
        }
    }

    /// The system call that a function wraps, if it is this architecture's wrapper for one.
    pub fn wrapped_syscall(self, function: &str) -> Option<&str> {
        match self {
            Self::X86_64 => function.strip_prefix("__x64_sys_"),
            Self::Unknown => None,
        }
    }
}

fn x86_kernel_entry(function: &str) -> Option<KernelEntry> {
    match function {
        "do_syscall_64" | "entry_SYSCALL_64" | "entry_SYSCALL_64_after_hwframe" => Some(KernelEntry::Syscall),
        "asm_exc_page_fault" | "exc_page_fault" | "do_page_fault" => Some(KernelEntry::PageFault),
        _ if function.starts_with("asm_sysvec_") || function.ends_with("common_interrupt") => {
            Some(KernelEntry::Interrupt)
        }
        _ => None,
    }
}

fn decode_x86(code: &[u8], address: Address, bits: u32) -> Vec<Instruction> {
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
    let instructions = Decoder::with_ip(bits, code, address.0, DecoderOptions::NONE).into_iter().map(|decoded| {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        let is_direct = matches!(
            decoded.flow_control(),
            FlowControl::Call | FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
        );
        let target = Some(decoded.near_branch_target()).filter(|&target| is_direct && target != 0).map(Address);
        Instruction { addresses: Address(decoded.ip())..Address(decoded.next_ip()), text, target }
    });
    instructions.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_decodes_with_its_addresses_and_its_target() {
        let code =
            Arch::X86_64.disassemble(true, &[0x48, 0xff, 0xc8, 0x75, 0xfb, 0x0f, 0x05], Address(0x1000)).unwrap();
        let seen: Vec<_> = code.iter().map(|one| (one.addresses.clone(), one.text.as_str(), one.target)).collect();
        assert_eq!(
            seen,
            [
                (Address(0x1000)..Address(0x1003), "dec     rax", None),
                (Address(0x1003)..Address(0x1005), "jne     0x1000", Some(Address(0x1000))),
                (Address(0x1005)..Address(0x1007), "syscall", None)
            ]
        );
    }
}

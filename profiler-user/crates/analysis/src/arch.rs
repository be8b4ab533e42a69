//! All that differs by CPU architecture: machine code, and the kernel's entry points.
//!
//! It goes by the recording's architecture, and never by the reader's.

use std::ops::Range;

use anyhow::{Result, bail};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Formatter, IntelFormatter, MemorySizeOptions};
use spent_recording::{Address, Header};
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Aarch64,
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
            "aarch64" => Self::Aarch64,
            _ => Self::Unknown,
        }
    }

    pub fn disassemble(self, is_64_bit: bool, code: &[u8], address: Address) -> Result<Vec<Instruction>> {
        match self {
            Self::X86_64 => Ok(decode_x86(code, address, if is_64_bit { 64 } else { 32 })),
            Self::Aarch64 if is_64_bit => Ok(decode_arm64(code, address)),
            Self::Aarch64 | Self::Unknown => bail!("only x86 and arm64 code can be disassembled"),
        }
    }

    /// The way into the kernel that a function belongs to, if it belongs to one.
    pub fn kernel_entry(self, function: &str) -> Option<KernelEntry> {
        match self {
            Self::X86_64 => x86_kernel_entry(function),
            Self::Aarch64 => arm64_kernel_entry(function),
            Self::Unknown => None,
        }
    }

    /// The system call that a function wraps, if it is this architecture's wrapper for one.
    pub fn wrapped_syscall(self, function: &str) -> Option<&str> {
        match self {
            Self::X86_64 => function.strip_prefix("__x64_sys_"),
            Self::Aarch64 => function.strip_prefix("__arm64_sys_"),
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

fn arm64_kernel_entry(function: &str) -> Option<KernelEntry> {
    match function.split('.').next()? {
        "invoke_syscall" | "el0_svc_common" | "do_el0_svc" | "el0_svc" => Some(KernelEntry::Syscall),
        "do_page_fault" | "do_mem_abort" | "el0_da" | "el0_ia" => Some(KernelEntry::PageFault),
        "el1_interrupt" | "el0_interrupt" | "el1h_64_irq" | "el0t_64_irq" => Some(KernelEntry::Interrupt),
        _ => None,
    }
}

fn decode_arm64(code: &[u8], start: Address) -> Vec<Instruction> {
    let decoder = a64::InstDecoder::default();
    let instructions = code.as_chunks::<4>().0.iter().zip(0..).map(|(bytes, index)| {
        let address = start + 4 * index;
        let mut instruction = Instruction { addresses: address..address + 4, text: String::new(), target: None };
        let Ok(decoded) = decoder.decode(&mut U8Reader::new(bytes)) else {
            return Instruction { text: format!(".inst   {:#010x}", u32::from_le_bytes(*bytes)), ..instruction };
        };
        let text = decoded.to_string();
        let (mnemonic, mut operands) = text.split_once(' ').map_or((&*text, String::new()), |(a, b)| (a, b.to_owned()));
        for operand in decoded.operands {
            let a64::Operand::PCOffset(offset) = operand else { continue };
            let from = if mnemonic == "adrp" { address.0 & !0xfff } else { address.0 };
            let place = Address(from.wrapping_add_signed(offset));
            operands = operands.replace(&operand.to_string(), &place.to_string());
            instruction.target = Some(place).filter(|_| ["b", "cb", "tb"].iter().any(|it| mnemonic.starts_with(it)));
        }
        Instruction { text: format!("{mnemonic:7} {operands}").trim_end().to_owned(), ..instruction }
    });
    instructions.collect()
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
    fn arm64_code_decodes_with_its_targets_as_addresses() {
        let words = [0xf100_0400u32, 0x54ff_ffe1, 0xf000_00f0, 0xd65f_03c0, 0xffff_ffff];
        let code =
            Arch::Aarch64.disassemble(true, words.map(u32::to_le_bytes).as_flattened(), Address(0x1100)).unwrap();
        let expected = [
            ("subs    x0, x0, #0x1", None),
            ("b.ne    0x1100", Some(Address(0x1100))),
            ("adrp    x16, 0x20000", None),
            ("ret", None),
            (".inst   0xffffffff", None),
        ];
        assert_eq!(Vec::from_iter(code.iter().map(|one| (one.text.as_str(), one.target))), expected);
    }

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

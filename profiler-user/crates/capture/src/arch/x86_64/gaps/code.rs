//! A stretch of machine code, and what one pass over it says about where its functions start.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;

pub struct Code<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
    decoder: Decoder<'a>,
}

#[derive(Default)]
pub struct Landmarks {
    pub call_targets: BTreeSet<u64>,
    /// Addresses that the code computes, and prologues after padding. A few are only labels.
    pub likely_functions: FxHashSet<u64>,
    /// Functions that some caller does not expect to return.
    pub never_return: FxHashSet<u64>,
    /// `push [rip + x]; jmp [rip + y]`, by which a PLT calls the dynamic loader.
    pub lazy_binders: Vec<u64>,
}

pub fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

fn is_prologue(instruction: &Instruction) -> bool {
    use Register::{R12, R13, R14, R15, RBP, RBX, RSP};
    matches!(
        (instruction.mnemonic(), instruction.op0_register()),
        (Mnemonic::Endbr64, _) | (Mnemonic::Push, RBX | RBP | R12 | R13 | R14 | R15) | (Mnemonic::Sub, RSP)
    )
}

/// Whether the next instruction can only be reached from elsewhere.
pub fn ends_block(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    matches!(instruction.flow_control(), Exception | IndirectBranch | Return | UnconditionalBranch)
        || matches!(instruction.mnemonic(), Mnemonic::Int3 | Mnemonic::Hlt)
}

impl<'a> Code<'a> {
    pub fn new(start: u64, bytes: &'a [u8]) -> Self {
        Self { start, bytes, decoder: Decoder::new(64, bytes, DecoderOptions::NONE) }
    }

    pub fn addresses(&self) -> Range<u64> {
        self.start..self.start + self.bytes.len() as u64
    }

    /// Empty outside the code.
    pub fn bytes_from(&self, address: u64) -> &'a [u8] {
        self.bytes.get(address.wrapping_sub(self.start) as usize..).unwrap_or_default()
    }

    /// `None` outside the code. Bytes that are no instruction give an invalid one.
    pub fn at(&mut self, address: u64) -> Option<Instruction> {
        self.decoder.set_position(address.checked_sub(self.start)? as usize).ok()?;
        self.decoder.set_ip(address);
        self.decoder.can_decode().then(|| self.decoder.decode())
    }

    /// Linkers fill with zeros too.
    pub fn skip_padding(&mut self, mut address: u64) -> u64 {
        while let Some(instruction) = self.at(address) {
            address = match self.bytes_from(address) {
                [0, ..] => address + 1,
                _ if is_padding(&instruction) => instruction.next_ip(),
                _ => break,
            };
        }
        address
    }

    /// Compilers mix a few other instructions in with it.
    pub fn starts_with_prologue(&mut self, address: u64) -> bool {
        let first = std::iter::successors(self.at(address), |last| self.at(last.next_ip())).take(4);
        first.take_while(|it| it.flow_control() == FlowControl::Next).any(|it| is_prologue(&it))
    }

    pub fn landmarks(&mut self) -> Landmarks {
        let (mut found, addresses) = (Landmarks::default(), self.addresses());
        // Each direct call's target, and the first real instruction after the call.
        let mut calls = Vec::new();
        let (mut address, mut previous) = (self.start, Instruction::default());
        while let Some(instruction) = self.at(address) {
            address = instruction.next_ip();
            if is_padding(&instruction) {
                continue;
            }
            if previous.is_call_near() {
                calls.push((previous.near_branch_target(), instruction.ip()));
            }
            if previous.next_ip() < instruction.ip() && instruction.ip().is_multiple_of(16) && is_prologue(&instruction)
            {
                found.likely_functions.insert(instruction.ip());
            }
            let is_ip_relative = instruction.is_ip_rel_memory_operand();
            match instruction.mnemonic() {
                Mnemonic::Call if instruction.near_branch_target() != address => {
                    found
                        .call_targets
                        .extend(Some(instruction.near_branch_target()).filter(|at| addresses.contains(at)));
                }
                Mnemonic::Lea if is_ip_relative => {
                    found.likely_functions.insert(instruction.ip_rel_memory_address());
                }
                Mnemonic::Mov if matches!(instruction.op1_kind(), OpKind::Immediate32 | OpKind::Immediate32to64) => {
                    found.likely_functions.insert(instruction.immediate(1));
                }
                Mnemonic::Jmp
                    if is_ip_relative
                        && previous.mnemonic() == Mnemonic::Push
                        && previous.is_ip_rel_memory_operand() =>
                {
                    found.lazy_binders.push(previous.ip());
                }
                _ => {}
            }
            previous = instruction;
        }
        let last_calls = calls.into_iter().filter(|(_, next)| found.call_targets.contains(next));
        found.never_return = last_calls.map(|(callee, _)| callee).collect();
        found
    }
}

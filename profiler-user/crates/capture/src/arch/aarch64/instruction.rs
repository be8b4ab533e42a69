//! Decodes instructions for code that does not know the architecture.

use super::decode::{Code, INSTRUCTION_BYTES, NOP, Operation};
use crate::arch::ControlFlow;

pub struct Instruction {
    address: u64,
    pub(super) word: u32,
    pub(super) operation: Operation,
}

/// The instructions in `bytes`, which start at `address`.
pub fn decode(bytes: &[u8], address: u64) -> Vec<Instruction> {
    let code = Code::new(address, bytes);
    let decoded = |(address, operation)| Some(Instruction { address, word: code.word_at(address)?, operation });
    code.operations().map_while(decoded).collect()
}

impl Instruction {
    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn next_address(&self) -> u64 {
        self.address + INSTRUCTION_BYTES
    }

    pub fn control_flow(&self) -> ControlFlow {
        match self.operation {
            Operation::Jump(target) => ControlFlow::Jump { target },
            Operation::Branch(target) => ControlFlow::Branch { target },
            Operation::Call(_) | Operation::SystemCall => ControlFlow::Call,
            Operation::Return | Operation::IndirectJump | Operation::Trap => ControlFlow::Unknown,
            Operation::Add { .. } | Operation::Transfer(_) | Operation::Other(_) => ControlFlow::Next,
        }
    }

    /// Whether compilers and linkers fill the space between pieces of code with it.
    pub fn is_padding(&self) -> bool {
        matches!(self.word, 0 | NOP)
    }
}

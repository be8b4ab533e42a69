//! Decodes instructions for code that does not know the architecture.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};

use crate::arch::ControlFlow;

pub struct Instruction(pub(super) iced_x86::Instruction);

/// The instructions in `bytes`, which start at `address`. Bytes that are no instruction decode as a trap.
pub fn decode(bytes: &[u8], address: u64) -> Vec<Instruction> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter().map(Instruction).collect()
}

impl Instruction {
    pub fn address(&self) -> u64 {
        self.0.ip()
    }

    pub fn next_address(&self) -> u64 {
        self.0.next_ip()
    }

    pub fn control_flow(&self) -> ControlFlow {
        let target = self.0.near_branch_target();
        match self.0.flow_control() {
            FlowControl::Next => ControlFlow::Next,
            FlowControl::UnconditionalBranch => ControlFlow::Jump { target },
            FlowControl::ConditionalBranch => ControlFlow::Branch { target },
            FlowControl::XbeginXabortXend => ControlFlow::Transaction { target },
            FlowControl::Call | FlowControl::IndirectCall | FlowControl::Interrupt => ControlFlow::Call,
            FlowControl::IndirectBranch | FlowControl::Return | FlowControl::Exception => ControlFlow::Unknown,
        }
    }

    /// Whether compilers and linkers fill the space between pieces of code with it.
    pub fn is_padding(&self) -> bool {
        matches!(self.0.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
    }
}

//! What the instructions around a return address say of it.

use super::decode::{Code, INSTRUCTION_BYTES, Operation, operation_at};
use crate::arch::Before;
use crate::unwind::text::ReadCode;

pub fn before(code: &mut impl ReadCode, address: u64) -> Before {
    if !address.is_multiple_of(INSTRUCTION_BYTES) {
        return Before::NoCall;
    }
    match operation_at(code, address.wrapping_sub(INSTRUCTION_BYTES)) {
        Some(Operation::Call(Some(target))) => Before::DirectCall { target },
        Some(Operation::Call(None)) => Before::IndirectCall,
        Some(_) => Before::NoCall,
        None => Before::Unreadable,
    }
}

/// Whether the code stops the program here, as it does after a call that must not return.
pub fn is_trap(code: &mut impl ReadCode, address: u64) -> bool {
    operation_at(code, address) == Some(Operation::Trap)
}

/// Whether a function may go on in other code, as with a tail call.
pub fn jumps_out(function: Code) -> bool {
    function.operations().any(|(_, operation)| match operation {
        Operation::IndirectJump => true,
        Operation::Jump(target) | Operation::Branch(target) => !function.addresses().contains(&target),
        _ => false,
    })
}

/// The targets of a function's direct jumps to other code.
pub fn outside_targets(function: Code) -> Vec<u64> {
    let targets = function.operations().filter_map(|(_, operation)| match operation {
        Operation::Jump(target) | Operation::Branch(target) => Some(target),
        _ => None,
    });
    targets.filter(|target| !function.addresses().contains(target)).collect()
}

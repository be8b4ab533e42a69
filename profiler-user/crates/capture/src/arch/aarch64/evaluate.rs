//! One step with every register that is known: by a compact rule, or by the full CFI and its DWARF expressions.

use gimli::{AArch64, Register, RegisterRule};
use spent_ebpf::arch::{self, Cursor, Registers, Rule, Step};
use spent_recording::Truncation;

use crate::arch::dwarf::{BAD, Failure, Row};
use crate::unwind::Stack;

/// DWARF's number for the size of an SVE vector, in words. A function that keeps vectors on its stack counts by it.
const VECTOR_WORDS: Register = Register(46);
const NO_DATA: Failure = Failure::Truncation(Truncation::NoUnwindData);

#[derive(Clone, Copy)]
pub struct Frame {
    pub cursor: Cursor,
    /// x0 to x28. The cursor has the rest.
    others: [Option<u64>; 29],
}

impl Frame {
    pub fn at(cursor: Cursor) -> Self {
        Self { cursor, others: [None; 29] }
    }

    pub fn leaf(registers: &Registers) -> Self {
        let cursor = registers.cursor(spent_sys::arch::code_address_mask());
        Self { cursor, others: std::array::from_fn(|number| Some(registers.x[number])) }
    }

    fn get(&self, register: Register) -> Result<u64, Failure> {
        let cursor = &self.cursor;
        match register {
            AArch64::SP if cursor.sp_is_lower_bound != 0 => Err(NO_DATA),
            AArch64::SP => Ok(cursor.sp),
            AArch64::X29 => Ok(cursor.fp),
            AArch64::X30 if cursor.pc_is_return_address != 0 => Err(BAD),
            AArch64::X30 => Ok(cursor.lr),
            VECTOR_WORDS => spent_sys::arch::vector_bytes().map(|bytes| bytes / 8).ok_or(BAD),
            Register(number) => self.others.get(usize::from(number)).copied().flatten().ok_or(Failure::UnknownRegister),
        }
    }

    /// The caller, or `None` from the outermost frame.
    pub fn step_by_rule(
        &self,
        rule: Rule,
        stack: &impl Stack,
        thread_pointer: u64,
        _all_registers: bool,
    ) -> Result<Option<Self>, Failure> {
        let mut cursor = self.cursor;
        let read = |address| stack.word(address);
        let outcome = match rule {
            _ if rule.leads_to_goroutine() => {
                arch::step_to_goroutine(&mut cursor, rule, thread_pointer, read).unwrap_or(Step::Unreadable)
            }
            // The new thread gets 0 from the call, and has no caller.
            Rule::CLONE if self.get(AArch64::X0)? == 0 => Step::Outermost,
            Rule::CLONE => arch::step(&mut cursor, Rule::LEAF, read),
            _ => arch::step(&mut cursor, rule, read),
        };
        match outcome {
            Step::Caller => Ok(Some(Self::at(cursor))),
            Step::Outermost => Ok(None),
            Step::NoReturnAddress => Err(Failure::NoReturnAddress),
            Step::Unreadable => Err(Failure::Unreadable),
            Step::NeedsRegisters => Err(NO_DATA),
            Step::Implausible => Err(BAD),
        }
    }

    /// The caller, or `None` from the outermost frame.
    pub fn step_by_cfi(&self, row: &Row, stack: &impl Stack) -> Result<Option<Self>, Failure> {
        if row.register(row.return_address) == Some(RegisterRule::Undefined) {
            return Ok(None);
        }
        let get = &|register| self.get(register);
        let cfa = row.compute_cfa(get, stack)?;
        let restore = |register| row.restore(register, cfa, get, stack);
        let cursor = Cursor {
            pc: restore(row.return_address)? & self.cursor.address_mask,
            sp: if row.register(AArch64::SP).is_some() { restore(AArch64::SP)? } else { cfa },
            fp: restore(AArch64::X29)?,
            pc_is_return_address: 1,
            sp_is_lower_bound: 0,
            ..self.cursor
        };
        if (cursor.pc, cursor.sp) == (self.cursor.pc, self.cursor.sp) {
            return Err(BAD);
        }
        if cursor.pc == 0 {
            return Err(if cursor.sp.is_multiple_of(16) { Failure::NoReturnAddress } else { BAD });
        }
        Ok(Some(Self { cursor, others: std::array::from_fn(|number| restore(Register(number as u16)).ok()) }))
    }
}

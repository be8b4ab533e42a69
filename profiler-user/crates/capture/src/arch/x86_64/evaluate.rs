//! One step with every register that is known: by a compact rule, or by the full CFI and its DWARF expressions.

use gimli::{Register, RegisterRule, X86_64};
use spent_ebpf::arch::{self, Cursor, Registers, Rule, Step};
use spent_recording::Truncation;

use crate::arch::dwarf::{BAD, Failure, Row};
use crate::unwind::Stack;

#[derive(Clone, Copy)]
pub struct Frame {
    pub cursor: Cursor,
    /// By DWARF number. The cursor has the three that it carries.
    others: [Option<u64>; 16],
}

impl Frame {
    pub fn at(cursor: Cursor) -> Self {
        Self { cursor, others: [None; 16] }
    }

    pub fn leaf(r: &Registers) -> Self {
        let all =
            [r.ax, r.dx, r.cx, r.bx, r.si, r.di, r.bp, r.sp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15];
        Self { cursor: r.cursor(u64::MAX), others: all.map(Some) }
    }

    fn get(&self, register: Register) -> Result<u64, Failure> {
        match register {
            X86_64::RSP => Ok(self.cursor.sp),
            X86_64::RBP => Ok(self.cursor.fp),
            X86_64::RA => Ok(self.cursor.pc),
            Register(number) => self.others.get(usize::from(number)).copied().flatten().ok_or(Failure::UnknownRegister),
        }
    }

    /// The caller, or `None` from the outermost frame.
    /// With `all_registers`, the caller also gets those that the cursor only knows where to find.
    pub fn step_by_rule(
        &self,
        rule: Rule,
        stack: &impl Stack,
        thread_pointer: u64,
        all_registers: bool,
    ) -> Result<Option<Self>, Failure> {
        let mut cursor = self.cursor;
        let read = |address| stack.word(address);
        let outcome = match rule.other_register() {
            _ if rule.leads_to_goroutine() => {
                arch::step_to_goroutine(&mut cursor, rule, thread_pointer, read).unwrap_or(Step::Unreadable)
            }
            _ if rule == Rule::CLONE => arch::step(&mut cursor, self.rule_after_clone()?, read),
            Some((register, from_bx)) if from_bx != rule => {
                cursor = self.cursor_with_base(register)?;
                let outcome = arch::step(&mut cursor, from_bx, read);
                cursor.bx_at = 0;
                outcome
            }
            _ => arch::step(&mut cursor, rule, read),
        };
        match outcome {
            Step::Caller => {
                let mut caller = Self::at(cursor);
                if all_registers {
                    caller.read_bx(stack);
                }
                Ok(Some(caller))
            }
            Step::Outermost => Ok(None),
            Step::NoReturnAddress => Err(Failure::NoReturnAddress),
            Step::Unreadable => Err(Failure::Unreadable),
            Step::NeedsRegisters if rule == Rule::COMPLEX => Err(Failure::Truncation(Truncation::NoUnwindData)),
            Step::NeedsRegisters => Err(Failure::UnknownRegister),
            Step::Implausible => Err(BAD),
        }
    }

    /// The cursor, with this register in the place of rbx.
    fn cursor_with_base(&self, register: u16) -> Result<Cursor, Failure> {
        Ok(Cursor { bx: self.get(Register(register))?, bx_at: Cursor::BX_IS_HERE, ..self.cursor })
    }

    /// Makes rbx known to the CFI's expressions after a compact step.
    fn read_bx(&mut self, stack: &impl Stack) {
        self.others[usize::from(X86_64::RBX.0)] = match self.cursor.bx_at {
            0 => None,
            Cursor::BX_IS_HERE => Some(self.cursor.bx),
            saved_at => stack.word(saved_at),
        };
    }

    /// The new thread gets 0 from the call, and has no caller.
    fn rule_after_clone(&self) -> Result<Rule, Failure> {
        Ok(if self.get(X86_64::RAX)? == 0 { Rule::OUTERMOST } else { Rule::LEAF })
    }

    /// The caller, or `None` from the outermost frame.
    pub fn step_by_cfi(&self, row: &Row, stack: &impl Stack) -> Result<Option<Self>, Failure> {
        let get = &|register| self.get(register);
        let cfa = row.compute_cfa(get, stack)?;
        let restore = |register| row.restore(register, cfa, get, stack);
        let bx = restore(X86_64::RBX).ok();
        // A signal's frame has the address of the interrupted instruction, and keeps it elsewhere than a call does.
        let was_called = !row.is_signal || row.register(X86_64::RA) == Some(RegisterRule::Offset(-8));
        let cursor = Cursor {
            pc: match row.register(X86_64::RA) {
                Some(RegisterRule::Undefined) => return Ok(None),
                None | Some(RegisterRule::SameValue) => return Err(BAD),
                _ => restore(X86_64::RA)?,
            },
            sp: if row.register(X86_64::RSP).is_some() { restore(X86_64::RSP)? } else { cfa },
            // In an epilogue the CFI may still point through a register that is already restored.
            fp: restore(X86_64::RBP).unwrap_or(self.cursor.fp),
            pc_is_return_address: was_called.into(),
            bx_at: if bx.is_some() { Cursor::BX_IS_HERE } else { 0 },
            bx: bx.unwrap_or(0),
        };
        if (cursor.pc, cursor.sp) == (self.cursor.pc, self.cursor.sp) {
            return Err(BAD);
        }
        if was_called && cursor.pc == 0 {
            return Err(if cursor.sp.is_multiple_of(16) { Failure::NoReturnAddress } else { BAD });
        }
        Ok(Some(Self { cursor, others: std::array::from_fn(|number| restore(Register(number as u16)).ok()) }))
    }
}

//! Reads DWARF's call frame information. What its rows mean for a frame is each architecture's business.

use std::ops::Range;

use gimli::{
    CfaRule, EndianSlice, EvaluationResult, LittleEndian, Register, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection, UnwindTableRow, Value,
};
use spent_ebpf::arch::Rule;
use spent_recording::Truncation;
use spent_symbols::binary::{Cfi, CfiEntry};

use crate::unwind::Stack;
use crate::unwind::page::Rules;

const MAX_OPERATIONS: u32 = 1000;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub enum Failure {
    /// A compact step lost a register that this one needs.
    UnknownRegister,
    Unreadable,
    /// As [`spent_ebpf::arch::Step::NoReturnAddress`].
    NoReturnAddress,
    Truncation(Truncation),
}

pub const BAD: Failure = Failure::Truncation(Truncation::BadUnwindData);

impl Failure {
    pub fn truncation(self, stack: &impl Stack) -> Truncation {
        match self {
            Self::UnknownRegister | Self::NoReturnAddress => Truncation::BadUnwindData,
            Self::Unreadable => stack.why_missing(),
            Self::Truncation(truncation) => truncation,
        }
    }
}

impl From<gimli::Error> for Failure {
    fn from(_: gimli::Error) -> Self {
        BAD
    }
}

/// What the CFI says of one run of instructions.
pub struct Row<'a> {
    table: &'a UnwindTableRow<usize>,
    pub is_signal: bool,
    /// The register that stands for the return address.
    pub return_address: Register,
    encoding: gimli::Encoding,
    section: &'a [u8],
}

/// Gives a register's value in the frame that a row is about.
pub type GetRegister<'a> = &'a dyn Fn(Register) -> Result<u64, Failure>;

/// The rules of one entry, as far as they touch `wanted`. What cannot be parsed is left to fail in user space.
pub fn rules(cfi: &Cfi, entry: &CfiEntry, wanted: Range<u64>, compact: fn(&Row) -> Rule) -> Rules {
    let (mut rules, mut done) = (Rules::new(), entry.start);
    let result = for_each_row(cfi, entry, wanted.end, &mut |addresses, row| {
        if addresses.end > wanted.start {
            rules.push((addresses.start, compact(row)));
        }
        done = addresses.end;
    });
    if result.is_err() && done < entry.end() {
        rules.push((done, Rule::COMPLEX));
    }
    rules
}

/// Calls `use_it` with the row for a link-time address.
pub fn with_row<T>(
    cfi: &Cfi,
    entry: &CfiEntry,
    address: u64,
    use_it: impl Fn(&Row) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut result = Err(BAD);
    for_each_row(cfi, entry, address.saturating_add(1), &mut |addresses, row| {
        if addresses.contains(&address) {
            result = use_it(row);
        }
    })?;
    result
}

type Visit<'a> = &'a mut dyn FnMut(Range<u64>, &Row);

/// Visits the rows that start below `end`.
fn for_each_row(cfi: &Cfi, entry: &CfiEntry, end: u64, visit: Visit) -> gimli::Result<()> {
    if entry.in_debug_frame {
        for_each_row_in(&cfi.debug_frame(), cfi, entry, end, visit)
    } else {
        for_each_row_in(&cfi.eh_frame(), cfi, entry, end, visit)
    }
}

fn for_each_row_in<'a, S: UnwindSection<Bytes<'a>> + gimli::Section<Bytes<'a>>>(
    section: &S,
    cfi: &Cfi,
    entry: &CfiEntry,
    end: u64,
    visit: Visit,
) -> gimli::Result<()> {
    let fde = section.fde_from_offset(cfi.bases(), (entry.offset as usize).into(), S::cie_from_offset)?;
    let (is_signal, return_address) = (fde.is_signal_trampoline(), fde.cie().return_address_register());
    let (encoding, bytes) = (fde.cie().encoding(), section.reader().slice());
    let mut context = UnwindContext::new();
    let mut rows = fde.rows(section, cfi.bases(), &mut context)?;
    let end = end.min(entry.end());
    while let Some(table) = rows.next_row()?.filter(|row| row.start_address() < end) {
        let row = Row { table, is_signal, return_address, encoding, section: bytes };
        visit(table.start_address()..table.end_address(), &row);
        if table.end_address() >= end {
            break;
        }
    }
    Ok(())
}

impl<'a> Row<'a> {
    pub fn cfa(&self) -> &CfaRule<usize> {
        self.table.cfa()
    }

    pub fn register(&self, register: Register) -> Option<RegisterRule<usize>> {
        self.table.register(register)
    }

    /// As `_Unwind_RaiseException` does. It saves rax or x0, in which a handler gets its exception.
    pub fn hands_on_exceptions(&self) -> bool {
        matches!(self.register(Register(0)), Some(RegisterRule::Offset(_)))
    }

    pub fn bytes(&self, expression: &UnwindExpression<usize>) -> &'a [u8] {
        self.section.get(expression.offset..).and_then(|rest| rest.get(..expression.length)).unwrap_or_default()
    }

    pub fn compute_cfa(&self, get: GetRegister, stack: &impl Stack) -> Result<u64, Failure> {
        match self.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => Ok(get(register)?.wrapping_add_signed(offset)),
            CfaRule::Expression(expression) => self.evaluate(expression, None, get, stack),
        }
    }

    /// The value that a register has in the caller.
    pub fn restore(&self, register: Register, cfa: u64, get: GetRegister, stack: &impl Stack) -> Result<u64, Failure> {
        let read = |address| stack.word(address).ok_or(Failure::Unreadable);
        match self.register(register) {
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => get(register),
            Some(RegisterRule::Offset(offset)) => read(cfa.wrapping_add_signed(offset)),
            Some(RegisterRule::ValOffset(offset)) => Ok(cfa.wrapping_add_signed(offset)),
            Some(RegisterRule::Register(other)) => get(other),
            Some(RegisterRule::Expression(expression)) => read(self.evaluate(&expression, Some(cfa), get, stack)?),
            Some(RegisterRule::ValExpression(expression)) => self.evaluate(&expression, Some(cfa), get, stack),
            Some(_) => Err(BAD),
        }
    }

    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        cfa: Option<u64>,
        get: GetRegister,
        stack: &impl Stack,
    ) -> Result<u64, Failure> {
        let mut evaluation = gimli::Evaluation::new(Bytes::new(self.bytes(expression), LittleEndian), self.encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate()?;
        loop {
            state = match state {
                EvaluationResult::Complete => return Ok(evaluation.value_result().ok_or(BAD)?.to_u64(u64::MAX)?),
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(get(register)?))?
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(stack.word(address).ok_or(Failure::Unreadable)?))?
                }
                _ => return Err(BAD),
            };
        }
    }
}

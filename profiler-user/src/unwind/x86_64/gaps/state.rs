//! What is known of a frame before an instruction, and how each instruction changes that.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use spent_ebpf::arch::Rule;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Known(Depths),
    /// The return address was moved, or nothing points to it any more.
    Lost,
    /// The first code of a process or a thread.
    Outermost,
}

/// Each is a number of bytes below the return address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Depths {
    sp: Option<i32>,
    fp: Option<i32>,
    /// Where the caller's frame pointer is. Without it, that is still in its register.
    saved_fp: Option<i32>,
}

impl State {
    pub const ENTRY: Self = Self::at_depth(0);

    pub const fn at_depth(depth: i32) -> Self {
        Self::Known(Depths { sp: Some(depth), fp: None, saved_fp: None })
    }

    pub fn depth(self) -> Option<i32> {
        match self {
            Self::Known(depths) => depths.sp,
            _ => None,
        }
    }

    /// Whether two paths can meet with these states, if both are known.
    pub fn agrees_with(self, other: Self) -> Option<bool> {
        let (Self::Known(one), Self::Known(other)) = (self, other) else { return None };
        Some(if one.keeps_frame_pointer() || one.sp.is_none() { one.fp == other.fp } else { one.sp == other.sp })
    }

    pub fn rule(self) -> Rule {
        let depths = match self {
            Self::Known(depths) => depths,
            Self::Lost => return Rule::FRAME_POINTER,
            Self::Outermost => return Rule::OUTERMOST,
        };
        let below_cfa = |depth| i64::from(depth) + 8;
        let saved_fp = depths.saved_fp.map_or(0, below_cfa);
        let rule = match (depths.sp, depths.fp) {
            (Some(sp), _) if !depths.keeps_frame_pointer() => Rule::from_sp(below_cfa(sp), saved_fp),
            (_, Some(fp)) => Rule::from_fp(below_cfa(fp), saved_fp),
            _ => Rule::COMPLEX,
        };
        if rule == Rule::COMPLEX { Rule::FRAME_POINTER } else { rule }
    }

    /// The state after an instruction, and whether a function that keeps the ABI could have run it.
    pub fn after(self, instruction: &Instruction, info: &mut InstructionInfoFactory) -> (Self, bool) {
        let Self::Known(before) = self else { return (self, true) };
        let mut after = before;
        let is_lawful = after.apply(instruction, info);
        if let Some(sp) = after.sp.filter(|_| after.sp != before.sp) {
            let was_released = |depth: &i32| *depth > sp && before.sp.is_none_or(|before| *depth <= before);
            after.saved_fp = after.saved_fp.filter(|depth| !was_released(depth));
        }
        match (after.sp, after.fp) {
            (Some(..0), _) => (Self::Lost, false),
            (None, None) => (Self::Lost, is_lawful),
            _ => (Self::Known(after), is_lawful),
        }
    }
}

pub fn writes(instruction: &Instruction, register: Register, info: &mut InstructionInfoFactory) -> bool {
    (0..instruction.op_count().min(2)).any(|operand| {
        instruction.op_kind(operand) == OpKind::Register
            && instruction.op_register(operand).full_register() == register
            && !matches!(info.info(instruction).op_access(operand), OpAccess::Read | OpAccess::CondRead)
    })
}

fn register(instruction: &Instruction, operand: u32) -> Register {
    if instruction.op_kind(operand) == OpKind::Register { instruction.op_register(operand) } else { Register::None }
}

impl Depths {
    fn keeps_frame_pointer(&self) -> bool {
        self.fp.is_some() && self.fp == self.saved_fp
    }

    fn of_register(&self, register: Register) -> Option<i32> {
        match register {
            Register::RSP => self.sp,
            Register::RBP => self.fp,
            _ => None,
        }
    }

    fn of_memory_operand(&self, instruction: &Instruction) -> Option<i32> {
        let base = self.of_register(instruction.memory_base()).filter(|_| instruction.memory_index() == Register::None);
        base?.checked_sub(instruction.memory_displacement64() as i32)
    }

    /// Where the register that an instruction writes points afterwards.
    fn of_result(&self, instruction: &Instruction) -> Option<i32> {
        let old = self.of_register(register(instruction, 0));
        let immediate = || instruction.try_immediate(1).ok().map(|value| value as i32);
        match instruction.mnemonic() {
            Mnemonic::Sub => old?.checked_add(immediate()?),
            Mnemonic::Add => old?.checked_sub(immediate()?),
            Mnemonic::Mov => self.of_register(register(instruction, 1)),
            Mnemonic::Lea => self.of_memory_operand(instruction),
            _ => None,
        }
    }

    fn apply(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) -> bool {
        let has_saved_fp = self.saved_fp.is_some();
        let target = register(instruction, 0);
        match instruction.mnemonic() {
            _ if matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall) => {
                // V8's callees pop their arguments, and only the frame pointer is sure to survive that.
                self.sp = self.sp.filter(|_| !self.keeps_frame_pointer());
                return true;
            }
            Mnemonic::Leave => {
                (self.sp, self.fp, self.saved_fp) = (self.fp.and_then(|fp| fp.checked_sub(8)), None, None);
                return has_saved_fp;
            }
            Mnemonic::Pop if target == Register::RBP && self.keeps_frame_pointer() => self.sp = self.fp,
            Mnemonic::Mov if register(instruction, 1) == Register::RBP && !has_saved_fp && self.fp.is_none() => {
                self.saved_fp = self.of_memory_operand(instruction);
            }
            _ => {}
        }
        self.sp = self.sp.and_then(|sp| sp.checked_sub(instruction.stack_pointer_increment()));
        if instruction.mnemonic() == Mnemonic::Push && target == Register::RBP && !has_saved_fp {
            self.saved_fp = self.sp;
        }
        if writes(instruction, Register::RSP, info) {
            self.sp = self.of_result(instruction);
            return self.sp.is_some() || has_saved_fp;
        }
        if writes(instruction, Register::RBP, info) {
            self.fp = self.of_result(instruction);
            return has_saved_fp;
        }
        true
    }
}

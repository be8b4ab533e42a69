//! What is known of a frame before an instruction, and how each instruction changes that.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use spent_ebpf::arch::{Indirect, Rule};

/// In the order of DWARF's numbers.
const REGISTERS: [Register; 16] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Known(Frame),
    /// The return address was moved, or nothing points to it any more.
    Lost,
    /// The first code of a process or a thread.
    Outermost,
}

/// A place in the stack, as a number of bytes below another.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    /// Below the return address.
    Depth(i32),
    /// Below where the stack pointer was just after it was aligned, which is at no fixed depth.
    Aligned(i32),
}

/// Where the caller's rbx is.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bx {
    InRegister,
    AtDepth(i32),
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    sp: Option<Place>,
    fp: Option<Place>,
    /// Where the caller's frame pointer is. Without it, that is still in its register.
    saved_fp: Option<Place>,
    bx: Bx,
    /// Another register that points to this depth. Code that aligns the stack finds its way back by it.
    anchor: Option<(Register, i32)>,
    /// Where in the aligned part of the stack a pointer to this depth is stored.
    stored_anchor: Option<(i32, i32)>,
}

impl Place {
    fn lowered(self, bytes: i32) -> Option<Self> {
        match self {
            Self::Depth(at) => at.checked_add(bytes).map(Self::Depth),
            Self::Aligned(at) => at.checked_add(bytes).map(Self::Aligned),
        }
    }

    fn depth(self) -> Option<i32> {
        if let Self::Depth(depth) = self { Some(depth) } else { None }
    }
}

impl State {
    pub const ENTRY: Self = Self::at_depth(0);

    pub const fn at_depth(depth: i32) -> Self {
        let sp = Some(Place::Depth(depth));
        Self::Known(Frame { sp, fp: None, saved_fp: None, bx: Bx::InRegister, anchor: None, stored_anchor: None })
    }

    pub fn depth(self) -> Option<i32> {
        match self {
            Self::Known(frame) => frame.sp?.depth(),
            _ => None,
        }
    }

    /// Whether two paths can meet with these states, if both are known.
    pub fn agrees_with(self, other: Self) -> Option<bool> {
        let (Self::Known(one), Self::Known(two)) = (self, other) else { return None };
        Some(if one.keeps_frame_pointer() || self.depth().is_none() { one.fp == two.fp } else { one.sp == two.sp })
    }

    pub fn rule(self) -> Rule {
        match self {
            Self::Known(frame) => frame.rule(),
            Self::Lost => Rule::FRAME_POINTER,
            Self::Outermost => Rule::OUTERMOST,
        }
    }

    /// The state after an instruction, and whether a function that keeps the ABI could have run it.
    pub fn after(self, instruction: &Instruction, info: &mut InstructionInfoFactory) -> (Self, bool) {
        let Self::Known(before) = self else { return (self, true) };
        let mut after = before;
        let is_lawful = after.apply(instruction, info);
        if after.sp != before.sp {
            after.release(before.sp);
        }
        match (after.sp, after.fp) {
            (Some(Place::Depth(..0)), _) => (Self::Lost, false),
            (Some(Place::Depth(_)), _) | (_, Some(Place::Depth(_))) => (Self::Known(after), is_lawful),
            _ if after.anchor.is_some() || after.stored_anchor.is_some() => (Self::Known(after), is_lawful),
            _ => (Self::Lost, is_lawful),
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

fn survives_calls(register: Register) -> bool {
    matches!(register, Register::RBX | Register::R12 | Register::R13 | Register::R14 | Register::R15)
}

impl Frame {
    fn keeps_frame_pointer(&self) -> bool {
        self.fp.is_some() && self.fp == self.saved_fp
    }

    fn rule(&self) -> Rule {
        use Place::{Aligned, Depth};
        let below_cfa = |depth| i64::from(depth) + 8;
        let saved_fp = self.saved_fp.and_then(Place::depth).map_or(0, below_cfa);
        let rule = match (self.sp, self.fp, self.stored_anchor, self.anchor) {
            (Some(Depth(sp)), ..) if !self.keeps_frame_pointer() => Rule::from_sp(below_cfa(sp), saved_fp),
            (_, Some(Depth(fp)), ..) => Rule::from_fp(below_cfa(fp), saved_fp),
            // gcc's way: it stores the CFA in the aligned frame, below a copy of the return address.
            (_, Some(Aligned(fp)), Some((at, -8)), _) if self.keeps_frame_pointer() => {
                Rule::realigned(i64::from(at) - i64::from(fp))
            }
            // Just before that. The frame pointer would lead to the copy, and the caller would show twice.
            (_, Some(Aligned(_)), ..) if matches!(self.saved_fp, Some(Aligned(_))) => return Rule::COMPLEX,
            (Some(Aligned(sp)), _, Some((at, depth)), _) => {
                let (first, last) = (i64::from(sp) - i64::from(at), below_cfa(depth));
                Rule::indirect(Indirect { first, last, ..Indirect::default() }, saved_fp)
            }
            (.., Some((anchor, depth))) => {
                let number = REGISTERS.iter().position(|&register| register == anchor).unwrap_or(REGISTERS.len());
                Rule::from_register(number as u16, below_cfa(depth), saved_fp)
            }
            _ => Rule::COMPLEX,
        };
        let bx = match self.bx {
            Bx::InRegister => Some(0),
            Bx::AtDepth(depth) => Some(below_cfa(depth)),
            Bx::Lost => None,
        };
        if rule == Rule::COMPLEX { Rule::FRAME_POINTER } else { rule.with_bx(bx) }
    }

    /// Forgets what was saved in the part of the stack that sp has just given up.
    fn release(&mut self, old_sp: Option<Place>) {
        let was_released = |place: Place| match (place, self.sp, old_sp) {
            (Place::Depth(at), Some(Place::Depth(sp)), Some(Place::Depth(old))) => at > sp && at <= old,
            (Place::Depth(at), Some(Place::Depth(sp)), _) | (Place::Aligned(at), Some(Place::Aligned(sp)), _) => {
                at > sp
            }
            (Place::Aligned(_), Some(Place::Depth(_)), _) => true,
            _ => false,
        };
        let saved_fp = self.saved_fp.filter(|&place| !was_released(place));
        let stored_anchor = self.stored_anchor.filter(|&(at, _)| !was_released(Place::Aligned(at)));
        let is_bx_back = matches!(self.bx, Bx::AtDepth(at) if was_released(Place::Depth(at)));
        *self = Self { saved_fp, stored_anchor, bx: if is_bx_back { Bx::InRegister } else { self.bx }, ..*self };
    }

    fn of_register(&self, register: Register) -> Option<Place> {
        match register {
            Register::RSP => self.sp,
            Register::RBP => self.fp,
            _ => self.anchor.filter(|anchor| anchor.0 == register).map(|anchor| Place::Depth(anchor.1)),
        }
    }

    fn of_memory_operand(&self, instruction: &Instruction) -> Option<Place> {
        let base = self.of_register(instruction.memory_base()).filter(|_| instruction.memory_index() == Register::None);
        base?.lowered((instruction.memory_displacement64() as i32).checked_neg()?)
    }

    fn stored_at(&self, place: Option<Place>) -> Option<Place> {
        self.stored_anchor.filter(|&(at, _)| place == Some(Place::Aligned(at))).map(|(_, depth)| Place::Depth(depth))
    }

    /// Where the register that an instruction writes points afterwards.
    fn of_result(&self, instruction: &Instruction) -> Option<Place> {
        let old = self.of_register(register(instruction, 0));
        let immediate = || instruction.try_immediate(1).ok().map(|value| value as i32);
        match instruction.mnemonic() {
            Mnemonic::Sub => old?.lowered(immediate()?),
            Mnemonic::Add => old?.lowered(immediate()?.checked_neg()?),
            Mnemonic::Mov if instruction.op1_kind() == OpKind::Memory => {
                self.stored_at(self.of_memory_operand(instruction))
            }
            Mnemonic::Mov => self.of_register(register(instruction, 1)),
            Mnemonic::Lea => self.of_memory_operand(instruction),
            Mnemonic::Pop => self.stored_at(self.sp),
            _ => None,
        }
    }

    fn store(&mut self, source: Register, place: Option<Place>) {
        match (source, place, self.of_register(source)) {
            (Register::RBP, _, None) if self.saved_fp.is_none() => self.saved_fp = place,
            (Register::RBX, Some(Place::Depth(at)), _) if self.bx == Bx::InRegister => self.bx = Bx::AtDepth(at),
            (_, Some(Place::Aligned(at)), Some(Place::Depth(depth))) if self.stored_anchor.is_none() => {
                self.stored_anchor = Some((at, depth));
            }
            _ => {}
        }
    }

    /// Follows the registers other than rsp and rbp. `result` is where the instruction's target points afterwards.
    fn write_others(&mut self, instruction: &Instruction, result: Option<Place>, info: &mut InstructionInfoFactory) {
        if self.bx == Bx::InRegister && writes(instruction, Register::RBX, info) {
            self.bx = Bx::Lost;
        }
        self.anchor = self.anchor.filter(|anchor| !writes(instruction, anchor.0, info));
        let target = register(instruction, 0);
        let Some(Place::Depth(depth)) = result.filter(|_| !matches!(target, Register::RSP | Register::RBP)) else {
            return;
        };
        // Most pointers into the stack are only arguments, so they do not push out one that was made to last.
        let is_lasting = survives_calls(target) && instruction.mnemonic() == Mnemonic::Mov;
        let is_needed = |anchor: (Register, i32)| survives_calls(anchor.0) || self.sp.and_then(Place::depth).is_none();
        if target.is_gpr64()
            && (is_lasting && self.sp.and_then(Place::depth).is_some() || !self.anchor.is_some_and(is_needed))
        {
            self.anchor = Some((target, depth));
        }
    }

    fn apply(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) -> bool {
        let has_saved_fp = self.saved_fp.is_some();
        let (target, result) = (register(instruction, 0), self.of_result(instruction));
        match instruction.mnemonic() {
            _ if matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall) => {
                // V8's callees pop their arguments, and only the frame pointer is sure to survive that.
                self.sp = self.sp.filter(|_| !self.keeps_frame_pointer());
                self.anchor = self.anchor.filter(|anchor| survives_calls(anchor.0));
                return true;
            }
            Mnemonic::Leave => {
                (self.sp, self.fp, self.saved_fp) = (self.fp.and_then(|fp| fp.lowered(-8)), None, None);
                return has_saved_fp;
            }
            Mnemonic::Pop if target == Register::RBP && self.keeps_frame_pointer() => self.sp = self.fp,
            Mnemonic::Mov if instruction.op0_kind() == OpKind::Memory => {
                self.store(register(instruction, 1), self.of_memory_operand(instruction));
            }
            Mnemonic::Push => self.store(target, self.sp.and_then(|sp| sp.lowered(8))),
            _ => {}
        }
        self.write_others(instruction, result, info);
        self.sp = self.sp.and_then(|sp| sp.lowered(-instruction.stack_pointer_increment()));
        if writes(instruction, Register::RSP, info) {
            // A second alignment would move what the first is measured from.
            let is_first_alignment =
                instruction.mnemonic() == Mnemonic::And && self.sp.and_then(Place::depth).is_some();
            self.sp = if is_first_alignment { Some(Place::Aligned(0)) } else { result };
            return result.is_some() || has_saved_fp || self.anchor.is_some();
        }
        if writes(instruction, Register::RBP, info) {
            self.fp = result;
            return has_saved_fp;
        }
        true
    }
}

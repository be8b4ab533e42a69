//! What is known of a frame at one instruction, counted from the function's start.

use spent_ebpf::arch::{Rule, Saved};

use super::super::decode::{FP, LR, Operation, Register, SP, Transfer};

/// No frame is larger.
const MAX_DEPTH: i64 = 4 << 20;

/// Every place is in bytes below the CFA.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct State {
    /// Unknown after the likes of `alloca`.
    sp: Option<i64>,
    /// Where x29 points, while it is this frame's pointer.
    fp: Option<i64>,
    saved: Saved,
    /// Nothing called this code, so nothing that it does matters.
    pub is_outermost: bool,
}

impl State {
    pub const ENTRY: Self = Self { sp: Some(0), fp: None, saved: Saved { lr: None, fp: None }, is_outermost: false };
    pub const OUTERMOST: Self = Self { is_outermost: true, ..Self::ENTRY };

    /// The rule from the frame pointer if there is one, and then that from the stack pointer.
    pub fn rules(self) -> impl Iterator<Item = Rule> {
        let from_fp = self.fp.map(|cfa| Rule::from_fp(cfa, self.saved));
        let from_sp = self.sp.map(|cfa| Rule::from_sp(cfa, self.saved));
        self.is_outermost.then_some(Rule::OUTERMOST).into_iter().chain(from_fp).chain(from_sp)
    }

    pub fn rule(self) -> Rule {
        self.rules().next().unwrap_or(Rule::COMPLEX)
    }

    pub fn has_saved_lr(self) -> bool {
        self.saved.lr.is_some()
    }

    fn place(self, register: Register) -> Option<i64> {
        match register {
            SP => self.sp,
            FP => self.fp,
            _ => None,
        }
    }

    /// The state after an instruction. `None` if no function in this state would run it.
    pub fn after(mut self, operation: Operation) -> Option<Self> {
        match operation {
            _ if self.is_outermost => {}
            Operation::Return => return Some(self).filter(|&it| it == Self::ENTRY),
            Operation::Call(_) => self.write(LR, None)?,
            Operation::Add { to, from, bytes } => self.write(to, self.place(from).map(|place| place - bytes))?,
            Operation::Transfer(transfer) => self.transfer(transfer)?,
            Operation::Other(Some(register)) => self.write(register, None)?,
            _ => {}
        }
        let is_possible = self.sp.is_none_or(|sp| (0..MAX_DEPTH).contains(&sp)) && self.sp.or(self.fp).is_some();
        is_possible.then_some(self)
    }

    /// `None` if that loses a register of the caller's.
    fn write(&mut self, register: Register, place: Option<i64>) -> Option<()> {
        match register {
            SP => self.sp = place,
            // Code with no frame pointer may keep the address of a local variable in x29.
            FP => self.fp = place.filter(|&place| Some(place) == self.saved.fp.or(self.saved.lr)),
            _ => {}
        }
        match register {
            FP => self.saved.fp.map(drop),
            LR => self.saved.lr.map(drop),
            _ => Some(()),
        }
    }

    fn transfer(&mut self, transfer: Transfer) -> Option<()> {
        let base = self.place(transfer.base);
        for register in transfer.registers.into_iter().flatten().filter(|&it| it == FP || it == LR) {
            let place = base.zip(transfer.offset_of(register)).map(|(base, offset)| base - offset);
            let saved = if register == FP { &mut self.saved.fp } else { &mut self.saved.lr };
            match (transfer.is_load, *saved) {
                (true, Some(_)) if place == *saved => {
                    *saved = None;
                    self.fp.take_if(|_| register == FP);
                }
                (true, _) => self.write(register, None)?,
                (false, None) => *saved = place.filter(|&place| place > 0),
                // A second prologue is the next function's, after a call that does not return.
                (false, Some(_))
                    if transfer.base == SP && transfer.registers == [Some(FP), Some(LR)] && self.fp.is_some() =>
                {
                    return None;
                }
                (false, Some(_)) if register == LR && transfer.base == SP && transfer.writeback < 0 => return None,
                (false, Some(_)) => {}
            }
        }
        if transfer.writeback != 0 {
            self.write(transfer.base, base.map(|base| base - transfer.writeback))?;
        }
        Some(())
    }
}

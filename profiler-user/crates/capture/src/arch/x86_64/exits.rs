//! Finds the frame of code whose function has no known start, as generated code has not.
//!
//! Forwards, the way to a `ret` tells where the return address is. Backwards, a prologue that leads here
//! tells that the frame pointer is this frame's own.

use std::collections::VecDeque;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;
use spent_ebpf::arch::Rule;

use super::calls::instruction_at;
use super::gaps::{ends_block, writes};
use crate::arch::{Ahead, Exit};
use crate::unwind::text::ReadCode;

/// How many instructions one search follows.
const MAX_STEPS: usize = 2000;
/// How far from an address the rest of its function is looked for.
const REACH: u64 = 16 << 10;
/// How many of the nearest prologues are tried.
const MAX_PROLOGUES: usize = 2;
/// The two encodings of `mov rbp, rsp`.
const SET_FP: [[u8; 3]; 2] = [*b"\x48\x89\xe5", *b"\x48\x8b\xec"];

/// Bytes above what a register held at the start.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Sp(i64),
    Fp(i64),
}

#[derive(Clone, Copy, PartialEq)]
enum Fp {
    /// What it was at the start, plus this.
    Own(i64),
    LoadedFrom(Place),
    Unknown,
}

#[derive(Clone, Copy)]
struct Path {
    address: u64,
    sp: Option<Place>,
    fp: Fp,
    /// Where this path has saved the frame pointer.
    fp_saved_at: Option<Place>,
    /// The last register that was popped, and from where. Code that drops its arguments holds its return address so.
    popped: Option<(Register, Place)>,
    /// That register has just been pushed again.
    pushed_back: bool,
    passed_call: bool,
    touched_stack: bool,
}

impl Place {
    fn plus(self, bytes: i64) -> Self {
        match self {
            Self::Sp(at) => Self::Sp(at + bytes),
            Self::Fp(at) => Self::Fp(at + bytes),
        }
    }
}

/// What the instruction adds to the register, if that is a constant.
fn added_to(register: Register, instruction: &Instruction) -> Option<i64> {
    let constant = instruction.try_immediate(1).ok().filter(|_| instruction.op0_register() == register)? as i64;
    match instruction.mnemonic() {
        Mnemonic::Add => Some(constant),
        Mnemonic::Sub => Some(-constant),
        _ => None,
    }
}

fn sets_fp(instruction: &Instruction) -> bool {
    (instruction.mnemonic(), instruction.op0_register(), instruction.op1_register())
        == (Mnemonic::Mov, Register::RBP, Register::RSP)
}

impl Path {
    fn in_register(&self, register: Register) -> Option<Place> {
        match (register, self.fp) {
            (Register::RSP, _) => self.sp,
            (Register::RBP, Fp::Own(raised)) => Some(Place::Fp(raised)),
            _ => None,
        }
    }

    fn in_memory_operand(&self, instruction: &Instruction) -> Option<Place> {
        let base = self.in_register(instruction.memory_base()).filter(|_| instruction.memory_index() == Register::None);
        Some(base?.plus((instruction.memory_displacement64() as i32).into()))
    }

    fn load_fp(&mut self, from: Option<Place>) {
        self.fp = match from {
            Some(_) if from == self.fp_saved_at => Fp::Own(0),
            Some(place) => Fp::LoadedFrom(place),
            None => Fp::Unknown,
        };
    }

    fn apply(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        let before = (self.sp, self.fp);
        let is_fp = |operand| instruction.op_register(operand) == Register::RBP;
        let pushed = i64::from(instruction.stack_pointer_increment());
        let (mnemonic, target) = (instruction.mnemonic(), instruction.op0_register());
        self.pushed_back = mnemonic == Mnemonic::Push && self.popped.is_some_and(|popped| popped.0 == target);
        self.popped = match mnemonic {
            Mnemonic::Pop => self.sp.map(|sp| (target, sp)),
            _ => self.popped.filter(|popped| mnemonic != Mnemonic::Call && !writes(instruction, popped.0, info)),
        };
        match mnemonic {
            Mnemonic::Call => self.passed_call = true,
            Mnemonic::Leave => {
                let frame = self.in_register(Register::RBP);
                self.load_fp(frame);
                self.sp = frame.map(|frame| frame.plus(8));
            }
            Mnemonic::Pop if is_fp(0) => {
                self.load_fp(self.sp);
                self.sp = self.sp.map(|sp| sp.plus(8));
            }
            Mnemonic::Mov if is_fp(0) && instruction.op1_kind() == OpKind::Memory => {
                self.load_fp(self.in_memory_operand(instruction));
            }
            Mnemonic::Mov if is_fp(1) && self.fp == Fp::Own(0) && instruction.op0_kind() == OpKind::Memory => {
                self.fp_saved_at = self.fp_saved_at.or(self.in_memory_operand(instruction));
            }
            _ if writes(instruction, Register::RSP, info) => {
                self.sp = match mnemonic {
                    Mnemonic::Mov => self.in_register(instruction.op1_register()),
                    Mnemonic::Lea => self.in_memory_operand(instruction),
                    _ => self.sp.zip(added_to(Register::RSP, instruction)).map(|(sp, bytes)| sp.plus(bytes)),
                };
            }
            _ if writes(instruction, Register::RBP, info) => self.fp = Fp::Unknown,
            _ => {
                self.sp = self.sp.map(|sp| sp.plus(pushed));
                if mnemonic == Mnemonic::Push && is_fp(0) && self.fp == Fp::Own(0) {
                    self.fp_saved_at = self.fp_saved_at.or(self.sp);
                }
            }
        }
        self.touched_stack |= self.passed_call || before != (self.sp, self.fp);
    }

    /// The rule if the return address is on top of the stack now.
    fn rule_of_return(&self) -> Option<Rule> {
        let rule = match (self.sp?, self.fp) {
            (Place::Sp(at @ 0..), Fp::Own(0)) => Rule::from_sp(at + 8, 0),
            (Place::Sp(at), Fp::LoadedFrom(Place::Sp(fp @ 0..))) if fp < at => Rule::from_sp(at + 8, at + 8 - fp),
            (Place::Fp(at), Fp::LoadedFrom(Place::Fp(fp))) if fp < at => Rule::from_fp(at + 8, at + 8 - fp),
            _ => return None,
        };
        Some(rule.with_bx(None)).filter(|&rule| rule != Rule::COMPLEX)
    }

    fn exit(&self, rule: Rule, leaves_sp_at_cfa: bool) -> Exit {
        Exit { rule, passes_call: self.passed_call, leaves_sp_at_cfa }
    }
}

/// Follows the code from `start` until a path returns. Those with the fewest calls go first.
pub fn look_ahead(code: &mut impl ReadCode, start: u64) -> Ahead {
    let (sp, fp) = (Some(Place::Sp(0)), Fp::Own(0));
    let first = Path {
        address: start,
        sp,
        fp,
        fp_saved_at: None,
        popped: None,
        pushed_back: false,
        passed_call: false,
        touched_stack: false,
    };
    // HotSpot may point the frame pointer at the bottom of the frame first, and then move it up.
    let raised_by = |it: Instruction| added_to(Register::RBP, &it).filter(|&bytes| bytes > 0);
    if let Some(bytes) = instruction_at(code, start).and_then(raised_by) {
        let exit = first.exit(Rule::from_fp(bytes + 16, 16).with_bx(None), true);
        return Ahead { exit: Some(exit), ..Ahead::default() };
    }
    let (mut paths, mut seen, mut info) =
        (VecDeque::from([first]), FxHashSet::default(), InstructionInfoFactory::new());
    let mut ahead = Ahead::default();
    while let Some(mut path) = paths.pop_front().filter(|_| seen.len() < MAX_STEPS) {
        // Far from a call that may not return lie the runtime's handlers, which unwind in their own way.
        if path.passed_call && path.address.abs_diff(start) > REACH || !seen.insert(path.address) {
            continue;
        }
        let Some(instruction) = instruction_at(code, path.address) else { continue };
        let is_in_prologue = sets_fp(&instruction) && !path.passed_call && path.fp == Fp::Own(0);
        let returns = instruction.flow_control() == FlowControl::Return;
        if let (true, Some(Place::Sp(at @ 0..)), Fp::Own(0)) = (returns, path.sp, path.fp)
            && is_subroutine(code, start)
        {
            return Ahead { subroutine_bytes: at as u64 + 8, ..Ahead::default() };
        }
        let exit = if let Some((_, place)) = path.popped.filter(|_| returns && path.pushed_back) {
            Path { sp: Some(place), ..path }.rule_of_return().map(|rule| path.exit(rule, false))
        } else if returns {
            path.rule_of_return().map(|rule| path.exit(rule, instruction.op_count() == 0))
        } else if is_in_prologue {
            let raised = instruction_at(code, instruction.next_ip()).and_then(raised_by).unwrap_or(0);
            let at_return_address = Path { sp: path.sp.map(|sp| sp.plus(raised + 8)), ..path };
            at_return_address.rule_of_return().map(|rule| path.exit(rule, true))
        } else {
            None
        };
        // Once the frame pointer has closed the frame, what follows can only tell where sp is left.
        let is_closed = ahead.exit.is_some();
        if let Some(exit) = exit.filter(|exit| !is_closed || exit.rule == Rule::FRAMED && !is_in_prologue) {
            return Ahead { exit: Some(exit), ..ahead };
        }
        if sets_fp(&instruction) {
            continue;
        }
        ahead.only_jumps |= instruction.flow_control() == FlowControl::IndirectBranch && !path.touched_stack;
        path.apply(&instruction, &mut info);
        if !is_closed && path.rule_of_return() == Some(Rule::FRAMED) {
            ahead.exit = Some(path.exit(Rule::FRAMED, false));
            paths.clear();
        }
        let next = Path { address: instruction.next_ip(), ..path };
        if instruction.mnemonic() == Mnemonic::Call {
            paths.extend((!is_closed).then_some(next));
            continue;
        }
        if instruction.near_branch_target() != 0 {
            paths.push_front(Path { address: instruction.near_branch_target(), ..path });
        }
        if !ends_block(&instruction) {
            paths.push_front(next);
        }
    }
    ahead
}

/// Whether a prologue just before `address` sets the frame pointer, and leads there without changing it.
pub fn follows_prologue(code: &mut impl ReadCode, address: u64) -> bool {
    let mut prologues = Vec::new();
    let (mut end, mut block) = (address, [0; 1024 + 2]);
    while prologues.len() < MAX_PROLOGUES && end > address.saturating_sub(REACH) {
        let start = (end - 1) & !1023;
        let length = code.read(start, &mut block).min((address - start) as usize);
        let found =
            block[..length].windows(3).enumerate().rev().filter(|(_, bytes)| SET_FP.iter().any(|it| it == bytes));
        prologues.extend(found.map(|(at, _)| start + at as u64 + 3));
        end = if length == 0 { 0 } else { start };
    }
    prologues.into_iter().take(MAX_PROLOGUES).any(|after_prologue| leads_to(code, after_prologue, address))
}

/// Whether the code comes from `call here; jmp past; here:`, by which HotSpot's interpreter pushes its own address.
fn is_subroutine(code: &mut impl ReadCode, address: u64) -> bool {
    const CALL_OVER_JUMP: &[u8] = b"\xe8\x05\0\0\0\xe9";
    let (start, mut before) = (address.saturating_sub(256), [0; 256]);
    let length = code.read(start, &mut before[..(address - start) as usize]);
    let call = before[..length].windows(CALL_OVER_JUMP.len()).rposition(|bytes| bytes == CALL_OVER_JUMP);
    call.is_some_and(|call| leads_to(code, start + call as u64 + 10, address))
}

fn leads_to(code: &mut impl ReadCode, start: u64, goal: u64) -> bool {
    let raise = instruction_at(code, start).filter(|it| added_to(Register::RBP, it).is_some());
    let (mut paths, mut seen) = (vec![raise.map_or(start, |it| it.next_ip())], FxHashSet::default());
    let mut info = InstructionInfoFactory::new();
    while let Some(address) = paths.pop().filter(|_| seen.len() < 2 * MAX_STEPS) {
        if address == goal {
            return true;
        }
        let is_new = (start..start + 2 * REACH).contains(&address) && seen.insert(address);
        let Some(instruction) = is_new.then(|| instruction_at(code, address)).flatten() else { continue };
        if instruction.mnemonic() == Mnemonic::Leave || writes(&instruction, Register::RBP, &mut info) {
            continue;
        }
        if instruction.mnemonic() != Mnemonic::Call {
            paths.push(instruction.near_branch_target());
        }
        if !ends_block(&instruction) {
            paths.push(instruction.next_ip());
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is found at each instruction.
    fn at_each<T>(instructions: &[&[u8]], find: impl Fn(&mut Vec<u8>, u64) -> T) -> Vec<T> {
        let starts = (0..instructions.len()).map(|index| instructions[..index].concat().len() as u64);
        starts.map(|start| find(&mut instructions.concat(), start)).collect()
    }

    fn rules(instructions: &[&[u8]]) -> Vec<Option<Rule>> {
        at_each(instructions, |code, start| look_ahead(code, start).exit.map(|exit| exit.rule))
    }

    fn from_sp(cfa: i64, fp: i64) -> Option<Rule> {
        Some(Rule::from_sp(cfa, fp).with_bx(None))
    }

    const FRAMED: Option<Rule> = Some(Rule::FRAMED);

    #[test]
    fn only_the_ends_of_a_function_with_a_pushed_frame_are_outside_it() {
        // push rbp; mov rbp, rsp; push rsi; mov rsp, rbp; pop rbp; cmp rcx, 2; jg; ret 16
        let function: [&[u8]; _] = [
            b"\x55",
            b"\x48\x89\xe5",
            b"\x56",
            b"\x48\x8b\xe5",
            b"\x5d",
            b"\x48\x83\xf9\x02",
            b"\x7f\x03",
            b"\xc2\x10\0",
        ];
        let leaf = from_sp(8, 0);
        assert_eq!(rules(&function), [leaf, from_sp(16, 0), FRAMED, FRAMED, from_sp(16, 16), leaf, leaf, leaf]);
        assert!(!look_ahead(&mut function.concat(), 4).exit.unwrap().leaves_sp_at_cfa);
    }

    #[test]
    fn leave_closes_a_frame() {
        // dec ecx; jnz; leave; ret
        let function: [&[u8]; _] = [b"\xff\xc9", b"\x75\xfc", b"\xc9", b"\xc3"];
        assert_eq!(rules(&function), [FRAMED, FRAMED, FRAMED, from_sp(8, 0)]);
        assert!(look_ahead(&mut function.concat(), 0).exit.unwrap().leaves_sp_at_cfa);
    }

    #[test]
    fn a_frame_pointer_that_is_set_in_two_steps_is_followed_through_both() {
        // sub rsp, 24; mov [rsp + 16], rbp; mov rbp, rsp; add rbp, 16; add rsp, 16; pop rbp; ret
        let function: [&[u8]; _] = [
            b"\x48\x81\xec\x18\0\0\0",
            b"\x48\x89\x6c\x24\x10",
            b"\x48\x8b\xec",
            b"\x48\x83\xc5\x10",
            b"\x48\x83\xc4\x10",
            b"\x5d",
            b"\xc3",
        ];
        let (leaf, reserved, raising) = (from_sp(8, 0), from_sp(32, 0), Some(Rule::from_fp(32, 16).with_bx(None)));
        assert_eq!(rules(&function), [leaf, reserved, reserved, raising, from_sp(32, 16), from_sp(16, 16), leaf]);
        assert_eq!(at_each(&function, follows_prologue), [false, false, false, false, true, true, false]);
    }

    #[test]
    fn a_frame_with_no_frame_pointer_is_measured_past_calls_and_jumps() {
        // call rax; jmp; int3; add rsp, 24; ret
        let function: [&[u8]; _] = [b"\xff\xd0", b"\xeb\x01", b"\xcc", b"\x48\x83\xc4\x18", b"\xc3"];
        assert_eq!(rules(&function), [from_sp(32, 0), from_sp(32, 0), None, from_sp(32, 0), from_sp(8, 0)]);
    }

    #[test]
    fn a_return_address_is_followed_through_a_register() {
        // pop rcx; lea rsp, [rsp + rax * 8]; push rcx; ret
        let function: [&[u8]; _] = [b"\x59", b"\x48\x8d\x24\xc4", b"\x51", b"\xc3"];
        assert_eq!(rules(&function), [from_sp(8, 0), None, None, from_sp(8, 0)]);
    }

    #[test]
    fn a_subroutine_within_a_function_is_no_frame() {
        // call; jmp; call rax; add rsp, 8; ret
        let function: [&[u8]; _] = [b"\xe8\x05\0\0\0", b"\xe9\x07\0\0\0", b"\xff\xd0", b"\x48\x83\xc4\x08", b"\xc3"];
        assert_eq!(look_ahead(&mut function.concat(), 12), Ahead { subroutine_bytes: 16, ..Ahead::default() });
    }

    #[test]
    fn the_next_function_is_not_taken_for_this_ones_start() {
        for last in [&b"\xe8\0\0\0\0"[..], b"\xeb\xf0", b"\xff\xe0", b"\xcc", b"\xf4", b"\x0f\x0b"] {
            assert_eq!(rules(&[last, b"\x55", b"\x48\x89\xe5", b"\x56"])[..2], [None, from_sp(8, 0)], "{last:x?}");
        }
    }
}

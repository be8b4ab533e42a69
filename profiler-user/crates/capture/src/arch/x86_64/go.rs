//! Rules for Go code, from the stack depths in the runtime's own table.
//!
//! The table is preferred to Go's DWARF, which says nothing of frame pointers or of where a stack ends.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use spent_ebpf::arch::{GO_THREAD_LOCAL, Indirect, Rule};
use spent_symbols::binary::{Binary, GoFunction, GoTable};

use super::gaps::{Code, writes};
use crate::arch::GoDepths;
use crate::unwind::go::runtime_code;
use crate::unwind::page::{Rules, rule_at};

/// How much of a function is read to find its prologue, or where it switches stacks.
const PROLOGUE_BYTES: u64 = 64;
const MAX_SWITCHING_BYTES: u64 = 2048;

const GROW_STACK: &[u8] = b"runtime.morestack";
/// These leave a goroutine for the scheduler's stack and never return, so it may be running elsewhere by now.
const LEAVE_GOROUTINE: [&[u8]; 3] = [b"runtime.mcall", GROW_STACK, b"gogo"];
const ENTRY_POINTS: [&[u8]; 2] = [b"_rt0_amd64_linux", b"_rt0_amd64"];

/// The rules of one function. Its instructions are followed only if `may_read`.
pub fn rules(binary: &Binary, table: &GoTable, function: &GoFunction, depths: &GoDepths, may_read: bool) -> Rules {
    match function.name() {
        b"runtime.sigreturn" | b"runtime.sigreturn__sigaction" => {
            vec![(function.start.saturating_sub(1), Rule::SIGNAL)]
        }
        // Go's own tracebacks stop at a signal handler, but the kernel's frame leads on.
        b"runtime.sigtramp" => plain(binary, function, depths),
        name if function.is_top_frame() || ENTRY_POINTS.contains(&name) => vec![(function.start, Rule::OUTERMOST)],
        _ if function.switches_stacks() && may_read => switching(binary, table, function, depths),
        _ => plain(binary, function, depths),
    }
}

/// The address from which the caller's frame pointer lies just below the return address, while there is a frame.
fn frame_pointer_saved_from(binary: &Binary, depths: &GoDepths) -> Option<u64> {
    let (first, depth) = depths.iter().find(|(_, depth)| *depth > 0)?;
    let bytes = binary.read_at_address(first.start.checked_sub(1)?, PROLOGUE_BYTES)?;
    // `push rbp`
    if *depth == 8 && bytes.first() == Some(&0x55) {
        return Some(first.start);
    }
    // Before Go 1.21, `sub rsp, n; mov [rsp + n - 8], rbp`.
    let store = Code::new(first.start - 1, &bytes).at(first.start)?;
    let is_save = store.mnemonic() == Mnemonic::Mov
        && store.op1_register() == Register::RBP
        && store.memory_base() == Register::RSP
        && store.memory_displacement64() as i64 == i64::from(*depth) - 8;
    is_save.then_some(store.next_ip())
}

fn plain(binary: &Binary, function: &GoFunction, depths: &GoDepths) -> Rules {
    let saved_from = frame_pointer_saved_from(binary, depths).unwrap_or(function.end);
    let mut rules = Rules::new();
    for (run, depth) in depths {
        let saved_fp = |at| if *depth > 0 && at >= saved_from { 16 } else { 0 };
        let rule = |at| Rule::from_sp(i64::from(*depth) + 8, saved_fp(at)).with_bx(None);
        rules.push((run.start, rule(run.start)));
        if run.contains(&saved_from) {
            rules.push((saved_from, rule(saved_from)));
        }
    }
    rules
}

/// For the runtime's assembly that sets the stack pointer. While it is elsewhere, the frame pointer leads back,
/// if the function has a frame.
fn switching(binary: &Binary, table: &GoTable, function: &GoFunction, depths: &GoDepths) -> Rules {
    let plain = plain(binary, function, depths);
    let length = (function.end - function.start).min(MAX_SWITCHING_BYTES);
    let Some(bytes) = binary.read_at_address(function.start, length) else { return plain };
    let plain_at = |address| rule_at(&plain, address);
    let is_clone = function.name() == b"runtime.clone";
    let is_final = is_clone || LEAVE_GOROUTINE.contains(&function.name());
    let grows_stack = function.name() == GROW_STACK;
    let growth = grows_stack.then(|| goroutine_offset(binary, table)).flatten().map(Rule::go_stack_growth);
    let (mut code, mut info) = (Code::new(function.start, &bytes), InstructionInfoFactory::new());
    let (mut rules, mut address) = (Rules::new(), function.start);
    let (mut away, mut has_switched) = (None, false);
    let has_frame = frame_pointer_saved_from(binary, depths).is_some();
    // Without a frame, the frame pointer is the caller's, and would skip it.
    let way_back = if has_frame { Rule::FRAMED } else { Rule::COMPLEX };
    while let Some(instruction) = code.at(address) {
        let (next, returns) = (instruction.next_ip(), instruction.flow_control() == FlowControl::Return);
        let is_frameless_call = !has_frame && !is_final && has_switched && instruction.is_call_near_indirect();
        let from_call = is_frameless_call.then(|| way_back_after_call(&mut code, next)).flatten();
        rules.push((address, from_call.or(away.filter(|_| is_final || !returns)).unwrap_or(plain_at(address))));
        if is_clone {
            away = match instruction.mnemonic() {
                Mnemonic::Syscall if away.is_none() => Some(Rule::CLONE),
                Mnemonic::Ret => Some(Rule::OUTERMOST),
                _ => away,
            };
        } else if writes(&instruction, Register::RSP, &mut info) && plain_at(next) == plain_at(address) {
            (away, has_switched) = (Some(if is_final { growth.unwrap_or(Rule::OUTERMOST) } else { way_back }), true);
        } else if returns && !is_final {
            // What follows is reached by a jump. With a frame, the frame pointer is right on either stack.
            away = (has_switched && !plain_at(next).has_same_cfa(Rule::LEAF)).then_some(way_back);
        } else if writes(&instruction, Register::RBP, &mut info) && !is_final {
            away = None;
        }
        address = next;
    }
    rules
}

/// The loads that follow a call, each with whether it is from the stack, and the offset of the thread-local one.
fn loads_after_call(code: &mut Code, return_address: u64) -> (Vec<(bool, i64)>, i64) {
    let following = std::iter::successors(code.at(return_address), |last| code.at(last.next_ip()));
    let until_return = following.take(12).take_while(|it| it.flow_control() == FlowControl::Next);
    let is_load = |it: &Instruction| it.mnemonic() == Mnemonic::Mov && it.op1_kind() == OpKind::Memory;
    let (mut loads, mut thread_local) = (Vec::new(), 0);
    for instruction in until_return {
        // Position-independent code puts the offset of the running goroutine in a register first.
        if instruction.mnemonic() == Mnemonic::Mov && instruction.op1_kind() == OpKind::Immediate32to64 {
            thread_local += instruction.immediate32to64();
        } else if is_load(&instruction) && instruction.memory_segment() == Register::FS {
            thread_local += instruction.memory_displacement64() as i64;
        } else if is_load(&instruction) {
            loads.push((instruction.memory_base() == Register::RSP, instruction.memory_displacement64() as i64));
        }
    }
    (loads, thread_local)
}

/// Where the runtime's `m` has its current goroutine, if these are the loads of `g.m`, `m.curg` and `g.sched.sp`.
fn offset_among(loads: &[(bool, i64)], thread_local: i64) -> Option<i64> {
    match *loads {
        [(false, 48), (false, goroutine), (false, 56), ..] if thread_local == GO_THREAD_LOCAL => Some(goroutine),
        _ => None,
    }
}

/// `systemstack` loads that after its call.
fn goroutine_offset(binary: &Binary, table: &GoTable) -> Option<i64> {
    let (start, bytes) = runtime_code(binary, table, b"runtime.systemstack")?;
    let mut code = Code::new(start, &bytes);
    let call =
        std::iter::successors(code.at(start), |last| code.at(last.next_ip())).find(|it| it.is_call_near_indirect())?;
    let (loads, thread_local) = loads_after_call(&mut code, call.next_ip());
    offset_among(&loads, thread_local)
}

/// Before Go 1.21, `systemstack` and `asmcgocall` keep no frame. The loads after their call tell how they get back.
fn way_back_after_call(code: &mut Code, return_address: u64) -> Option<Rule> {
    let (loads, thread_local) = loads_after_call(code, return_address);
    match loads[..] {
        [_, _, _] => offset_among(&loads, thread_local).map(Rule::go_system_stack),
        // The saved g, and g.stack.hi
        [(true, goroutine_at), (false, 8)] => Some(Rule::go_c_call(goroutine_at)),
        // The saved stack pointer, on a thread that was on its own stack already
        [(true, first)] => Some(Rule::indirect(Indirect { first, last: 8, ..Indirect::default() }, 0).with_bx(None)),
        _ => None,
    }
}

/// The addresses that a function's instructions read, write or take.
pub fn data_references(start: u64, bytes: &[u8]) -> Vec<u64> {
    let mut code = Code::new(start, bytes);
    let instructions = std::iter::successors(code.at(start), |last| code.at(last.next_ip()));
    instructions.filter(Instruction::is_ip_rel_memory_operand).map(|it| it.ip_rel_memory_address()).collect()
}

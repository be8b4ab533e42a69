//! Rules for Go code, from the stack depths in the runtime's own table.
//!
//! The table is preferred to Go's DWARF, which says nothing of frame pointers or of where a stack ends.
//! A function with a frame has its return address at sp, and its caller's frame pointer just below that.

use spent_ebpf::arch::{Rule, Saved};
use spent_symbols::binary::{Binary, GoFunction, GoTable};

use super::decode::{Code, FP, G, INSTRUCTION_BYTES, LR, Operation, SP, Transfer};
use super::{gaps, idioms};
use crate::arch::GoDepths;
use crate::unwind::go::runtime_code;
use crate::unwind::page::{Rules, overlay, rule_at};

/// How much is read of a function whose instructions matter.
const MAX_BYTES: u64 = 2048;

/// These leave a goroutine for the scheduler's stack for good, and it may be running elsewhere by now.
const LEAVE_GOROUTINE: [&[u8]; 2] = [b"runtime.mcall", b"gogo"];
/// Its caller has no frame yet, and has moved its own return address to a register.
const GROW_STACK: &[u8] = b"runtime.morestack";
/// The signal handler makes a goroutine call these, wherever it was.
const INJECTED: [&[u8]; 2] = [b"runtime.asyncPreempt", b"runtime.sigpanic"];
const ENTRY_POINTS: [&[u8]; 2] = [b"_rt0_arm64_linux", b"_rt0_arm64"];

/// The rules of one function. Its instructions are read only if `may_read`.
pub fn rules(binary: &Binary, table: &GoTable, function: &GoFunction, depths: &GoDepths, may_read: bool) -> Rules {
    let name = function.name().strip_suffix(b".abi0").unwrap_or(function.name());
    let whole = |rule| vec![(function.start, rule)];
    let bytes = || binary.read_at_address(function.start, (function.end - function.start).min(MAX_BYTES));
    let plain = || by_depth(depths, Rule::from_sp);
    match name {
        // Go's own tracebacks stop at a signal handler, but the kernel's frame leads on.
        b"runtime.sigtramp" => plain(),
        _ if function.is_top_frame() || ENTRY_POINTS.contains(&name) => whole(Rule::OUTERMOST),
        GROW_STACK => growing(binary, table, Code::new(function.start, &bytes().unwrap_or_default())),
        b"runtime.morestack_noctxt" => whole(Rule::OUTERMOST),
        _ if INJECTED.contains(&name) => by_depth(depths, Rule::go_injected),
        b"runtime.clone" => clone(Code::new(function.start, &bytes().unwrap_or_default())),
        _ if function.switches_stacks() && may_read => {
            let bytes = bytes().unwrap_or_default();
            let code = Code::new(function.start, &bytes);
            if LEAVE_GOROUTINE.contains(&name) { leaving(code) } else { switching(binary, table, name, code, depths) }
        }
        _ if has_usual_prologue(binary, depths) => plain(),
        // Assembly that lays out its own frame, as the calls from C do.
        _ => gaps::rules(Code::new(function.start, &bytes().unwrap_or_default()), function.start..function.end, 0),
    }
}

fn saved_at(depth: i64) -> Saved {
    if depth > 0 { Saved { lr: Some(depth), fp: Some(depth + 8) } } else { Saved::default() }
}

fn by_depth(depths: &GoDepths, rule: fn(i64, Saved) -> Rule) -> Rules {
    depths.iter().map(|(run, depth)| (run.start, rule((*depth).into(), saved_at((*depth).into())))).collect()
}

/// Whether it has no frame, or makes one with `str x30, [sp, #-n]!` or, if that is large, with `mov sp, x20`.
fn has_usual_prologue(binary: &Binary, depths: &GoDepths) -> bool {
    let Some((first, _)) = depths.iter().find(|(_, depth)| *depth > 0) else { return true };
    let address = first.start.saturating_sub(INSTRUCTION_BYTES);
    let bytes = binary.read_at_address(address, INSTRUCTION_BYTES).unwrap_or_default();
    match Code::new(address, &bytes).at(address) {
        Some(Operation::Transfer(store)) => store.registers == [Some(LR), None],
        Some(Operation::Add { to: SP, from, .. }) => from != SP,
        _ => false,
    }
}

fn clone(code: Code) -> Rules {
    let child = code.operations().find_map(|(address, _)| idioms::thread_start(&code, address));
    let rules = [(code.start, Rule::LEAF)].into_iter().chain(child.map(|(_, start)| (start, Rule::OUTERMOST)));
    overlay(rules.collect(), idioms::overrides(code, |_| Some(Rule::LEAF)), code.addresses())
}

/// The way back is known once it has saved its caller's place and left that stack.
fn growing(binary: &Binary, table: &GoTable, code: Code) -> Rules {
    let switch = code.operations().find(|(_, it)| it.writes(SP)).map(|(address, _)| address);
    let away = switch.zip(goroutine_offset(binary, table).map(Rule::go_stack_growth));
    [(code.start, Rule::OUTERMOST)].into_iter().chain(away).collect()
}

fn leaving(code: Code) -> Rules {
    let last_with_caller = code.operations().find(|(_, it)| matches!(it, Operation::Call(_)) || it.writes(SP));
    let gone = last_with_caller.map(|(address, _)| (address, Rule::OUTERMOST));
    [(code.start, Rule::LEAF)].into_iter().chain(gone).collect()
}

/// For the runtime's assembly that sets the stack pointer, and comes back. The frame pointer leads back while it is
/// the function's own. `asmcgocall` replaces it, and so does `systemstack` before Go 1.21.
fn switching(binary: &Binary, table: &GoTable, name: &[u8], code: Code, depths: &GoDepths) -> Rules {
    let plain = by_depth(depths, Rule::from_sp);
    let depth_at = |address| depths.iter().find(|(run, _)| run.contains(&address)).map_or(0, |it| i64::from(it.1));
    let to_goroutine = match name {
        b"runtime.systemstack" | b"runtime.asmcgocall" => goroutine_offset(binary, table).map(Rule::go_system_stack),
        _ => None,
    };
    let (mut rules, mut away) = (Rules::new(), None);
    let (mut has_frame_pointer, mut owns_fp, mut has_called) = (false, false, false);
    for (address, operation) in code.operations() {
        let depth = depth_at(address);
        let by_fp = (owns_fp && depth > 0).then(|| Rule::from_fp(depth + 8, saved_at(depth)));
        rules.push((address, by_fp.or(away).unwrap_or(rule_at(&plain, address))));
        match operation {
            Operation::Add { to: FP, from: SP, bytes: -8 } if !has_frame_pointer => {
                (has_frame_pointer, owns_fp) = (true, true);
            }
            Operation::Add { to: SP, from, .. } if from != SP && depth_at(address + INSTRUCTION_BYTES) == depth => {
                away = if has_called { None } else { away.or(to_goroutine).or(Some(Rule::COMPLEX)) };
            }
            Operation::Call(None) => has_called = away.is_some(),
            // It has now saved the goroutine and its depth.
            Operation::Transfer(Transfer { is_load: false, base: SP, offset: 8, .. })
                if away.is_some() && name == b"runtime.asmcgocall" =>
            {
                away = Some(Rule::GO_C_CALL);
            }
            // What follows is reached by a jump from before the switch.
            Operation::Return => (away, owns_fp, has_called) = (None, has_frame_pointer, false),
            _ if operation.writes(FP) => owns_fp = false,
            // The table does not know of this change.
            _ if operation.writes(SP) && depth_at(address + INSTRUCTION_BYTES) == depth => away = Some(Rule::COMPLEX),
            _ => {}
        }
    }
    rules.push((code.addresses().end, Rule::COMPLEX));
    rules
}

/// Where the runtime's `m` has its current goroutine. `systemstack` loads that after its call.
fn goroutine_offset(binary: &Binary, table: &GoTable) -> Option<i64> {
    let (start, bytes) = runtime_code(binary, table, b"runtime.systemstack")?;
    Code::new(start, &bytes).operations().find_map(|(_, operation)| match operation {
        Operation::Transfer(load) if load.is_load => load.offset_of(G),
        _ => None,
    })
}

/// The addresses that a function's instructions read, write or take. Each starts with an `adrp` of its page.
pub fn data_references(start: u64, bytes: &[u8]) -> Vec<u64> {
    let (code, mut known, mut found) = (Code::new(start, bytes), [None::<u64>; 32], Vec::new());
    for (address, operation) in code.operations() {
        let mut result = code.page_taken_at(address);
        match operation {
            Operation::Add { from, bytes, .. } => {
                result = known[usize::from(from)].map(|base| base.wrapping_add_signed(bytes));
                found.extend(result);
            }
            Operation::Transfer(Transfer { base, offset, registers, .. }) => {
                let first = known[usize::from(base)].map(|base| base.wrapping_add_signed(offset));
                found.extend(first.into_iter().chain(registers[1].and(first).map(|first| first.wrapping_add(8))));
            }
            Operation::Call(_) => known = [None; 32],
            _ => {}
        }
        (0..=SP).filter(|&register| operation.writes(register)).for_each(|it| known[usize::from(it)] = result);
    }
    found
}

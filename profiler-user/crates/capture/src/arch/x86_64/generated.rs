//! Rules for a JIT compiler's code, which has no unwind data.

use spent_ebpf::arch::Rule;
use spent_sys::task;

/// The rule for the generated code around an address of a live process.
pub fn generated_code_rule(tid: u32, address: u64) -> Option<Rule> {
    // `sub rsp, 8; call rcx; add rsp, 8; ret`: Python's `-X perf` trampolines set no frame pointer.
    const TRAMPOLINE: &[u8] = b"\x48\x83\xec\x08\xff\xd1\x48\x83\xc4\x08\xc3";
    let mut code = [0; 64];
    task::read_memory(tid, address & !63, &mut code).then_some(())?;
    let is_python = code.windows(TRAMPOLINE.len()).any(|bytes| bytes == TRAMPOLINE);
    Some(if is_python { Rule::ALIGNING_STUB } else { Rule::FRAME_POINTER })
}

//! Rules for a JIT compiler's code, which has no unwind data.

use spent_ebpf::arch::Rule;

/// `sub rsp, 8; call rcx; add rsp, 8; ret`: Python's `-X perf` trampolines set no frame pointer.
const PYTHON_TRAMPOLINE: &[u8] = b"\x48\x83\xec\x08\xff\xd1\x48\x83\xc4\x08\xc3";

/// The rule for an address in generated code. `code` is read from that address, rounded down to a multiple of 64.
pub fn generated_code_rule(code: &[u8; 64]) -> Rule {
    let is_python = code.windows(PYTHON_TRAMPOLINE.len()).any(|bytes| bytes == PYTHON_TRAMPOLINE);
    if is_python { Rule::ALIGNING_STUB } else { Rule::FRAME_POINTER }
}

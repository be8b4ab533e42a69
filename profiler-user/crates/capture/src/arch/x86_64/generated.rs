//! Rules for a JIT compiler's code, which has no unwind data.

use spent_ebpf::arch::Rule;

/// How many bytes [`generated_code_rule`] looks at.
pub const WINDOW: usize = 64;

/// The rule for Python's `-X perf` trampolines, which set no frame pointer.
pub const PYTHON_TRAMPOLINE_RULE: Rule = Rule::ALIGNING_STUB;
/// `sub rsp, 8; call rcx; add rsp, 8; ret`
const PYTHON_TRAMPOLINE: &[u8] = b"\x48\x83\xec\x08\xff\xd1\x48\x83\xc4\x08\xc3";

/// The rule for an address in generated code. `code` is read from that address, rounded down to a multiple of
/// [`WINDOW`].
pub fn generated_code_rule(code: &[u8; WINDOW]) -> Rule {
    let is_python = code.windows(PYTHON_TRAMPOLINE.len()).any(|bytes| bytes == PYTHON_TRAMPOLINE);
    if is_python { PYTHON_TRAMPOLINE_RULE } else { Rule::FRAME_POINTER }
}

/// Ruby's YJIT saves three registers on its way in, the last of them rbx, and then leaves the stack alone.
pub fn yjit_rule() -> Rule {
    Rule::from_sp(32, 0).with_bx(Some(32)).assumed()
}

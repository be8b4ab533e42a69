//! Rules for a JIT compiler's code, which has no unwind data.

use spent_ebpf::arch::Rule;

/// How many bytes [`generated_code_rule`] looks at.
pub const WINDOW: usize = 4;

/// Python's `-X perf` trampolines keep a frame record here, as other generated code does.
pub const PYTHON_TRAMPOLINE_RULE: Rule = Rule::FRAME_POINTER;

pub fn generated_code_rule(_code: &[u8; WINDOW]) -> Rule {
    Rule::FRAME_POINTER
}

/// Ruby's YJIT keeps a frame record too.
pub fn yjit_rule() -> Rule {
    Rule::FRAME_POINTER
}

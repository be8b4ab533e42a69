//! The system calls after which the stack is not what the instructions suggest.

use std::ops::Range;

use spent_ebpf::arch::Rule;

use super::code::Code;

const SYSCALL: &[u8] = b"\x0f\x05";
/// `mov rax, 15` and `mov eax, 15`.
const LOAD_SIGRETURN: [&[u8]; 2] = [b"\x48\xc7\xc0\x0f\0\0\0", b"\xb8\x0f\0\0\0"];
/// `test rax, rax` and `test eax, eax`.
const TEST_RESULT: [&[u8]; 2] = [b"\x48\x85\xc0", b"\x85\xc0"];
/// `xor ebp, ebp`, which marks a thread's outermost frame.
const CLEAR_FP: &[u8] = b"\x31\xed";

/// How many bytes before a `syscall` load the number of `rt_sigreturn`.
fn sigreturn_prefix(code: &Code, syscall: u64) -> Option<u64> {
    code.bytes_from(syscall).strip_prefix(SYSCALL)?;
    let load =
        LOAD_SIGRETURN.iter().find(|load| code.bytes_from(syscall.wrapping_sub(load.len() as u64)).starts_with(load));
    load.map(|load| load.len() as u64)
}

pub fn returns_from_signal(code: &Code, address: u64) -> bool {
    sigreturn_prefix(code, address).is_some()
}

/// The length of a `syscall` and the test of its result, and the bytes after them.
fn tested_syscall<'a>(code: &Code<'a>, address: u64) -> Option<(u64, &'a [u8])> {
    let rest = code.bytes_from(address).strip_prefix(SYSCALL)?;
    TEST_RESULT.iter().find_map(|test| Some((2 + test.len() as u64, rest.strip_prefix(*test)?)))
}

/// Whether this is where a new thread leaves its parent's path, a few instructions after `clone`.
pub fn starts_thread(code: &Code, address: u64) -> bool {
    code.bytes_from(address).starts_with(CLEAR_FP)
        && (4..=12).any(|back| is_clone(code, address.wrapping_sub(back)).is_some_and(|end| end == address))
}

/// Where the test after a `clone` ends: musl jumps away in the parent, and glibc in the new thread.
fn is_clone(code: &Code, address: u64) -> Option<u64> {
    let (length, rest) = tested_syscall(code, address)?;
    match rest {
        // `jne`, to a `ret`.
        [0x75, skipped, rest @ ..] if rest.starts_with(CLEAR_FP) && rest.get(usize::from(*skipped)) == Some(&0xc3) => {
            Some(address + length + 2)
        }
        // `jl; je; ret`
        [0x7c, _, 0x74, 1, 0xc3, ..] => Some(address + length + 5),
        _ => None,
    }
}

/// Rules that hold whatever the flow through the code says.
pub fn overrides(code: &Code) -> Vec<(Range<u64>, Rule)> {
    let syscalls = code.addresses().filter(|&address| code.bytes_from(address).starts_with(SYSCALL));
    let found = syscalls.filter_map(|address| match sigreturn_prefix(code, address) {
        // A handler returns to the stub's first byte, and return addresses are looked up one byte earlier.
        // A thread that is in the call has its address just past the stub.
        Some(prefix) => Some(((address - prefix).saturating_sub(1)..address.saturating_add(3), Rule::SIGNAL)),
        None => Some((address + 2..is_clone(code, address)?, Rule::CLONE)),
    });
    found.collect()
}

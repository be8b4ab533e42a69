//! All that differs by the CPU's architecture. Every other module goes through this one.

#![expect(unexpected_cfgs, reason = "the eBPF build sets `bpf_target_arch` to the architecture that it is for")]

#[cfg(any(target_arch = "x86_64", bpf_target_arch = "x86_64"))]
mod x86_64;

#[cfg(any(target_arch = "x86_64", bpf_target_arch = "x86_64"))]
pub use x86_64::*;

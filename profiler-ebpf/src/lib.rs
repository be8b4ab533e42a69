//! What the eBPF programs and user space share: the layout of every map and record, and the unwind step.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch))]
#![cfg_attr(target_arch = "bpf", allow(unused_features, reason = "only arm64 needs a fence"))]

pub mod arch;
pub mod config;
pub mod exec;
pub mod ledger;
pub mod overflow;
pub mod probes;
pub mod records;
pub mod runtimes;
pub mod stack_copy;
pub mod tables;
pub mod timeline;

#[cfg(not(target_arch = "bpf"))]
pub use arch::PROFILE_OBJECT;

/// Gives the bytes of an object in `objects/` the alignment that an ELF parser needs.
#[cfg(not(target_arch = "bpf"))]
#[repr(C, align(8))]
pub struct Aligned<Bytes: ?Sized>(pub Bytes);

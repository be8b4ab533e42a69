//! What the eBPF programs and user space share: the layout of every map and record, and the unwind step.

#![cfg_attr(not(test), no_std)]

#[path = "x86_64.rs"]
pub mod arch;
pub mod config;
pub mod exec;
pub mod ledger;
pub mod overflow;
pub mod probes;
pub mod records;
pub mod tables;

/// Gives the bytes of an object in `objects/` the alignment that an ELF parser needs.
#[cfg(not(target_arch = "bpf"))]
#[repr(C, align(8))]
pub struct Aligned<Bytes: ?Sized>(pub Bytes);

/// The built programs of `programs/`.
#[cfg(not(target_arch = "bpf"))]
pub static PROFILE_OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!("../objects/profile.o"));

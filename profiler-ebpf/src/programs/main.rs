//! The profiler's eBPF programs. `cargo xtask build-ebpf` builds them into `objects/profile.o`.
//!
//! The verifier checks every memory access here at load, which is why the `unsafe` blocks are sound.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(clippy::undocumented_unsafe_blocks, reason = "all have the one reason that is given above")]

mod filter;
mod interpreters;
mod jit;
mod kernel;
mod ledgers;
mod maps;
mod object;
mod overflow;
mod quota;
mod ring;
mod rules;
mod scratch;
mod threads;
mod timeline;
mod waking_context;
mod walk;
mod walkers;

mod name_address;
mod on_exec;
mod on_interrupt;
mod on_new_task;
mod on_probe;
mod on_resume;
mod on_sample;
mod on_switch;
mod on_syscall;
mod on_waking;
mod visit_task;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects this loop, so a program that loads cannot panic.
    loop {}
}

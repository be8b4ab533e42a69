//! Counts the hits of uprobes.

use aya_ebpf::btf_maps::PerCpuArray;
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::{btf_map, uprobe};
use aya_ebpf::programs::ProbeContext;
use spent_ebpf::arch::SavedRegisters;
use spent_ebpf::probes::{Cookie, STRANGERS, Tally};

use crate::filter;
use crate::kernel::Task;
use crate::maps::{add, control, entry, load};

/// User space puts a larger one in its place.
#[btf_map]
static HITS: PerCpuArray<Tally, 1> = PerCpuArray::new();

#[uprobe]
fn on_probe(context: ProbeContext) -> u32 {
    count(&context);
    0
}

#[inline(always)]
fn count(context: &ProbeContext) -> Option<()> {
    if !load(&control()?.clock).is_running() {
        return None;
    }
    let cookie = Cookie(unsafe { bpf_get_attach_cookie(context.regs.cast()) });
    let pid = Task::current().pid();
    let slot = match cookie.pid() {
        0 if filter::is_followed(pid) => cookie.slot(),
        0 => STRANGERS,
        // A child of vfork hits its parent's probes as well as its own.
        own => (own == pid).then_some(cookie.slot())?,
    };
    let is_taken = cookie.is_taken(unsafe { SavedRegisters::at(context.regs as u64) }.flags());
    let [all, taken] = entry(HITS.get_ptr_mut(slot))?;
    // This program can be preempted by itself, so even a count of this CPU's needs an atomic addition.
    add(all, 1);
    if is_taken {
        add(taken, 1);
    }
    Some(())
}

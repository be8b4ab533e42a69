//! Loads and attaches the eBPF programs, and wraps their maps. No other module uses aya.

mod btf;
mod control;
mod features;
mod gaps;
mod kernel_names;
mod ledgers;
mod overflow;
pub mod probes;
mod program_log;
mod programs;
mod raw;
mod record;
mod rings;
mod tables;
mod walkers;

use std::os::fd::AsFd;

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::Map;
pub use control::Control;
pub use features::check_kernel_features;
pub use gaps::GapRings;
pub use kernel_names::KernelNames;
pub use ledgers::Ledgers;
pub use overflow::Overflow;
pub use programs::{Hooks, Programs, Skipped};
pub use record::{Record, RecordError, RecordParser};
pub use rings::{Ring, RingDirectory};
use spent_sys::shared::Shared;
pub use tables::{KernelPages, KernelTables};
pub use walkers::Walkers;

/// Lets aya take the shared structs, which cannot implement its trait themselves.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

// SAFETY: bytemuck's `Pod` promises all that aya's does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

// Workers own these.
const _: () = {
    const fn is_send<T: Send>() {}
    is_send::<KernelNames>();
    is_send::<&Ledgers>();
};

fn take_map<M: TryFrom<Map, Error = aya::maps::MapError>>(object: &mut Ebpf, name: &str) -> Result<M> {
    Ok(object.take_map(name).with_context(|| format!("the eBPF object has no map {name}"))?.try_into()?)
}

/// Maps an array into memory, since a system call on a map makes the kernel skip samples meanwhile.
/// The array stays in the object, for the programs that are loaded later.
fn share_array(object: &Ebpf, name: &str, bytes: usize) -> Result<Shared> {
    match object.map(name) {
        Some(Map::Array(array)) => Ok(Shared::map(array.fd().as_fd(), 0, bytes)?),
        _ => bail!("the eBPF object has no array {name}"),
    }
}

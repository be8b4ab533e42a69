//! Loads and attaches the eBPF programs, and wraps their maps. No other module uses aya.

mod btf;
mod control;
pub mod probes;
mod programs;
mod record;
mod rings;
mod tables;

pub use control::Control;
pub use programs::{Hooks, Programs};
pub use record::Record;
pub use rings::Ring;
pub use tables::KernelTables;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::Map;

/// Lets aya take the shared structs, which cannot implement its trait themselves.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

// SAFETY: bytemuck's `Pod` promises all that aya's does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

fn take_map<M: TryFrom<Map, Error = aya::maps::MapError>>(object: &mut Ebpf, name: &str) -> Result<M> {
    Ok(object.take_map(name).with_context(|| format!("the eBPF object has no map {name}"))?.try_into()?)
}

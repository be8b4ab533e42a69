//! The program that counts, and its uprobes. Each lives as long as a descriptor of ours,
//! so none can outlast this process.

mod syscalls;

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{IterableMap, Map, MapData, PerCpuArray};
use aya_obj::generated::bpf_insn;
use spent_ebpf::probes::{Cookie, Tally};
use spent_recording::{FileOffset, Pid};

use super::Programs;

/// Some attached probes. Dropping it removes them, which waits for the kernel.
pub struct Link {
    pub probes: usize,
    _descriptors: Vec<OwnedFd>,
}

pub struct ProbeProgram {
    program: OwnedFd,
    hits: PerCpuArray<MapData, Tally>,
    has_multi: bool,
}

/// aya cannot load a program for `uprobe_multi`, so this links it again, against the loaded maps.
fn link_program(loaded: &Ebpf, hits: &MapData) -> Result<Vec<bpf_insn>> {
    let mut object = aya_obj::Object::parse(&spent_ebpf::PROFILE_OBJECT.0)?;
    let maps = std::mem::take(&mut object.maps);
    let descriptor = |name: &str| match loaded.map(name) {
        _ if name == "HITS" => hits.fd().as_fd().as_raw_fd(),
        Some(Map::Array(array)) => array.fd().as_fd().as_raw_fd(),
        _ => -1,
    };
    let text: HashSet<usize> = object.functions.keys().map(|&(section, _)| section).collect();
    object.relocate_maps(maps.iter().map(|(name, map)| (name.as_str(), descriptor(name), map)), &text)?;
    object.relocate_calls(&text)?;
    let program = object.programs.get("on_probe").context("the eBPF object has no program on_probe")?;
    Ok(object.functions[&program.function_key()].instructions.clone())
}

impl ProbeProgram {
    /// It counts while the clock of `programs` runs.
    pub fn load(programs: &mut Programs, slots: u32) -> Result<Self> {
        let hits = PerCpuArray::create(slots, 0).context("cannot make the probes' counters")?;
        let instructions = link_program(&programs.object(), hits.map())?;
        let multi = syscalls::load(&instructions, true).ok().filter(|program| syscalls::has_multi(program.as_fd()));
        let has_multi = multi.is_some();
        log::debug!("uprobe_multi is {}", if has_multi { "used" } else { "missing" });
        let program = multi.map_or_else(|| syscalls::load(&instructions, false), Ok);
        let program = program.context("the kernel refused the eBPF program on_probe; run `spent doctor`")?;
        Ok(Self { program, hits, has_multi })
    }

    /// Whether one link can hold many probes.
    pub fn has_multi(&self) -> bool {
        self.has_multi
    }

    /// Attaches a probe at each offset, with its cookie. Unless it [has `uprobe_multi`](Self::has_multi), give it one.
    pub fn link(&self, file: &File, probes: &[(FileOffset, Cookie)], pid: Option<Pid>) -> io::Result<Link> {
        let program = self.program.as_fd();
        let descriptors = match *probes {
            _ if self.has_multi => vec![syscalls::link_many(program, file, probes, pid)?],
            [(offset, cookie)] => syscalls::link_one(program, file, offset, cookie, pid)?.into(),
            _ => return Err(io::ErrorKind::InvalidInput.into()),
        };
        Ok(Link { probes: probes.len(), _descriptors: descriptors })
    }

    /// Summed over the CPUs.
    pub fn tally(&self, slot: u32) -> Result<Tally> {
        let by_cpu = self.hits.get(&slot, 0).context("cannot read the probes' counters")?;
        Ok(by_cpu.iter().fold([0, 0], |sum, cpu| [sum[0] + cpu[0], sum[1] + cpu[1]]))
    }
}

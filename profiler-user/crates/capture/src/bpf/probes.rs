//! Uprobes that count. Each lives as long as a descriptor of ours, so none can outlast this process.

mod cost;
mod syscalls;

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use aya::Ebpf;
use aya::maps::{IterableMap, Map, MapData, PerCpuArray};
use aya_obj::generated::bpf_insn;
use spent_ebpf::probes::{Cookie, STRANGERS, Tally};

use super::Programs;

/// The most probes of one run.
const MAX_PROBES: usize = 20_000;
/// Without `uprobe_multi`, the kernel takes tens of milliseconds to remove each.
const MAX_SINGLE_PROBES: usize = 1000;
/// The most probes of one link, so that there is progress to show.
const BATCH: usize = 2048;
/// What the kernel says of an instruction that it cannot probe. The last is its own `ENOTSUPP`.
const REFUSALS: [i32; 3] = [libc::ENOEXEC, libc::EOPNOTSUPP, 524];

#[derive(Clone, Copy)]
pub struct Probe {
    /// In the file.
    pub offset: u64,
    /// Where it counts, from 1 up to [`Probes::limit`].
    pub slot: u32,
    pub condition: Option<u8>,
}

/// Some attached probes. Dropping it removes them, which waits for the kernel.
pub struct Link {
    pub probes: usize,
    _descriptors: Vec<OwnedFd>,
}

#[derive(Default)]
pub struct Attached {
    pub links: Vec<Link>,
    /// The slots of the probes that the kernel would not take.
    pub refused: Vec<u32>,
}

pub struct Probes {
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

impl Probes {
    /// They count while the clock of `programs` runs.
    pub fn load(programs: &mut Programs) -> Result<Self> {
        let hits = PerCpuArray::create(MAX_PROBES as u32 + 1, 0).context("cannot make the probes' counters")?;
        let instructions = link_program(programs.object(), hits.map())?;
        let multi = syscalls::load(&instructions, true).ok().filter(|program| syscalls::has_multi(program.as_fd()));
        let has_multi = multi.is_some();
        log::debug!("uprobe_multi is {}", if has_multi { "used" } else { "missing" });
        let program = multi.map_or_else(|| syscalls::load(&instructions, false), Ok);
        let program = program.context("the kernel refused the eBPF program on_probe; run `spent doctor`")?;
        Ok(Self { program, hits, has_multi })
    }

    pub fn limit(&self) -> usize {
        if self.has_multi { MAX_PROBES } else { MAX_SINGLE_PROBES }
    }

    /// With no `pid`, the probes trap every process that maps the file, and count the followed ones.
    /// `progress` gets the number that are done.
    pub fn attach(
        &self,
        file: &File,
        probes: &[Probe],
        pid: Option<u32>,
        progress: &mut dyn FnMut(usize),
    ) -> Result<Attached> {
        let (mut attached, mut done) = (Attached::default(), 0);
        let mut batches: Vec<&[Probe]> = probes.chunks(if self.has_multi { BATCH } else { 1 }).collect();
        while let Some(batch) = batches.pop() {
            match self.link(file, batch, pid) {
                Ok(link) => attached.links.push(link),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                Err(error) if !error.raw_os_error().is_some_and(|code| REFUSALS.contains(&code)) => {
                    return Err(explain(error));
                }
                Err(_) if batch.len() == 1 => attached.refused.push(batch[0].slot),
                Err(_) => {
                    batches.extend(batch.chunks(batch.len().div_ceil(2)));
                    continue;
                }
            }
            done += batch.len();
            progress(done);
        }
        Ok(attached)
    }

    fn link(&self, file: &File, batch: &[Probe], pid: Option<u32>) -> io::Result<Link> {
        let (offsets, cookies): (Vec<u64>, Vec<u64>) =
            batch.iter().map(|probe| (probe.offset, Cookie::new(probe.slot, probe.condition, pid).0)).unzip();
        let descriptors = match self.has_multi {
            true => vec![syscalls::link_many(self.program.as_fd(), file, &offsets, &cookies, pid)?],
            false => syscalls::link_one(self.program.as_fd(), file, offsets[0], cookies[0], pid)?.into(),
        };
        Ok(Link { probes: batch.len(), _descriptors: descriptors })
    }

    /// Summed over the CPUs.
    pub fn tally(&self, slot: u32) -> Result<Tally> {
        let by_cpu = self.hits.get(&slot, 0).context("cannot read the probes' counters")?;
        Ok(by_cpu.iter().fold([0, 0], |sum, cpu| [sum[0] + cpu[0], sum[1] + cpu[1]]))
    }

    /// The hits of processes that are not followed.
    pub fn strangers(&self) -> Result<u64> {
        Ok(self.tally(STRANGERS)?[0])
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    let remedy = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => "uprobes need CAP_SYS_ADMIN, so use sudo",
        Some(libc::EMFILE) => "raise the limit on open files, or choose fewer functions",
        Some(libc::ENOENT) => "boot a kernel built with CONFIG_UPROBE_EVENTS=y",
        _ => "its file system may not support them, so try a copy on a local disk",
    };
    anyhow!("{error}; {remedy}")
}

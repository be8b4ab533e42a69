//! Attaches probes in batches, and reads their counters.

use std::fs::File;
use std::io;

use anyhow::{Result, anyhow};
use spent_ebpf::probes::{Cookie, STRANGERS};
use spent_recording::{FileOffset, Pid};

use super::blocks::Hits;
use crate::bpf::Programs;
use crate::bpf::probes::{Link, ProbeProgram};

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
    pub offset: FileOffset,
    /// The index of its counter, from 1 up to [`Probes::limit`].
    pub slot: u32,
    /// As [`crate::arch::ProbeSite::condition`].
    pub condition: Option<u8>,
}

#[derive(Default)]
pub struct Attached {
    pub links: Vec<Link>,
    /// The slots of the probes that the kernel would not take.
    pub refused: Vec<u32>,
}

pub struct Probes {
    program: ProbeProgram,
}

impl Probes {
    /// They count while the clock of `programs` runs.
    pub fn load(programs: &mut Programs) -> Result<Self> {
        Ok(Self { program: ProbeProgram::load(programs, MAX_PROBES as u32 + 1)? })
    }

    pub fn limit(&self) -> usize {
        if self.program.has_multi() { MAX_PROBES } else { MAX_SINGLE_PROBES }
    }

    /// With no `pid`, the probes trap every process that maps the file, and count the followed ones.
    /// `progress` gets the number that are done.
    pub fn attach(
        &self,
        file: &File,
        probes: &[Probe],
        pid: Option<Pid>,
        progress: &mut dyn FnMut(usize),
    ) -> Result<Attached> {
        let (mut attached, mut done) = (Attached::default(), 0);
        let mut batches: Vec<&[Probe]> = probes.chunks(if self.program.has_multi() { BATCH } else { 1 }).collect();
        while let Some(batch) = batches.pop() {
            match self.link(file, batch, pid) {
                Ok(link) => attached.links.push(link),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                Err(error) if !error.raw_os_error().is_some_and(|code| REFUSALS.contains(&code)) => {
                    return Err(explain(error));
                }
                Err(_) if batch.len() == 1 => attached.refused.push(batch[0].slot),
                // One refusal fails the whole batch. Halve it, to find the probes at fault.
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

    fn link(&self, file: &File, batch: &[Probe], pid: Option<Pid>) -> io::Result<Link> {
        let cookie = |probe: &Probe| Cookie::new(probe.slot, probe.condition, pid.map(|pid| pid.0));
        let probes: Vec<_> = batch.iter().map(|probe| (probe.offset, cookie(probe))).collect();
        self.program.link(file, &probes, pid)
    }

    pub fn hits(&self, slot: u32) -> Result<Hits> {
        let [all, taken] = self.program.tally(slot)?;
        Ok(Hits { all, taken })
    }

    /// The hits of processes that are not followed.
    pub fn hits_outside_target(&self) -> Result<u64> {
        Ok(self.hits(STRANGERS)?.all)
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

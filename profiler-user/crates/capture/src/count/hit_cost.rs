//! What a hit costs on this machine, which ranges from a fraction of a microsecond to tens of them.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use spent_ebpf::probes::STRANGERS;
use spent_recording::{Address, Pid};
use spent_sys::{arch, procfs};

use super::probes::{Probe, Probes};
use crate::bpf::probes::Link;

const ROUNDS: usize = 9;
const HITS_PER_ROUND: u32 = 20;

/// The hits on instructions that the kernel emulates, and on those that it single-steps.
#[derive(Clone, Copy, Default)]
pub struct HitTotals {
    pub emulated: u64,
    pub stepped: u64,
}

impl HitTotals {
    pub fn all(self) -> u64 {
        self.emulated + self.stepped
    }
}

/// The time that one hit of each kind takes.
pub struct HitCost {
    emulated: Duration,
    stepped: Duration,
}

fn median_time(function: extern "C" fn()) -> Duration {
    let mut rounds = [(); ROUNDS].map(|()| {
        let start = Instant::now();
        (0..HITS_PER_ROUND).for_each(|_| function());
        start.elapsed() / HITS_PER_ROUND
    });
    rounds.sort();
    rounds[ROUNDS / 2]
}

impl HitCost {
    /// Times two probes in this process. Call it while nothing is being counted. Their links are added to `links`.
    pub fn measure(probes: &Probes, links: &mut Vec<Link>) -> Result<Self> {
        let pid = Pid(std::process::id());
        let functions = [arch::starts_with_emulated_instruction, arch::starts_with_stepped_instruction];
        let mappings = procfs::executable_mappings(pid.main_thread());
        let probe_on = |function: &extern "C" fn()| {
            let address = Address(*function as usize as u64);
            let range = mappings.iter().find(|range| range.addresses.contains(&address))?;
            let offset = range.offset + (address - range.addresses.start);
            Some(Probe { offset, slot: STRANGERS, condition: None })
        };
        let timed: Vec<_> =
            functions.iter().map(probe_on).collect::<Option<_>>().context("cannot find its own code")?;
        links.extend(probes.attach(&File::open("/proc/self/exe")?, &timed, Some(pid), &mut |_| {})?.links);
        let [emulated, stepped] = functions.map(median_time);
        Ok(Self { emulated, stepped })
    }

    pub fn time_of(&self, hits: HitTotals) -> Duration {
        self.emulated.mul_f64(hits.emulated as f64) + self.stepped.mul_f64(hits.stepped as f64)
    }
}

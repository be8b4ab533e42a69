//! What a hit costs on this machine, which ranges from a fraction of a microsecond to tens of them.

use std::arch::naked_asm;
use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use spent_ebpf::probes::STRANGERS;
use spent_sys::procfs;

use super::{Link, Probe, Probes};

const ROUNDS: usize = 9;
const HITS_PER_ROUND: u32 = 20;

#[derive(Clone, Copy)]
pub struct HitCost {
    pub emulated: Duration,
    pub stepped: Duration,
}

// SAFETY: it only returns.
#[unsafe(naked)]
extern "C" fn starts_with_branch() {
    naked_asm!("jmp 2f", "2:", "ret")
}

// SAFETY: it changes only a register that is the caller's to save.
#[unsafe(naked)]
extern "C" fn starts_with_move() {
    naked_asm!("mov eax, edi", "ret")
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

impl Probes {
    /// Times two probes in this process; call it while the clock stands. Their links go to `links`.
    pub fn measure_cost(&self, links: &mut Vec<Link>) -> Result<HitCost> {
        let (pid, specimens) = (std::process::id(), [starts_with_branch, starts_with_move]);
        let mappings = procfs::executable_mappings(pid);
        let probe = |function: &extern "C" fn()| {
            let address = *function as usize as u64;
            let range = mappings.iter().find(|range| range.addresses.contains(&address))?;
            Some(Probe { offset: address - range.addresses.start + range.offset, slot: STRANGERS, condition: None })
        };
        let probes: Vec<_> = specimens.iter().map(probe).collect::<Option<_>>().context("cannot find its own code")?;
        links.extend(self.attach(&File::open("/proc/self/exe")?, &probes, Some(pid), &mut |_| {})?.links);
        let [emulated, stepped] = specimens.map(median_time);
        Ok(HitCost { emulated, stepped })
    }
}

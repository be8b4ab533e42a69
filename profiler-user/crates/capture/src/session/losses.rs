//! Gathers what the kernel has lost, and tells what is new since the last look.

use spent_ebpf::config::Counters;
use spent_recording::{Loss, LossKind};

use crate::bpf::{GapRings, Programs, Skipped};
use crate::core::ledger::advance;

const KINDS: usize = 10;

#[derive(Default)]
pub struct Losses {
    reported: [u64; KINDS],
}

impl Losses {
    pub fn take(&mut self, programs: &Programs, skipped: Skipped) -> Vec<Loss> {
        let cpus = programs.control.counters();
        let sum = |count: fn(&Counters) -> u64| cpus.iter().map(count).sum::<u64>();
        let totals = [
            (LossKind::Samples, sum(|cpu| cpu.lost_samples)),
            (LossKind::Waits, sum(|cpu| cpu.lost_waits + cpu.lost_wakers)),
            (LossKind::Threads, sum(|cpu| cpu.lost_threads)),
            (LossKind::Syscalls, sum(|cpu| cpu.lost_syscalls)),
            (LossKind::SkippedSyscalls, skipped.syscall_entries + skipped.syscall_exits),
            (LossKind::Execs, sum(|cpu| cpu.lost_execs) + skipped.execs),
            (LossKind::Switches, sum(|cpu| cpu.repairs)),
            (LossKind::Tables, programs.tables.failures()),
            (LossKind::Timeline, programs.gaps.as_ref().map_or(0, GapRings::lost)),
            (LossKind::Unknown, programs.not_understood()),
        ];
        let new = advance(&mut self.reported, totals.map(|(_, total)| total));
        totals.into_iter().zip(new).map(|((kind, _), count)| Loss { kind: kind.into(), count }).collect()
    }

    pub fn samples(&self) -> u64 {
        self.reported[0]
    }
}

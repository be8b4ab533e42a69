//! Gathers what the kernel has lost, and tells what is new since the last look.

use spent_ebpf::config::Counters;
use spent_recording::LossKind;

use super::ledger::advance;
use crate::bpf::Skipped;

const KINDS: usize = 8;

#[derive(Default)]
pub struct Losses {
    reported: [u64; KINDS],
}

impl Losses {
    pub fn take(
        &mut self,
        cpus: &[Counters],
        skipped: Skipped,
        not_understood: u64,
    ) -> impl Iterator<Item = (LossKind, u64)> + use<> {
        let sum = |count: fn(&Counters) -> u64| cpus.iter().map(count).sum::<u64>();
        let totals = [
            (LossKind::Samples, sum(|cpu| cpu.lost_samples)),
            (LossKind::Waits, sum(|cpu| cpu.lost_waits + cpu.lost_wakers)),
            (LossKind::Threads, sum(|cpu| cpu.lost_threads)),
            (LossKind::Syscalls, sum(|cpu| cpu.lost_syscalls)),
            (LossKind::SkippedSyscalls, skipped.syscall_entries + skipped.syscall_exits),
            (LossKind::Execs, sum(|cpu| cpu.lost_execs) + skipped.execs),
            (LossKind::Switches, sum(|cpu| cpu.repairs)),
            (LossKind::Unknown, not_understood),
        ];
        let new = advance(&mut self.reported, totals.map(|(_, total)| total));
        totals.map(|(kind, _)| kind).into_iter().zip(new)
    }

    pub fn samples(&self) -> u64 {
        self.reported[0]
    }
}

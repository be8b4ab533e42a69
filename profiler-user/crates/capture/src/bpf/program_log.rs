//! What `-v` shows of the programs: their messages, and the failures that cost a record only some detail.

use anyhow::Result;
use aya::Ebpf;
use aya_log::EbpfLogger;
use spent_ebpf::config::Counters;

pub struct ProgramLog {
    messages: EbpfLogger<&'static dyn log::Log>,
    lost_kernel_stacks: u64,
    unreadable_arguments: u64,
}

impl ProgramLog {
    pub fn new(object: &mut Ebpf) -> Result<Self> {
        Ok(Self { messages: EbpfLogger::init(object)?, lost_kernel_stacks: 0, unreadable_arguments: 0 })
    }

    pub fn flush(&mut self, cpus: &[Counters]) {
        self.messages.flush();
        let stacks = cpus.iter().map(|cpu| cpu.lost_kernel_stacks).sum();
        log_growth(&mut self.lost_kernel_stacks, stacks, "kernel stacks that the kernel could not walk");
        let arguments = cpus.iter().map(|cpu| cpu.unreadable_arguments).sum();
        log_growth(&mut self.unreadable_arguments, arguments, "arguments in memory that could not be read");
    }
}

fn log_growth(logged: &mut u64, total: u64, what: &str) {
    if std::mem::replace(logged, total) != total {
        log::debug!("{what}: {total} so far");
    }
}

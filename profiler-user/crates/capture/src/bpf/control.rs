//! The memory through which user space steers the running programs, and reads their counters.

use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use aya::Ebpf;
use spent_ebpf::config::{self, Clock, Config, Counters};
use spent_recording::{ActiveTime, Pid, Tid};
use spent_sys::shared::Shared;

use super::share_array;

pub struct Control {
    control: Arc<Shared>,
    counters: Shared,
    pids: Shared,
    tids: Shared,
    cpus: u32,
}

pub(super) fn bitmap_words(in_use: u32) -> u32 {
    if in_use == 0 { 1 } else { config::ID_BITMAP_WORDS }
}

fn bit(id: u32) -> (usize, u64) {
    (id as usize / 64 * 8, 1 << (id % 64))
}

impl Control {
    pub(super) fn new(object: &Ebpf, config: &Config) -> Result<Self> {
        let map = |name, bytes| share_array(object, name, bytes);
        Ok(Self {
            control: Arc::new(map("CONTROL", size_of::<config::Control>())?),
            counters: map("COUNTERS", config.cpus as usize * size_of::<Counters>())?,
            pids: map("PIDS", bitmap_words(config.by_pid) as usize * 8)?,
            tids: map("TIDS", bitmap_words(config.by_tid) as usize * 8)?,
            cpus: config.cpus,
        })
    }

    pub fn set_clock(&self, clock: Clock) {
        self.control.u64_at(offset_of!(config::Control, clock)).store(clock.0, SeqCst);
    }

    pub fn set_stacks_known_before(&self, reading: ActiveTime) {
        self.control.u64_at(offset_of!(config::Control, stacks_known_before)).store(reading.0, SeqCst);
    }

    /// Lets the next urgent record wake the reader.
    pub fn ask_for_wake_up(&self) {
        self.control.u32_at(offset_of!(config::Control, wake_wanted)).store(1, SeqCst);
    }

    /// Whether a record has used up that request.
    pub fn was_woken(&self) -> bool {
        self.control.u32_at(offset_of!(config::Control, wake_wanted)).load(SeqCst) == 0
    }

    /// Returns what a forked child calls, with its PID, to be followed from its exec on.
    pub fn follow_from_exec(&self) -> impl Fn(u32) + Send + Sync + use<> {
        let control = self.control.clone();
        move |pid| control.u32_at(offset_of!(config::Control, launched_pid)).store(pid, SeqCst)
    }

    /// The process that is to be followed from its exec on, if the programs have not seen that exec.
    pub fn awaited_exec(&self) -> Option<Pid> {
        Some(self.control.u32_at(offset_of!(config::Control, launched_pid)).load(SeqCst))
            .filter(|&pid| pid != 0)
            .map(Pid)
    }

    /// Returns what tells whether an overflow map has been written to since it last told.
    pub(super) fn overflow_flag(&self) -> impl Fn() -> bool + Send + use<> {
        let control = self.control.clone();
        move || control.u64_at(offset_of!(config::Control, has_overflow)).swap(0, SeqCst) != 0
    }

    /// Returns what makes the programs look for each process's interpreter from then on.
    pub(super) fn announce_walkers(&self) -> impl Fn() + Send + Sync + use<> {
        let control = self.control.clone();
        move || control.u64_at(offset_of!(config::Control, has_walkers)).store(1, SeqCst)
    }

    pub fn set_code_epoch(&self, epoch: u64) {
        self.control.u64_at(offset_of!(config::Control, code_epoch)).store(epoch, SeqCst);
    }

    pub fn follow_process(&self, Pid(pid): Pid) {
        self.pids.u64_at(bit(pid).0).fetch_or(bit(pid).1, SeqCst);
    }

    pub fn follows_process(&self, Pid(pid): Pid) -> bool {
        self.pids.u64_at(bit(pid).0).load(SeqCst) & bit(pid).1 != 0
    }

    pub fn follow_thread(&self, Tid(tid): Tid) {
        self.tids.u64_at(bit(tid).0).fetch_or(bit(tid).1, SeqCst);
    }

    pub fn follows_thread(&self, Tid(tid): Tid) -> bool {
        self.tids.u64_at(bit(tid).0).load(SeqCst) & bit(tid).1 != 0
    }

    pub fn exclude_cpu(&self, cpu: u32) {
        self.counters.u64_at(cpu as usize * size_of::<Counters>() + offset_of!(Counters, excluded)).store(1, SeqCst);
    }

    /// Indexed by CPU.
    /// It is kept only for a hardware event.
    pub fn last_sample_was_idle(&self, cpu: u32) -> bool {
        self.counters.u64_at(cpu as usize * size_of::<Counters>() + offset_of!(Counters, last_run)).load(SeqCst) == 0
    }

    pub fn counters(&self) -> Vec<Counters> {
        let mut counters = vec![Counters::default(); self.cpus as usize];
        for (index, word) in bytemuck::cast_slice_mut::<_, u64>(&mut counters).iter_mut().enumerate() {
            *word = self.counters.u64_at(index * 8).load(SeqCst);
        }
        counters
    }
}

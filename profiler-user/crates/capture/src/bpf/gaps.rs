//! The rings of the timeline.

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use anyhow::Result;
use aya::Ebpf;
use spent_ebpf::config::Config;
use spent_ebpf::timeline::{Gap, RingEnds};
use spent_sys::shared::Shared;

use super::share_array;

pub struct GapRings {
    gaps: Shared,
    ends: Shared,
    cpus: usize,
    room: usize,
}

impl GapRings {
    pub(super) fn new(object: &Ebpf, config: &Config) -> Result<Self> {
        let (cpus, room) = (config.cpus as usize, config.timeline_gaps as usize);
        let gaps = share_array(object, "GAPS", cpus * room * size_of::<Gap>())?;
        Ok(Self { gaps, ends: share_array(object, "GAP_ENDS", cpus * size_of::<RingEnds>())?, cpus, room })
    }

    fn count(&self, cpu: usize, field: usize) -> &AtomicU64 {
        self.ends.u64_at(cpu * size_of::<RingEnds>() + field)
    }

    pub fn drain(&self) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for cpu in 0..self.cpus {
            let read = self.count(cpu, offset_of!(RingEnds, read));
            let (mut next, end) = (read.load(Relaxed), self.count(cpu, offset_of!(RingEnds, written)).load(Acquire));
            while next < end {
                let (slot, known) = (next as usize % self.room, gaps.len());
                let count = (self.room - slot).min((end - next) as usize);
                gaps.resize(known + count, Gap::default());
                self.gaps
                    .read((cpu * self.room + slot) * size_of::<Gap>(), bytemuck::cast_slice_mut(&mut gaps[known..]));
                next += count as u64;
            }
            read.store(end, Release);
        }
        gaps
    }

    pub fn lost(&self) -> u64 {
        (0..self.cpus).map(|cpu| self.count(cpu, offset_of!(RingEnds, lost)).load(Relaxed)).sum()
    }
}

//! Merges the records of all rings by time.

use std::collections::VecDeque;

use spent_ebpf::exec::Exec;
use spent_ebpf::records::kind;
use spent_sys::side_band;

use super::cpus::Cpus;
use crate::bpf;

pub enum Item {
    Program(bpf::Record),
    SideBand(side_band::Record),
}

#[derive(Default)]
pub struct Inbox {
    items: VecDeque<(u64, Item)>,
}

impl Inbox {
    pub fn add(&mut self, record: bpf::Record) {
        self.items.push_back((record.header().time, Item::Program(record)));
    }

    /// Drains the rings. Returns the time up to which nothing is missing, which is `until` unless
    /// the programs write faster than this reads.
    pub fn fill(&mut self, cpus: &mut Cpus, until: u64) -> u64 {
        let until = until.min(cpus.rings.drain(|record| self.add(record)).unwrap_or(u64::MAX));
        // These come second, so that every mapping that a sample could have used is here with it.
        for side_band in cpus.side_bands() {
            side_band.drain(|time, record| self.items.push_back((time, Item::SideBand(record))));
        }
        self.items.make_contiguous().sort_by_key(|(time, _)| *time);
        until
    }

    pub fn next_until(&mut self, until: u64) -> Option<(u64, Item)> {
        self.items.pop_front_if(|(time, _)| *time <= until)
    }

    /// Whether a record that is held back for the next round has work that cannot wait for the timer.
    pub fn holds_urgent_work(&self) -> bool {
        self.items.iter().any(|(_, item)| match item {
            Item::Program(record) => {
                record.header().kind == kind::EXEC
                    || record.header().kind == kind::SAMPLE && record.unfinished().is_some()
            }
            Item::SideBand(_) => false,
        })
    }

    /// The record of the exec that a process is in the middle of. It is sent at its end.
    pub fn coming_exec(&self, pid: u32) -> Option<&Exec> {
        const LOOK_AHEAD: usize = 256;
        self.items.iter().take(LOOK_AHEAD).find_map(|(_, item)| match item {
            Item::Program(record) if record.header().kind == kind::EXEC && record.header().task.pid == pid => {
                Some(record.exec())
            }
            _ => None,
        })
    }
}

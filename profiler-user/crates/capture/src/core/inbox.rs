//! Merges the records of all CPUs by time.

use std::collections::VecDeque;
use std::sync::Arc;

use spent_ebpf::exec::Exec;
use spent_recording::{Address, MonotonicTime, Pid};

use super::SideBandRecord;
use crate::record::{Body, Record};

/// How far past the start of an exec its record is looked for.
const EXEC_LOOK_AHEAD: usize = 256;

pub enum Arrival {
    Program(Record),
    SideBand(SideBandRecord),
}

#[derive(Default)]
pub struct Inbox {
    arrivals: VecDeque<Arrival>,
    released_until: MonotonicTime,
}

impl Arrival {
    fn time(&self) -> MonotonicTime {
        match self {
            Self::Program(record) => record.time,
            Self::SideBand(record) => record.time,
        }
    }

    fn program_record(&self) -> Option<&Record> {
        match self {
            Self::Program(record) => Some(record),
            Self::SideBand(_) => None,
        }
    }
}

impl Inbox {
    pub fn add(&mut self, arrival: Arrival) {
        self.arrivals.push_back(arrival);
    }

    /// No record from before `time` is still to come.
    pub fn release_until(&mut self, time: MonotonicTime) {
        self.arrivals.make_contiguous().sort_by_key(Arrival::time);
        self.released_until = time;
    }

    /// The earliest that is released.
    pub fn peek(&self) -> Option<&Arrival> {
        self.arrivals.front().filter(|arrival| arrival.time() <= self.released_until)
    }

    pub fn pop(&mut self) -> Option<Arrival> {
        self.arrivals.pop_front()
    }

    fn program_records(&self) -> impl Iterator<Item = &Record> {
        self.arrivals.iter().filter_map(Arrival::program_record)
    }

    pub fn kernel_addresses(&self) -> impl Iterator<Item = Address> {
        self.program_records().flat_map(|record| record.kernel_frames.iter().copied())
    }

    pub fn holds_urgent_work(&self) -> bool {
        self.program_records().any(|record| match record.body {
            Body::Exec(_) => true,
            Body::Sample { .. } => {
                record.user_walk.as_ref().is_some_and(|walk| walk.rest.is_some() || walk.has_new_code)
            }
            _ => false,
        })
    }

    /// The record of the exec that a process is in the middle of. The kernel sends it at the exec's end.
    pub fn coming_exec(&self, pid: Pid) -> Option<Arc<Exec>> {
        let mut next_records = self.arrivals.iter().take(EXEC_LOOK_AHEAD).filter_map(Arrival::program_record);
        next_records.find_map(|record| match &record.body {
            Body::Exec(exec) if record.task.pid == pid => Some(exec.clone()),
            _ => None,
        })
    }
}

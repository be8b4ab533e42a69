//! A trace for Perfetto: each thread's states as slices, its wake-ups as flows, and its samples.

mod proto;
mod samples;
mod states;

use std::io::{self, Write};

use prost::Message;
use rustc_hash::FxHashSet;

use self::proto::{Packet, Trace, Track};
use crate::profile::{Profile, ThreadId};
use crate::query::path::Mask;
use crate::query::schedule::Schedule;
use crate::query::{Selection, Split, Threads, Time};

pub const SPLIT: Split = Split { threads: Threads::Each, cpus: true, time: Time::Events, mixed_units: true };

/// Packets of one sequence, whose interned values each later packet can use.
struct Packets<'a> {
    out: &'a mut dyn Write,
    bytes: Vec<u8>,
    /// The tracks that have been described.
    tracks: FxHashSet<u64>,
}

impl Packets<'_> {
    fn write(&mut self, packet: Packet) -> io::Result<()> {
        let sequence_flags = if self.bytes.is_empty() { proto::STATE_CLEARED } else { proto::NEEDS_STATE };
        self.bytes.clear();
        Trace { packets: vec![Packet { sequence: 1, sequence_flags, ..packet }] }.encode(&mut self.bytes)?;
        self.out.write_all(&self.bytes)
    }

    /// Perfetto knows a thread by its ID, so it keeps its first name.
    fn track(&mut self, profile: &Profile, thread: ThreadId) -> io::Result<u64> {
        let (process, thread) = (profile.process_of(thread), &profile[thread]);
        let (pid, tid) = (process.pid.0, thread.tid().0);
        let (of_process, of_thread) = (1 << 63 | u64::from(pid), 1 << 62 | u64::from(pid) << 31 | u64::from(tid));
        if self.tracks.insert(of_process) {
            let process = Some(proto::Process { pid: pid as i32, name: process.command.clone() });
            self.write(Packet { track: Some(Track { uuid: of_process, process, thread: None }), ..Packet::default() })?;
        }
        if self.tracks.insert(of_thread) {
            let thread = Some(proto::Thread { pid: pid as i32, tid: tid.into(), name: thread.comm.clone() });
            self.write(Packet { track: Some(Track { uuid: of_thread, process: None, thread }), ..Packet::default() })?;
        }
        Ok(of_thread)
    }
}

/// `selection` has the samples. A recording with no waits has no schedule.
pub fn write(selection: &Selection, states: Option<(&Schedule, Option<&Mask>)>, out: &mut dyn Write) -> io::Result<()> {
    let mut packets = Packets { out, bytes: Vec::new(), tracks: FxHashSet::default() };
    packets.write(Packet::default())?;
    if let Some((schedule, mask)) = states {
        states::write(schedule, &selection.select, mask, &mut packets)?;
    }
    samples::write(selection, &mut packets)
}

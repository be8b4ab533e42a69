//! The sampling event of one CPU.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};

use perf_event_open_sys::bindings::{self, perf_event_attr};
use perf_event_open_sys::ioctls;

#[derive(Clone, Copy, Debug)]
pub enum Rate {
    Frequency(u64),
    Period(u64),
}

/// Opens an event for every task on one CPU. An event for each task would slow each context switch.
pub fn open(mut attr: perf_event_attr, cpu: u32) -> io::Result<File> {
    attr.set_use_clockid(1);
    attr.clockid = libc::CLOCK_MONOTONIC;
    open_for(attr, -1, cpu as i32)
}

/// -1 stands for every task, or for every CPU.
pub fn open_for(mut attr: perf_event_attr, pid: i32, cpu: i32) -> io::Result<File> {
    attr.size = size_of::<perf_event_attr>() as u32;
    let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attr` is a whole struct of the size that it states.
    let fd = check(unsafe { perf_event_open_sys::perf_event_open(&mut attr, pid, cpu, -1, flags) })?;
    // SAFETY: the call returned a new descriptor.
    Ok(unsafe { File::from_raw_fd(fd) })
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// An event's count, and the time that it has been on.
pub fn read_count(mut event: &File) -> io::Result<[u64; 2]> {
    let mut values = [0u64; 2];
    event.read_exact(bytemuck::bytes_of_mut(&mut values))?;
    Ok(values)
}

pub struct Sampler(File);

impl Sampler {
    /// It starts off. Its records of throttling go to `side_band`'s ring.
    pub fn open(
        mut attr: perf_event_attr,
        rate: Rate,
        cpu: u32,
        program: BorrowedFd,
        side_band: BorrowedFd,
    ) -> io::Result<Self> {
        attr.set_disabled(1);
        // An idle CPU stops its tick, so its samples would add up to a throttle that hides the next task's start.
        attr.set_exclude_idle((attr.type_ == bindings::PERF_TYPE_SOFTWARE).into());
        // An event that took turns at a counter with others would miss part of the time.
        attr.set_pinned((attr.type_ != bindings::PERF_TYPE_SOFTWARE).into());
        attr.set_sample_id_all(1);
        attr.sample_type = super::side_band::SAMPLE_TYPE;
        attr.read_format = bindings::PERF_FORMAT_TOTAL_TIME_ENABLED.into();
        let (Rate::Frequency(value) | Rate::Period(value)) = rate;
        attr.set_freq(matches!(rate, Rate::Frequency(_)).into());
        attr.__bindgen_anon_1.sample_period = value;
        let event = open(attr, cpu)?;
        // SAFETY: both requests take a descriptor, and touch no memory of ours.
        unsafe {
            check(ioctls::SET_OUTPUT(event.as_raw_fd(), side_band.as_raw_fd()))?;
            check(ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32))?;
        }
        Ok(Self(event))
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let request = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: neither request touches memory of ours.
        check(unsafe { request(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// `None` if the event is pinned, and got no counter.
    pub fn count(&self) -> io::Result<Option<u64>> {
        match read_count(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            result => Ok(Some(result?[0])),
        }
    }
}

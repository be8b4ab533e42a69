//! Lets profilers take turns of a few milliseconds, so that a change in the machine's speed hits all of them alike.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};

use super::sys;
use super::watch::{Owned, run_time_ns, sampling_programs};

const BURST_NS: f64 = 25e6;
/// So many bursts last as long as `spent` caches a site, so the turn does not mostly measure how that is filled.
pub const LONG_TURN: u32 = 10;

/// Does as many units of work as a line of input says, and then answers with a line.
pub struct Workload {
    pub process: Owned,
    units: u64,
}

impl Workload {
    /// Returns when its compilers have had time to settle.
    pub fn start(command: &mut Command) -> Result<Self> {
        let process = Owned(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let mut this = Self { process, units: 1 };
        for _ in 0..60 {
            this.units = (this.units as f64 * (BURST_NS / this.burst()?).min(4.0)).ceil() as u64;
        }
        Ok(this)
    }

    /// Returns its wall time in nanoseconds.
    pub fn burst(&mut self) -> Result<f64> {
        let (child, start) = (&mut self.process.0, Instant::now());
        child.stdin.as_mut().expect("it was piped").write_all(format!("{}\n", self.units).as_bytes())?;
        let answer = BufReader::new(child.stdout.as_mut().expect("it was piped")).read_line(&mut String::new())?;
        ensure!(answer > 0, "the workload has ended");
        Ok(start.elapsed().as_nanos() as f64)
    }
}

/// Perf events that are off between their turns, and the programs that they run.
#[derive(Default)]
pub struct Sampler {
    pub events: Vec<OwnedFd>,
    pub programs: Vec<OwnedFd>,
}

pub struct Turn {
    pub wall_ns: f64,
    pub ebpf_ns: f64,
}

impl Sampler {
    /// Takes control of the events of a profiler that the benchmark started.
    pub fn of_profiler(pid: u32) -> Result<Self> {
        let is_event =
            |entry: &fs::DirEntry| fs::read_link(entry.path()).is_ok_and(|to| &to == "anon_inode:[perf_event]");
        let events = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().filter(is_event);
        let events = events.map(|entry| Ok(sys::copy_descriptor(pid, entry.file_name().to_string_lossy().parse()?)?));
        let programs = BTreeSet::from_iter(sampling_programs(pid)).into_iter().map(sys::open_program);
        let this = Self { events: events.collect::<Result<_>>()?, programs: programs.collect::<Result<_, _>>()? };
        ensure!(!this.events.is_empty(), "it has no perf events");
        this.switch(false)?;
        Ok(this)
    }

    pub fn switch(&self, is_on: bool) -> Result<()> {
        Ok(self.events.iter().try_for_each(|event| sys::switch_event(event, is_on))?)
    }

    pub fn take_turn(&self, workload: &mut Workload, bursts: u32) -> Result<Turn> {
        let run_time = || self.programs.iter().map(run_time_ns).sum::<u64>();
        let before = run_time();
        self.switch(true)?;
        let wall_ns = (0..bursts).map(|_| workload.burst()).sum::<Result<f64>>()?;
        self.switch(false)?;
        Ok(Turn { wall_ns, ebpf_ns: (run_time() - before) as f64 })
    }
}

impl Turn {
    pub fn ebpf_ns_per_sample(&self, rate: u32) -> f64 {
        self.ebpf_ns / (self.wall_ns / 1e9 * f64::from(rate))
    }
}

//! What to record, and what that means for the programs and the header.

use std::ffi::OsString;

use anyhow::Result;
use spent_ebpf::config::{Config, MAX_COMMS};
use spent_recording::{Header, Metric, Mode, Pid, Tid, UnixTime};
use spent_symbols as symbols;
use spent_sys::event::Event;
use spent_sys::identity::Identity;
use spent_sys::perf::Rate;
use spent_sys::{machine, procfs};

use super::timers;
use crate::bpf::Programs;
use crate::process::Argv;

const _: () = assert!(spent_recording::MAX_STACK == spent_ebpf::records::MAX_USER_FRAMES);

const SECOND: u64 = 1_000_000_000;

/// The parts intersect, and an empty one matches everything.
#[derive(Clone, Default)]
pub struct Target {
    /// With their descendants, those that they have and those to come.
    pub pids: Vec<Pid>,
    /// Of `pids` or of COMMAND.
    pub no_children: bool,
    pub tids: Vec<Tid>,
    /// At most `MAX_COMMS`, of at most 15 bytes each.
    pub comms: Vec<Vec<u8>>,
    pub uid: Option<u32>,
    /// At most `MAX_CGROUPS` IDs, in cgroup v2.
    pub cgroups: Vec<u64>,
    pub cpus: Vec<u32>,
    /// COMMAND and its descendants.
    pub follows_command: bool,
    pub description: String,
}

impl Target {
    /// Whether it is a few known tasks, so that the other processes need no tracking.
    pub fn is_by_id(&self) -> bool {
        self.is_by_pid() || !self.tids.is_empty()
    }

    pub(super) fn is_by_pid(&self) -> bool {
        self.follows_command || !self.pids.is_empty()
    }

    fn is_every_task(&self) -> bool {
        !self.is_by_id() && self.comms.is_empty() && self.uid.is_none() && self.cgroups.is_empty()
    }

    /// Whether a process is in the target, where its PID alone tells. `is_followed` is what the programs say of it.
    pub(super) fn takes_by_pid(&self, is_followed: bool) -> bool {
        let has_other_filters =
            !self.tids.is_empty() || !self.comms.is_empty() || self.uid.is_some() || !self.cgroups.is_empty();
        !has_other_filters && (!self.is_by_id() || is_followed)
    }

    pub fn has_cpu(&self, cpu: u32) -> bool {
        self.cpus.is_empty() || self.cpus.contains(&cpu)
    }
}

pub struct Launch {
    pub words: Vec<OsString>,
    pub user: Option<Identity>,
    /// The recording goes to standard output, so COMMAND's output must not.
    pub output_to_stderr: bool,
    /// A live view has the terminal, so COMMAND gets /dev/null in its place.
    pub off_terminal: bool,
}

pub struct Settings {
    pub target: Target,
    pub command: Option<Launch>,
    pub duration: Option<std::time::Duration>,
    pub event: Event,
    pub rate: Rate,
    pub off_cpu: bool,
    /// Only with `off_cpu`.
    pub timeline: bool,
    pub syscalls: bool,
    pub no_kernel: bool,
    pub no_runtimes: bool,
    pub mode: Mode,
    pub max_stack: u32,
    pub paused: bool,
    pub argv: Argv,
    pub naming: symbols::DebugSearch,
    /// For the header; 0 unless there will be many windows.
    pub series: u64,
    /// Written to every window.
    pub warnings: Vec<String>,
}

/// A CPU that does nothing but switch takes a tenth of a second to fill the largest ring.
fn timeline_gaps(cpus: u32) -> u32 {
    const FOR_ALL_CPUS: u32 = 1 << 21;
    (FOR_ALL_CPUS / cpus.next_power_of_two()).clamp(1 << 13, 1 << 16)
}

impl Settings {
    /// Samples a second on a busy CPU, or a guess at it.
    pub(super) fn frequency(&self) -> u64 {
        match self.rate {
            Rate::Frequency(frequency) => frequency,
            Rate::Period(period) if self.event.unit == "ns" => (SECOND / period).max(1),
            Rate::Period(_) => 4000,
        }
    }

    /// The time that a sample stands for, if the event is a clock.
    fn clock_period(&self) -> Option<u64> {
        (self.event.unit == "ns").then(|| match self.rate {
            Rate::Frequency(frequency) => SECOND / frequency,
            Rate::Period(period) => period,
        })
    }

    /// The rates of one CPU's events.
    pub(super) fn draw_rates(&self, cpu: u32) -> Vec<Rate> {
        let random = &mut fastrand::Rng::new();
        match (self.clock_period(), self.rate, self.event.top_speed(cpu)) {
            (Some(period), ..) => timers::for_clock(period, random).into(),
            (None, Rate::Frequency(rate), Some(speed)) => vec![timers::for_cycles(rate, speed, random)],
            (None, rate, _) => vec![rate],
        }
    }

    /// A wait is time in the kernel, so `--mode user` keeps none.
    pub(super) fn records_waits(&self) -> bool {
        self.off_cpu && self.mode != Mode::User
    }

    pub(super) fn needs_kernel_names(&self) -> bool {
        self.records_waits() || !self.no_kernel && self.mode != Mode::User
    }

    /// The sizes of a CPU's ring for the hooks' records, and of that for samples from NMIs, which may be 0.
    /// They have room for a second of samples and a burst of copied stacks, and less on a machine with many CPUs.
    fn ring_bytes(&self, cpus: usize) -> (u32, u32) {
        const BYTES_PER_SAMPLE: u64 = 2000;
        const FOR_ALL_CPUS: u64 = 64 << 20;
        let rings = cpus * if self.event.is_hardware() { 2 } else { 1 };
        let most = (FOR_ALL_CPUS / rings.next_power_of_two() as u64).clamp(256 << 10, 8 << 20);
        let size = |wanted: u64| wanted.max(512 << 10).next_power_of_two().min(most) as u32;
        // Every long wait is sent, however low the rate, and many can end at once.
        let for_waits = if self.off_cpu { 2 << 20 } else { 0 };
        let for_samples = self.frequency() * BYTES_PER_SAMPLE;
        match self.event.is_hardware() {
            true if self.off_cpu => (size(for_samples + for_waits), size(for_samples)),
            true => (size(0), size(for_samples)),
            false => (size(for_samples + for_waits), 0),
        }
    }

    pub(super) fn config(&self, online_cpus: usize) -> Result<Config> {
        let target = &self.target;
        let (mut comms, mut comm_masks) = ([[0u8; 16]; MAX_COMMS], [[0u8; 16]; MAX_COMMS]);
        for (at, name) in target.comms.iter().enumerate() {
            comms[at][..name.len()].copy_from_slice(name);
            comm_masks[at][..=name.len()].fill(0xff);
        }
        let pid_namespace = procfs::nested_pid_namespace()?;
        let interrupts = target.is_every_task() && pid_namespace.is_none() && self.mode != Mode::User;
        let ((ring_bytes, nmi_ring_bytes), cpus) = (self.ring_bytes(online_cpus), Programs::possible_cpus()?);
        Ok(Config {
            clock_period: self.clock_period().unwrap_or(0),
            no_children: target.no_children.into(),
            interrupts: interrupts.into(),
            comms: comms.map(bytemuck::cast),
            comm_masks: comm_masks.map(bytemuck::cast),
            cgroups: std::array::from_fn(|at| target.cgroups.get(at).copied().unwrap_or(0)),
            wait_interval: self.wait_interval(),
            by_pid: target.is_by_pid().into(),
            by_tid: (!target.tids.is_empty()).into(),
            by_uid: target.uid.is_some().into(),
            uid: target.uid.unwrap_or(0),
            pid_namespace: pid_namespace.unwrap_or(0),
            sample_user_mode: (self.mode != Mode::Kernel).into(),
            sample_kernel_mode: (self.mode != Mode::User).into(),
            kernel_frames: (!self.no_kernel).into(),
            max_stack: self.max_stack,
            argv: (self.argv != Argv::None).into(),
            ledger: self.off_cpu.into(),
            record_waits: self.records_waits().into(),
            ring_bytes,
            nmi_ring_bytes,
            runtimes: (!self.no_runtimes).into(),
            address_mask: spent_sys::arch::code_address_mask(),
            cpus,
            timeline_gaps: if self.timeline { timeline_gaps(cpus) } else { 0 },
            padding: 0,
        })
    }

    fn wait_interval(&self) -> u64 {
        SECOND / self.frequency()
    }

    /// The time between two looks at goroutines. It follows the sampling rate, as the other costs do.
    pub(crate) fn look_period(&self) -> Option<u64> {
        // A parked goroutine is on no thread and no CPU.
        let takes_whole_processes = self.target.tids.is_empty() && self.target.cpus.is_empty();
        (self.records_waits() && takes_whole_processes).then(|| (20 * self.wait_interval()).clamp(SECOND / 50, SECOND))
    }

    pub(super) fn header(&self, start: UnixTime) -> Header {
        let (frequency, period) = match self.rate {
            Rate::Frequency(frequency) => (frequency, 0),
            Rate::Period(period) => (0, period),
        };
        Header {
            features: Vec::new(),
            tool_version: env!("CARGO_PKG_VERSION").to_owned(),
            arch: std::env::consts::ARCH.to_owned(),
            kernel: machine::kernel_release(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            command: self.command.as_ref().map(|command| self.argv.of_command(&command.words)).unwrap_or_default(),
            target: self.target.description.clone(),
            wall_clock_ns: start.0,
            metric: Some(Metric {
                event: self.event.name.clone(),
                unit: self.event.unit.to_owned(),
                frequency,
                period,
                cycles_per_second: self.event.cycles_per_second.unwrap_or(0),
            }),
            off_cpu: self.off_cpu,
            timeline: self.timeline,
            syscalls: self.syscalls,
            no_kernel: self.no_kernel,
            mode: self.mode.into(),
            max_stack: self.max_stack,
            wait_interval_ns: if self.off_cpu { self.wait_interval() } else { 0 },
            series: self.series,
            all_cpus: self.target.cpus.is_empty(),
        }
    }
}

//! The flags that say how to capture, shared by `record`, `top` and `agent`.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use spent_capture::{Launch, Settings};
use spent_ebpf::records::MAX_USER_FRAMES;
use spent_recording::Mode;
use spent_sys::event::Event;
use spent_sys::identity::Identity;
use spent_sys::machine;
use spent_sys::perf::Rate;

use super::argv::ArgvFlags;
use super::naming::DebugFlags;
use super::select::ModeFlag;
use super::target::TargetFlags;
use super::{parse, print};

/// The kernel runs its clock events no faster.
const SHORTEST_CLOCK_PERIOD: u64 = 10_000;

#[derive(clap::Args)]
pub struct CaptureFlags {
    /// Stop after this long, such as 30 or 1m30s
    #[arg(short, long, value_parser = parse::duration)]
    duration: Option<Duration>,
    /// Samples a second on each CPU [default: 999 for a command, PID or thread, else 99; 19 for agent]
    #[arg(short = 'F', long, visible_alias = "freq", value_name = "HZ", value_parser = parse::frequency)]
    frequency: Option<u64>,
    /// Take one sample every PERIOD events, instead of at a frequency
    #[arg(short = 'c', long, visible_alias = "count", conflicts_with = "frequency", value_parser = value_parser!(u64).range(1..1 << 63))]
    period: Option<u64>,
    /// What to sample; see `spent events` [default: cycles, or cpu-clock where there is no PMU]
    #[arg(short, long)]
    event: Option<String>,
    /// Also record the time spent waiting, as for a lock, the disk, the network or a CPU
    #[arg(long)]
    off_cpu: bool,
    /// As --off-cpu, and also record every switch and wake-up, for `spent why` and `spent slowest`
    #[arg(long)]
    timeline: bool,
    /// Count every system call; slows the system calls of the whole machine a little
    #[arg(long)]
    syscalls: bool,
    /// Drop kernel frames, and charge their time to the user function that entered the kernel
    #[arg(long)]
    no_kernel: bool,
    /// Record native frames alone, and not the functions of Java, JavaScript, Python, Ruby and PHP programs
    #[arg(long)]
    no_runtimes: bool,
    /// Keep only the samples that were taken in this mode
    #[arg(long)]
    mode: Option<ModeFlag>,
    /// Truncate stacks that have more than this many user frames
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..=i64::from(MAX_USER_FRAMES)))]
    max_stack: u32,
    /// Start paused; SIGUSR1 resumes, and SIGUSR2 pauses
    #[arg(long)]
    paused: bool,
    /// Under sudo, run COMMAND as root instead of as you
    #[arg(long)]
    as_root: bool,
    #[command(flatten)]
    argv: ArgvFlags,
    /// Ignored, for compatibility with perf: stacks are always recorded
    #[arg(short = 'g', hide = true)]
    call_graphs: bool,
    #[command(flatten)]
    debug: DebugFlags,
    /// The command to run and record; with another target, it only sets how long to record
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    target: TargetFlags,
}

impl CaptureFlags {
    pub fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    /// Checks the flags against this machine, and says on standard error what it had to change.
    pub fn settings(self, default_frequency: Option<u64>) -> Result<Settings> {
        if self.timeline && matches!(self.mode, Some(ModeFlag::User)) {
            let why = "--timeline records waits, which --mode user drops; use --no-kernel to hide the kernel's frames";
            return Err(super::wrong_call(anyhow::anyhow!(why)));
        }
        let (target, naming) = (self.target.target(self.has_command())?, self.debug.options()?);
        machine::preflight()?;
        let (event, fallback) = match &self.event {
            Some(name) => (Event::named(name)?, None),
            None => Event::default_event()?,
        };
        let frequency = self.frequency.or(default_frequency).unwrap_or(if target.is_by_id() { 999 } else { 99 });
        let (rate, warning) = clamp(self.period.map_or(Rate::Frequency(frequency), Rate::Period), &event);
        for line in fallback.iter().chain(&warning) {
            print::warn(line);
        }
        let user = Identity::invoker().filter(|_| !self.as_root);
        Ok(Settings {
            command: self.has_command().then_some(Launch {
                words: self.command,
                user,
                output_to_stderr: false,
                off_terminal: false,
            }),
            target,
            duration: self.duration,
            event,
            rate,
            off_cpu: self.off_cpu || self.timeline,
            timeline: self.timeline,
            syscalls: self.syscalls,
            no_kernel: self.no_kernel,
            no_runtimes: self.no_runtimes,
            mode: self.mode.map_or(Mode::All, Mode::from),
            max_stack: self.max_stack,
            paused: self.paused,
            argv: self.argv.kept(),
            naming,
            series: 0,
            warnings: warning.into_iter().collect(),
        })
    }
}

/// The rate that the kernel will really keep, and a warning if that is not the one asked for.
fn clamp(rate: Rate, event: &Event) -> (Rate, Option<String>) {
    let fastest_clock = if event.unit == "ns" { 1_000_000_000 / SHORTEST_CLOCK_PERIOD } else { u64::MAX };
    let limit = machine::max_sample_rate().unwrap_or(fastest_clock).clamp(1, fastest_clock);
    let warning =
        format!("sampling at {limit} Hz, the most that the kernel allows (sysctl kernel.perf_event_max_sample_rate)");
    match rate {
        Rate::Frequency(frequency) if frequency > limit => (Rate::Frequency(limit), Some(warning)),
        Rate::Period(period) if event.unit == "ns" && period < 1_000_000_000 / limit => {
            (Rate::Frequency(limit), Some(warning))
        }
        _ => (rate, None),
    }
}

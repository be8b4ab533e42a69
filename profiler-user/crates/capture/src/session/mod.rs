//! A capture from start to end, one step at a time. `run` decides when to take each.
//!
//! This thread drains the rings, so it never reads a process's files or memory, and never writes the recording.

mod closed;
mod cpus;
mod driver;
mod losses;
mod pool;
mod run;
mod start;
mod syscalls;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use spent_recording::{ActiveTime, MonotonicTime, Pid, Totals};
use spent_symbols::full_kernel_name;
use spent_sys::task::{self, monotonic_now};
use spent_sys::{launch, procfs, side_band};
use tokio::sync::Notify;

pub use self::closed::{Output, UnnamedWindow};
use self::cpus::Cpus;
use self::driver::Driver;
use self::losses::Losses;
pub use self::run::{Consumer, Next, Progress, run};
use self::syscalls::Syscalls;
use crate::Settings;
use crate::bpf::{Control, GapRings, Hooks, Programs};
use crate::core::{Checkpoint, Event, SideBandRecord};
use crate::record::Record;

/// How long a program may take between stamping a record and handing it over.
const IN_FLIGHT: Duration = Duration::from_micros(500);
/// How often the workers are looked after while they have jobs.
const TICK: Duration = Duration::from_millis(10);
/// The capture starts after this even if a first scan is stalled. That process's records wait for it.
const LONGEST_FIRST_SCAN: Duration = Duration::from_secs(1);
/// The same for processes that were named. Until its scan is over, an interpreter's waits would lack their frames.
const LONGEST_SCAN_OF_TARGET: Duration = Duration::from_secs(15);

const CANNOT_WRITE: &str = "cannot write the recording (what was written so far still opens)";

/// How far the current checkpoint has come.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    None,
    /// The stacks of the blocked threads are being read.
    Settling,
    /// The records up to it are being finished and written.
    Flushing,
    /// The consumer has yet to say whether the window goes on.
    Written,
}

pub struct Session<'a> {
    settings: &'a Settings,
    // The events go first when this is dropped, as they hold the sampling program.
    cpus: Cpus,
    programs: Programs,
    driver: Driver,
    syscalls: Syscalls,
    losses: Losses,
    phase: Phase,
    /// The time of the last checkpoint.
    flushed_until: MonotonicTime,
    is_new_window: bool,
    exit_status: Option<u8>,
}

impl<'a> Session<'a> {
    /// It starts paused.
    pub fn new(settings: &'a Settings, output: Output) -> Result<Self> {
        launch::raise_file_limit();
        let config = settings.config(procfs::cpu_times()?.len())?;
        let mut programs =
            Programs::load(&config, Hooks { syscalls: settings.syscalls, kernel_function: full_kernel_name })?;
        start::load_expected_walkers(settings, &programs);
        let driver = start::driver(settings, &mut programs, output)?;
        let mut cpus = Cpus::new(config, programs.take_overflow()?)?;
        cpus.open_online(settings, &programs)?;
        task::release_free_memory();
        let mut session = Self {
            settings,
            cpus,
            programs,
            driver,
            syscalls: Syscalls::default(),
            losses: Losses::default(),
            phase: Phase::None,
            flushed_until: MonotonicTime::default(),
            is_new_window: true,
            exit_status: None,
        };
        session.scan_target()?;
        session.open_window(monotonic_now());
        // An output that takes no header is refused before COMMAND runs.
        while !session.driver.has_written_all() {
            session.exchange(TICK)?;
        }
        if settings.off_cpu {
            // Only to put every thread in the ledger, while the clock is still at 0.
            session.programs.control.set_stacks_known_before(ActiveTime::MAX);
            session.programs.visit_threads()?;
            session.programs.control.set_stacks_known_before(ActiveTime(0));
        }
        Ok(session)
    }

    /// The side-band records are on by now, so whatever this misses is in them.
    fn scan_target(&mut self) -> Result<()> {
        let start = Instant::now();
        for pid in start::follow(&self.settings.target, &self.programs.control) {
            self.send(Event::Track(pid, monotonic_now()));
        }
        let longest = if self.settings.target.is_by_id() { LONGEST_SCAN_OF_TARGET } else { LONGEST_FIRST_SCAN };
        while self.driver.core.waits_for_workers() && start.elapsed() < longest {
            self.exchange(TICK)?;
        }
        Ok(())
    }

    fn open_window(&mut self, origin: MonotonicTime) {
        let header = Box::new(self.settings.header(task::unix_now() - (monotonic_now() - origin)));
        self.is_new_window = true;
        self.cpus.start_window();
        self.send(Event::NewWindow { header, origin });
    }

    pub fn control(&self) -> &Control {
        &self.programs.control
    }

    /// Readable when a ring wants to be drained.
    pub fn wake_ups(&self) -> BorrowedFd<'_> {
        self.cpus.wake_ups()
    }

    /// Is told when [`Session::tend`] has work to do.
    pub fn notifier(&self) -> Arc<Notify> {
        self.driver.notifier()
    }

    /// Whether [`Session::tend`] has to be called every [`TICK`] as well.
    pub fn needs_ticks(&self) -> bool {
        self.driver.needs_ticks()
    }

    /// How soon it has to be called for a look at some goroutines.
    pub fn until_next_look(&self) -> Option<Duration> {
        self.driver.core.next_look().map(|next| Duration::from_nanos(next - monotonic_now()))
    }

    pub fn expect_process(&mut self, pid: Pid) {
        self.send(Event::Expect(pid));
    }

    pub fn set_active(&mut self, is_active: bool) -> Result<()> {
        if is_active != self.driver.core.timeline().is_running() {
            self.send(Event::SetActive { is_active, time: monotonic_now() });
            self.cpus.set_active(is_active)?;
        }
        Ok(())
    }

    fn send(&mut self, event: Event) {
        self.driver.send(event, &mut self.programs);
    }

    fn exchange(&mut self, wait: Duration) -> Result<()> {
        self.driver.exchange(wait, &mut self.programs).context(CANNOT_WRITE)
    }

    /// Handles what the rings hold. Returns whether to come back soon.
    pub fn drain(&mut self) -> bool {
        // Then the rings fill up, and the kernel counts what they lose.
        if self.driver.core.is_full() {
            return true;
        }
        let wanted = monotonic_now() - IN_FLIGHT.as_nanos() as u64;
        self.drain_until(wanted) < wanted || self.driver.core.holds_urgent_work()
    }

    /// Returns the time up to which nothing is missing: `wanted`, unless the programs write faster than this reads.
    fn drain_until(&mut self, wanted: MonotonicTime) -> MonotonicTime {
        let Self { cpus, driver, programs, .. } = self;
        let drained_until = cpus.drain_rings(|record| driver.send(Event::Program(Record::decode(&record)), programs));
        if let Some(gaps) = programs.gaps.as_ref().map(GapRings::drain).filter(|gaps| !gaps.is_empty()) {
            driver.send(Event::Gaps(gaps), programs);
        }
        // These come second, so that every mapping that a sample could have used is here with it.
        let mut side_band = Vec::new();
        cpus.drain_side_bands(&programs.control, |time, record| side_band.push((time, record)));
        for (time, record) in side_band {
            let is_followed = matches!(record, side_band::Record::Exited { pid, .. }
                if self.settings.target.is_by_pid() && programs.control.follows_process(pid));
            driver.send(Event::SideBand(SideBandRecord { time, record, is_followed }), programs);
        }
        let until = wanted.min(drained_until);
        self.send(Event::CaughtUp(until));
        self.programs.flush_log();
        until
    }

    /// Gives the core every record up to now, and returns that time.
    fn catch_up(&mut self) -> MonotonicTime {
        let now = monotonic_now();
        std::thread::sleep(IN_FLIGHT);
        while self.drain_until(now) < now {}
        now
    }

    pub fn is_in_checkpoint(&self) -> bool {
        self.phase != Phase::None
    }

    /// Starts to bring the recording on disk up to now. [`Session::tend`] tells when that is done.
    pub fn start_checkpoint(&mut self) -> Result<()> {
        if !self.settings.off_cpu {
            return self.start_flush();
        }
        let reading = self.driver.core.timeline().reading(monotonic_now());
        for record in self.programs.visit_threads()? {
            self.send(Event::Program(Record::decode(&record)));
        }
        self.programs.control.set_stacks_known_before(reading);
        self.catch_up();
        // A thread that wakes while its stack is read sends its own, which the flush then takes.
        self.send(Event::Settle);
        self.phase = Phase::Settling;
        Ok(())
    }

    fn start_flush(&mut self) -> Result<()> {
        // COMMAND's exec is long past, so the kernel skipped the hook.
        if let Some(pid) = self.programs.control.awaited_exec() {
            self.programs.control.follow_process(pid);
        }
        let skipped = self.programs.skipped();
        if self.settings.syscalls {
            let now = monotonic_now();
            // Once an exit has been missed, a call that seems to be going on may be long over.
            let reading = (skipped.syscall_exits == 0).then(|| self.driver.core.timeline().reading(now));
            for record in self.syscalls.take(&mut self.programs, now, reading)? {
                self.send(Event::Program(record));
            }
        }
        let time = self.catch_up();
        let needs_scan = self.cpus.open_online(self.settings, &self.programs)?;
        let mut totals = Totals {
            losses: self.losses.take(&self.programs, skipped),
            cpus: self.cpus.take_totals(self.settings, &self.programs)?,
            warnings: if std::mem::take(&mut self.is_new_window) { self.warnings() } else { Vec::new() },
            exit_status: self.exit_status.map(i32::from),
            ..Totals::default()
        };
        totals.warnings.extend(self.cpus.take_warning());
        self.driver.forget_kernel_modules();
        self.send(Event::Checkpoint(Box::new(Checkpoint { time, totals, needs_scan })));
        (self.flushed_until, self.phase) = (time, Phase::Flushing);
        Ok(())
    }

    /// Those that every window gets.
    fn warnings(&self) -> Vec<String> {
        const HIDDEN: &str = "kernel functions have no names, as the kernel hides its addresses: \
            set sysctl kernel.kptr_restrict=1, and run with CAP_SYSLOG";
        let lacks_names = self.settings.needs_kernel_names() && self.driver.hides_kernel_names();
        self.settings.warnings.iter().cloned().chain(lacks_names.then(|| HIDDEN.to_owned())).collect()
    }

    /// Takes the workers' results, and gives them their new jobs. Returns whether a checkpoint is on disk, in which
    /// case [`Session::go_on`] or [`Session::rotate`] has to follow.
    pub fn tend(&mut self) -> Result<bool> {
        self.exchange(Duration::ZERO)?;
        if self.phase == Phase::Settling && std::mem::take(&mut self.driver.has_settled) {
            self.start_flush()?;
            self.exchange(Duration::ZERO)?;
        }
        if self.driver.has_written_all() && std::mem::take(&mut self.driver.has_flushed) {
            self.phase = Phase::Written;
        }
        Ok(self.phase == Phase::Written)
    }

    pub fn go_on(&mut self) {
        self.phase = Phase::None;
        self.send(Event::Resume);
    }

    /// Ends the window at the checkpoint that was just made, and starts the next there.
    pub fn rotate(&mut self, output: Output) -> UnnamedWindow {
        self.phase = Phase::None;
        let old_output = self.driver.replace_output(output);
        self.open_window(self.flushed_until);
        self.driver.take_closed_window(old_output)
    }

    pub fn progress(&self) -> Progress {
        let timeline = self.driver.core.timeline();
        Progress {
            active: Duration::from_nanos(timeline.reading(monotonic_now()).0),
            is_paused: !timeline.is_running(),
            samples: self.driver.core.samples(),
            lost_samples: self.losses.samples(),
        }
    }

    /// Whether every process or thread that was named by its ID has ended, with its descendants.
    pub fn targets_have_ended(&self) -> bool {
        let (target, control) = (&self.settings.target, &self.programs.control);
        let has_ids = !target.pids.is_empty() || !target.tids.is_empty();
        has_ids
            && !self.driver.core.has_live(|pid, threads| {
                let has_wanted_thread = || threads.is_none_or(|all| all.iter().any(|&tid| control.follows_thread(tid)));
                (target.pids.is_empty() || control.follows_process(pid))
                    && (target.tids.is_empty() || has_wanted_thread())
            })
    }

    fn complete_checkpoint(&mut self) -> Result<()> {
        while !self.tend()? {
            self.exchange(TICK)?;
        }
        Ok(())
    }

    pub fn finish(mut self, exit_status: Option<u8>) -> Result<UnnamedWindow> {
        self.set_active(false)?;
        if self.is_in_checkpoint() {
            self.complete_checkpoint()?;
            self.go_on();
        }
        self.exit_status = exit_status;
        self.start_checkpoint()?;
        self.complete_checkpoint()?;
        // Detaching waits for RCU grace periods, which need not hold up the names.
        let (cpus, programs) = (self.cpus, self.programs);
        std::thread::spawn(move || drop((cpus, programs)));
        Ok(self.driver.finish())
    }
}

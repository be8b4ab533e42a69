//! A capture from start to end, one step at a time. `run` decides when to take each.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use spent_recording::{Interval, LossKind};
use spent_symbols::{KernelSymbols, full_kernel_name};
use spent_sys::task::{self, monotonic_ns};
use spent_sys::{family, launch, procfs};

use super::cpus::Cpus;
use super::inbox::Inbox;
use super::losses::Losses;
use super::recorder::Recorder;
use super::syscalls::Syscalls;
use super::window::{Output, UnnamedWindow, Window};
use super::{Progress, Settings, Target};
use crate::bpf::{Control, Hooks, Programs};
use crate::process::Tracker;

/// How long a program may take between stamping a record and handing it over.
const IN_FLIGHT: Duration = Duration::from_micros(500);

const CANNOT_WRITE: &str = "cannot write the recording (what was written so far still opens)";

pub struct Session<'a> {
    settings: &'a Settings,
    // The events go first when this is dropped, as they hold the sampling program.
    cpus: Cpus,
    programs: Programs,
    inbox: Inbox,
    recorder: Recorder,
    syscalls: Syscalls,
    /// Up to when the totals have been written.
    flushed_until: u64,
    losses: Losses,
    is_new_window: bool,
}

fn open_window(settings: &Settings, output: Output, origin: u64) -> Result<Window> {
    let header = settings.header(task::wall_clock_ns() - (monotonic_ns() - origin));
    Window::new(output, &header, origin).context(CANNOT_WRITE)
}

/// Has the programs follow the target's processes, and the descendants that they already have. Returns them all.
fn follow_processes(target: &Target, control: &Control) -> Vec<u32> {
    let (mut followed, mut new) = (Vec::new(), target.pids.clone());
    // The programs follow what a followed process starts. So this ends once it has caught up with the forks.
    while !new.is_empty() {
        new.iter().for_each(|&pid| control.follow_process(pid));
        followed.append(&mut new);
        if !target.no_children {
            new = family::descendants(&followed);
            followed.extend(new.extract_if(.., |pid| control.follows_process(*pid)));
        }
    }
    followed
}

impl<'a> Session<'a> {
    /// It starts paused.
    pub fn new(settings: &'a Settings, output: Output) -> Result<Self> {
        launch::raise_file_limit();
        let config = settings.config(procfs::cpu_times()?.len())?;
        let mut programs =
            Programs::load(&config, Hooks { syscalls: settings.syscalls, kernel_function: full_kernel_name })?;
        let mut names = programs.kernel_names()?;
        let kernel = KernelSymbols::new(Box::new(move |address| names.spell(address).unwrap_or_default()));
        let mut cpus = Cpus::new(config.ring_bytes, programs.take_overflow()?)?;
        cpus.open_online(settings, &programs)?;
        task::release_free_memory();

        // The side-band records are on by now, so whatever this scan misses is in them.
        let (target, mut tracker) = (&settings.target, Tracker::new()?);
        let followed = follow_processes(target, &programs.control);
        target.tids.iter().for_each(|&tid| programs.control.follow_thread(tid));
        let owners = target.tids.iter().filter_map(|&tid| Some(procfs::status(tid)?.pid));
        let pids = if target.is_by_id() { owners.chain(followed).collect() } else { procfs::pids() };
        for pid in pids {
            tracker.get_or_scan(pid, monotonic_ns());
        }

        let origin = monotonic_ns();
        let mut session = Self {
            settings,
            cpus,
            programs,
            inbox: Inbox::default(),
            recorder: Recorder::new(settings, open_window(settings, output, origin)?, tracker, kernel),
            syscalls: Syscalls::default(),
            flushed_until: origin,
            losses: Losses::default(),
            is_new_window: true,
        };
        if settings.off_cpu {
            // Only to put every thread in the ledger, while the clock is still at 0.
            session.programs.control.set_stacks_known_before(u64::MAX);
            session.programs.visit_threads()?;
            session.programs.control.set_stacks_known_before(0);
        }
        Ok(session)
    }

    pub fn control(&self) -> &Control {
        &self.programs.control
    }

    pub fn wake_ups(&self) -> BorrowedFd<'_> {
        self.cpus.wake_ups()
    }

    pub fn expect_process(&mut self, pid: u32) {
        self.recorder.tracker.expect(pid);
    }

    pub fn set_active(&mut self, active: bool) -> Result<()> {
        if active != self.recorder.timeline.is_running() {
            let (timeline, now) = (&mut self.recorder.timeline, monotonic_ns());
            self.programs.control.set_clock(if active { timeline.resume(now) } else { timeline.pause(now) });
            self.cpus.set_active(active)?;
        }
        Ok(())
    }

    /// Handles what the rings hold. Returns whether to come back soon.
    pub fn drain(&mut self) -> Result<bool> {
        let relief = self.cpus.rings.relieve();
        let wanted = monotonic_ns() - IN_FLIGHT.as_nanos() as u64;
        let is_behind = self.drain_until(wanted)? < wanted;
        let has_more_tables = self.recorder.stacks.prefetch.load_some(&mut self.programs.tables);
        drop(relief);
        Ok(is_behind || has_more_tables || self.cpus.rings.has_set_aside() || self.inbox.holds_urgent_work())
    }

    fn drain_until(&mut self, wanted: u64) -> Result<u64> {
        let until = self.inbox.fill(&mut self.cpus, wanted);
        self.recorder.take(&mut self.inbox, until, &mut self.programs).context(CANNOT_WRITE)?;
        self.programs.flush_log();
        Ok(until)
    }

    /// Handles every record up to now, and returns that time.
    fn catch_up(&mut self) -> Result<u64> {
        let now = monotonic_ns();
        std::thread::sleep(IN_FLIGHT);
        while self.drain_until(now)? < now {}
        Ok(now)
    }

    /// Brings the recording on disk up to now.
    pub fn checkpoint(&mut self) -> Result<()> {
        let _relief = self.cpus.rings.relieve();
        if self.settings.off_cpu {
            let reading = self.recorder.timeline.reading(monotonic_ns());
            self.programs.visit_threads()?.into_iter().for_each(|record| self.inbox.add(record));
            self.programs.control.set_stacks_known_before(reading);
            // A thread that woke while its stack was read sends its own, which the next round takes.
            self.catch_up()?;
        }
        // COMMAND's exec is long past, so the kernel skipped the hook.
        if let Some(pid) = self.programs.control.awaited_exec() {
            self.programs.control.follow_process(pid);
        }
        let now = self.catch_up()?;
        if self.cpus.open_online(self.settings, &self.programs)? || self.recorder.needs_scan {
            self.recorder.scan_again(now, &mut self.programs);
        }
        self.add_totals(now)?;
        self.recorder.flush(now, &mut self.programs).context(CANNOT_WRITE)
    }

    fn add_totals(&mut self, now: u64) -> Result<()> {
        let (recorder, skipped) = (&mut self.recorder, self.programs.skipped());
        if self.settings.syscalls {
            // Once an exit has been missed, a call that seems to be going on may be long over.
            let reading = (skipped.syscall_exits == 0).then(|| recorder.timeline.reading(monotonic_ns()));
            for (task, mut row) in self.syscalls.take(&mut self.programs, reading)? {
                row.thread = recorder.thread(&task, now).0;
                recorder.window.totals.syscalls.push(row);
            }
        }

        for (kind, count) in
            self.losses.take(&self.programs.control.counters(), skipped, self.programs.not_understood())
        {
            recorder.count_loss(kind, count);
        }

        recorder.count_loss(LossKind::Tables, self.programs.tables.take_failures());

        let window = &mut recorder.window;
        let active = recorder.timeline.active_in(std::mem::replace(&mut self.flushed_until, now)..now);
        window.totals.active =
            active.map(|span| Interval { start_ns: window.time(span.start), end_ns: window.time(span.end) }).collect();
        window.totals.cpus = self.cpus.take_totals(self.settings, &self.programs)?;
        if std::mem::take(&mut self.is_new_window) {
            window.totals.warnings.extend_from_slice(&self.settings.warnings);
            if self.settings.needs_kernel_names() && recorder.interner.kernel.is_restricted() {
                let hidden = "kernel functions have no names, as the kernel hides its addresses: \
                    set sysctl kernel.kptr_restrict=1, and run with CAP_SYSLOG";
                window.totals.warnings.push(hidden.to_owned());
            }
        }
        Ok(())
    }

    pub fn progress(&self) -> Progress {
        Progress {
            active: Duration::from_nanos(self.recorder.timeline.reading(monotonic_ns())),
            is_paused: !self.recorder.timeline.is_running(),
            samples: self.recorder.samples,
            lost_samples: self.losses.samples(),
        }
    }

    /// Whether every process or thread that was named by its ID has ended, with its descendants.
    pub fn targets_have_ended(&self) -> bool {
        let (target, control) = (&self.settings.target, &self.programs.control);
        let mut left = self
            .recorder
            .tracker
            .live()
            .filter(|process| target.pids.is_empty() || control.follows_process(process.pid));
        (!target.pids.is_empty() || !target.tids.is_empty())
            && !left
                .any(|process| target.tids.is_empty() || process.threads.iter().any(|&tid| control.follows_thread(tid)))
    }

    /// Ends the window at the checkpoint that was just made, and starts the next there.
    pub fn rotate(&mut self, output: Output) -> Result<UnnamedWindow> {
        self.is_new_window = true;
        Ok(self.recorder.replace_window(open_window(self.settings, output, self.flushed_until)?))
    }

    pub fn finish(mut self, exit_status: Option<u8>) -> Result<UnnamedWindow> {
        self.set_active(false)?;
        self.recorder.window.totals.exit_status = exit_status.map(i32::from);
        self.checkpoint()?;
        // Detaching waits for RCU grace periods, which need not hold up the names.
        let (cpus, programs) = (self.cpus, self.programs);
        std::thread::spawn(move || drop((cpus, programs)));
        Ok(self.recorder.close())
    }
}

//! Takes the merged records one by one, and writes what each means.

use std::io;

use spent_ebpf::ledger::{self, RUNNING};
use spent_ebpf::records::{Task, ending, kind};
use spent_recording::{Cut, Loss, LossKind, Sample, ThreadId};
use spent_symbols::KernelSymbols;

use super::inbox::{Inbox, Item};
use super::interner::{Interner, kernel_addresses};
use super::ledger::Accounts;
use super::stacks::{Stacks, UserStack};
use super::timeline::Timeline;
use super::waits::{Context, Waits};
use super::window::{UnnamedWindow, Window};
use super::{Settings, Target, interrupts};
use crate::bpf::{Programs, Record};
use crate::process::Tracker;

pub struct Recorder {
    pub window: Window,
    pub timeline: Timeline,
    pub tracker: Tracker,
    pub interner: Interner,
    pub stacks: Stacks,
    waits: Waits,
    accounts: Accounts,
    /// Side-band records were lost, so /proc must be read again.
    pub needs_scan: bool,
    pub samples: u64,
    pub target: Target,
}

impl Recorder {
    pub fn new(settings: &Settings, window: Window, tracker: Tracker, kernel: KernelSymbols) -> Self {
        Self {
            window,
            timeline: Timeline::default(),
            tracker,
            interner: Interner::new(kernel, settings.argv, settings.no_kernel),
            stacks: Stacks::new(settings.max_stack).with_debug_search(settings.naming.clone()),
            waits: Waits::new(settings.naming.clone()),
            accounts: Accounts::default(),
            needs_scan: false,
            samples: 0,
            target: settings.target.clone(),
        }
    }

    /// Handles the inbox's records up to a time.
    pub fn take(&mut self, inbox: &mut Inbox, until: u64, programs: &mut Programs) -> io::Result<()> {
        self.interner.start_round();
        while let Some((time, item)) = inbox.next_until(until) {
            match item {
                Item::Program(record) => self.program_record(&record, programs)?,
                Item::SideBand(record) => self.side_band_record(time, record, inbox, &programs.control),
            }
            self.apply_changes(programs);
        }
        self.stacks.update_kernel(&mut programs.tables);
        Ok(())
    }

    pub fn count_loss(&mut self, kind: LossKind, count: u64) {
        let losses = &mut self.window.totals.losses;
        match losses.iter_mut().find(|loss| loss.kind() == kind) {
            Some(loss) => loss.count += count,
            None => losses.extend((count > 0).then_some(Loss { kind: kind.into(), count })),
        }
    }

    fn program_record(&mut self, record: &Record, programs: &mut Programs) -> io::Result<()> {
        let header = record.header();
        let mut user_stack = || {
            let process = self.tracker.get_or_scan(header.task.pid, header.time);
            self.stacks.user_stack(record, process, &mut programs.tables)
        };
        match header.kind {
            kind::SAMPLE if header.task.pid == 0 => {
                let sample = interrupts::sample(record, &mut self.window, &mut self.interner);
                self.samples += 1;
                self.window.writer.sample(sample)?;
            }
            kind::SAMPLE => {
                let user = user_stack();
                self.sample(record, &user)?;
            }
            kind::WAIT => {
                let user = user_stack();
                let (waits, mut context) = self.waits();
                waits.add_ended(record, user, &mut context)?;
            }
            kind::WAKER => self.waits.add_waker(record, &mut self.interner, || {
                let process = self.tracker.get_or_scan(header.task.pid, header.time);
                (self.stacks.user_stack(record, process, &mut programs.tables), process.snapshot())
            }),
            kind::THREAD => {
                let (details, is_wanted) = (record.details(), self.target.has_cpu(header.cpu));
                let mut user = (header.ending != ending::NOT_TAKEN && is_wanted).then(user_stack);
                let has_run = || {
                    programs.ledger_entry(details.ledger_key).is_none_or(|now| now.arrivals != details.ledger.arrivals)
                };
                if let Some(user) = user.as_mut().filter(|_| record.unfinished().is_some() && has_run()) {
                    user.addresses.truncate(1);
                    user.cut = Some(Cut::ThreadMoved);
                }
                self.account(record, &details.ledger, &details.wait);
                if details.ledger.state != RUNNING {
                    let (waits, mut context) = self.waits();
                    waits.add_open(record, user, &mut context);
                }
            }
            kind::THREAD_END => {
                self.account(record, record.last_ledger(), &record.last_ledger().wait_until(header.value));
                self.accounts.close(record.last_ledger());
            }
            _ => self.exec_record(record),
        }
        Ok(())
    }

    fn waits(&mut self) -> (&mut Waits, Context<'_>) {
        let Self { waits, window, interner, tracker, timeline, .. } = self;
        (waits, Context { window, interner, tracker, timeline })
    }

    pub fn thread(&mut self, task: &Task, time: u64) -> ThreadId {
        self.interner.thread(&mut self.window, self.tracker.get_or_scan(task.pid, time), task)
    }

    fn account(&mut self, record: &Record, ledger: &ledger::Ledger, open: &ledger::Wait) {
        let header = record.header();
        let has_ids = header.task.pid != 0 && header.task.tid != 0;
        let task = if has_ids { header.task } else { Task { comm: header.task.comm, ..ledger.task } };
        let thread = self.thread(&task, header.time);
        self.window.totals.threads.extend(self.accounts.update(thread, ledger, open, header.value));
    }

    fn sample(&mut self, record: &Record, user: &UserStack) -> io::Result<()> {
        let header = record.header();
        let process = self.tracker.get_or_scan(header.task.pid, header.time);
        let kernel = kernel_addresses(record.kernel_frames(), true);
        let sample = Sample {
            time: self.window.time(header.time),
            cpu: header.cpu,
            thread: self.interner.thread(&mut self.window, process, &header.task),
            stack: self.interner.stack(&mut self.window, Some((process, user)), &kernel, header.time),
            period: header.value,
            in_kernel: header.in_kernel != 0,
        };
        let totals = &mut self.window.totals;
        *if header.ending == ending::UNFINISHED {
            &mut totals.unwound_in_user
        } else {
            &mut totals.unwound_in_kernel
        } += 1;
        self.samples += 1;
        self.window.writer.sample(sample)
    }

    pub fn scan_again(&mut self, time: u64, programs: &mut Programs) {
        self.needs_scan = false;
        self.tracker.scan_all_again(time);
        self.apply_changes(programs);
    }

    pub fn flush(&mut self, now: u64, programs: &mut Programs) -> io::Result<()> {
        let (waits, mut context) = self.waits();
        waits.write_open(&mut context, now);
        self.tracker.tidy(now);
        self.apply_changes(programs);
        self.stacks.tidy();
        self.interner.kernel.forget_modules();
        self.window.kernel_frames.clear();
        self.window.flush()
    }

    /// Call it just after a flush.
    pub fn replace_window(&mut self, next: Window) -> UnnamedWindow {
        self.interner.close_window(&mut self.window);
        self.waits.close_window();
        std::mem::replace(&mut self.window, next).close()
    }

    pub fn close(mut self) -> UnnamedWindow {
        self.interner.close_window(&mut self.window);
        self.window.close()
    }
}

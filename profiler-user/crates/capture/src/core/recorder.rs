//! Takes the finished records in order, and writes what each means.

use std::collections::BTreeMap;

use spent_ebpf::ledger::RUNNING;
use spent_recording::{Header, Interval, Loss, LossKind, MonotonicTime, Sample, StackId, SyscallTotals, ThreadId};

use super::interner::{Interner, Place};
use super::ledger::Accounts;
use super::reorder::{Entry, RecordEntry};
use super::timeline::Timeline;
use super::waits::Waits;
use super::window::{ClosedWindow, Window};
use super::{Checkpoint, Effect, Options, parked};
use crate::record::{Body, Record};
use crate::request::Request;

/// In nanoseconds. The finer bits of a sample's time are noise, and would be a tenth of a recording.
const SAMPLE_TIME_STEP: u64 = 1024;

pub struct Recorder {
    /// Absent until the first is opened.
    window: Option<Window>,
    /// A checkpoint has been written, and the session has yet to say whether the window goes on.
    is_held: bool,
    interner: Interner,
    waits: Waits,
    accounts: Accounts,
    /// Since the last checkpoint.
    losses: BTreeMap<LossKind, u64>,
    flushed_until: MonotonicTime,
    samples: u64,
}

impl Recorder {
    pub fn new(options: &Options) -> Self {
        Self {
            window: None,
            is_held: true,
            interner: Interner {
                drops_kernel_frames: options.drops_kernel_frames,
                hides_kernel_names: options.hides_kernel_names,
            },
            waits: Waits::default(),
            accounts: Accounts::default(),
            losses: BTreeMap::new(),
            flushed_until: MonotonicTime::default(),
            samples: 0,
        }
    }

    pub fn is_writing(&self) -> bool {
        !self.is_held
    }

    pub fn samples(&self) -> u64 {
        self.samples
    }

    pub fn resume(&mut self) {
        self.is_held = self.window.is_none();
    }

    pub fn count_loss(&mut self, kind: LossKind, count: u64) {
        if count > 0 {
            *self.losses.entry(kind).or_default() += count;
        }
    }

    pub fn new_window(&mut self, header: &Header, origin: MonotonicTime, effects: &mut Vec<Effect>) {
        if let Some(closed) = self.window.take().map(Window::close) {
            self.waits.close_window();
            effects
                .extend(closed.late_lookups.iter().map(|lookup| Effect::Request(Request::LateNames(lookup.clone()))));
            effects.push(Effect::WindowClosed(Box::new(closed)));
        }
        let window = self.window.insert(Window::new(header, origin));
        effects.extend(window.take_bytes().map(Effect::Write));
        (self.flushed_until, self.is_held) = (origin, false);
    }

    pub fn close(self) -> Option<ClosedWindow> {
        self.window.map(Window::close)
    }

    pub fn write(&mut self, entry: Entry, timeline: &Timeline, effects: &mut Vec<Effect>) {
        let window = self.window.as_mut().expect("nothing is written before the first window");
        let mut report = None;
        match entry {
            Entry::Record(entry) => self.write_record(*entry, timeline),
            Entry::Gaps(gaps) => gaps.iter().for_each(|gap| window.add_gap(gap, timeline)),
            Entry::Parked(look) => parked::write(*look, window, &self.interner, timeline),
            Entry::Run { process, supersedes } => {
                supersedes.iter().for_each(|life| window.supersede(life));
                process.iter().for_each(|process| _ = window.process(process));
            }
            Entry::Forgotten(process) => {
                report = window.start_late_lookup(process).map(|lookup| Effect::Request(Request::LateNames(lookup)));
            }
            Entry::Settled => report = Some(Effect::Settled),
            Entry::Checkpoint(checkpoint) => {
                self.flush(*checkpoint, timeline);
                report = Some(Effect::Flushed);
            }
        }
        effects.extend(self.window.as_mut().and_then(Window::take_bytes).map(Effect::Write));
        effects.extend(report);
    }

    fn write_record(&mut self, entry: RecordEntry, timeline: &Timeline) {
        let Some(window) = &mut self.window else { return };
        let RecordEntry { record, kernel, waker_kind, was_unfinished, process, user, lock } = entry;
        let Record { time, cpu, task, body, .. } = record;
        let place = Place { task, time, process, user, kernel };
        let interner = &self.interner;
        let mut add_sample = |window: &mut Window, (thread, stack): (ThreadId, StackId), period, in_kernel| {
            self.samples += 1;
            let time = window.time(time) / SAMPLE_TIME_STEP * SAMPLE_TIME_STEP;
            window.add_sample(Sample { time, cpu, thread, stack, period, in_kernel });
        };
        match body {
            Body::Sample { period, in_kernel } => {
                let ids = (place.labelled_thread(window), interner.stack(window, &place));
                if place.user.as_ref().is_some_and(|user| user.lacks_labels) {
                    *self.losses.entry(LossKind::Labels).or_default() += 1;
                }
                add_sample(window, ids, period, in_kernel);
                window.totals.unwound_in_user += u64::from(was_unfinished);
                window.totals.unwound_in_kernel += u64::from(!was_unfinished);
            }
            Body::Interrupt { period, softirq } => {
                let ids = (place.thread(window), interner.interrupt_stack(window, &place, softirq));
                add_sample(window, ids, period, true);
            }
            Body::Waker { wait_key } => self.waits.add_waker(wait_key, waker_kind, place),
            Body::Wait(details) => self.waits.add_ended(&details, cpu, place, lock, (window, interner, timeline)),
            Body::Thread { details, now } => {
                let thread = place.thread(window);
                window.totals.threads.extend(self.accounts.update(thread, &details.ledger, &details.wait, now));
                if details.ledger.state != RUNNING {
                    self.waits.add_open(&details, cpu, place, lock);
                }
            }
            Body::ThreadEnd { ledger, now } => {
                let thread = place.thread(window);
                window.totals.threads.extend(self.accounts.update(thread, &ledger, &ledger.wait_until(now.0), now));
                self.accounts.close(&ledger);
            }
            Body::Syscalls(row) => {
                let thread = place.thread(window).0;
                window.totals.syscalls.push(SyscallTotals { thread, ..*row });
            }
            Body::Exec(_) => {}
        }
    }

    fn flush(&mut self, Checkpoint { time, mut totals, .. }: Checkpoint, timeline: &Timeline) {
        totals.losses.drain(..).for_each(|loss| self.count_loss(loss.kind(), loss.count));
        let Some(window) = &mut self.window else { return };
        self.waits.write_open(time, (window, &self.interner, timeline));

        let losses = std::mem::take(&mut self.losses).into_iter();
        window.totals.losses = losses.map(|(kind, count)| Loss { kind: kind.into(), count }).collect();
        let active = timeline.active_in(std::mem::replace(&mut self.flushed_until, time)..time);
        window.totals.active =
            active.map(|span| Interval { start_ns: window.time(span.start), end_ns: window.time(span.end) }).collect();
        (window.totals.cpus, window.totals.exit_status) = (totals.cpus, totals.exit_status);
        window.totals.warnings.append(&mut totals.warnings);
        window.flush(time);
        self.is_held = true;
    }
}

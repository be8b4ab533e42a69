//! The capture core: events go in, and effects come out. It reads no file and no clock, and never waits.
//!
//! A record passes through three stages:
//!
//! 1. The `inbox` merges the records of all CPUs by time, and `kernel_frames` names their kernel stacks.
//! 2. The `tracker` has a queue for each process. It keeps the process's mappings, and gets each record its user
//!    stack. When it needs a worker, only that one queue waits.
//! 3. The `reorder` buffer puts the records back in order, and the `recorder` writes them to the current window.

pub mod causes;
mod events;
mod inbox;
mod interner;
mod kernel_frames;
mod labels;
pub mod ledger;
mod parked;
mod recorder;
mod reorder;
mod timeline;
mod tracker;
mod waits;
mod window;

use spent_recording::{Header, LossKind, MonotonicTime, Pid, Tid, WakerKind};
use spent_sys::side_band;

pub use self::events::{Checkpoint, Effect, Event, Options, SideBandRecord};
use self::inbox::{Arrival, Inbox};
use self::kernel_frames::{KernelFrames, KernelStack};
use self::recorder::Recorder;
use self::reorder::{Entry, RecordEntry};
use self::timeline::Timeline;
use self::tracker::{Context, Item, Tracker};
pub use self::window::ClosedWindow;
use crate::record::{Body, Ending, Record};
use crate::request::{Reply, Request};
use crate::runtimes::CodeBook;

pub struct Core {
    options: Options,
    inbox: Inbox,
    kernel_frames: KernelFrames,
    code: CodeBook,
    tracker: Tracker,
    context: Context,
    timeline: Timeline,
    recorder: Recorder,
    /// Side-band records were lost, so /proc must be read again.
    needs_scan: bool,
    is_tidying: bool,
}

impl Core {
    /// It starts paused, and with no window.
    pub fn new(options: Options) -> Self {
        Self {
            inbox: Inbox::default(),
            kernel_frames: KernelFrames::new(options.max_kernel_frames),
            code: CodeBook::default(),
            tracker: Tracker::default(),
            context: Context::new(options.own_root.clone(), options.look_period),
            timeline: Timeline::default(),
            recorder: Recorder::new(&options),
            needs_scan: false,
            is_tidying: false,
            options,
        }
    }

    #[must_use]
    pub fn handle(&mut self, event: Event) -> Vec<Effect> {
        match event {
            Event::Program(mut record) => {
                record.chain_mut().into_iter().for_each(|chain| self.code.learn(chain));
                self.inbox.add(Arrival::Program(record));
            }
            Event::SideBand(record) => self.inbox.add(Arrival::SideBand(record)),
            Event::Gaps(gaps) => self.context.buffer.push(Entry::Gaps(gaps)),
            Event::CaughtUp(time) => {
                self.inbox.release_until(time);
                self.dispatch_released();
            }
            Event::KernelNames(names) => {
                self.kernel_frames.learn(names);
                self.dispatch_released();
            }
            Event::Reply(Reply::Process(pid, answer)) => self.tracker.answer(pid, answer, &mut self.context),
            Event::Reply(Reply::Tidied(deleted)) => (self.context.deleted_files, self.is_tidying) = (deleted, false),
            Event::Tick(now) => {
                self.tracker.tick(now, &mut self.context);
                if let Some(pid) = self.timeline.is_running().then(|| self.context.looks.take_due(now)).flatten() {
                    self.tracker.look(pid, now, &mut self.context);
                }
            }
            Event::Track(pid, time) => self.tracker.push(pid, Item::Track(time), &mut self.context),
            Event::Expect(pid) => self.tracker.push(pid, Item::Expect, &mut self.context),
            Event::SetActive { is_active, time } => {
                let clock = if is_active { self.timeline.resume(time) } else { self.timeline.pause(time) };
                self.context.effects.push(Effect::SetClock(clock));
                // The time since each process's last look would have none.
                for pid in self.context.looks.all().into_iter().filter(|_| !is_active) {
                    self.tracker.look(pid, time, &mut self.context);
                }
            }
            Event::Settle => self.context.buffer.push(Entry::Settled),
            Event::Checkpoint(checkpoint) => self.checkpoint(checkpoint),
            Event::Resume => self.recorder.resume(),
            Event::NewWindow { header, origin } => self.new_window(&header, origin),
        }
        self.commit();
        std::mem::take(&mut self.context.effects)
    }

    /// Ends the last window. Call it after [`Effect::Flushed`].
    pub fn finish(self) -> Option<ClosedWindow> {
        self.recorder.close()
    }

    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    /// How many have been written, to all windows.
    pub fn samples(&self) -> u64 {
        self.recorder.samples()
    }

    /// Whether a record that is held back for the next round has work that cannot wait for the timer.
    pub fn holds_urgent_work(&self) -> bool {
        self.inbox.holds_urgent_work()
    }

    /// Whether it wants [`Event::Tick`]s.
    pub fn waits_for_workers(&self) -> bool {
        self.context.has_open_questions()
    }

    /// When it wants an [`Event::Tick`], to look at some goroutines.
    pub fn next_look(&self) -> Option<MonotonicTime> {
        self.context.looks.next().filter(|_| self.timeline.is_running())
    }

    /// Whether it should get no more records until it has been able to write.
    pub fn is_full(&self) -> bool {
        self.context.buffer.is_full()
    }

    /// Whether a process may be alive for which `is_wanted` holds. Its threads are absent until they are known.
    pub fn has_live(&self, is_wanted: impl Fn(Pid, Option<&rustc_hash::FxHashSet<Tid>>) -> bool) -> bool {
        self.tracker.live().any(|(pid, threads)| is_wanted(pid, threads))
    }

    fn dispatch_released(&mut self) {
        while let Some(next) = self.inbox.peek() {
            let kernel = match next {
                Arrival::Program(record) if record.is_in_guest && record.kernel_frames.is_empty() => {
                    Some(KernelStack::of_guest())
                }
                Arrival::Program(record) => self.kernel_frames.stack(&record.kernel_frames),
                Arrival::SideBand(_) => Some(KernelStack::default()),
            };
            let Some(kernel) = kernel else {
                let unknown = self.kernel_frames.unknown_among(self.inbox.kernel_addresses());
                return self.context.effects.push(Effect::NameKernelAddresses(unknown));
            };
            match self.inbox.pop() {
                Some(Arrival::Program(record)) => self.dispatch_record(record, kernel),
                Some(Arrival::SideBand(record)) => self.dispatch_side_band(record),
                None => return,
            }
            self.commit();
        }
    }

    fn dispatch_record(&mut self, mut record: Record, mut kernel: KernelStack) {
        let pid = record.task.pid;
        let mut waker_kind = WakerKind::Unknown;
        let has_task = match &record.body {
            Body::Exec(exec) if self.tracker.has(pid) => {
                let counts_as_run = exec.user.is_in_target != 0 && self.counts_runs_at(record.time);
                let item = Item::ExecRecord { slot: self.context.buffer.reserve(), exec: exec.clone(), counts_as_run };
                return self.tracker.push(pid, item, &mut self.context);
            }
            Body::Exec(_) => return,
            Body::Interrupt { .. } => false,
            Body::Waker { .. } => {
                waker_kind = kernel.keep_wakers_frames();
                // An interrupt's waking has nothing to do with the task that it happened to find.
                waker_kind == WakerKind::Task && pid != Pid(0)
            }
            Body::Wait(_) | Body::Thread { .. } => {
                kernel.drop_hook_frames();
                true
            }
            Body::Sample { .. } | Body::ThreadEnd { .. } | Body::Syscalls(_) => true,
        };
        let is_on_other_cpu = matches!(record.body, Body::Thread { .. }) && !self.options.target.has_cpu(record.cpu);
        if !has_task || is_on_other_cpu {
            record.user_walk = None;
        }
        record.chain_mut().into_iter().for_each(|chain| self.code.resolve(chain));
        let was_unfinished = record.user_walk.as_ref().is_some_and(|walk| walk.ending == Ending::Unfinished);
        let entry = RecordEntry { record, kernel, waker_kind, was_unfinished, process: None, user: None, lock: None };
        if has_task {
            let item = Item::Record(self.context.buffer.reserve(), Box::new(entry));
            self.tracker.push(pid, item, &mut self.context);
        } else {
            self.context.buffer.push(Entry::Record(Box::new(entry)));
        }
    }

    fn dispatch_side_band(&mut self, SideBandRecord { time, record, is_followed }: SideBandRecord) {
        use side_band::Record::*;
        let (pid, item) = match record {
            Forked { pid, tid, parent_pid } if tid == pid.main_thread() => {
                return self.tracker.fork(parent_pid, pid, time, &mut self.context);
            }
            Forked { pid, .. } | Mapped { pid, .. } | Executed { pid, .. } | Exited { pid, .. }
                if !self.tracker.has(pid) =>
            {
                return;
            }
            Forked { pid, tid, .. } => (pid, Item::ThreadStarted(tid)),
            Mapped { pid, tid, range } => (pid, Item::mapped(tid, range, time)),
            Executed { pid, comm } => (pid, Item::Executed { comm, time, record: self.inbox.coming_exec(pid) }),
            Exited { pid, tid } => {
                let counts_as_run = self.options.target.takes_by_pid(is_followed) && self.counts_runs_at(time);
                (pid, Item::Exited { tid, time, run: counts_as_run.then(|| self.context.buffer.reserve()) })
            }
            KernelSymbol { address, length, name, is_unloaded } => {
                return self.kernel_frames.announce(address..address + u64::from(length), name, is_unloaded);
            }
            Throttled => return self.recorder.count_loss(LossKind::Throttles, 1),
            Lost(count) => {
                self.needs_scan = true;
                return self.recorder.count_loss(LossKind::ProcessEvents, count);
            }
        };
        self.tracker.push(pid, item, &mut self.context);
    }

    /// Most short processes are never sampled, and yet count as runs of their command.
    fn counts_runs_at(&self, time: MonotonicTime) -> bool {
        self.timeline.active_in(time..time + 1).next().is_some() && self.options.target.cpus.is_empty()
    }

    fn checkpoint(&mut self, checkpoint: Box<Checkpoint>) {
        let time = checkpoint.time;
        let needs_scan = std::mem::take(&mut self.needs_scan) || checkpoint.needs_scan;
        self.context.buffer.push(Entry::Checkpoint(checkpoint));
        self.tracker.tidy(time, needs_scan, &mut self.context);
        self.kernel_frames.forget_loadable();
        self.context.effects.extend(self.code.make_room().map(Effect::SetCodeEpoch));
        if !std::mem::replace(&mut self.is_tidying, true) {
            self.context.effects.push(Effect::Request(Request::Tidy(time)));
        }
    }

    fn new_window(&mut self, header: &Header, origin: MonotonicTime) {
        self.context.window_origin = origin;
        self.recorder.new_window(header, origin, &mut self.context.effects);
    }

    fn commit(&mut self) {
        loop {
            while self.recorder.is_writing()
                && let Some(entry) = self.context.buffer.pop()
            {
                self.recorder.write(entry, &self.timeline, &mut self.context.effects);
            }
            // One slow process must not cost all the others their records.
            let must_make_room = self.recorder.is_writing() && self.context.buffer.is_full();
            if !must_make_room || !self.tracker.give_up_on_slowest(&mut self.context) {
                return;
            }
        }
    }
}

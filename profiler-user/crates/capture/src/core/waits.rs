//! Joins each wait to its waker, and writes the waits that have ended and those that have not.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use spent_ebpf::ledger::{self, wait_key};
use spent_ebpf::records::WaitDetails;
use spent_recording::{
    ActiveTime, Address, Cause, CauseId, MonotonicTime, Nanos, StackId, ThreadId, Tid, Wait, Waker, WakerKind, object,
};

use super::causes;
use super::interner::{Interner, Place};
use super::kernel_frames::KernelStack;
use super::timeline::Timeline;
use super::window::Window;
use crate::record::ThreadLife;

/// A waker whose wait has not come by then lost it to a full ring.
const KEEP_WAKERS: Nanos = 60_000_000_000;
/// A thread that tries a lock again, and fails, runs for no longer.
const LONGEST_RETRY: Nanos = 2_000_000;

/// Where waits are written, and what it takes to write them.
type Destination<'a> = (&'a mut Window, &'a Interner, &'a Timeline);

/// One thread's time off the CPU.
struct OffCpu {
    thread: ThreadLife,
    times: ledger::Wait,
    cpu: u32,
    place: Place,
    cause: Cause,
    /// That of its runnable part.
    delay: Cause,
    /// In the current window.
    interned: Option<(ThreadId, StackId)>,
}

#[derive(Default)]
pub struct Waits {
    /// By [`wait_key`].
    wakers: FxHashMap<u64, (WakerKind, Place)>,
    /// The waits that are going on, each with whether the task iterator has seen it since the last checkpoint.
    open: FxHashMap<ThreadLife, (OffCpu, bool)>,
    /// How far an earlier window has each thread's open wait.
    written_until: FxHashMap<ThreadLife, ActiveTime>,
    /// The parts of a wait for a Java monitor that a timer ended. The thread wakes to look, and waits on.
    retries: FxHashMap<ThreadLife, Vec<OffCpu>>,
}

impl OffCpu {
    fn new(details: &WaitDetails, cpu: u32, place: Place, lock: Option<Arc<str>>) -> Self {
        let lock_name = |address: Address| lock.map_or_else(|| address.to_string(), |name| name.to_string());
        let cause = causes::blocked(details, &place.kernel.functions(), lock_name);
        let delay = causes::runnable(details);
        Self { thread: ThreadLife(details.ledger.id), times: details.wait, cpu, place, cause, delay, interned: None }
    }

    fn key(&self) -> u64 {
        wait_key(self.thread.0, self.times.start)
    }
}

impl Waits {
    pub fn add_waker(&mut self, wait_key: u64, kind: WakerKind, place: Place) {
        self.wakers.insert(wait_key, (kind, place));
    }

    pub fn add_ended(
        &mut self,
        details: &WaitDetails,
        cpu: u32,
        place: Place,
        lock: Option<Arc<str>>,
        to: Destination,
    ) {
        let (window, interner, timeline) = to;
        let mut wait = OffCpu::new(details, cpu, place, lock);
        self.charge_lock_holder(&mut wait);
        if self.open.get(&wait.thread).is_some_and(|(open, _)| open.times.start <= wait.times.start) {
            self.open.remove(&wait.thread);
        }
        let (thread, key, times) = (wait.thread, wait.key(), wait.times);
        let is_for_monitor = wait.cause.object == object::MONITOR;
        let mut parts = self.retries.remove(&thread).unwrap_or_default();
        // The thread may also lose its CPU between two tries.
        let was_preempted = times.woken == times.start;
        let is_next_part = parts.last().is_some_and(|last| times.start <= last.times.end + LONGEST_RETRY);
        let goes_on = is_next_part && (is_for_monitor || was_preempted);
        if !goes_on {
            self.write_ended(&mut parts, None, (window, interner, timeline));
        }
        parts.push(wait);
        let has_timed_out = self.wakers.get(&key).is_some_and(|(kind, _)| *kind == WakerKind::Timer);
        if goes_on && was_preempted || is_for_monitor && has_timed_out {
            self.retries.insert(thread, parts);
        } else {
            self.write_ended(&mut parts, Some(key), (window, interner, timeline));
        }
    }

    /// `ended_by` is the key of the waker of them all. Without it, each has its own.
    fn write_ended(
        &mut self,
        parts: &mut Vec<OffCpu>,
        ended_by: Option<u64>,
        (window, interner, timeline): Destination,
    ) {
        for mut part in parts.drain(..) {
            let waker = ended_by.unwrap_or(part.key());
            for row in self.rows(&mut part, Some(waker), (window, interner, timeline)) {
                window.add_wait(row);
            }
            self.wakers.remove(&part.key());
        }
    }

    /// Most waits for an interpreter's global lock end by a timer, after which the waiter asks the holder to let go.
    fn charge_lock_holder(&mut self, wait: &mut OffCpu) {
        let Some(lock_wait) = wait.place.user.as_mut().and_then(|user| user.lock_wait.take()) else { return };
        let was_handed_over = self.wakers.get(&wait.key()).is_some_and(|(kind, _)| *kind == WakerKind::Task);
        if !was_handed_over && lock_wait.holder.thread_state != 0 {
            let holder = Place {
                task: lock_wait.holders_task.unwrap_or_default(),
                time: wait.place.time,
                process: wait.place.process.clone(),
                user: Some(lock_wait.holder),
                kernel: KernelStack::default(),
            };
            self.add_waker(wait.key(), WakerKind::Task, holder);
        }
    }

    /// The place has no user stack if the one from the iterator's last visit still holds.
    pub fn add_open(&mut self, details: &WaitDetails, cpu: u32, place: Place, lock: Option<Arc<str>>) {
        let thread = ThreadLife(details.ledger.id);
        if place.user.is_some() {
            self.open.insert(thread, (OffCpu::new(details, cpu, place, lock), true));
        } else if let Some((open, was_seen)) = self.open.get_mut(&thread)
            && open.times.start == details.wait.start
        {
            (open.times, open.delay, *was_seen) = (details.wait, causes::runnable(details), true);
        }
    }

    /// Gives the writer the waits that the last visit found and that have not ended since.
    pub fn write_open(&mut self, now: MonotonicTime, (window, interner, timeline): Destination) {
        for mut parts in std::mem::take(&mut self.retries).into_values() {
            self.write_ended(&mut parts, None, (window, interner, timeline));
        }
        let mut open = std::mem::take(&mut self.open);
        open.retain(|_, (_, was_seen)| std::mem::take(was_seen));
        let rows = open.values_mut().flat_map(|(wait, _)| self.rows(wait, None, (window, interner, timeline)));
        let rows = rows.collect();
        window.writer.set_open_waits(rows);
        self.open = open;
        self.wakers.retain(|_, (_, place)| place.time + KEEP_WAKERS > now);
    }

    /// The open waits that were last written stay in that window; the next one has only their rest.
    pub fn close_window(&mut self) {
        self.written_until = self.open.values().map(|(wait, _)| (wait.thread, ActiveTime(wait.times.end))).collect();
        self.open.values_mut().for_each(|(wait, _)| wait.interned = None);
    }

    /// A row for the blocked part and one for the runnable part, each split where the recording was paused.
    /// A wait that has ended comes with the key of its waker.
    fn rows(&self, wait: &mut OffCpu, ended_by: Option<u64>, (window, interner, timeline): Destination) -> Vec<Wait> {
        let intern = || (wait.place.labelled_thread(window), interner.stack(window, &wait.place));
        let (thread, stack) = *wait.interned.get_or_insert_with(intern);
        let written_until = self.written_until.get(&wait.thread).copied().unwrap_or_default();
        let mut rows = Vec::new();
        let mut add = |window: &Window, part: Range<u64>, weight: u64, cause: CauseId| {
            let part = ActiveTime(part.start)..ActiveTime(part.end);
            for (real, from) in timeline.real_parts(part.start.max(written_until)..part.end) {
                let share = u128::from(weight) * u128::from(real.end - real.start) / u128::from(part.end - part.start);
                let (start, end, age) = (window.time(real.start), window.time(real.end), from - part.start);
                rows.push(Wait { start, end, weight: share as u64, age, cpu: wait.cpu, thread, stack, cause });
            }
        };
        let times = wait.times;
        if times.blocked_weight != 0 {
            let waker = self
                .wakers
                .get(&ended_by.unwrap_or(wait.key()))
                .map(|(kind, place)| intern_waker(*kind, place, window, interner));
            let waker = waker.or(ended_by.map(|_| Waker::default()));
            let cause = window.writer.cause(Cause { waker, ..wait.cause.clone() });
            add(window, times.start..times.woken, times.blocked_weight, cause);
        }
        if times.runnable_weight != 0 {
            let cause = window.writer.cause(wait.delay.clone());
            add(window, times.woken..times.end, times.runnable_weight, cause);
        }
        rows
    }
}

fn intern_waker(kind: WakerKind, place: &Place, window: &mut Window, interner: &Interner) -> Waker {
    let thread = (place.process.is_some() && place.task.tid != Tid(0)).then(|| place.thread(window).0);
    let has_no_frames = place.process.is_none() && interner.drops_kernel_frames;
    let stack = if has_no_frames { StackId::root(None) } else { interner.stack(window, place) };
    Waker { kind: kind.into(), thread, stack: stack.0 }
}

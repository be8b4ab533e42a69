//! Follows the processes, with a queue for each PID.
//!
//! All that happens to a process is handled in order, so each record meets the mappings of its own time. When an
//! item needs a worker, its queue waits and the others go on.

mod context;
mod item;
mod looks;
mod pruning;
mod queue;
mod stacks;
mod tracked;

use rustc_hash::{FxHashMap, FxHashSet};
use spent_recording::{MonotonicTime, Nanos, Pid, Tid};

pub use self::context::Context;
use self::context::Message;
pub use self::item::Item;
use self::queue::Queue;
use crate::request::Answer;

/// A process whose worker takes longer is given up on, so that the recording goes on being written.
const PATIENCE: Nanos = 20_000_000_000;
/// A longer gap between two ticks means that the whole profiler was stopped, which is no worker's fault.
const LONGEST_TICK: Nanos = 1_000_000_000;
/// A JIT compiler reuses addresses, so what its code showed is forgotten after so many checkpoints.
const CHECKPOINTS_PER_REREADING: u32 = 30;

#[derive(Default)]
pub struct Tracker {
    queues: FxHashMap<Pid, Queue>,
    last_tick: Option<MonotonicTime>,
    checkpoints: u32,
}

impl Tracker {
    pub fn has(&self, pid: Pid) -> bool {
        self.queues.contains_key(&pid)
    }

    /// The processes that are alive or may be, each with its threads if they are known.
    pub fn live(&self) -> impl Iterator<Item = (Pid, Option<&FxHashSet<Tid>>)> {
        self.queues.iter().filter_map(|(&pid, queue)| match queue.tracked() {
            _ if queue.awaits_process() => Some((pid, None)),
            Some(tracked) if !tracked.process.has_ended() => Some((pid, Some(&tracked.threads))),
            _ => None,
        })
    }

    pub fn push(&mut self, pid: Pid, item: Item, context: &mut Context) {
        self.queues.entry(pid).or_insert_with(|| Queue::new(pid)).push(item, context);
        self.run(pid, context);
    }

    /// The child starts as a copy of its parent, so its queue waits until the parent's has come to the fork.
    pub fn fork(&mut self, parent: Pid, child: Pid, time: MonotonicTime, context: &mut Context) {
        if self.has(parent) && parent != child {
            self.push(child, Item::AwaitBirth(time), context);
            self.push(parent, Item::Forked { child, time }, context);
        } else if self.has(child) {
            self.push(child, Item::Born { parent, time, copy: None }, context);
        }
    }

    pub fn answer(&mut self, pid: Pid, answer: Answer, context: &mut Context) {
        if let Some(queue) = self.queues.get_mut(&pid) {
            queue.answer(answer, context);
            self.run(pid, context);
        }
    }

    pub fn tick(&mut self, now: MonotonicTime, context: &mut Context) {
        context.clock += self.last_tick.replace(now).map_or(0, |last| (now - last).min(LONGEST_TICK));
        while context.oldest_question().is_some_and(|(_, asked_at)| context.clock - asked_at > PATIENCE) {
            self.give_up_on_slowest(context);
        }
    }

    /// A process whose last look is still to come gets no other.
    pub fn look(&mut self, pid: Pid, now: MonotonicTime, context: &mut Context) {
        match self.queues.get(&pid) {
            Some(queue) if queue.awaits_look => {}
            Some(_) => self.push(pid, Item::Look(context.buffer.reserve(), now), context),
            None => context.looks.remove(pid),
        }
    }

    /// Returns false if no process waits for a worker.
    pub fn give_up_on_slowest(&mut self, context: &mut Context) -> bool {
        let Some((pid, _)) = context.oldest_question() else { return false };
        self.queues.get_mut(&pid).expect("a queue with an open question is kept").give_up(context);
        self.run(pid, context);
        true
    }

    /// Every record up to `time` must have been pushed.
    pub fn tidy(&mut self, time: MonotonicTime, needs_scan: bool, context: &mut Context) {
        self.checkpoints += 1;
        let forgets_code = self.checkpoints.is_multiple_of(CHECKPOINTS_PER_REREADING);
        for pid in Vec::from_iter(self.queues.keys().copied()) {
            if needs_scan {
                self.push(pid, Item::Scan { time, is_first: false }, context);
            }
            self.push(pid, Item::Tidy { time, forgets_code }, context);
        }
    }

    /// Runs a queue as far as it can go, and then those that it has left a message for.
    fn run(&mut self, pid: Pid, context: &mut Context) {
        self.run_one(pid, context);
        while let Some(message) = context.messages.pop() {
            let pid = self.deliver(message, context);
            self.run_one(pid, context);
        }
    }

    fn run_one(&mut self, pid: Pid, context: &mut Context) {
        let Some(queue) = self.queues.get_mut(&pid) else { return };
        queue.run(context);
        if queue.is_unused() {
            self.queues.remove(&pid);
        }
    }

    /// Returns the PID of the queue that got it.
    fn deliver(&mut self, message: Message, context: &mut Context) -> Pid {
        match message {
            Message::Birth { parent, child, time, copy } => {
                let queue = self.queues.get_mut(&child).expect("a queue that awaits a birth is kept");
                queue.deliver_birth(parent, time, copy);
                child
            }
            Message::FindParent { parent, child, time } => {
                let queue = self.queues.entry(parent).or_insert_with(|| Queue::new(parent));
                if let Some(parents_life) = queue.life_or_track(time, context) {
                    child.set_forked_from(&parents_life, time);
                }
                parent
            }
        }
    }
}

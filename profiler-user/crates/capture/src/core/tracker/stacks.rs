//! Gets a record its user stack and its lock's name: at once if all is known, and else from a worker.

use std::sync::Arc;

use spent_recording::{Address, MonotonicTime, object};

use super::context::Context;
use super::tracked::Tracked;
use crate::core::causes;
use crate::core::reorder::RecordEntry;
use crate::record::{Body, Ending, KernelWalk};
use crate::request::{Question, StackAnswer, StackQuestion, UnwindState};
use crate::runtimes::merge;
use crate::stack::{RawFrame, UserStack};

const MAX_LOCK_NAMES: usize = 1 << 12;
const MAX_INTERPRETER_THREADS: usize = 1 << 12;

impl Tracked {
    /// Returns false, and changes nothing, if the record needs a worker.
    pub fn resolve_without_worker(&self, entry: &mut RecordEntry) -> bool {
        if self.lock_to_name(entry).is_some() {
            return false;
        }
        if let Some(walk) = &entry.record.user_walk {
            let Some(stack) = self.stack_as_walked(walk) else { return false };
            entry.user = Some(stack);
        }
        entry.lock = self.known_lock_name(entry);
        true
    }

    /// Most walks are whole, rest on no guess, and pass only through files that earlier stacks have.
    fn stack_as_walked(&self, walk: &KernelWalk) -> Option<UserStack> {
        let is_sure = walk.ending == Ending::Complete
            && !walk.frames.iter().any(|frame| frame.is_guess())
            && !walk.has_jit_frames()
            && walk.collections.is_none()
            && walk.chain.as_ref().is_none_or(|chain| chain.unreadable.is_none())
            && self.unwind.published.first_stale(walk).is_none();
        if !is_sure {
            return None;
        }
        let native = UserStack { frames: self.process.ready_frames(walk.addresses())?, ..UserStack::default() };
        if self.process.interpreter.as_ref().is_none_or(|interpreter| interpreter.is_jit()) {
            return Some(native);
        }
        let stack = merge(&self.process, walk.chain.as_deref(), &walk.walked_frames(), native);
        Some(stack).filter(|stack| stack.all_frames().all(RawFrame::is_ready))
    }

    /// Notes which thread the record's interpreter state is of, and finds the holder of the lock that it waits for.
    pub fn note_interpreter_thread(&mut self, entry: &mut RecordEntry) {
        let Some(stack) = &mut entry.user else { return };
        if stack.thread_state != 0 {
            if self.interpreter_threads.len() >= MAX_INTERPRETER_THREADS {
                self.interpreter_threads.clear();
            }
            self.interpreter_threads.insert(stack.thread_state, entry.record.task);
        }
        if let Some(object) = stack.wait_object {
            entry.lock = Some(object.into());
        }
        if let Some(wait) = &mut stack.lock_wait {
            wait.holders_task = self.interpreter_threads.get(&wait.holder.thread_state).copied();
            entry.lock = Some(object::GLOBAL_LOCK.into());
        }
    }

    fn known_lock_name(&self, entry: &RecordEntry) -> Option<Arc<str>> {
        self.lock_names.get(&lock_of(entry)?).cloned()
    }

    /// Only a lock in a file's data can have a name.
    fn lock_to_name(&self, entry: &RecordEntry) -> Option<Address> {
        let is_unknown = |address: &Address| !self.lock_names.contains_key(address);
        lock_of(entry).filter(is_unknown).filter(|&address| self.process.mappings.file_before_data(address).is_some())
    }

    pub fn unwind_question<'a>(
        &mut self,
        records: impl Iterator<Item = &'a RecordEntry>,
        context: &mut Context,
    ) -> Question {
        self.update_kernel(context);
        if self.lock_names.len() > MAX_LOCK_NAMES {
            self.lock_names.clear();
        }
        let stacks = records.map(|entry| StackQuestion {
            task: entry.record.task,
            time: entry.record.time,
            walk: entry.record.user_walk.clone(),
            futex: lock_of(entry),
            lock: self.lock_to_name(entry),
            wait_start: wait_start(entry),
        });
        Question::Unwind(stacks.collect(), Box::new(std::mem::take(&mut self.unwind)))
    }

    pub fn take_back(&mut self, state: Box<UnwindState>, context: &mut Context) {
        self.unwind = *state;
        self.jit_layout = self.unwind.jit.as_ref().and_then(|jit| jit.layout()).map(Box::new);
        self.update_kernel(context);
    }

    pub fn apply_stack(&mut self, entry: &mut RecordEntry, answer: StackAnswer) {
        self.lock_names.extend(lock_of(entry).zip(answer.lock_name));
        entry.lock = self.known_lock_name(entry);
        if let Some(stack) = answer.stack {
            self.has_unnamed_code |= stack.frames.iter().any(|frame| matches!(frame, RawFrame::UnnamedJit { .. }));
            entry.user = Some(stack);
        }
    }
}

/// A pause of the recording during the wait makes it seem later.
fn wait_start(entry: &RecordEntry) -> MonotonicTime {
    let (Body::Wait(details) | Body::Thread { details, .. }) = &entry.record.body else { return entry.record.time };
    MonotonicTime(entry.record.time.0.saturating_sub(details.wait.end.saturating_sub(details.wait.start)))
}

fn lock_of(entry: &RecordEntry) -> Option<Address> {
    let details = match &entry.record.body {
        Body::Wait(details) => details,
        // With no stack, the cause from the last visit still holds.
        Body::Thread { details, .. } if entry.record.user_walk.is_some() => details,
        _ => return None,
    };
    causes::lock_address(details)
}

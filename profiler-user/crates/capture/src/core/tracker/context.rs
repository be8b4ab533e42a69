//! What all the processes' queues share, and where they leave their results.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use spent_recording::{MonotonicTime, Nanos, Pid};
use spent_sys::files::Root;

use super::item::Child;
use super::looks::Looks;
use crate::core::Effect;
use crate::core::reorder::ReorderBuffer;
use crate::process::{FileId, Life, Process, ProcessKey};
use crate::request::{Question, Request};

/// From one queue to another.
pub enum Message {
    Birth { parent: Pid, child: Pid, time: MonotonicTime, copy: Option<Box<Child>> },
    FindParent { parent: Pid, child: Arc<Life>, time: MonotonicTime },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QuestionId(u64);

pub struct Context {
    pub buffer: ReorderBuffer,
    pub effects: Vec<Effect>,
    /// A description is read again for each window, which this names.
    pub window_origin: MonotonicTime,
    pub deleted_files: FxHashSet<FileId>,
    pub looks: Looks,
    pub(super) own_root: Root,
    pub(super) messages: Vec<Message>,
    /// The memory of the walks in all queues.
    pub(super) queued_bytes: usize,
    /// How long the core has been ticking.
    pub(super) clock: Nanos,
    /// Whose each is, and the clock when it was asked.
    open_questions: BTreeMap<QuestionId, (Pid, Nanos)>,
    last_id: u64,
}

impl Context {
    pub fn new(own_root: Root, look_period: Option<Nanos>) -> Self {
        Self {
            looks: Looks::new(look_period),
            buffer: ReorderBuffer::default(),
            effects: Vec::new(),
            window_origin: MonotonicTime::default(),
            deleted_files: FxHashSet::default(),
            own_root,
            messages: Vec::new(),
            queued_bytes: 0,
            clock: 0,
            open_questions: BTreeMap::new(),
            last_id: 0,
        }
    }

    pub fn has_open_questions(&self) -> bool {
        !self.open_questions.is_empty()
    }

    pub(super) fn new_life(&mut self, pid: Pid, start: Option<MonotonicTime>) -> Arc<Life> {
        self.last_id += 1;
        Life::new(ProcessKey(self.last_id), pid, start)
    }

    pub(super) fn ask(&mut self, process: &Process, question: Question) -> QuestionId {
        self.last_id += 1;
        self.open_questions.insert(QuestionId(self.last_id), (process.pid(), self.clock));
        self.effects.push(Effect::Request(Request::Process(process.clone(), question)));
        QuestionId(self.last_id)
    }

    pub(super) fn close_question(&mut self, id: QuestionId) {
        self.open_questions.remove(&id);
    }

    pub(super) fn oldest_question(&self) -> Option<(Pid, Nanos)> {
        self.open_questions.values().next().copied()
    }
}

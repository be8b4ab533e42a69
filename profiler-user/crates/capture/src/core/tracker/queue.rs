//! One PID's queue, and what each item in it does.

use std::collections::VecDeque;
use std::sync::Arc;

use spent_ebpf::exec::Exec;
use spent_recording::{MonotonicTime, Nanos, Pid, Tid};

use super::context::{Context, Message, QuestionId};
use super::item::{Child, Item};
use super::tracked::Tracked;
use crate::core::Effect;
use crate::core::reorder::{Entry, Parked, RecordEntry, Slot};
use crate::process::{Backing, Description, Life, Mapping, Process};
use crate::record::Body;
use crate::request::{Answer, NewMapping, Question, Request, Scan, Unwound};
use crate::runtimes::go::Look;
use crate::stack::UserStack;

/// Past these, a record loses its user stack and is counted as truncated.
const MAX_BYTES: usize = 32 << 20;
const MAX_BYTES_OF_ALL: usize = 128 << 20;
/// The most items that one question is about.
const MAX_BATCH: usize = 256;
/// A process takes samples for a little while after perf reports its exit.
const KEEP_EXITED: Nanos = 1_500_000_000;
/// The time between two checkpoints, and a little more.
const LONGEST_UNSEEN: Nanos = 1_200_000_000;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    Asking(QuestionId),
    /// The answer has taken too long. Until it comes, nothing is asked and every user stack is dropped.
    GivenUp,
}

pub struct Queue {
    pid: Pid,
    tracked: Option<Tracked>,
    items: VecDeque<Item>,
    state: State,
    /// The memory of the walks in `items`.
    bytes: usize,
    /// The time of the last checkpoint.
    tidied_at: MonotonicTime,
    pub awaits_look: bool,
}

impl Queue {
    pub fn new(pid: Pid) -> Self {
        let tidied_at = MonotonicTime::default();
        Self {
            pid,
            tracked: None,
            items: VecDeque::new(),
            state: State::Ready,
            bytes: 0,
            tidied_at,
            awaits_look: false,
        }
    }

    pub fn tracked(&self) -> Option<&Tracked> {
        self.tracked.as_ref()
    }

    /// Whether the PID's process, or its threads, are still being found out.
    pub fn awaits_process(&self) -> bool {
        let is_asking = matches!(self.state, State::Asking(_));
        is_asking && self.tracked.as_ref().is_some_and(|tracked| tracked.is_unscanned)
            || matches!(self.items.front(), Some(Item::AwaitBirth(_)))
    }

    pub fn is_unused(&self) -> bool {
        self.tracked.is_none() && self.items.is_empty() && self.state == State::Ready
    }

    pub fn push(&mut self, mut item: Item, context: &mut Context) {
        if let Item::Record(_, entry) = &mut item
            && let Some(bytes) = entry.record.user_walk.as_ref().map(|walk| walk.bytes())
        {
            if self.bytes + bytes > MAX_BYTES || context.queued_bytes + bytes > MAX_BYTES_OF_ALL {
                (entry.record.user_walk, entry.user) = (None, Some(UserStack::dropped()));
            } else {
                self.bytes += bytes;
                context.queued_bytes += bytes;
            }
        }
        self.awaits_look |= matches!(item, Item::Look(..));
        self.items.push_back(item);
    }

    pub fn deliver_birth(&mut self, parent: Pid, time: MonotonicTime, copy: Option<Box<Child>>) {
        let awaiting = self.items.iter_mut().find(|item| matches!(item, Item::AwaitBirth(at) if *at == time));
        *awaiting.expect("the child's queue got the fork first") = Item::Born { parent, time, copy };
    }

    pub fn life_or_track(&mut self, time: MonotonicTime, context: &mut Context) -> Option<Arc<Life>> {
        if self.is_unused() {
            self.track(time, context);
        }
        Some(self.tracked.as_ref()?.process.life.clone())
    }

    pub fn run(&mut self, context: &mut Context) {
        while !matches!(self.state, State::Asking(_))
            && let Some(item) = self.items.pop_front_if(|item| !matches!(item, Item::AwaitBirth(_)))
        {
            self.handle(item, context);
        }
        if let Some(tracked) = &mut self.tracked {
            tracked.update_kernel(context);
        }
    }

    pub fn give_up(&mut self, context: &mut Context) {
        if let State::Asking(id) = std::mem::replace(&mut self.state, State::GivenUp) {
            context.close_question(id);
        }
        self.tracked.iter_mut().for_each(|tracked| tracked.forget_mappings(context));
    }

    fn handle(&mut self, item: Item, context: &mut Context) {
        match item {
            Item::Record(slot, entry) if self.tracked.is_none() => {
                let time = entry.record.time;
                self.items.push_front(Item::Record(slot, entry));
                self.track(time, context);
            }
            Item::Record(slot, entry) => self.record(slot, entry, context),
            Item::Track(time) if self.tracked.is_none() => self.track(time, context),
            Item::Track(_) | Item::AwaitBirth(_) | Item::Opened(_, None) => {}
            Item::Expect => self.start_empty(context),
            Item::Scan { time, is_first } => {
                if self.tracked.as_ref().is_some_and(|tracked| !tracked.process.has_ended()) {
                    self.ask(Question::Scan { time, is_first }, context);
                }
            }
            Item::Mapped(mapping) => self.open_files(mapping, context),
            Item::Opened(mapping, Some(backing)) => self.place(*mapping, backing, context),
            Item::ThreadStarted(tid) => self.tracked.iter_mut().for_each(|tracked| _ = tracked.threads.insert(tid)),
            Item::Exited { tid, time, run } => self.exited(tid, time, run, context),
            Item::Forked { child, time } => {
                let needs_scan = self.state == State::GivenUp;
                let copy = self.tracked.as_ref().map(|parent| parent.fork(context.new_life(child, Some(time)), time));
                let copy = copy.map(|tracked| Box::new(Child { tracked, needs_scan }));
                context.messages.push(Message::Birth { parent: self.pid, child, time, copy });
            }
            Item::Born { parent, time, copy } => self.born(parent, time, copy, context),
            Item::Executed { comm, time, record } => self.executed(&comm, time, record, context),
            Item::ExecRecord { slot, exec, counts_as_run } => {
                let is_news = self.tracked.as_mut().is_some_and(|tracked| tracked.note_exec_record(&exec));
                self.items.push_front(Item::Run { slot, counts: counts_as_run, supersedes: is_news });
                if is_news {
                    self.ask(Question::Exec { is_new: false, record: Some(exec) }, context);
                }
            }
            Item::Run { slot, counts, supersedes } => self.count_run(slot, counts, supersedes, context),
            Item::Look(slot, due) => self.look(slot, due, context),
            Item::Tidy { time, forgets_code } => self.tidy(time, forgets_code, context),
        }
    }

    pub fn answer(&mut self, answer: Answer, context: &mut Context) {
        let State::Asking(id) = std::mem::replace(&mut self.state, State::Ready) else {
            // The process may have changed in any way since it was given up on.
            self.tracked.iter_mut().for_each(|tracked| tracked.forget_mappings(context));
            return self.items.push_front(Item::Scan { time: self.tidied_at, is_first: true });
        };
        context.close_question(id);
        let tracked = self.tracked.as_mut().expect("a question is about a tracked process");
        match answer {
            Answer::Scanned(scan) => self.scanned(*scan, context),
            Answer::MissedExec { comm, time } => {
                self.items.push_front(Item::Scan { time, is_first: true });
                self.items.push_front(Item::Executed { comm, time, record: None });
            }
            Answer::Exec(facts) => tracked.learn_of_exec(facts),
            Answer::Opened(backings) => self.opened(backings),
            Answer::Generated(mappings) => mappings.into_iter().for_each(|mapping| tracked.insert(mapping)),
            Answer::Described(description) => tracked.set_description(description, context),
            Answer::Unwound(unwound) => self.unwound(unwound, context),
            Answer::Code { ranges, read_at } => tracked.mark_unmapped(&ranges, read_at),
            Answer::Looked(look) => self.looked(look, context),
            Answer::IsExiting(true) => {}
            Answer::IsExiting(false) => _ = self.forget(self.tidied_at, context),
        }
    }

    /// Returns whether an answer will come.
    fn ask(&mut self, question: Question, context: &mut Context) -> bool {
        let Some(tracked) = self.tracked.as_ref().filter(|_| self.state == State::Ready) else { return false };
        self.state = State::Asking(context.ask(&tracked.process, question));
        true
    }

    fn start_empty(&mut self, context: &mut Context) {
        self.forget(self.tidied_at, context);
        self.tracked = Some(Tracked::new(Process::new(context.new_life(self.pid, None), context.own_root.clone())));
    }

    fn track(&mut self, time: MonotonicTime, context: &mut Context) {
        self.start_empty(context);
        self.tracked.iter_mut().for_each(|tracked| tracked.is_unscanned = true);
        self.items.push_front(Item::Scan { time, is_first: true });
    }

    fn scanned(&mut self, scan: Scan, context: &mut Context) {
        let Some(tracked) = &mut self.tracked else { return };
        if scan.shares_parents_code {
            let (parent, child) = (scan.process.parent_pid, tracked.process.life.clone());
            context.messages.push(Message::FindParent { parent, child, time: scan.time });
        }
        tracked.learn_from_scan(scan, context);
    }

    /// Ends the PID's process, if it has one, and returns it.
    fn forget(&mut self, time: MonotonicTime, context: &mut Context) -> Option<Process> {
        Some(self.tracked.take()?.forget(time, context))
    }

    fn born(&mut self, parent: Pid, time: MonotonicTime, copy: Option<Box<Child>>, context: &mut Context) {
        match (copy, &mut self.tracked) {
            (Some(child), _) => {
                self.forget(time, context);
                self.tracked = Some(child.tracked);
                if child.needs_scan {
                    self.items.push_front(Item::Scan { time, is_first: true });
                }
            }
            // It was expected, or scanned before its fork was read.
            (None, Some(known)) if !known.process.has_ended() => known.process.parent_pid = parent,
            (None, _) => _ = self.forget(time, context),
        }
    }

    fn executed(&mut self, comm: &str, time: MonotonicTime, record: Option<Arc<Exec>>, context: &mut Context) {
        let Some(old) = self.forget(time, context) else { return };
        let tracked = self.tracked.insert(Tracked::after_exec(&old, context.new_life(self.pid, Some(time)), comm));
        record.iter().for_each(|exec| _ = tracked.note_exec_record(exec));
        self.ask(Question::Exec { is_new: true, record }, context);
    }

    fn exited(&mut self, tid: Tid, time: MonotonicTime, run: Option<Slot>, context: &mut Context) {
        let has_ended = self.tracked.as_mut().is_some_and(|tracked| tracked.end_thread(tid, time, context));
        if let Some(slot) = run {
            self.items.push_front(Item::Run { slot, counts: has_ended, supersedes: false });
        }
    }

    fn count_run(&mut self, slot: Slot, counts: bool, supersedes: bool, context: &mut Context) {
        let Some(tracked) = &self.tracked else { return context.buffer.fill(slot, Entry::NOTHING) };
        let superseded = supersedes.then(|| tracked.process.life.clone());
        let process = if counts && !tracked.process.comm.is_empty() {
            let Some(description) = self.description_or_ask(String::new, context) else {
                return self.items.push_front(Item::Run { slot, counts, supersedes });
            };
            Some(description)
        } else {
            None
        };
        context.buffer.fill(slot, Entry::Run { process, supersedes: superseded });
    }

    /// `None` if a worker has been asked for it.
    fn description_or_ask(
        &mut self,
        thread_name: impl Fn() -> String,
        context: &mut Context,
    ) -> Option<Arc<Description>> {
        let tracked = self.tracked.as_ref()?;
        if let Some(description) = tracked.description(context) {
            return Some(description);
        }
        if self.state == State::GivenUp {
            return Some(Arc::new(tracked.process.description(thread_name)));
        }
        let life = &tracked.process.life;
        let is_new_exec = life.start >= Some(context.window_origin) && life.ancestors().next().is_none();
        self.ask(Question::Describe { thread_name: thread_name(), is_new_exec }, context);
        None
    }

    /// The mappings of this program that wait to be opened.
    fn unopened(&mut self) -> impl Iterator<Item = &mut Item> {
        let of_this_program = self.items.iter_mut().take(MAX_BATCH).take_while(|item| !item.replaces_process());
        of_this_program.filter(|item| matches!(item, Item::Mapped(_)))
    }

    /// Later mappings are opened along with the first, since each file may soon be deleted or replaced.
    fn open_files(&mut self, first: Box<NewMapping>, context: &mut Context) {
        if self.tracked.is_none() || self.state == State::GivenUp {
            return;
        }
        self.items.push_front(Item::Mapped(first));
        let mappings = self.unopened().filter_map(|item| match item {
            Item::Mapped(mapping) => Some(NewMapping::clone(mapping)),
            _ => None,
        });
        let question = Question::Open(mappings.collect());
        self.ask(question, context);
    }

    fn opened(&mut self, backings: Vec<Option<Backing>>) {
        for (item, backing) in self.unopened().zip(backings) {
            if let Item::Mapped(mapping) = std::mem::replace(item, Item::Expect) {
                *item = Item::Opened(mapping, backing);
            }
        }
    }

    fn place(&mut self, new: NewMapping, backing: Backing, context: &mut Context) {
        let Some(tracked) = self.tracked.as_mut().filter(|_| self.state == State::Ready) else { return };
        let mapping = Mapping { addresses: new.range.addresses.clone(), offset: new.range.offset, backing };
        if tracked.may_be_copy_of_file(&mapping) {
            self.ask(Question::FindGenerated(new), context);
        } else {
            tracked.insert(mapping);
        }
    }

    fn record(&mut self, slot: Slot, mut entry: Box<RecordEntry>, context: &mut Context) {
        let Some(description) = self.description_or_ask(|| entry.record.task.name(), context) else {
            return self.items.push_front(Item::Record(slot, entry));
        };
        let tracked = self.tracked.as_mut().expect("it has a description");
        if self.state == State::GivenUp {
            entry.user = entry.user.take().or(entry.record.user_walk.as_ref().map(|_| UserStack::dropped()));
        } else if !tracked.resolve_without_worker(&mut entry) {
            self.items.push_front(Item::Record(slot, entry));
            let records = self.items.iter().take(MAX_BATCH).map_while(|item| match item {
                Item::Record(_, entry) => Some(&**entry),
                _ => None,
            });
            let question = tracked.unwind_question(records, context);
            self.ask(question, context);
            return;
        }
        self.finish(slot, entry, description, context);
    }

    fn unwound(&mut self, Unwound { stacks, state, hot_files }: Unwound, context: &mut Context) {
        context.effects.extend(hot_files.into_iter().map(|file| Effect::Request(Request::LoadTable(file))));
        let tracked = self.tracked.as_mut().expect("a question is about a tracked process");
        tracked.take_back(state, context);
        let description = tracked.last_description().expect("a process is described before it is unwound");
        for answer in stacks {
            let Some(Item::Record(slot, mut entry)) = self.items.pop_front() else {
                unreachable!("the records stay at the head of the queue until they are answered");
            };
            if let Some(tracked) = &mut self.tracked {
                tracked.apply_stack(&mut entry, answer);
            }
            self.finish(slot, entry, description.clone(), context);
        }
    }

    fn finish(&mut self, slot: Slot, mut entry: Box<RecordEntry>, process: Arc<Description>, context: &mut Context) {
        let bytes = entry.record.user_walk.take().map_or(0, |walk| walk.bytes());
        self.bytes -= bytes;
        context.queued_bytes -= bytes;
        entry.process = Some(process);
        self.tracked.iter_mut().for_each(|tracked| tracked.note_interpreter_thread(&mut entry));
        if !matches!(entry.record.body, Body::Waker { .. }) {
            self.watch_goroutines(entry.record.time, context);
        }
        context.buffer.fill(slot, Entry::Record(entry));
    }

    /// Only a record of its own shows that a process is in the target. One that never runs has one at each checkpoint,
    /// and its goroutines have not changed since the one before.
    fn watch_goroutines(&mut self, time: MonotonicTime, context: &mut Context) {
        let Some(tracked) = self.tracked.as_mut().filter(|it| it.process.go.is_some() && it.looked_at.is_none()) else {
            return;
        };
        tracked.looked_at = Some((time - LONGEST_UNSEEN).max(tracked.process.life.start.unwrap_or_default()));
        if context.looks.add(self.pid) && !self.awaits_look {
            self.push(Item::Look(context.buffer.reserve(), time), context);
        }
    }

    /// The item stays at the head of the queue until it is answered.
    fn look(&mut self, slot: Slot, due: MonotonicTime, context: &mut Context) {
        let watched = self.tracked.as_ref().filter(|it| it.process.go.is_some() && !it.process.has_ended());
        let tid = watched.and_then(|tracked| tracked.threads.iter().next().copied());
        if tid.is_none() {
            context.looks.remove(self.pid);
        }
        let Some(tid) = tid.filter(|_| self.state == State::Ready) else {
            self.awaits_look = false;
            self.tracked.iter_mut().for_each(|tracked| tracked.looked_at = tracked.looked_at.and(Some(due)));
            return context.buffer.fill(slot, Entry::NOTHING);
        };
        self.items.push_front(Item::Look(slot, due));
        if self.description_or_ask(String::new, context).is_some() {
            self.ask(Question::Look(tid), context);
        }
    }

    /// After one that failed, the next stands for its time too.
    fn looked(&mut self, look: Option<Look>, context: &mut Context) {
        let Some(Item::Look(slot, due)) = self.items.pop_front() else {
            unreachable!("a look stays at the head of the queue until it is answered");
        };
        let tracked = self.tracked.as_mut().expect("a question is about a tracked process");
        let entry = look.zip(tracked.last_description()).map(|(look, process)| {
            context.looks.note_cost(look.cost);
            let since = tracked.looked_at.replace(look.time).unwrap_or(due);
            Entry::Parked(Box::new(Parked { process, since, look }))
        });
        self.awaits_look = false;
        context.buffer.fill(slot, entry.unwrap_or(Entry::NOTHING));
    }

    fn tidy(&mut self, time: MonotonicTime, forgets_code: bool, context: &mut Context) {
        self.tidied_at = time;
        let Some(tracked) = &mut self.tracked else { return };
        if tracked.process.life.end().is_some_and(|exit| exit + KEEP_EXITED < time) {
            self.ask(Question::IsExiting, context);
        } else if let Some(tid) = tracked.tidy(time, forgets_code, context) {
            self.ask(Question::ListCode(tid), context);
        }
    }
}

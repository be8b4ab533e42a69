//! Joins each wait to its waker, and writes the waits that have ended and those that have not.

use std::io;
use std::ops::Range;

use rustc_hash::FxHashMap;
use spent_ebpf::ledger::{self, wait_key};
use spent_ebpf::records::Task;
use spent_recording::{Cause, CauseId, StackId, State, ThreadId, Wait, Waker, WakerKind};
use spent_symbols as symbols;

use super::causes;
use super::interner::{Interner, kernel_addresses, kernel_cut};
use super::stacks::UserStack;
use super::timeline::Timeline;
use super::window::Window;
use crate::bpf::Record;
use crate::process::{Code, Process, Tracker};

/// A waker whose wait has not come by then lost it to a full ring.
const KEEP_WAKERS_NS: u64 = 60_000_000_000;
/// A global variable lies no further than this above its file's code.
const LARGEST_IMAGE: u64 = 1 << 32;
const MAX_LOCK_NAMES: usize = 1 << 14;

/// A task's stack, in a form that outlasts a window.
struct Place {
    task: Task,
    /// For a waker, which may make an exec before the wait is written.
    process: Option<Process>,
    time: u64,
    user: UserStack,
    kernel: Vec<u64>,
}

/// A wait that is going on, as the task iterator saw it.
struct OpenWait {
    wait: ledger::Wait,
    cpu: u32,
    place: Place,
    cause: Cause,
    /// In the current window.
    interned: Option<(ThreadId, StackId)>,
    was_seen_again: bool,
}

pub struct Context<'a> {
    pub window: &'a mut Window,
    pub interner: &'a mut Interner,
    pub tracker: &'a mut Tracker,
    pub timeline: &'a Timeline,
}

pub struct Waits {
    wakers: FxHashMap<u64, (WakerKind, Place)>,
    /// By thread.
    open: FxHashMap<u64, OpenWait>,
    /// By thread: how far on the pausable clock an earlier window has its open wait.
    written_until: FxHashMap<u64, u64>,
    /// By file and link-time address.
    lock_names: FxHashMap<(u32, u64), Option<String>>,
    naming: symbols::DebugSearch,
}

impl Place {
    /// Also returns the kernel functions, leaf first, with the profiler's own left out.
    fn new(record: &Record, user: UserStack, interner: &mut Interner) -> (Self, Vec<String>) {
        let mut kernel = kernel_addresses(record.kernel_frames(), false);
        let symbols = &mut interner.kernel;
        let name = |&address| symbols.resolve(address).map(|symbol| symbol.name.to_owned()).unwrap_or_default();
        let mut functions: Vec<String> = kernel.iter().map(name).collect();
        let hook = causes::hook_frames(&functions);
        kernel.drain(..hook);
        functions.drain(..hook);
        (Self { task: record.header().task, process: None, time: record.header().time, user, kernel }, functions)
    }

    fn intern(&self, context: &mut Context) -> (ThreadId, StackId) {
        let process = self.process.as_ref().unwrap_or_else(|| context.tracker.get_or_scan(self.task.pid, self.time));
        let thread = context.interner.thread(context.window, process, &self.task);
        (thread, context.interner.stack(context.window, Some((process, &self.user)), &self.kernel, self.time))
    }
}

impl Waits {
    pub fn new(naming: symbols::DebugSearch) -> Self {
        let (wakers, open, written_until, lock_names) = Default::default();
        Self { wakers, open, written_until, lock_names, naming }
    }

    /// `user_stack` is asked only if a task was the waker, and not just the one that an interrupt found.
    pub fn add_waker(
        &mut self,
        record: &Record,
        interner: &mut Interner,
        user_stack: impl FnOnce() -> (UserStack, Process),
    ) {
        let (mut place, functions) = Place::new(record, UserStack::default(), interner);
        let (kind, own_frames) = causes::waker_kind(&functions);
        place.kernel.truncate(own_frames);
        if kind == WakerKind::Task && place.task.pid != 0 {
            let (user, process) = user_stack();
            (place.user, place.process) = (user, Some(process));
        }
        self.wakers.insert(record.header().value, (kind, place));
    }

    fn describe(&mut self, record: &Record, user: UserStack, context: &mut Context) -> (Place, Cause) {
        // Judged before the hook's frames are left out, since they used up a part of the room.
        let cut = user.cut.or(kernel_cut(record.kernel_frames()).filter(|_| !context.interner.drops_kernel_frames));
        let (place, functions) = Place::new(record, UserStack { cut, ..user }, context.interner);
        let process = context.tracker.get_or_scan(place.task.pid, place.time);
        (place, causes::blocked(record.details(), &functions, |address| self.lock_name(process, address.0)))
    }

    fn lock_name(&mut self, process: &Process, address: u64) -> String {
        let mut near = process
            .mappings
            .at_or_below(address)
            .take_while(|mapping| address - mapping.addresses.start < LARGEST_IMAGE);
        let variable = near.find_map(|mapping| match &mapping.code {
            Code::File(file) => Some((mapping, file)),
            Code::Generated => None,
        });
        let name = variable.and_then(|(mapping, file)| {
            let binary = file.binary.as_ref()?;
            // The mapping starts at a page boundary, which may lie before its segment.
            let mapped = mapping.offset..mapping.file_offset(mapping.addresses.end);
            let (offsets, start) =
                binary.code_segments().find(|(offsets, _)| offsets.start < mapped.end && mapped.start < offsets.end)?;
            let linked = mapping.file_offset(address).wrapping_sub(offsets.start).wrapping_add(start);

            self.lock_names
                .entry((file.id, linked))
                .or_insert_with(|| symbols::variable_at(binary, linked, &self.naming))
                .clone()
        });
        name.unwrap_or_else(|| format!("{address:#x}"))
    }

    pub fn add_ended(&mut self, record: &Record, user: UserStack, context: &mut Context) -> io::Result<()> {
        let (id, wait) = (record.details().ledger.id, record.details().wait);
        let (place, cause) = self.describe(record, user, context);
        let interned = place.intern(context);
        let rows = self.rows(id, &wait, record.header().cpu, interned, &cause, true, context);
        self.wakers.remove(&wait_key(id, wait.start));
        if self.open.get(&id).is_some_and(|open| open.wait.start <= wait.start) {
            self.open.remove(&id);
        }
        rows.into_iter().try_for_each(|row| context.window.writer.wait(row))
    }

    /// `user` is absent if the iterator took no stack, as the one from its last visit still holds.
    pub fn add_open(&mut self, record: &Record, user: Option<UserStack>, context: &mut Context) {
        let (id, wait) = (record.details().ledger.id, record.details().wait);
        if let Some(open) = self.open.get_mut(&id).filter(|open| user.is_none() && open.wait.start == wait.start) {
            (open.wait, open.was_seen_again) = (wait, true);
        } else if let Some(user) = user {
            let (place, cause) = self.describe(record, user, context);
            let cpu = record.header().cpu;
            self.open.insert(id, OpenWait { wait, cpu, place, cause, interned: None, was_seen_again: true });
        }
    }

    /// Gives the writer the waits that the last visit found and that have not ended since.
    pub fn write_open(&mut self, context: &mut Context, now: u64) {
        let mut open = std::mem::take(&mut self.open);
        open.retain(|_, open| std::mem::take(&mut open.was_seen_again));
        let mut rows = Vec::new();
        for (&id, open) in &mut open {
            let interned = *open.interned.get_or_insert_with(|| open.place.intern(context));
            rows.extend(self.rows(id, &open.wait, open.cpu, interned, &open.cause, false, context));
        }
        self.open = open;
        context.window.writer.set_open_waits(rows);
        self.wakers.retain(|_, (_, place)| place.time + KEEP_WAKERS_NS > now);
        if self.lock_names.len() > MAX_LOCK_NAMES {
            self.lock_names.clear();
        }
    }

    /// The open waits that were last written stay in that window; the next one has only their rest.
    pub fn close_window(&mut self) {
        self.written_until = self.open.iter().map(|(&id, open)| (id, open.wait.end)).collect();
        self.open.values_mut().for_each(|open| open.interned = None);
    }

    #[expect(clippy::too_many_arguments, reason = "an ended wait and an open one hold these in different places")]
    fn rows(
        &self,
        id: u64,
        wait: &ledger::Wait,
        cpu: u32,
        (thread, stack): (ThreadId, StackId),
        cause: &Cause,
        has_ended: bool,
        context: &mut Context,
    ) -> Vec<Wait> {
        let mut rows = Vec::new();
        let written_until = self.written_until.get(&id).copied().unwrap_or(0);
        let mut add = |context: &mut Context, readings: Range<u64>, weight: u64, cause: CauseId| {
            for (real, from) in context.timeline.real_parts(readings.start.max(written_until)..readings.end) {
                let share =
                    u128::from(weight) * u128::from(real.end - real.start) / u128::from(readings.end - readings.start);
                let (start, end) = (context.window.time(real.start), context.window.time(real.end));
                rows.push(Wait {
                    start,
                    end,
                    weight: share as u64,
                    age: from - readings.start,
                    cpu,
                    thread,
                    stack,
                    cause,
                });
            }
        };
        if wait.blocked_weight != 0 {
            let waker =
                self.wakers.get(&wait_key(id, wait.start)).map(|(kind, place)| intern_waker(*kind, place, context));
            let waker = waker.or(has_ended.then(Waker::default));
            let cause = context.window.writer.cause(Cause { waker, ..cause.clone() });
            add(context, wait.start..wait.woken, wait.blocked_weight, cause);
        }
        if wait.runnable_weight != 0 {
            let cause = context.window.writer.cause(Cause { state: State::Runnable.into(), ..Cause::default() });
            add(context, wait.woken..wait.end, wait.runnable_weight, cause);
        }
        rows
    }
}

fn intern_waker(kind: WakerKind, place: &Place, context: &mut Context) -> Waker {
    let (thread, stack) = match kind {
        WakerKind::Task if place.task.pid != 0 => {
            let (thread, stack) = place.intern(context);
            (Some(thread.0), stack)
        }
        _ if context.interner.drops_kernel_frames => (None, StackId::root(None)),
        _ => (None, context.interner.stack(context.window, None, &place.kernel, place.time)),
    };
    Waker { kind: kind.into(), thread, stack: stack.0 }
}

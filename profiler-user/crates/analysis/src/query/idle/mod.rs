//! Decides which waits are idle: those in which a thread waits for new work.
//!
//! It looks at all of a recording's waits with all their frames, so no view and no selection changes the answer.
//! Each place where a thread waits is judged by its [`signs`], and then beside the thread's other places.

mod signs;

use std::cmp::Reverse;
use std::io::{Read, Seek};
use std::ops::Range;

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use spent_recording::{self as recording, Definitions, Header, Reader, Wait, object};

pub use self::signs::{THREAD_JOIN, is_stream_read};
use super::executor::is_in_poll;
use super::roles::{Roles, has_word};
use crate::arch::Arch;
use crate::profile::{
    CauseId, FrameKind, Frames, FunctionId, Import, Nanos, Profile, Reason, StackId, State, WakerKind,
};

/// A thread's other places are compared with this many of those where it waits most often.
const MAX_LOOPS: usize = 8;
const TIMER: &str = "timer";

/// A thread, a stack, and the first of the causes that differ only in their object or waker.
type Key = (recording::ThreadId, recording::StackId, recording::CauseId);

#[derive(Default)]
pub struct IdleWaits {
    /// By cause. `None` for one that is not blocked.
    kinds: Vec<Option<recording::CauseId>>,
    places: FxHashMap<Key, usize>,
    labels: IndexSet<String>,
}

/// All of one thread's waits at one place.
struct Waits {
    /// From the end of the first to the end of the last.
    ends: Range<Nanos>,
    count: u64,
    ns: Nanos,
    /// How many a timer ended.
    timed: u64,
}

struct Place<'a> {
    key: Key,
    waits: Waits,
    label: Option<&'a str>,
    stack: StackId,
    cause: CauseId,
}

fn kinds(definitions: &Definitions) -> Vec<Option<recording::CauseId>> {
    let mut first = FxHashMap::default();
    let kinds = (0..).zip(&definitions.causes).map(|(id, cause)| {
        let kind = (
            cause.reason,
            &cause.syscall,
            cause.for_work,
            object::is_runtimes(&cause.object),
            signs::is_listener(&cause.object),
        );
        (cause.state() == State::Blocked).then(|| *first.entry(kind).or_insert(recording::CauseId(id)))
    });
    kinds.collect()
}

/// The program's own functions, from the root.
fn own_path(profile: &Profile, roles: &Roles, stack: StackId) -> Vec<FunctionId> {
    profile.frames(stack).into_iter().map(|frame| frame.function).filter(|&it| roles.is_own(it)).collect()
}

/// A thread's loop waits for work near its top. A wait further down, between two of those, is part of a job.
fn drop_waits_in_jobs(profile: &Profile, roles: &Roles, places: &mut [Place]) {
    let may_fetch_work = |place: &&Place| {
        let cause = &profile[place.cause];
        let is_for_child = cause.reason == Some(Reason::Child) || place.label == Some(THREAD_JOIN);
        place.label.is_some() && !is_for_child || is_stream_read(cause)
    };
    let loops = places.iter().filter(may_fetch_work).filter(|it| profile.truncation(it.stack).is_none());
    let loops =
        Vec::from_iter(loops.take(MAX_LOOPS).map(|it| (own_path(profile, roles, it.stack), it.waits.ends.clone())));
    for place in places.iter_mut().filter(|place| place.label.is_some() && profile.truncation(place.stack).is_none()) {
        let (path, ends) = (own_path(profile, roles, place.stack), &place.waits.ends);
        let is_inside = |(outer, outer_ends): &(Vec<FunctionId>, Range<Nanos>)| {
            let shared = path.iter().zip(outer).take_while(|(a, b)| a == b).count();
            let is_between = outer_ends.start < ends.end && ends.start < outer_ends.end;
            // A pool may have several ways to wait for work.
            let is_other_way =
                || has_word(&profile[path[shared]].name, &["park", "idle", "wait", "poll", "select", "next"]);
            shared > 0 && path.len() > outer.len() && is_between && !is_other_way()
        };
        if loops.iter().any(is_inside) {
            place.label = None;
        }
    }
}

/// Labels the call, if there is one, in which a thread spends nearly all of `wall` until a timer ends it.
///
/// It goes by the user frames, since the waits at the two ends of a recording have other kernel frames.
fn label_timer_loop(profile: &Profile, places: &mut [Place], wall: Nanos) {
    let mut calls = FxHashMap::<_, Vec<&mut Place>>::default();
    for place in places {
        let cause = &profile[place.cause];
        let is_plain = matches!(cause.reason, Some(Reason::Sleep | Reason::Lock | Reason::Poll));
        if is_plain && !object::is_runtimes(&cause.object) && !is_in_poll(profile, place.stack) {
            let frames = profile.walk(place.stack).filter(|&frame| profile[frame].kind != FrameKind::Kernel);
            calls.entry((Vec::from_iter(frames), &cause.syscall)).or_default().push(place);
        }
    }
    for places in calls.into_values() {
        let sum = |of: fn(&Waits) -> u64| places.iter().fold(0, |sum, place| of(&place.waits).saturating_add(sum));
        if sum(|it| it.ns) > wall / 10 * 9 && sum(|it| it.timed) >= 2.max(sum(|it| it.count) / 4 * 3) {
            places.into_iter().for_each(|place| place.label = place.label.or(Some(TIMER)));
        }
    }
}

/// The threads that nobody waits for, and that hardly run beside another of their process or its children.
/// Each comes with its wall time less its waits for a CPU, which only tell how busy the machine was.
/// `awaited` is how long others waited for each.
fn bystanders(definitions: &Definitions, awaited: &[Nanos]) -> FxHashMap<recording::ThreadId, Nanos> {
    let mut times = vec![[0u64; 3]; definitions.threads.len()];
    for row in definitions.totals.iter().flat_map(|totals| &totals.threads) {
        let [running, runnable, wall] = &mut times[row.thread as usize];
        *runnable = runnable.saturating_add(row.runnable_ns);
        (*running, *wall) = (running.saturating_add(row.running_ns), wall.saturating_add(row.wall_ns));
    }
    let process = |thread: usize| &definitions.processes[definitions.threads[thread].process as usize];
    let mut busiest = FxHashMap::<u32, Nanos>::default();
    for (thread, &[running, ..]) in times.iter().enumerate() {
        for pid in [process(thread).pid, process(thread).parent_pid] {
            busiest.entry(pid).and_modify(|most| *most = running.max(*most)).or_insert(running);
        }
    }
    let is_bystander = |&(thread, [running, _, wall]): &(u32, [u64; 3])| {
        awaited[thread as usize] < wall / 20
            && busiest[&process(thread as usize).pid] > running.saturating_mul(10).max(wall / 20)
    };
    let bystanders = (0..).zip(times).filter(is_bystander);
    bystanders
        .map(|(thread, [_, runnable, wall])| (recording::ThreadId(thread), wall.saturating_sub(runnable)))
        .collect()
}

impl IdleWaits {
    pub fn of(reader: &mut Reader<impl Read + Seek + Send>, definitions: &Definitions) -> Result<Self> {
        let mut this = Self { kinds: kinds(definitions), ..Self::default() };
        let (mut all, mut awaited) = (FxHashMap::<Key, Waits>::default(), vec![0; definitions.threads.len()]);
        if this.kinds.iter().any(Option::is_some) {
            reader.events(0..Nanos::MAX, |batch| {
                for (key, wait) in batch.waits.iter().filter_map(|wait| Some((this.key(wait)?, wait))) {
                    let sum = all.entry(key).or_insert(Waits { ends: wait.end..wait.end, count: 0, ns: 0, timed: 0 });
                    sum.ends = sum.ends.start.min(wait.end)..sum.ends.end.max(wait.end);
                    (sum.count, sum.ns) = (sum.count + 1, sum.ns.saturating_add(wait.weight));
                    let waker = definitions.causes[wait.cause.index()].waker;
                    sum.timed += u64::from(waker.is_some_and(|it| it.kind() == WakerKind::Timer));
                    if let Some(thread) = waker.and_then(|it| it.thread) {
                        awaited[thread as usize] = wait.weight.saturating_add(awaited[thread as usize]);
                    }
                }
            })?;
            this.judge(all, &awaited, reader.header(), definitions);
        }
        Ok(this)
    }

    fn key(&self, wait: &Wait) -> Option<Key> {
        Some((wait.thread, wait.stack, (*self.kinds.get(wait.cause.index())?)?))
    }

    fn judge(&mut self, all: FxHashMap<Key, Waits>, awaited: &[Nanos], header: &Header, definitions: &Definitions) {
        let mut profile = Profile::default();
        let mut import = Import::new(&mut profile, definitions, &header.host, (false, Frames::All), &|_| 0);
        let place = |(key, waits): (Key, Waits)| Place {
            key,
            waits,
            label: None,
            stack: import.stack(key.1).stack,
            cause: import.cause(key.2),
        };
        let mut places = Vec::from_iter(all.into_iter().map(place));
        places.sort_unstable_by_key(|place| (place.key.0, Reverse(place.waits.count), place.key.1, place.key.2));
        let (roles, bystanders) = (Roles::of(&profile, Arch::of(header)), bystanders(definitions, awaited));
        for place in &mut places {
            place.label = signs::label(&profile, &roles, place.stack, &profile[place.cause]);
        }
        for of_thread in places.chunk_by_mut(|a, b| a.key.0 == b.key.0) {
            if let Some(&wall) = bystanders.get(&of_thread[0].key.0) {
                label_timer_loop(&profile, of_thread, wall);
            }
            if of_thread.len() > 1 {
                drop_waits_in_jobs(&profile, &roles, of_thread);
            }
        }
        for (key, label) in places.iter().filter_map(|place| Some((place.key, place.label?))) {
            self.places.insert(key, self.labels.insert_full(label.to_owned()).0);
        }
    }

    /// What to call the wait, if it is idle, with a number that no other label has.
    pub fn label(&self, wait: &Wait) -> Option<(usize, &str)> {
        self.places.get(&self.key(wait)?).map(|&index| (index, self.labels[index].as_str()))
    }
}

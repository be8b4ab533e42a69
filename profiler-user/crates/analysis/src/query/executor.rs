//! Finds the async functions that keep a tokio worker from its other tasks: by a blocking call, or by a long run.
//!
//! It looks at all frames, whichever a view keeps.

use std::cmp::Reverse;
use std::io::{Read, Seek};

use anyhow::Result;
use rustc_hash::FxHashMap;
use spent_recording::{self as recording, Definitions, Reader};

use super::pass::Rules;
use crate::profile::rust::Rust;
use crate::profile::{Frame, FrameKind, Frames, Import, Nanos, Profile, StackId, State};

/// A shorter run is not told from chance.
const LEAST_RUN_NS: Nanos = 25_000_000;
const LEAST_RUN_SAMPLES: u64 = 5;
/// Blocking calls count from this length of the longest, or from this share of the recording for all.
const LEAST_CALL_NS: Nanos = 10_000_000;
const LEAST_CALLS_SHARE: Nanos = 50;
/// Without waits, a worker is taken to have slept if it has no sample for so many periods.
const LONGEST_GAP: u64 = 3;

/// Where a task is.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Culprit {
    /// The innermost async function. Absent if all were inlined and nothing says so.
    pub function: Option<String>,
    /// The blocking call, or `None` for a long run.
    pub call: Option<String>,
}

#[derive(Default)]
pub struct Stall {
    pub ns: Nanos,
    pub longest: Nanos,
    /// The time on each line of the function.
    lines: FxHashMap<(String, u32), Nanos>,
}

#[derive(Default)]
pub struct Stalls(FxHashMap<Culprit, Stall>);

impl Stall {
    pub fn line(&self) -> Option<(&str, u32)> {
        self.lines.iter().max_by_key(|&(line, ns)| (ns, line)).map(|((file, line), _)| (file.as_str(), *line))
    }
}

/// The frames inside a worker's poll of a task, from the outermost. `None` if it polls none.
///
/// Workers themselves run as jobs of the blocking pool, whose other jobs are tasks too, and may block.
fn frames_in_poll(profile: &Profile, stack: StackId) -> Option<Vec<&Frame>> {
    let mut frames = profile.frames(stack);
    let is_in = |frame: &Frame, module: &str| {
        let name = profile.name(frame).trim_start_matches('<');
        name.strip_prefix("tokio::runtime::").is_some_and(|rest| rest.starts_with(module))
    };
    let is_scheduler =
        |it: &&Frame| is_in(it, "scheduler::multi_thread::worker::") || is_in(it, "scheduler::current_thread::");
    let inside = frames.split_off(frames.iter().position(is_scheduler)?);
    let is_excused = |frame: &&Frame| {
        let name = profile.name(frame);
        name.contains("block_in_place") || is_in(frame, "scheduler::") && name.contains("::park")
    };
    // The future of `block_on` is no task, but shares its thread with the tasks.
    let is_task = |frame: &&Frame| {
        is_in(frame, "task::") && profile.name(frame).contains("::poll") || profile.rust(frame) == Some(Rust::Own)
    };
    (inside.iter().any(is_task) && !inside.iter().any(is_excused)).then_some(inside)
}

pub fn is_in_poll(profile: &Profile, stack: StackId) -> bool {
    frames_in_poll(profile, stack).is_some()
}

/// The function whose future has this name, if it can be that of a future.
fn async_function(name: &str) -> Option<&str> {
    let parts = ["::{{closure}}", "::{closure#", "::{async_fn#", "::{async_block#"];
    let end = parts.iter().filter_map(|part| name.find(part)).min().filter(|_| name.ends_with('}'))?;
    Some(&name[..end])
}

/// The last of the futures that await each other from the task's top. What that calls is ordinary code, closures too.
fn innermost_future<'a>(profile: &'a Profile, frames: &[&'a Frame]) -> Option<(&'a str, &'a Frame)> {
    let mut found = None::<(&str, &Frame)>;
    for &frame in frames.iter().filter(|frame| frame.kind == FrameKind::Native) {
        let name = profile.name(frame);
        match (profile.rust(frame), async_function(name)) {
            (Some(Rust::Own), Some(function)) if found.is_none_or(|(known, _)| known != function) => {
                found = Some((function, frame));
            }
            (Some(Rust::Own), None) if !name.contains("::poll") && found.is_some() => break,
            _ => {}
        }
    }
    found
}

/// A stack that is inside a poll.
#[derive(Clone, PartialEq)]
struct Poll {
    function: Option<String>,
    line: Option<(String, u32)>,
}

/// One thread's samples in a row, all in one async function.
#[derive(Default)]
struct Run {
    last: Nanos,
    ns: Nanos,
    /// By the index of a poll.
    parts: FxHashMap<usize, Nanos>,
    samples: u64,
}

enum Event {
    Sample { value: Nanos },
    Blocked { cause: recording::CauseId, ns: Nanos, length: Nanos },
}

struct Finder<'a> {
    import: Import<'a>,
    polls: Vec<Poll>,
    by_stack: FxHashMap<recording::StackId, Option<usize>>,
    runs: FxHashMap<recording::ThreadId, Run>,
    has_waits: bool,
    stalls: &'a mut Stalls,
}

impl Finder<'_> {
    fn poll(&mut self, stack: recording::StackId) -> Option<usize> {
        *self.by_stack.entry(stack).or_insert_with(|| {
            let (stack, profile) = (self.import.stack(stack).stack, &*self.import.profile);
            let future = innermost_future(profile, &frames_in_poll(profile, stack)?);
            let line = future.and_then(|(_, frame)| Some((profile.file(frame)?.to_owned(), frame.line)));
            self.polls
                .push(Poll { function: future.map(|(name, _)| name.to_owned()), line: line.filter(|it| it.1 > 0) });
            Some(self.polls.len() - 1)
        })
    }

    fn add_stall(&mut self, poll: usize, call: Option<String>, ns: Nanos, length: Nanos) {
        let Poll { function, line } = self.polls[poll].clone();
        let stall = self.stalls.0.entry(Culprit { function, call }).or_default();
        (stall.ns, stall.longest) = (stall.ns.saturating_add(ns), stall.longest.max(length));
        line.into_iter().for_each(|line| super::sums::add(stall.lines.entry(line).or_default(), ns));
    }

    fn end_run(&mut self, thread: recording::ThreadId) {
        let run = self.runs.remove(&thread).filter(|run| run.ns >= LEAST_RUN_NS && run.samples >= LEAST_RUN_SAMPLES);
        let Some(Run { parts, ns: length, .. }) = run else { return };
        parts.into_iter().for_each(|(poll, ns)| self.add_stall(poll, None, ns, length));
    }

    fn add(&mut self, (time, thread, stack, event): (Nanos, recording::ThreadId, recording::StackId, Event)) {
        match (self.poll(stack), event) {
            (None, _) => self.end_run(thread),
            (Some(poll), Event::Blocked { cause, ns, length }) => {
                let cause = self.import.cause(cause);
                let cause = &self.import.profile[cause];
                let call = Some(&cause.syscall).filter(|name| !name.is_empty()).map_or("page fault", |name| name);
                self.add_stall(poll, Some(call.to_owned()), ns, length);
            }
            (Some(poll), Event::Sample { value }) => {
                let goes_on = self.runs.get(&thread).is_some_and(|run| {
                    (self.has_waits || time.saturating_sub(run.last) <= value.saturating_mul(LONGEST_GAP))
                        && run
                            .parts
                            .keys()
                            .next()
                            .is_some_and(|&other| self.polls[other].function == self.polls[poll].function)
                });
                if !goes_on {
                    self.end_run(thread);
                }
                let run = self.runs.entry(thread).or_default();
                (run.last, run.ns, run.samples) = (time, run.ns.saturating_add(value), run.samples + 1);
                super::sums::add(run.parts.entry(poll).or_default(), value);
            }
        }
    }
}

impl Stalls {
    /// Adds those of one recording, whose samples must be of time.
    pub fn add(
        &mut self,
        reader: &mut Reader<impl Read + Seek + Send>,
        from: &Definitions,
        rules: &Rules,
    ) -> Result<()> {
        let mut profile = Profile::default();
        let mut finder = Finder {
            import: Import::new(&mut profile, from, &rules.header.host, (false, Frames::All), &|_| 0),
            polls: Vec::new(),
            by_stack: FxHashMap::default(),
            runs: FxHashMap::default(),
            has_waits: rules.header.off_cpu,
            stalls: self,
        };
        reader.events(rules.times.clone(), |batch| {
            let samples = batch.samples.iter().map(|it| {
                (it.time, it.thread, it.stack, Event::Sample { value: rules.clock.value(it.cpu, it.period) })
            });
            let blocked = batch.waits.iter().filter(|it| from.causes[it.cause.index()].state() == State::Blocked);
            let blocked = blocked.map(|it| {
                let length = it.age.saturating_add(it.end - it.start);
                (it.end, it.thread, it.stack, Event::Blocked { cause: it.cause, ns: it.weight, length })
            });
            let is_wanted = |(time, thread, ..): &(_, recording::ThreadId, _, _)| {
                rules.times.contains(time) && rules.wanted[thread.index()]
            };
            let mut events = Vec::from_iter(samples.chain(blocked).filter(is_wanted));
            events.sort_by_key(|event| event.0);
            events.into_iter().for_each(|event| finder.add(event));
        })?;
        Vec::from_iter(finder.runs.keys().copied()).into_iter().for_each(|thread| finder.end_run(thread));
        Ok(())
    }

    /// Those that matter in a recording of this length, the weightiest first.
    pub fn notable(self, duration: Nanos) -> Vec<(Culprit, Stall)> {
        let matters = |stall: &Stall| stall.longest >= LEAST_CALL_NS || stall.ns >= duration / LEAST_CALLS_SHARE;
        let mut stalls = Vec::from_iter(self.0.into_iter().filter(|(_, stall)| matters(stall)));
        stalls.sort_by(|a, b| (Reverse(a.1.ns), &a.0).cmp(&(Reverse(b.1.ns), &b.0)));
        stalls
    }
}

#[cfg(test)]
mod tests {
    use crate::profile::Reason;
    use crate::profile::fixture::{Fixture, MS, blocked, header};
    use crate::query::{self, Select, Split};

    const POOL: [&str; 2] = ["tokio::runtime::blocking::pool::Inner::run@p.rs", "tokio::runtime::task::raw::poll@r.rs"];
    const WORKER: &str = "tokio::runtime::scheduler::multi_thread::worker::Context::run@w.rs";

    #[test]
    fn only_a_long_run_or_a_blocking_call_in_a_workers_poll_is_a_stall() {
        let in_task = |frames: &[&'static str]| [&POOL[..], &[WORKER, POOL[1]], frames].concat();
        let asleep =
            [&POOL[..], &[WORKER, "tokio::runtime::scheduler::multi_thread::park::Parker::park@k.rs"]].concat();
        let mut fixture = Fixture::new(&header());
        let hashing = [
            "app::serve::{{closure}}@a.rs",
            "app::hash::{{closure}}@a.rs",
            "app::mix@a.rs",
            "app::mix::{{closure}}@a.rs",
        ];
        fixture.run(&in_task(&hashing), 60);
        for _ in 0..10 {
            fixture.run(&in_task(&["app::brief::{{closure}}@a.rs"]), 10);
            fixture.wait(&asleep, blocked(Reason::Lock, "futex", ""), 20);
        }
        fixture.wait(
            &in_task(&["app::load::{{closure}}@a.rs", "app::read@a.rs"]),
            blocked(Reason::Pipe, "read", ""),
            40,
        );
        let job = [&POOL[..], &["app::nap::{{closure}}@a.rs"]].concat();
        fixture.wait(&job, blocked(Reason::Sleep, "nanosleep", ""), 500);

        let select = Select { has_sections: true, ..Select::default() };
        let stalls = query::run(&fixture.recordings(), &select, Split::default()).unwrap().stalls;
        let stalls =
            Vec::from_iter(stalls.iter().map(|(it, stall)| (it.function.as_deref(), it.call.as_deref(), stall.ns)));
        assert_eq!(stalls, [(Some("app::hash"), None, 60 * MS), (Some("app::load"), Some("read"), 40 * MS)]);
    }
}

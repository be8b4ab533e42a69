//! The one pass over the events. Work that needs names is done once for each distinct stack.

use std::ops::Range;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::clock::{Clock, Measure};
use super::time::{Slices, scale};
use super::{Amount, Row, Select, Selection, Split, States, Threads, Time, Unit};
use crate::profile::{CauseId, Facts, Import, Nanos, Profile, RUNNING, Recordings, Source, StackId, State, ThreadId};
use crate::recording::{Sample, Wait};

const STRIP_PARTS: u64 = 60;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    thread: ThreadId,
    cpu: u32,
    stack: StackId,
    cause: CauseId,
    time: Nanos,
}

/// The sums over all recordings.
struct Sums<'a> {
    select: &'a Select,
    split: Split,
    states: States,
    weigh_by_time: bool,
    slices: Slices,
    strip_parts: Slices,
    rows: FxHashMap<Key, (Amount, u64)>,
    /// The thread that stands for each name, command, cgroup and host.
    namesakes: FxHashMap<[String; 4], ThreadId>,
    by_thread: FxHashMap<ThreadId, [u64; 3]>,
    strip: Vec<[u64; 3]>,
    in_kernel: u64,
}

/// The pass over one recording. Its tables are indexed by the recording's own thread IDs.
struct Pass<'a, 'b> {
    sums: &'a mut Sums<'b>,
    import: Import<'a>,
    clock: Clock,
    start: Nanos,
    times: Range<Nanos>,
    wanted: Vec<bool>,
    row_threads: Vec<Option<ThreadId>>,
    by_thread: Vec<[u64; 3]>,
}

pub fn run(recordings: &Recordings, select: &Select, split: Split) -> Result<Selection> {
    if let Some(Source { label, .. }) = recordings.sources().iter().find(|source| source.header.metric.is_none()) {
        anyhow::bail!("{label} holds execution counts and no samples; read it with `--counts {label}`");
    }
    describe(recordings, select, split)
}

/// As [`run`], but it also takes recordings of execution counts, which give facts and no rows.
pub fn describe(recordings: &Recordings, select: &Select, split: Split) -> Result<Selection> {
    let times = select.times(recordings)?;
    let sources = recordings.touching(&times)?;
    let first = &recordings.sources()[0];
    let measure = Measure::of(if sources.is_empty() { std::slice::from_ref(&first) } else { &sources })?;
    let start = sources.first().map_or(0, |source| recordings.start_of(source)).max(times.start);
    let span = start..recordings.end_of(sources.iter().copied())?.min(times.end).max(start);

    let mut notes = Vec::new();
    let (mut states, mut unit) = (select.states, measure.unit);
    let with_waits = sources.iter().filter(|source| source.header.off_cpu).count();
    if !states.has(State::Running) {
        unit = Unit::Nanos;
    } else if unit != Unit::Nanos && states == States::All && with_waits > 0 && !split.mixed_units {
        notes.push("waits are left out, as the event is no clock; see them with --state off-cpu".to_owned());
        states = States::Running;
    }
    if states != States::Running && (1..sources.len()).contains(&with_waits) {
        notes.push(format!("only {with_waits} of the {} recordings hold waits", sources.len()));
    }

    let mut sums = Sums {
        select,
        split,
        states,
        weigh_by_time: measure.weigh_by_time,
        slices: Slices::round(if let Time::Slices(count) = split.time { count.into() } else { 1 }, &span),
        strip_parts: Slices::exactly(STRIP_PARTS, &span),
        rows: FxHashMap::default(),
        namesakes: FxHashMap::default(),
        by_thread: FxHashMap::default(),
        strip: vec![[0; 3]; STRIP_PARTS as usize],
        in_kernel: 0,
    };
    let (mut profile, mut facts) = (Profile::default(), Facts::default());
    facts.header = first.header.clone();
    for &source in &sources {
        if !sums.add_recording(recordings, source, &times, &mut profile, &mut facts)? {
            let why = "is too short to tell how long its cycles took";
            anyhow::ensure!(sources.len() == 1, "{} {why}; view it alone", source.label);
            if states.has(State::Running) {
                notes.push(format!("the recording {why}, so they are shown as counted, without waits"));
                unit = Unit::Events("cycles".to_owned());
            }
        }
    }

    let row = |(key, (amount, weight)): (Key, (Amount, u64))| {
        let Key { thread, cpu, stack, cause, time } = key;
        Row { thread, cpu, stack, cause, state: profile[cause].state, time, amount, weight }
    };
    let mut rows: Vec<_> = sums.rows.into_iter().map(row).collect();
    // This lets every view add values up without a check of its own.
    let sum = rows.iter().fold(0, |sum: u64, row| sum.saturating_add(row.amount.value));
    anyhow::ensure!(sum < 1 << 63, "the selection adds up to more than 2^63; choose less with --from and --to");
    rows.sort_unstable_by_key(|row| (row.thread, row.time, row.cpu, row.stack, row.cause));
    Ok(Selection {
        profile,
        rows,
        unit,
        weight_unit: measure.weight_unit,
        facts,
        select: select.clone(),
        origin: recordings.origin(),
        span,
        slice_ns: sums.slices.width,
        by_thread: sums.by_thread,
        strip: sums.strip,
        in_kernel: sums.in_kernel,
        notes,
    })
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

impl Sums<'_> {
    /// Returns whether the samples' values are in the unit that the header promised.
    fn add_recording(
        &mut self,
        recordings: &Recordings,
        source: &Source,
        times: &Range<Nanos>,
        profile: &mut Profile,
        facts: &mut Facts,
    ) -> Result<bool> {
        let (mut reader, definitions) = recordings.open(source)?;
        let (select, start) = (self.select, recordings.start_of(source));
        let times = times.start.saturating_sub(start)..times.end - start;
        let mark = |function: &str| select.mark(function);
        let mut import = Import::new(profile, &definitions, &source.header.host, select.no_kernel, &mark);
        let wanted: Vec<bool> = (definitions.threads.iter())
            .map(|thread| select.wants_thread(thread, &definitions.processes[thread.process as usize]))
            .collect();
        facts.add((source, start), &definitions, &times, &wanted, &mut import);

        let clock = source.header.metric.as_ref().map_or(Some(Clock::Period), |metric| Clock::of(metric, &definitions));
        let as_promised = clock.is_some();
        if !as_promised && self.states == States::All && !self.split.mixed_units {
            self.states = States::Running;
        }
        let mut pass = Pass {
            sums: self,
            import,
            clock: clock.unwrap_or(Clock::Period),
            start,
            times: times.clone(),
            row_threads: vec![None; wanted.len()],
            by_thread: vec![[0; 3]; wanted.len()],
            wanted,
        };
        let streamed = reader.events(times, |batch| {
            if pass.sums.states.has(State::Running) {
                batch.samples.iter().for_each(|sample| pass.sample(sample));
            }
            // A thread waits inside the kernel.
            if pass.sums.states != States::Running && select.wants_mode(true) {
                batch.waits.iter().for_each(|wait| pass.wait(wait));
            }
        });
        streamed.with_context(|| source.cannot_read())?;

        for (thread, values) in (0..).zip(pass.by_thread).filter(|(_, values)| *values != [0; 3]) {
            let sums = pass.sums.by_thread.entry(pass.import.thread(ThreadId(thread))).or_default();
            sums.iter_mut().zip(values).for_each(|(sum, value)| add(sum, value));
        }
        Ok(as_promised)
    }

    #[inline]
    fn add_row(&mut self, key: Key, amount: Amount, weight: u64) {
        let sum = self.rows.entry(key).or_default();
        sum.0 += amount;
        add(&mut sum.1, weight);
    }
}

impl Pass<'_, '_> {
    /// The key of an event at `time` on the common time line, if it is selected.
    #[inline]
    fn key(&mut self, thread: ThreadId, cpu: u32, stack: StackId, time: Nanos) -> Option<Key> {
        let Sums { select, split, slices, .. } = *self.sums;
        if !self.wanted[thread.index()] || !select.wants_cpu(cpu) {
            return None;
        }
        let imported = self.import.stack(stack);
        select.wants_marks(imported.marks).then(|| Key {
            thread: self.row_threads[thread.index()].unwrap_or_else(|| self.row_thread(thread)),
            cpu: if split.cpus { cpu } else { 0 },
            stack: imported.stack,
            cause: RUNNING,
            time: match split.time {
                Time::Whole => 0,
                Time::Slices(_) => slices.start_of(slices.index(time)),
                Time::Events => time,
            },
        })
    }

    #[cold]
    fn row_thread(&mut self, recorded: ThreadId) -> ThreadId {
        let thread = self.import.thread(recorded);
        let (comm, process) = (&self.import.profile[thread].comm, self.import.profile.process_of(thread));
        let name = match self.sums.split.threads {
            Threads::Each => None,
            Threads::ByName => Some([comm, &process.command, &process.cgroup, &process.host].map(String::clone)),
            Threads::Together => Some(Default::default()),
        };
        let row_thread = name.map_or(thread, |name| *self.sums.namesakes.entry(name).or_insert(thread));
        *self.row_threads[recorded.index()].insert(row_thread)
    }

    #[inline]
    fn sample(&mut self, sample: &Sample) {
        if !self.times.contains(&sample.time) || !self.sums.select.wants_mode(sample.in_kernel) {
            return;
        }
        let time = sample.time + self.start;
        let Some(key) = self.key(sample.thread, sample.cpu, sample.stack, time) else { return };
        let value = self.clock.value(sample.cpu, sample.period);
        let sums = &mut *self.sums;
        let weight = if sums.weigh_by_time { value } else { sample.period };
        sums.add_row(key, Amount { value, samples: 1, longest: 0 }, weight);
        add(&mut self.by_thread[sample.thread.index()][State::Running as usize], value);
        add(&mut sums.strip[sums.strip_parts.index(time) as usize][State::Running as usize], value);
        add(&mut sums.in_kernel, value * u64::from(sample.in_kernel));
    }

    fn wait(&mut self, wait: &Wait) {
        let inside = wait.start.max(self.times.start)..wait.end.min(self.times.end);
        if inside.is_empty() && !self.times.contains(&wait.start) {
            return;
        }
        let span = inside.start + self.start..inside.end + self.start;
        let Some(key) = self.key(wait.thread, wait.cpu, wait.stack, span.start) else { return };
        let key = Key { cause: self.import.cause(wait.cause), ..key };
        let (sums, state) = (&mut *self.sums, self.import.profile[key.cause].state);
        if !sums.states.has(state) {
            return;
        }
        let length = wait.end - wait.start;
        let value = scale(wait.weight, span.end - span.start, length);
        let amount = Amount { value, samples: 1, longest: wait.age.saturating_add(length) };
        if let Time::Slices(_) = sums.split.time {
            let (slices, mut samples) = (sums.slices, 1);
            slices.spread(&span, value, |index, value| {
                let amount = Amount { value, samples: std::mem::take(&mut samples), ..amount };
                sums.add_row(Key { time: slices.start_of(index), ..key }, amount, value);
            });
        } else {
            sums.add_row(key, amount, value);
        }
        add(&mut self.by_thread[wait.thread.index()][state as usize], value);
        sums.strip_parts
            .spread(&span, value, |index, value| add(&mut sums.strip[index as usize][state as usize], value));
    }
}

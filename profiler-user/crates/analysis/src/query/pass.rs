//! The pass over one recording's events. Work that needs names is done once for each distinct stack.

use std::ops::Range;

use rustc_hash::FxHashMap;
use spent_recording::{self as recording, Batch, Definitions, Header, Sample, Wait};

use super::clock::Clock;
use super::idle::IdleWaits;
use super::meanwhile::Watch;
use super::path::{Piece, parts_on_path, pieces_in};
use super::sample_sums::SampleSums;
use super::sums::{RowKey, StackSum, Sums, add};
use super::time::scale;
use super::{Amount, Select, States, Time, parked};
use crate::profile::{ByState, CauseId, Import, Nanos, RUNNING, StackId, State, ThreadId};

// A row's stack is never a root, which frees these IDs.
const UNSEEN: StackId = StackId(0);
const UNWANTED: StackId = StackId(1);

/// What applies to one recording.
pub struct Rules<'a> {
    pub select: &'a Select,
    pub header: &'a Header,
    pub states: States,
    pub clock: Clock,
    pub weigh_by_time: bool,
    /// Where it begins on the common time line.
    pub start: Nanos,
    /// Under `Time::Runs`.
    pub run: u64,
    /// The selected range, on its own clock.
    pub times: Range<Nanos>,
    /// A flag for each of its threads.
    pub wanted: Vec<bool>,
    pub idle: IdleWaits,
    /// For each of its threads, the times at which it is on the critical path, if only that is wanted.
    pub on_path: Option<Vec<&'a [Piece]>>,
}

impl Rules<'_> {
    /// Before its stack and the critical path are looked at.
    #[inline]
    pub fn keeps(&self, sample: &Sample) -> bool {
        self.times.contains(&sample.time)
            && self.wanted[sample.thread.index()]
            && self.select.wants_mode(sample.in_kernel)
            && self.select.wants_cpu(sample.cpu)
    }

    #[inline]
    pub fn measure(&self, cpu: u32, period: u64) -> StackSum {
        let value = self.clock.value(cpu, period);
        StackSum { value, weight: if self.weigh_by_time { value } else { period }, samples: 1 }
    }
}

/// A selected sample, on its way into a row.
struct KeptSample {
    /// On the common time line.
    time: Nanos,
    period: u64,
    cpu: u32,
    in_kernel: bool,
    recorded_thread: recording::ThreadId,
    recorded_stack: recording::StackId,
    row_thread: ThreadId,
    row_stack: StackId,
}

/// The tables are indexed by the recording's own IDs.
pub struct Pass<'a> {
    rules: &'a Rules<'a>,
    sums: &'a mut Sums,
    import: Import<'a>,
    row_stacks: Vec<StackId>,
    /// By stack. Empty if the recording has no hooks to speak of.
    in_hook: Vec<bool>,
    row_threads: Vec<Option<ThreadId>>,
    by_thread: Vec<ByState>,
    idle_by_thread: Vec<Nanos>,
    /// When the recording was first active, on its own clock.
    began: Nanos,
    watch: Option<Watch>,
    /// By cause and label.
    idle_causes: FxHashMap<(recording::CauseId, usize), CauseId>,
    /// By stack and cause.
    parked_causes: FxHashMap<(recording::StackId, recording::CauseId), CauseId>,
    /// The selected samples of one batch.
    kept: Vec<KeptSample>,
}

impl<'a> Pass<'a> {
    pub fn new(rules: &'a Rules<'a>, definitions: &Definitions, sums: &'a mut Sums, import: Import<'a>) -> Self {
        let stacks = definitions.stacks.len() + recording::StackId::ROOTS as usize;
        let active = definitions.totals.iter().flat_map(|totals| &totals.active);
        Self {
            in_hook: vec![false; if rules.header.off_cpu || rules.header.syscalls { stacks } else { 0 }],
            watch: (rules.select.watches_wakers && rules.header.off_cpu).then(|| Watch::new(definitions)),
            began: active.map(|span| span.start_ns).min().unwrap_or(0),
            rules,
            sums,
            import,
            row_stacks: vec![UNSEEN; stacks],
            idle_by_thread: vec![0; definitions.threads.len()],
            row_threads: vec![None; definitions.threads.len()],
            by_thread: vec![[0; 4]; definitions.threads.len()],
            idle_causes: FxHashMap::default(),
            parked_causes: FxHashMap::default(),
            kept: Vec::new(),
        }
    }

    pub fn add(&mut self, batch: &Batch) {
        if let Some(watch) = &mut self.watch {
            watch.add_events(batch, &self.rules.clock);
        }
        if self.rules.states.has(State::Running) {
            self.add_samples(&batch.samples);
        }
        if self.rules.states == States::Parked {
            return batch
                .parked
                .chunk_by(|a, b| (a.start, a.end) == (b.start, b.end))
                .for_each(|look| self.add_look(look));
        }
        // A thread waits inside the kernel.
        if self.rules.states != States::Running && self.rules.select.wants_mode(true) {
            batch.waits.iter().for_each(|wait| self.add_wait(wait));
        }
    }

    /// Whether [`Self::add_sums`] can stand in for the samples themselves.
    pub fn takes_sums(&self) -> bool {
        let needs_each_sample = self.watch.is_some() || self.rules.on_path.is_some() || self.rules.select.has_marks();
        self.rules.states.has(State::Running) && self.sums.splits_by_stack_alone() && !needs_each_sample
    }

    /// Threads and stacks are imported in the order of their IDs, so the result is the same for any number of parts.
    pub fn add_sums(&mut self, parts: &[SampleSums]) {
        for part in parts {
            for (sums, &value) in self.sums.strip.iter_mut().zip(&part.strip) {
                add(&mut sums[State::Running as usize], value);
            }
            add(&mut self.sums.in_kernel, part.in_kernel);
        }
        for (thread, sum) in SampleSums::joined(parts, |part| &part.by_thread) {
            self.row_thread(recording::ThreadId(thread));
            add(&mut self.by_thread[thread as usize][State::Running as usize], sum.value);
        }
        for (recorded, sum) in SampleSums::joined(parts, |part| &part.by_stack) {
            let stack = self.row_stack(recording::StackId(recorded));
            self.sums.by_stack.resize(self.import.profile.stack_count(), StackSum::default());
            self.sums.by_stack[stack.index()] += sum;
            if self.in_hook.get(recorded as usize) == Some(&true) {
                add(&mut self.sums.in_hooks, sum.value);
            }
        }
    }

    pub fn finish(mut self) {
        for (thread, values) in (0..).zip(self.by_thread).filter(|(_, values)| *values != [0; 4]) {
            let sums = self.sums.by_thread.entry(self.import.thread(recording::ThreadId(thread))).or_default();
            sums.iter_mut().zip(values).for_each(|(sum, value)| add(sum, value));
        }
        for (thread, ns) in (0..).zip(self.idle_by_thread).filter(|&(_, ns)| ns > 0) {
            add(self.sums.idle_by_thread.entry(self.import.thread(recording::ThreadId(thread))).or_default(), ns);
        }
        if let Some(watch) = self.watch {
            watch.finish(&mut self.import, &mut self.sums.meanwhile);
        }
    }

    #[cold]
    fn import_stack(&mut self, recorded: recording::StackId) -> StackId {
        let (mut imported, select) = (self.import.stack(recorded), self.rules.select);
        if let Some(in_hook) = self.in_hook.get_mut(recorded.0 as usize)
            && let Some(callers) = self.import.caller_of_hook(recorded, self.rules.header)
        {
            *in_hook = true;
            if select.folds_hooks {
                imported.stack = self.import.with_folded_hook(callers);
            }
        }
        let stack = match (select.wants_marks(imported.marks), select.leaves_only) {
            (false, _) => UNWANTED,
            (true, true) => self.sums.leaf_stack(self.import.profile, imported.stack),
            (true, false) => imported.stack,
        };
        self.row_stacks[recorded.0 as usize] = stack;
        stack
    }

    #[inline]
    fn row_stack(&mut self, recorded: recording::StackId) -> StackId {
        match self.row_stacks[recorded.0 as usize] {
            UNSEEN => self.import_stack(recorded),
            known => known,
        }
    }

    #[cold]
    fn import_thread(&mut self, recorded: recording::ThreadId) -> ThreadId {
        let thread = self.import.thread(recorded);
        *self.row_threads[recorded.index()].insert(self.sums.row_thread(self.import.profile, thread))
    }

    #[inline]
    fn row_thread(&mut self, recorded: recording::ThreadId) -> ThreadId {
        self.row_threads[recorded.index()].unwrap_or_else(|| self.import_thread(recorded))
    }

    /// `time` is on the common time line.
    #[inline]
    fn key(&self, thread: ThreadId, cpu: u32, stack: StackId, time: Nanos) -> RowKey {
        let Sums { split, slices, .. } = &*self.sums;
        let time = match split.time {
            Time::Whole => 0,
            Time::Slices(_) => slices.start_of(slices.index(time)),
            Time::Runs(_) => self.rules.run,
            Time::Events => time,
        };
        RowKey { thread, cpu: if split.cpus { cpu } else { 0 }, stack, cause: RUNNING, time }
    }

    /// Each loop that reaches into a large table does little else, so that its cache misses overlap.
    fn add_samples(&mut self, samples: &[Sample]) {
        let (rules, mut kept) = (self.rules, std::mem::take(&mut self.kept));
        kept.clear();
        for &Sample { time, cpu, thread, stack, period, in_kernel } in samples.iter().filter(|it| rules.keeps(it)) {
            let (time, row_stack, row_thread) = (time + rules.start, self.row_stack(stack), ThreadId::default());
            let (recorded_thread, recorded_stack) = (thread, stack);
            kept.push(KeptSample {
                time,
                period,
                cpu,
                in_kernel,
                recorded_thread,
                recorded_stack,
                row_thread,
                row_stack,
            });
        }
        kept.retain(|sample| sample.row_stack != UNWANTED);
        if let Some(on_path) = &self.rules.on_path {
            kept.retain(|it| !pieces_in(on_path[it.recorded_thread.index()], it.time..it.time + 1).is_empty());
        }

        for sample in &mut kept {
            let (value, sums) = (self.rules.clock.value(sample.cpu, sample.period), &mut *self.sums);
            add(&mut self.by_thread[sample.recorded_thread.index()][State::Running as usize], value);
            add(&mut sums.strip[sums.strip_parts.index(sample.time) as usize][State::Running as usize], value);
            add(&mut sums.in_kernel, if sample.in_kernel { value } else { 0 });
            if self.in_hook.get(sample.recorded_stack.0 as usize) == Some(&true) {
                add(&mut sums.in_hooks, value);
            }
            sample.row_thread = self.row_thread(sample.recorded_thread);
        }

        if self.sums.splits_by_stack_alone() {
            self.sums.by_stack.resize(self.import.profile.stack_count(), StackSum::default());
            for sample in &kept {
                self.sums.by_stack[sample.row_stack.index()] += rules.measure(sample.cpu, sample.period);
            }
        } else {
            for sample in &kept {
                let key = self.key(sample.row_thread, sample.cpu, sample.row_stack, sample.time);
                let StackSum { value, weight, .. } = rules.measure(sample.cpu, sample.period);
                self.sums.add_row(key, Amount::of_samples(value, 1), weight);
            }
        }
        self.kept = kept;
    }

    fn add_wait(&mut self, wait: &Wait) {
        let Rules { select, states, start, ref times, ref wanted, .. } = *self.rules;
        let inside = wait.start.max(times.start)..wait.end.min(times.end);
        let is_in_range = !inside.is_empty() || times.contains(&wait.start);
        if !is_in_range || !wanted[wait.thread.index()] || !select.wants_cpu(wait.cpu) {
            return;
        }
        let cause = match self.rules.idle.label(wait) {
            Some(_) if select.no_idle => return,
            Some((index, label)) => *self
                .idle_causes
                .entry((wait.cause, index))
                .or_insert_with(|| self.import.idle_cause(wait.cause, label)),
            None => self.import.cause(wait.cause),
        };
        let state = self.import.profile[cause].state;
        let stack = if states.has(state) { self.row_stack(wait.stack) } else { UNWANTED };
        if stack == UNWANTED {
            return;
        }
        let span = inside.start + start..inside.end + start;
        let Some(pieces) = self.rules.on_path.as_ref().map(|on_path| on_path[wait.thread.index()]) else {
            return self.add_part(wait, (stack, cause), span, 1);
        };
        for (index, part) in parts_on_path(pieces, span, wait.weight > wait.end - wait.start).enumerate() {
            self.add_part(wait, (stack, cause), part, u64::from(index == 0));
        }
    }

    fn add_look(&mut self, look: &[Wait]) {
        let mut values = [0.0; 2];
        for row in look {
            let Rules { select, start, ref times, ref wanted, .. } = *self.rules;
            let inside = row.start.max(times.start)..row.end.min(times.end);
            if inside.is_empty() || !wanted[row.thread.index()] {
                continue;
            }
            let cause = *self.parked_causes.entry((row.stack, row.cause)).or_insert_with(|| {
                let (stack, is_ready) = (self.import.stack(row.stack).stack, self.import.is_ready_goroutine(row.cause));
                let (reason, idle) = parked::classify(self.import.profile, stack, is_ready);
                self.import.parked_cause(reason, idle)
            });
            let (stack, is_idle) = (self.row_stack(row.stack), self.import.profile[cause].idle.is_some());
            if stack != UNWANTED && !(is_idle && select.no_idle) {
                let value = scale(row.weight, inside.end - inside.start, row.end - row.start) as f64;
                values = [values[0] + value, values[1] + if is_idle { 0.0 } else { value }];
                self.add_part(row, (stack, cause), inside.start + start..inside.end + start, 1);
            }
        }
        self.sums.look_squares.iter_mut().zip(values).for_each(|(sum, value)| *sum += value * value);
    }

    fn add_part(&mut self, wait: &Wait, (stack, cause): (StackId, CauseId), span: Range<Nanos>, samples: u64) {
        let (thread, state) = (self.row_thread(wait.thread), self.import.profile[cause].state);
        let (key, sums) = (RowKey { cause, ..self.key(thread, wait.cpu, stack, span.start) }, &mut *self.sums);
        let length = wait.end - wait.start;
        let value = scale(wait.weight, span.end - span.start, length);
        let (start, profile) = (self.rules.start, &*self.import.profile);
        let was_going_on = wait.age == 0 && wait.start <= self.began;
        let amount = Amount {
            value,
            samples,
            longest: if state == State::Parked { 0 } else { wait.age.saturating_add(length) },
            longest_began: start.saturating_add(wait.start).saturating_sub(wait.age),
            longest_is_cut: state == State::Blocked && (was_going_on || profile[cause].waker.is_none()),
        };
        if profile[cause].idle.is_some() {
            add(&mut self.idle_by_thread[wait.thread.index()], value);
        }
        if let Some(watch) = &mut self.watch {
            watch.add_wait((thread, stack, cause), wait.cause, span.start - start..span.end - start, value);
        }
        if let Time::Slices(_) = sums.split.time {
            let (slices, mut samples) = (sums.slices, samples);
            slices.spread(&span, value, |index, value| {
                let amount = Amount { value, samples: std::mem::take(&mut samples), ..amount };
                sums.add_row(RowKey { time: slices.start_of(index), ..key }, amount, value);
            });
        } else {
            sums.add_row(key, amount, value);
        }
        add(&mut self.by_thread[wait.thread.index()][state as usize], value);
        sums.strip_parts
            .spread(&span, value, |index, value| add(&mut sums.strip[index as usize][state as usize], value));
    }
}

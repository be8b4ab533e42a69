//! What recordings state exactly, added up: headers, time, CPUs, losses, the ledger and system calls.

use std::collections::BTreeMap;
use std::ops::Range;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};
use spent_recording::{self as recording, CpuTotals, Definitions, Header, LossKind, Metric, Mode, Totals};

use super::{HostId, Import, Nanos, ProcessId, Source, State, ThreadId, ThreadIdentity};

/// A thread's exact time in each state.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ledger {
    /// The thread under its latest name.
    pub thread: ThreadId,
    /// Indexed by `State`.
    pub states: [Nanos; 3],
    pub wall_ns: Nanos,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Calls {
    pub count: u64,
    pub errors: u64,
    pub ns: Nanos,
}

impl std::ops::Add for Calls {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        let (count, errors) = (self.count.saturating_add(more.count), self.errors.saturating_add(more.errors));
        Self { count, errors, ns: self.ns.saturating_add(more.ns) }
    }
}

/// The flags of `record` that decide which time and which frames a recording has.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Options {
    pub mode: Mode,
    pub no_kernel: bool,
    pub off_cpu: bool,
}

#[derive(Default)]
pub struct Facts {
    /// The first recording's, but with `off_cpu` and `syscalls` if any has them, and the longest interval of waits.
    pub header: Header,
    pub recordings: usize,
    /// The distinct events and rates.
    pub metrics: Vec<Metric>,
    pub options: IndexSet<Options>,
    /// The labels of the recordings that lack their end: the recorder was killed, or is still writing.
    pub unfinished: Vec<String>,
    /// For each recording of which a part could not be read, its label and why.
    pub damage: Vec<String>,
    /// The range of time took only a part of some recording, so the exact totals are prorated.
    pub prorated: bool,
    /// Some recording has looks at goroutines.
    pub has_goroutines: bool,
    pub cpus: BTreeMap<(HostId, u32), CpuTotals>,
    pub losses: BTreeMap<LossKind, u64>,
    pub unwound_in_kernel: u64,
    pub unwound_in_user: u64,
    pub ledger: IndexMap<ThreadIdentity, Ledger>,
    pub syscalls: IndexMap<(ThreadId, String), Calls>,
    /// How long each process lived inside the range.
    pub lifetimes: FxHashMap<ProcessId, Nanos>,
    /// When each process was forked, if that was recorded.
    pub forks: FxHashMap<ProcessId, Nanos>,
    pub warnings: IndexSet<String>,
    pub exit_status: Option<i32>,
    /// The first exit status that is not 0.
    pub failure: Option<i32>,
    active: Vec<Range<Nanos>>,
}

/// Each of an agent's windows reads the wall clock anew. What that leaves between two of them is no pause.
const MAX_SEAM_NS: Nanos = 50_000_000;

fn clip(span: Range<Nanos>, to: &Range<Nanos>) -> Range<Nanos> {
    let start = span.start.max(to.start);
    start..span.end.min(to.end).max(start)
}

fn length(span: Range<Nanos>) -> Nanos {
    span.end - span.start
}

impl Facts {
    /// The time during which at least one recording was running and not paused.
    pub fn duration(&self) -> Nanos {
        self.active().into_iter().map(length).sum()
    }

    /// Those times, in order and apart.
    pub fn active(&self) -> Vec<Range<Nanos>> {
        let mut spans = self.active.clone();
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        spans
    }

    /// Adds a recording that begins at `start`. `times` is on its own clock, and `wanted` has a flag for each thread.
    /// Returns how long it was active in that range.
    pub fn add(
        &mut self,
        (source, start): (&Source, Nanos),
        definitions: &Definitions,
        times: &Range<Nanos>,
        wanted: &[bool],
        import: &mut Import,
    ) -> Nanos {
        if self.recordings == 0 {
            self.header = source.header.clone();
        }
        self.recordings += 1;
        self.metrics.extend(source.header.metric.clone().filter(|metric| !self.metrics.contains(metric)));
        let Header { no_kernel, off_cpu, .. } = source.header;
        self.options.insert(Options { mode: source.header.mode(), no_kernel, off_cpu });
        self.has_goroutines |= definitions.causes.iter().any(|cause| cause.state() == State::Parked);
        self.header.off_cpu |= source.header.off_cpu;
        self.header.timeline &= source.header.timeline;
        self.header.syscalls |= source.header.syscalls;
        self.header.wait_interval_ns = self.header.wait_interval_ns.max(source.header.wait_interval_ns);
        if (self.header.mode, self.header.no_kernel) != (source.header.mode, source.header.no_kernel) {
            let mixed = "the recordings differ in --mode or --no-kernel, so some lack time or frames that others have";
            self.warnings.insert(mixed.to_owned());
        }
        let damage = definitions.damage.as_ref().map(|damage| format!("{}: {damage}", source.label));
        self.warnings.extend(damage.clone());
        self.damage.extend(damage);
        if !definitions.is_finished() {
            self.unfinished.push(source.label.clone());
        }

        let spans = |totals: &Totals| totals.active.iter().map(|span| span.start_ns..span.end_ns).collect::<Vec<_>>();
        let share = |spans: &[Range<Nanos>]| {
            let sum = |range| spans.iter().map(|span| length(clip(span.clone(), range)) as f64).sum::<f64>();
            Some(sum(times) / sum(&(0..Nanos::MAX))).filter(|share| share.is_finite())
        };
        let all: Vec<_> = definitions.totals.iter().flat_map(spans).collect();
        let whole_share = share(&all).unwrap_or(1.0);
        self.prorated |= whole_share < 1.0;
        let inside = all.iter().map(|span| clip(span.clone(), times)).filter(|span| !span.is_empty());
        let duration = inside.clone().map(length).fold(0, u64::saturating_add);
        let goes_on = source.header.series != 0 && inside.clone().next().is_some_and(|span| span.start == 0);
        if let Some(last) = self.active.last_mut().filter(|last| goes_on && start.abs_diff(last.end) < MAX_SEAM_NS) {
            last.end = last.end.max(start);
        }
        self.active.extend(inside.map(|span| span.start.saturating_add(start)..span.end.saturating_add(start)));

        for totals in &definitions.totals {
            self.warnings.extend(totals.warnings.iter().cloned());
            self.exit_status = totals.exit_status.or(self.exit_status);
            self.failure = self.failure.or(totals.exit_status.filter(|&status| status != 0));
            let share = share(&spans(totals)).unwrap_or(whole_share);
            if share > 0.0 {
                let add = |sum: &mut u64, more: u64| {
                    *sum = sum.saturating_add(if share < 1.0 { (more as f64 * share).round() as u64 } else { more });
                };
                self.add_machine(import.host, totals, add);
                self.add_threads(totals, wanted, import, add);
            }
        }
        for (id, process) in (0..).zip(&definitions.processes).filter(|_| source.header.off_cpu) {
            if let Some(time) = process.start_ns.filter(|_| process.generation == 0) {
                self.forks.insert(import.process(recording::ProcessId(id)), time.saturating_add(start));
            }
        }
        let end = all.iter().map(|span| span.end).max().unwrap_or(0);
        self.add_lifetimes(definitions, &clip(0..end, times), import);
        duration
    }

    fn add_machine(&mut self, host: HostId, totals: &Totals, add: impl Fn(&mut u64, u64)) {
        for more in &totals.cpus {
            let sum = self.cpus.entry((host, more.cpu)).or_insert(CpuTotals { cpu: more.cpu, ..CpuTotals::default() });
            add(&mut sum.busy_ns, more.busy_ns);
            add(&mut sum.idle_ns, more.idle_ns);
            add(&mut sum.steal_ns, more.steal_ns);
            add(&mut sum.event_count, more.event_count);
            add(&mut sum.event_seen, more.event_seen);
        }
        // A loss has no time of its own, so all of it counts against any part of its interval.
        for loss in totals.losses.iter().filter(|loss| loss.count > 0) {
            let sum = self.losses.entry(loss.kind.try_into().unwrap_or(LossKind::Other)).or_default();
            *sum = sum.saturating_add(loss.count);
        }
        add(&mut self.unwound_in_kernel, totals.unwound_in_kernel);
        add(&mut self.unwound_in_user, totals.unwound_in_user);
    }

    fn add_threads(&mut self, totals: &Totals, wanted: &[bool], import: &mut Import, add: impl Fn(&mut u64, u64)) {
        for more in totals.threads.iter().filter(|more| wanted[more.thread as usize]) {
            let thread = import.thread(recording::ThreadId(more.thread));
            // An older recording has the birth here, and not with the thread.
            let identity = ThreadIdentity::new(import.host, import.profile[thread].tid(), more.birth);
            let sum = self.ledger.entry(identity).or_default();
            sum.thread = thread;
            for (sum, more) in sum.states.iter_mut().zip([more.running_ns, more.runnable_ns, more.blocked_ns]) {
                add(sum, more);
            }
            add(&mut sum.wall_ns, more.wall_ns);
        }
        for more in totals.syscalls.iter().filter(|more| wanted[more.thread as usize]) {
            let sum =
                self.syscalls.entry((import.thread(recording::ThreadId(more.thread)), more.name.clone())).or_default();
            add(&mut sum.count, more.count);
            add(&mut sum.errors, more.errors);
            add(&mut sum.ns, more.ns);
        }
    }

    fn add_lifetimes(&mut self, definitions: &Definitions, times: &Range<Nanos>, import: &mut Import) {
        let exits: FxHashMap<_, _> = definitions.exits.iter().map(|exit| (exit.process, exit.time_ns)).collect();
        // Between its fork and its exec, a child is not yet a run of any command.
        let execs: FxHashSet<_> = (definitions.processes.iter().filter(|process| process.generation == 1))
            .map(|process| (process.pid, process.start_ns))
            .collect();
        for (id, process) in (0..).zip(&definitions.processes) {
            let is_forked = process.generation == 0 && process.start_ns.is_some();
            if is_forked && execs.contains(&(process.pid, exits.get(&id).copied())) {
                continue;
            }
            let life = process.start_ns.unwrap_or(0)..exits.get(&id).copied().unwrap_or(Nanos::MAX);
            let inside = length(clip(life, times));
            if inside > 0 {
                let sum = self.lifetimes.entry(import.process(recording::ProcessId(id))).or_default();
                *sum = sum.saturating_add(inside);
            }
        }
    }
}

//! How far a selection can be trusted.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use spent_recording::{CpuTotals, Mode, is_mangled};

use super::{Selection, Subset, Unit};
use crate::profile::{Frame, FrameId, FrameKind, ModuleId, StackId, State, ThreadId, Truncation};

/// The 95% interval of one draw whose chance is a half: 1.96 standard deviations.
const HALF_WIDTH: f64 = 1.96 * 0.5;

#[derive(Clone, Copy, Default)]
pub struct Unnamed {
    pub frames: u64,
    pub functions: u64,
    /// The value, but for idle time, of the stacks that end in one of them or enter the kernel from it.
    pub own_value: u64,
}

/// A state whose sampled time is further from the ledger's than chance allows.
pub struct Mismatch {
    pub state: State,
    pub sampled: u64,
    pub exact: u64,
}

pub struct Quality {
    pub samples: u64,
    pub waits: u64,
    /// Samples and waits, by why their stack is truncated.
    pub truncated: BTreeMap<Truncation, u64>,
    /// Their value, but for idle time.
    pub truncated_value: BTreeMap<Truncation, u64>,
    pub unnamed: BTreeMap<ModuleId, Unnamed>,
    /// Functions whose names could not be demangled.
    pub mangled: u64,
    /// Modules that ran for a notable share, and have names but no lines there, with that value.
    pub without_lines: BTreeMap<ModuleId, u64>,
    /// The share of the event that the kernel never showed to the sampler, when it is worth a word.
    pub skipped: Option<f64>,
    /// The share of the CPUs' working time that a hypervisor took, when it is worth a word.
    pub stolen: Option<f64>,
    pub mismatches: Vec<Mismatch>,
    /// The half-width of the 95% interval of a share near one half.
    pub margin: f64,
    /// The same for a share of the time that is not idle.
    pub busy_margin: f64,
}

impl Quality {
    pub fn of(selection: &Selection) -> Self {
        let (profile, pairs) = (&selection.profile, against_ledger(selection));
        let mut truncated = BTreeMap::new();
        let mut unnamed = BTreeMap::<ModuleId, Unnamed>::new();
        let mut used = vec![false; profile.stack_count()];
        selection.absorbed.iter().for_each(|stack| used[stack.index()] = true);
        for (stack, amount) in selection.all().stacks() {
            used[stack.index()] = true;
            if let Some(cause) = profile.truncation(stack) {
                *truncated.entry(cause).or_default() += amount.samples;
            }
        }
        let (busy, mut truncated_value) = (selection.subset(|row| !selection.is_idle(row)), BTreeMap::new());
        for (stack, amount) in busy.stacks() {
            if let Some(cause) = profile.truncation(stack) {
                let sum: &mut u64 = truncated_value.entry(cause).or_default();
                *sum = sum.saturating_add(amount.value);
            }
            let is_unnamed = |frame: &&Frame| !profile[frame.function].named;
            let mut frames = profile.walk(stack).map(|frame| &profile[frame]);
            let leaf = frames.clone().next().filter(is_unnamed);
            if let Some(frame) = leaf.or_else(|| frames.find(|it| it.kind != FrameKind::Kernel).filter(is_unnamed)) {
                let sum = &mut unnamed.entry(frame.module).or_default().own_value;
                *sum = sum.saturating_add(amount.value);
            }
        }
        let (mut frames, mut functions) = (FxHashSet::<FrameId>::default(), FxHashSet::default());
        let mut is_used = vec![false; profile.function_count()];
        for stack in (0..used.len()).rev() {
            let Some((callers, id)) = profile.split_leaf(StackId(stack as u32)).filter(|_| used[stack]) else {
                continue;
            };
            used[callers.index()] = true;
            let frame = &profile[id];
            is_used[frame.function.index()] = true;
            if !profile[frame.function].named && frames.insert(id) {
                let module = unnamed.entry(frame.module).or_default();
                module.frames += 1;
                module.functions += u64::from(functions.insert(frame.function));
            }
        }
        let mangled = profile.function_ids().filter(|&id| is_used[id.index()] && is_mangled(&profile[id].name));
        let (running, total) = (selection.total_in(State::Running), selection.total());
        let mut lineless = BTreeMap::<ModuleId, u64>::new();
        for row in selection.rows.iter().filter(|row| row.state == State::Running) {
            let leaf = profile.walk(row.stack).next().map(|leaf| &profile[leaf]);
            if let Some(leaf) = leaf.filter(|leaf| leaf.kind == FrameKind::Native && leaf.line == 0) {
                *lineless.entry(leaf.module).or_default() += row.amount.value;
            }
        }
        lineless.retain(|module, value| *value > running.value / 20 && !unnamed.contains_key(module));
        Self {
            samples: running.samples,
            waits: total.samples - running.samples,
            truncated,
            truncated_value,
            unnamed,
            mangled: mangled.count() as u64,
            without_lines: lineless,
            skipped: skipped(selection).filter(|&share| !is_spared(&pairs, share)),
            stolen: stolen(selection),
            mismatches: mismatches(pairs),
            margin: margin(&selection.all(), selection.look_squares[0]),
            busy_margin: margin(&busy, selection.look_squares[1]),
        }
    }

    /// As `margin`, for shares of the CPU samples alone.
    pub fn cpu_margin(&self) -> f64 {
        HALF_WIDTH / (self.samples.max(1) as f64).sqrt()
    }

    pub fn complete_share(&self) -> f64 {
        1.0 - self.truncated.values().sum::<u64>() as f64 / (self.samples + self.waits).max(1) as f64
    }
}

/// Each sample is a draw that weighs its period. Of waits, only the short ones are drawn; the others are exact.
/// Goroutines tend to park together, so a whole look at them is one draw, and adds to `look_squares`.
fn margin(subset: &Subset, look_squares: f64) -> f64 {
    let interval = subset.selection.facts.header.wait_interval_ns as f64;
    let total = subset.rows().iter().map(|row| row.amount.value).fold(0, u64::saturating_add);
    let variance = subset.rows().iter().filter(|row| row.amount.samples > 0).map(|row| {
        let (value, samples) = (row.amount.value as f64, row.amount.samples as f64);
        match row.state {
            State::Running => value * value / samples,
            State::Parked => 0.0,
            _ => (samples * interval).min(value) * interval,
        }
    });
    (HALF_WIDTH * (variance.sum::<f64>() + look_squares).sqrt() / total.max(1) as f64).min(1.0)
}

/// The ledger and the stacks measure the same time by different means, so each checks the other.
///
/// Returns both for each selected state, with how far they may differ by chance, or nothing if they can't be compared.
fn against_ledger(selection: &Selection) -> Vec<(Mismatch, f64)> {
    let (facts, select) = (&selection.facts, &selection.select);
    // The ledger ignores CPUs, modes and stacks, and is only prorated to a range of time.
    let is_recorded_whole = facts.header.mode() == Mode::All && facts.header.all_cpus && !facts.prorated;
    if !facts.header.off_cpu
        || facts.recordings != 1
        || selection.unit != Unit::Nanos
        || !is_recorded_whole
        || select.splits_threads()
    {
        return Vec::new();
    }
    let identity = |thread: ThreadId| selection.profile[thread].identity;
    let threads: FxHashSet<_> = facts.ledger.values().map(|entry| identity(entry.thread)).collect();
    let interval = facts.header.wait_interval_ns as f64;
    let stolen: f64 = facts.cpus.values().map(|cpu| cpu.steal_ns as f64).sum();
    let compare = |state: State| {
        let exact = facts.ledger.values().fold(0u64, |sum, entry| sum.saturating_add(entry.states[state as usize]));
        let in_ledger = selection.by_thread.iter().filter(|&(&thread, _)| threads.contains(&identity(thread)));
        let sampled = in_ledger.fold(0u64, |sum, (_, states)| sum.saturating_add(states[state as usize]));
        // Each thread's waits are within an interval of their total. Running time is drawn sample by sample.
        let draws = if state == State::Running { exact as f64 / interval } else { threads.len() as f64 };
        let by_chance = 4.0 * interval * (1.0 + draws.sqrt()) + if state == State::Running { stolen } else { 0.0 };
        (Mismatch { state, sampled, exact }, by_chance)
    };
    let states = [State::Running, State::Runnable, State::Blocked];
    states.into_iter().filter(|&state| select.states.has(state)).map(compare).collect()
}

fn mismatches(pairs: Vec<(Mismatch, f64)>) -> Vec<Mismatch> {
    let differs = |it: &Mismatch, by_chance| it.exact.abs_diff(it.sampled) as f64 > by_chance + 0.1 * it.exact as f64;
    pairs.into_iter().filter(|(it, by_chance)| differs(it, *by_chance)).map(|(it, _)| it).collect()
}

/// What the kernel skipped is an estimate over all processes. The ledger may show that these threads did not pay it.
fn is_spared(pairs: &[(Mismatch, f64)], skipped: f64) -> bool {
    let mut running = pairs.iter().filter(|(it, _)| it.state == State::Running);
    running.any(|(it, _)| it.sampled as f64 >= (1.0 - skipped / 2.0) * it.exact as f64)
}

/// A clock runs on through a short theft, which is then charged to the code that was running.
fn stolen(selection: &Selection) -> Option<f64> {
    /// Ten of the ticks in which the kernel counts it.
    const NOTABLE_NS: f64 = 100e6;
    let facts = &selection.facts;
    let sum = |part: fn(&CpuTotals) -> u64| facts.cpus.values().map(|cpu| part(cpu) as f64).sum::<f64>();
    let (stolen, busy) = (sum(|cpu| cpu.steal_ns), sum(|cpu| cpu.busy_ns));
    let by_clock = facts.header.off_cpu || facts.header.metric.as_ref()?.unit == "ns";
    Some(stolen / (stolen + busy)).filter(|&share| by_clock && stolen >= NOTABLE_NS && share >= 0.05)
}

fn skipped(selection: &Selection) -> Option<f64> {
    let (facts, metric) = (&selection.facts, selection.facts.header.metric.as_ref()?);
    let sampled = || facts.cpus.values().filter(|cpu| cpu.event_count > 0);
    let counted: f64 = sampled().map(|cpu| cpu.event_count as f64).sum();
    // A clock runs on while the CPU is idle or the hypervisor has it, and that time is no task's.
    let is_clock = metric.unit == "ns";
    let busy =
        |cpu: &CpuTotals| cpu.event_count.saturating_sub(cpu.idle_ns).saturating_sub(cpu.steal_ns).min(cpu.busy_ns);
    let due = |cpu: &CpuTotals| if is_clock { busy(cpu) } else { cpu.event_count };
    let missed: f64 = sampled().map(|cpu| due(cpu).saturating_sub(cpu.event_seen) as f64).sum();
    let period = match (metric.frequency, metric.unit.as_str()) {
        (0, _) => metric.period as f64,
        (frequency, "ns") => 1e9 / frequency as f64,
        _ => {
            let running = selection.rows.iter().filter(|row| row.state == State::Running);
            running.map(|row| row.weight as f64).sum::<f64>() / selection.total_in(State::Running).samples as f64
        }
    };
    // Every CPU ends in the middle of a period, and one that is idle at times gets its samples by chance.
    let by_chance = |cpu: &CpuTotals| if is_clock { (due(cpu).min(cpu.idle_ns) as f64 / period).sqrt() } else { 0.0 };
    let noise: f64 = sampled().map(|cpu| 4.0 * period * (1.0 + by_chance(cpu))).sum();
    (missed > noise.max(0.02 * counted)).then(|| missed / sampled().map(|cpu| due(cpu) as f64).sum::<f64>())
}

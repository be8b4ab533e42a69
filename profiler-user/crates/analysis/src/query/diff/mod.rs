//! Compares two selections, function by function.

mod lines;
mod modules;
mod names;
mod noise;
mod obstacles;
mod renames;
mod runs;
mod sums;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
pub use lines::LineMatch;
pub use names::Name;
pub use noise::{Estimate, Test};
pub use obstacles::Obstacle;
use runs::Runs;
use rustc_hash::FxHashMap;
use sums::Sum;

use super::waits::Activity;
use super::{Row, Selection, Split, States, Threads, Time, Unit};
use crate::profile::State;

/// From this share of the CPUs, other load counts.
const LEAST_LOAD: f64 = 0.1;
/// How much longer all code may take because it shares cores and caches.
const MOST_BY_LOAD: f64 = 0.5;

pub const SPLIT: Split = Split { threads: Threads::ByName, cpus: false, time: Time::Runs(20), mixed_units: false };

pub struct Side {
    pub selection: Selection,
    /// By `FunctionId`.
    pub names: Vec<Name>,
    /// What its values are multiplied by.
    pub scale: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub before: f64,
    pub after: f64,
    /// The factor by which it would have changed if it had only followed all other functions.
    pub common: f64,
    /// How large an excess sampling and the spread between runs could explain.
    pub noise: f64,
    /// The part of that which is from the spread. The two add as squares.
    pub spread: f64,
}

pub struct FunctionChange {
    pub name: Name,
    /// Its name in BEFORE, if it was renamed.
    pub was: Option<String>,
    pub module: String,
    pub own: Change,
    /// With its callees.
    pub total: Change,
}

pub struct Comparison {
    /// Before and after.
    pub sides: [Side; 2],
    pub is_normalized: bool,
    /// For functions, whose BEFORE is multiplied by `common`.
    pub test: Test,
    /// The factor by which all functions changed alike.
    pub common: f64,
    /// There are several runs a side, and other load may be the cause of `common`.
    pub is_shared: bool,
    /// Without idle time.
    pub total: Change,
    /// Real changes in self time first, the largest of each kind first. Idle waits come last.
    pub functions: Vec<FunctionChange>,
    /// What AFTER calls those of BEFORE's commands that were renamed.
    pub commands: FxHashMap<String, String>,
}

impl Change {
    /// Its growth beyond what is common to all functions.
    pub fn excess(&self) -> f64 {
        self.after - self.before * self.common
    }

    pub fn is_real(&self) -> bool {
        self.excess().abs() > self.noise
    }

    /// The excess as a share of BEFORE's total.
    pub fn share_of(&self, total: &Self) -> f64 {
        self.excess() / (self.common * total.before)
    }
}

impl FunctionChange {
    pub fn label(&self) -> String {
        self.was.iter().fold(self.name.label(), |label, was| format!("{label} (was {was})"))
    }
}

impl Side {
    pub fn estimate(&self, row: &Row) -> Estimate {
        let (value, samples) = (row.amount.value as f64, row.amount.samples.max(1) as f64);
        let interval = self.selection.facts.header.wait_interval_ns as f64;
        let variance = match row.state {
            State::Running => value * value / samples,
            // Only waits shorter than the interval are sampled.
            _ => (samples * interval).min(value) * interval,
        };
        Estimate { weight: value, variance }.times(self.scale)
    }

    /// A wait as `report --by wait` has it, in terms that hold for both sides.
    pub fn wait_name(&self, activity: &Activity) -> Name {
        let from = activity.from.map(|from| self.names[from.index()].label());
        Name {
            text: activity.full_name(None, from.as_deref()),
            is_wait: true,
            is_idle: activity.is_idle(),
            ..Name::default()
        }
    }

    fn runs(&self, totals: &[f64]) -> Runs {
        // A command's length is a result, and so is not a measure of its work.
        let by_number = obstacles::is_whole_runs(&self.selection) && self.selection.facts.exit_status.is_some();
        let sizes =
            self.selection.runs.iter().map(|it| if by_number { it.recordings as f64 } else { it.duration as f64 });
        Runs { sizes: sizes.collect(), totals: totals.to_vec() }
    }

    /// Whether other processes, or a hypervisor, took enough of the CPUs to slow it down.
    fn had_other_load(&self) -> bool {
        let Selection { facts, select, .. } = &self.selection;
        // What a selection leaves out may be the program's own.
        if select.splits_threads() || select.picks_threads() {
            return false;
        }
        let taken: f64 = facts.cpus.values().map(|cpu| cpu.busy_ns as f64 + cpu.steal_ns as f64).sum();
        let others = taken - self.selection.total_in(State::Running).value as f64;
        others > LEAST_LOAD * facts.cpus.len().max(2) as f64 * facts.duration() as f64
    }

    /// What one sample weighs, also where none was taken.
    fn quantum(&self) -> f64 {
        let Selection { facts, select, unit, .. } = &self.selection;
        let running = self.selection.total_in(State::Running);
        let metric = facts.header.metric.clone().unwrap_or_default();
        let nominal = 1_000_000_000u64.checked_div(metric.frequency).filter(|_| *unit == Unit::Nanos);
        let sample = running.value.checked_div(running.samples).or(nominal).unwrap_or(metric.period);
        let of_sample = if select.states.has(State::Running) { sample } else { 0 };
        let of_wait = if select.states == States::Running { 0 } else { facts.header.wait_interval_ns };
        of_sample.max(of_wait).max(1) as f64 * self.scale
    }

    /// A thread, or a CPU, gives at most one sample in each period.
    fn capacity(&self) -> f64 {
        let Selection { facts, select, unit, .. } = &self.selection;
        let threads = self.selection.thread_count();
        let parallelism = if facts.cpus.is_empty() { threads } else { threads.min(facts.cpus.len()) };
        let capacity = parallelism as f64 * facts.duration() as f64 * self.scale;
        if *unit == Unit::Nanos && select.states == States::Running && capacity > 0.0 { capacity } else { f64::MAX }
    }
}

/// `variance` gives that of a side's sum, from its part in each run.
fn change(sum: &Sum, common: f64, test: &Test, critical_value: f64, variance: impl Fn(usize, &[f64]) -> f64) -> Change {
    let pair = [sum.sides[0].times(common), sum.sides[1]];
    let [old, new] = [0, 1].map(|side| sum.by_run[side].len() as f64);
    let of_runs = [variance(0, &sum.by_run[0]) * common.powi(2), variance(1, &sum.by_run[1])];
    // A lone run has no spread of its own, and is taken to vary as those of the other side do.
    let of_runs =
        of_runs[0] * if new == 1.0 { 1.0 + old } else { 1.0 } + of_runs[1] * if old == 1.0 { 1.0 + new } else { 1.0 };
    let spread = critical_value * (of_runs - test.variances(pair).iter().sum::<f64>()).max(0.0).sqrt();
    Change { before: sum.sides[0].weight, after: pair[1].weight, common, noise: test.noise(pair).hypot(spread), spread }
}

impl Comparison {
    /// With `same_length`, BEFORE is scaled to AFTER's duration.
    pub fn new(before: Selection, after: Selection, same_length: bool) -> Result<Self> {
        let event = |side: &Selection| side.facts.header.metric.clone().unwrap_or_default().event;
        ensure!(
            before.unit == after.unit,
            "cannot compare {:?} with {:?}; record both with the same -e",
            event(&before),
            event(&after)
        );
        ensure!(
            before.select.states == States::Running || before.facts.header.off_cpu == after.facts.header.off_cpu,
            "only one side holds waits; record both with --off-cpu, or compare with --state running"
        );
        let lengths = [&before, &after].map(|side| side.facts.duration() as f64);
        let scale = if same_length && !lengths.contains(&0.0) { lengths[1] / lengths[0] } else { 1.0 };
        let matching = modules::match_modules([&before, &after]);
        let mut names = names::names([&before, &after], &matching);
        let mut renamed = renames::follow([&before, &after], &mut names);
        let ([old, new], commands) = (names, matching.commands);
        let sides = [Side { selection: before, names: old, scale }, Side { selection: after, names: new, scale: 1.0 }];

        let (totals, sums) = sums::add_up(&sides);
        let pairs: Vec<_> = sums.values().map(|sums| sums.own.sides).chain([totals.sides]).collect();
        let test = Test::among(&pairs, sides.each_ref().map(Side::quantum), sides.each_ref().map(Side::capacity));
        let runs = [0, 1].map(|side| sides[side].runs(&totals.by_run[side]));
        let is_major = |pair: &&[Estimate; 2]| pair[1].weight >= runs::MAJOR_SHARE * totals.sides[1].weight;
        let critical_value = runs::critical_value(&runs, pairs.iter().filter(is_major).count());
        let total = change(&totals, 1.0, &test, critical_value, |side, parts| runs[side].variance(parts));

        // A slower machine does not make a sleep longer, nor cause more page faults.
        let follows_machine =
            sides[1].selection.select.states == States::Running && sides[1].selection.unit == Unit::Nanos;
        let drift = if total.spread > 0.0 { total.noise / total.before } else { 0.0 };
        let owns = sums.values().map(|sums| sums.own.sides);
        let common = if follows_machine { runs::common_factor(owns, drift) } else { 1.0 };
        // Load that lasts for all of one side's runs shows in no spread.
        let is_shared =
            sides.iter().all(|side| side.selection.runs.len() > 1) && sides.iter().any(Side::had_other_load);
        let by_load = if is_shared { (common - 1.0).abs().min(MOST_BY_LOAD) * total.before } else { 0.0 };
        let total = Change { noise: total.noise + by_load, spread: total.spread + by_load, ..total };
        let test = test.with_before_times(common);
        let variance = |side: usize, parts: &[f64]| match follows_machine {
            true => runs[side].variance_beside_the_rest(parts),
            false => runs[side].variance(parts),
        };
        let mut functions = Vec::from_iter(sums.into_iter().map(|(name, sums)| FunctionChange {
            was: renamed.remove(&name),
            name,
            module: sums.module,
            own: change(&sums.own, common, &test, critical_value, variance),
            total: change(&sums.total, common, &test, critical_value, variance),
        }));
        functions.sort_by(|a, b| {
            (a.name.is_idle.cmp(&b.name.is_idle))
                .then(b.own.is_real().cmp(&a.own.is_real()))
                .then(b.own.excess().abs().total_cmp(&a.own.excess().abs()))
                .then(b.total.excess().abs().total_cmp(&a.total.excess().abs()))
                .then_with(|| (&a.name.text, &a.name.file, &a.module).cmp(&(&b.name.text, &b.name.file, &b.module)))
        });
        Ok(Self { total, sides, is_normalized: same_length, test, common, is_shared, functions, commands })
    }

    /// Whether the noise includes the spread between runs.
    pub fn has_several_runs(&self) -> bool {
        self.sides.iter().any(|side| side.selection.runs.len() > 1)
    }

    pub fn unit(&self) -> &Unit {
        &self.sides[1].selection.unit
    }

    /// The functions that changed through their callees, the largest change first.
    /// Those such as `main`, which have nearly all of the time, only repeat the total and are left out.
    pub fn callers(&self) -> Vec<&FunctionChange> {
        let is_all = |total: &Change| total.before >= 0.9 * self.total.before && total.after >= 0.9 * self.total.after;
        let mut callers: Vec<_> = (self.functions.iter())
            .filter(|function| function.total.is_real() && !function.own.is_real() && !is_all(&function.total))
            .collect();
        callers.sort_by(|a, b| b.total.excess().abs().total_cmp(&a.total.excess().abs()));
        callers
    }

    /// What a gate judges: the total, as `None`, and the self time of all but idle waits.
    fn judged(&self) -> impl Iterator<Item = (Option<&FunctionChange>, Change)> {
        let functions = self.functions.iter().filter(|function| !function.name.is_idle);
        [(None, self.total)].into_iter().chain(functions.map(|function| (Some(function), function.own)))
    }

    /// Whether it grew by more than `percent` of BEFORE's total, and by more than the noise.
    pub fn is_regression(&self, change: &Change, percent: f64) -> bool {
        change.is_real() && change.share_of(&self.total) > percent / 100.0
    }

    /// Whether something grew by more than `percent`, but noise could explain it.
    pub fn is_in_doubt(&self, percent: f64) -> bool {
        self.judged().any(|(_, change)| !change.is_real() && change.share_of(&self.total) > percent / 100.0)
    }

    /// What grew too much.
    pub fn regressions(&self, percent: f64) -> Vec<(Option<&FunctionChange>, Change)> {
        self.judged().filter(|(_, change)| self.is_regression(change, percent)).collect()
    }
}

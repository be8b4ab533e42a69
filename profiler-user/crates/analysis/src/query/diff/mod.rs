//! Compares two selections, function by function.

mod modules;
mod names;
mod noise;
mod obstacles;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
pub use names::Name;
pub use noise::{Estimate, Test};
pub use obstacles::Obstacle;

use super::{Row, Selection, Split, States, Threads, Time, Unit};
use crate::profile::State;

pub const SPLIT: Split = Split { threads: Threads::ByName, cpus: false, time: Time::Whole, mixed_units: false };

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
    /// How large a change sampling alone could explain.
    pub noise: f64,
}

pub struct FunctionChange {
    pub name: Name,
    pub module: String,
    pub own: Change,
    /// With its callees.
    pub total: Change,
}

pub struct Comparison {
    /// Before and after.
    pub sides: [Side; 2],
    pub is_normalized: bool,
    pub test: Test,
    pub total: Change,
    /// Real changes in self time first, the largest of each kind first.
    pub functions: Vec<FunctionChange>,
}

impl Change {
    pub fn growth(&self) -> f64 {
        self.after - self.before
    }

    pub fn is_real(&self) -> bool {
        self.growth().abs() > self.noise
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
        Estimate { weight: value * self.scale, variance: variance * self.scale.powi(2) }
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

#[derive(Default)]
struct Sums {
    module: String,
    own: [Estimate; 2],
    total: [Estimate; 2],
    /// The side and row that last added to `total`, so that recursion counts once.
    last_row: Option<(usize, usize)>,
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
        let [old, new] = names::names([&before, &after]);
        let sides = [Side { selection: before, names: old, scale }, Side { selection: after, names: new, scale: 1.0 }];

        let (totals, sums) = add_up(&sides);
        let pairs: Vec<_> = sums.values().map(|sums| sums.own).chain([totals]).collect();
        let test = Test::among(&pairs, sides.each_ref().map(Side::quantum), sides.each_ref().map(Side::capacity));
        let change =
            |pair: [Estimate; 2]| Change { before: pair[0].weight, after: pair[1].weight, noise: test.noise(pair) };
        let mut functions: Vec<_> = (sums.into_iter().filter(|(_, sums)| sums.last_row.is_some()))
            .map(|(name, sums)| FunctionChange {
                name,
                module: sums.module,
                own: change(sums.own),
                total: change(sums.total),
            })
            .collect();
        functions.sort_by(|a, b| {
            (b.own.is_real().cmp(&a.own.is_real()))
                .then(b.own.growth().abs().total_cmp(&a.own.growth().abs()))
                .then(b.total.growth().abs().total_cmp(&a.total.growth().abs()))
                .then_with(|| (&a.name.text, &a.name.file, &a.module).cmp(&(&b.name.text, &b.name.file, &b.module)))
        });
        Ok(Self { total: change(totals), sides, is_normalized: same_length, test, functions })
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
        callers.sort_by(|a, b| b.total.growth().abs().total_cmp(&a.total.growth().abs()));
        callers
    }

    /// Whether it grew by more than `percent` of BEFORE's total, and by more than the noise.
    pub fn is_regression(&self, change: &Change, percent: f64) -> bool {
        change.is_real() && change.growth() > self.total.before * percent / 100.0
    }

    /// Whether something grew by more than `percent`, but noise could explain it.
    pub fn is_in_doubt(&self, percent: f64) -> bool {
        let mut changes = self.functions.iter().map(|function| &function.own).chain([&self.total]);
        changes.any(|change| !change.is_real() && change.growth() > self.total.before * percent / 100.0)
    }

    /// What grew too much: the total, as `None`, and functions' self time.
    pub fn regressions(&self, percent: f64) -> Vec<(Option<&FunctionChange>, Change)> {
        let functions = self.functions.iter().map(|function| (Some(function), function.own));
        [(None, self.total)]
            .into_iter()
            .chain(functions)
            .filter(|(_, change)| self.is_regression(change, percent))
            .collect()
    }
}

fn add_up(sides: &[Side; 2]) -> ([Estimate; 2], IndexMap<Name, Sums>) {
    let mut totals = [Estimate::default(); 2];
    let mut sums = IndexMap::<Name, Sums>::new();
    for (which, side) in sides.iter().enumerate() {
        let profile = &side.selection.profile;
        let place = |name: &Name| {
            let entry = sums.entry(name.clone());
            let index = entry.index();
            entry.or_default();
            index
        };
        let places: Vec<usize> = side.names.iter().map(place).collect();
        for (index, row) in side.selection.rows.iter().enumerate() {
            let estimate = side.estimate(row);
            totals[which] += estimate;
            for (depth, frame) in profile.walk(row.stack).map(|frame| &profile[frame]).enumerate() {
                let sums = &mut sums[places[frame.function.index()]];
                if depth == 0 {
                    sums.own[which] += estimate;
                }
                if sums.total[which].weight == 0.0 {
                    sums.module = profile[frame.module].path.clone();
                }
                if sums.last_row.replace((which, index)) != Some((which, index)) {
                    sums.total[which] += estimate;
                }
            }
        }
    }
    (totals, sums)
}

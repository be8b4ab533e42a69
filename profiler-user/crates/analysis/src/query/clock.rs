//! Turns a sample's period into the time that it stands for.

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use spent_recording::{CpuTotals, Definitions, Metric};

use super::Unit;
use crate::profile::Source;

/// What a set of recordings measures.
pub struct Measure {
    pub unit: Unit,
    pub weight_unit: String,
    /// Some count cycles and some nanoseconds, so weights are given as time.
    pub weigh_by_time: bool,
}

fn is_clock(metric: &Metric) -> bool {
    matches!(metric.unit.as_str(), "ns" | "cycles")
}

impl Measure {
    /// `sources` is not empty.
    pub fn of(sources: &[&Source]) -> Result<Self> {
        let none = Metric::default();
        let metrics: Vec<_> = sources.iter().map(|source| source.header.metric.as_ref().unwrap_or(&none)).collect();
        let first = metrics[0];
        let differs = |metric: &&Metric| metric.event != first.event && !(is_clock(metric) && is_clock(first));
        if let Some(other) = metrics.iter().position(differs) {
            bail!(
                "cannot add {:?} in {} to {:?} in {}; view recordings of one event at a time",
                metrics[other].event,
                sources[other].label,
                first.event,
                sources[0].label
            );
        }
        let weigh_by_time = metrics.iter().any(|metric| metric.unit != first.unit);
        Ok(Self {
            unit: if is_clock(first) { Unit::Nanos } else { Unit::Events(first.event.clone()) },
            weight_unit: if weigh_by_time { "ns".to_owned() } else { first.unit.clone() },
            weigh_by_time,
        })
    }
}

/// With less, the lateness of a few interrupts would show in the length of a cycle.
const LEAST_TIMED_NS: f64 = 20e6;
/// The kernel counts busy time in ticks, and this is a hundred of them or more.
const LEAST_BUSY_NS: f64 = 1e9;

/// Nanoseconds and cycles.
fn sums_by_cpu(definitions: &Definitions, part: fn(&CpuTotals) -> (u64, u64)) -> FxHashMap<u32, (f64, f64)> {
    let mut sums = FxHashMap::<u32, (f64, f64)>::default();
    for cpu in definitions.totals.iter().flat_map(|totals| &totals.cpus) {
        let (sum, (ns, cycles)) = (sums.entry(cpu.cpu).or_default(), part(cpu));
        *sum = (sum.0 + ns as f64, sum.1 + cycles as f64);
    }
    sums
}

fn total(sums: &FxHashMap<u32, (f64, f64)>) -> (f64, f64) {
    sums.values().fold((0.0, 0.0), |all, one| (all.0 + one.0, all.1 + one.1))
}

/// One recording's rule for a sample's value.
pub enum Clock {
    Period,
    /// Nanoseconds for each cycle: on each CPU, and on all of them.
    Cycles(FxHashMap<u32, f64>, f64),
    /// Nanoseconds for each sample.
    Fixed(u64),
}

impl Clock {
    /// `None` if the recording counts cycles and nothing in it tells how long they took.
    pub fn of(metric: &Metric, definitions: &Definitions) -> Option<Self> {
        if metric.unit != "cycles" {
            return Some(Self::Period);
        }
        let sums = sums_by_cpu(definitions, |cpu| (cpu.timed_ns, cpu.timed_cycles));
        let ratio = |(ns, cycles): (f64, f64)| (ns >= LEAST_TIMED_NS && cycles > 0.0).then(|| ns / cycles);
        let (busy_ns, busy_cycles) = total(&sums_by_cpu(definitions, |cpu| (cpu.busy_ns, cpu.busy_cycles)));
        let while_busy = (busy_ns >= LEAST_BUSY_NS && busy_cycles > 0.0).then(|| busy_ns / busy_cycles);
        let at_start = || (metric.cycles_per_second > 0).then(|| 1e9 / metric.cycles_per_second as f64);
        let Some(all) = ratio(total(&sums)).or(while_busy).or_else(at_start) else {
            return Self::by_busy_time(metric, definitions);
        };
        Some(Self::Cycles(sums.iter().filter_map(|(&cpu, &sum)| Some((cpu, ratio(sum)?))).collect(), all))
    }

    /// For a recording that did not time its cycles. It is too low if the CPUs count while they are idle.
    fn by_busy_time(metric: &Metric, definitions: &Definitions) -> Option<Self> {
        let mut sums = sums_by_cpu(definitions, |cpu| (cpu.busy_ns, cpu.event_count));
        let (all_busy, all_cycles) = total(&sums);
        if all_busy == 0.0 || all_cycles == 0.0 {
            return 1_000_000_000u64.checked_div(metric.frequency).map(Self::Fixed);
        }
        // Busy time comes in ticks, so a CPU that did little may have none.
        sums.retain(|_, &mut (busy, cycles)| busy > 0.0 && cycles > 0.0);
        Some(Self::Cycles(sums.iter().map(|(&cpu, sum)| (cpu, sum.0 / sum.1)).collect(), all_busy / all_cycles))
    }

    #[inline]
    pub fn value(&self, cpu: u32, period: u64) -> u64 {
        match self {
            Self::Period => period,
            Self::Cycles(each, all) => (period as f64 * each.get(&cpu).unwrap_or(all) + 0.5) as u64,
            Self::Fixed(ns) => *ns,
        }
    }
}

#[cfg(test)]
mod tests {
    use spent_recording::Totals;

    use super::*;

    const MS: u64 = 1_000_000;

    /// The time of a million cycles on each of three CPUs, in a recording that started at 1 GHz.
    fn times(cpus: Vec<CpuTotals>) -> [u64; 3] {
        let metric = Metric { unit: "cycles".into(), cycles_per_second: 1_000_000_000, ..Metric::default() };
        let definitions = Definitions { totals: vec![Totals { cpus, ..Totals::default() }], ..Definitions::default() };
        let clock = Clock::of(&metric, &definitions).unwrap();
        [0, 1, 2].map(|cpu| clock.value(cpu, 1_000_000))
    }

    #[test]
    fn cycles_that_a_cpu_counts_while_it_is_idle_do_not_shorten_the_others() {
        let polling = CpuTotals { busy_ns: 100 * MS, event_count: 2000 * MS, ..CpuTotals::default() };
        assert_eq!(times(vec![CpuTotals { timed_ns: 90 * MS, timed_cycles: 180 * MS, ..polling }]), [MS / 2; 3]);
        assert_eq!(times(vec![polling]), [MS; 3]);
    }

    #[test]
    fn runs_too_short_to_be_timed_go_by_the_busy_time_and_the_cycles_sampled_in_it() {
        let busy =
            CpuTotals { busy_ns: 1000 * MS, busy_cycles: 4000 * MS, event_count: 40_000 * MS, ..CpuTotals::default() };
        assert_eq!(times(vec![busy]), [MS / 4; 3]);
    }

    #[test]
    fn a_cpu_has_its_own_speed_only_if_enough_of_its_cycles_were_timed() {
        let timed =
            |cpu, ms, cycles| CpuTotals { cpu, timed_ns: ms * MS, timed_cycles: cycles * MS, ..CpuTotals::default() };
        assert_eq!(times(vec![timed(0, 100, 400), timed(1, 99, 99), timed(2, 1, 1)]), [MS / 4, MS, MS * 2 / 5]);
    }
}

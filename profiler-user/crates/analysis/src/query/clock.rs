//! Turns a sample's period into the time that it stands for.

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use spent_recording::{Definitions, Metric};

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
        let mut sums = FxHashMap::<u32, (f64, f64)>::default();
        for cpu in definitions.totals.iter().flat_map(|totals| &totals.cpus) {
            let sum = sums.entry(cpu.cpu).or_default();
            *sum = (sum.0 + cpu.busy_ns as f64, sum.1 + cpu.event_count as f64);
        }
        // Busy time comes in ticks, so a CPU that did little may have none.
        sums.retain(|_, &mut (busy, cycles)| busy > 0.0 && cycles > 0.0);
        let all = sums.values().copied().reduce(|all, one| (all.0 + one.0, all.1 + one.1));
        match all {
            Some(all) => {
                Some(Self::Cycles(sums.iter().map(|(&cpu, sum)| (cpu, sum.0 / sum.1)).collect(), all.0 / all.1))
            }
            None => 1_000_000_000u64.checked_div(metric.frequency).map(Self::Fixed),
        }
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

//! The figures and notes that every view of counts has.

use super::{Count, Counts};
use crate::query::{Selection, Unit};
use crate::view::heading::{only, title};
use crate::view::text::{self, counted, time, value};

pub fn figure(count: Count) -> String {
    count.map_or("?".to_owned(), text::count)
}

/// `3`, `0.25`, `1,204`; empty if either is unknown or 0.
pub fn ratio(count: Count, calls: Count) -> String {
    let Some((count @ 1.., calls @ 1..)) = count.zip(calls) else { return String::new() };
    match count as f64 / calls as f64 {
        ratio if ratio >= 100.0 || count % calls == 0 => text::count(ratio.round() as u64),
        ratio if ratio < 0.005 => "<0.01".to_owned(),
        ratio => format!("{ratio:.2}"),
    }
}

/// The time, or the events, of each of `count` runs.
pub fn each(amount: u64, count: Count, unit: &Unit) -> String {
    match count.filter(|&count| count > 0 && amount > 0) {
        Some(count) if *unit == Unit::Nanos && amount < 10 * count => format!("{:.1} ns", amount as f64 / count as f64),
        Some(count) if *unit == Unit::Nanos => value(amount / count, unit),
        Some(_) => ratio(Some(amount), count),
        None => String::new(),
    }
}

/// `12 of 14`: how many of these ran.
pub fn share_run(counts: impl Iterator<Item = Count>) -> String {
    let known: Vec<u64> = counts.flatten().collect();
    let run = known.iter().filter(|&&count| count > 0).count();
    if known.is_empty() { String::new() } else { format!("{run} of {}", known.len()) }
}

pub fn facts(counts: &Counts) -> String {
    let functions = counted(counts.functions.len() as u64, "function");
    format!("{functions} counted for {}", time(counts.selection.facts.duration()))
}

/// What the reader must know to trust the figures.
pub fn notes(counts: &Counts, timed: Option<&Selection>) -> Vec<String> {
    let mut notes = Vec::from_iter(counts.selection.facts.warnings.iter().cloned());
    let blocks = || counts.functions.iter().flat_map(|function| function.blocks.values());
    let unknown = blocks().filter(|block| block.count.is_none()).count();
    if unknown > 0 {
        notes.push(format!(
            "{unknown} of {} blocks cannot be probed safely; ? marks an unknown count",
            blocks().count()
        ));
    }
    if let Some(timed) = timed {
        let [own, other] = [&counts.selection, timed].map(|selection| &selection.facts.header);
        if own.command != other.command || !own.target.is_empty() || !other.target.is_empty() || timed.facts.prorated {
            let describe = |it: &Selection| format!("{} for {}", title(it), time(it.facts.duration()));
            notes.push(format!(
                "times per call hold only if both recordings did the same work: {} was timed, and {} counted",
                describe(timed),
                describe(&counts.selection)
            ));
        }
        if timed.select.splits_threads() || timed.select.picks_threads() {
            notes.extend(only(timed).map(|only| format!("times per call divide {only} by all the calls")));
        }
    }
    notes
}

//! A sub-query: some of a selection's rows, with no second pass over the recordings.

use std::collections::BTreeMap;

use super::{Amount, Row, Selection};
use crate::profile::{StackId, State};

/// Its sums are of its own rows. Names, facts and the unit are the selection's.
#[derive(Clone)]
pub struct Subset<'a> {
    pub selection: &'a Selection,
    rows: Vec<&'a Row>,
}

impl Selection {
    pub fn subset(&self, keep: impl Fn(&Row) -> bool) -> Subset<'_> {
        Subset { selection: self, rows: self.rows.iter().filter(|row| keep(row)).collect() }
    }

    /// Every row.
    pub fn all(&self) -> Subset<'_> {
        Subset { selection: self, rows: self.rows.iter().collect() }
    }

    /// The CPU samples.
    pub fn running(&self) -> Subset<'_> {
        self.subset(|row| row.state == State::Running)
    }
}

impl<'a> Subset<'a> {
    pub fn rows(&self) -> &[&'a Row] {
        &self.rows
    }

    /// The sum for each distinct stack, in the order of their IDs.
    pub fn stacks(&self) -> Vec<(StackId, Amount)> {
        let mut sums = Vec::from_iter(self.rows.iter().map(|row| (row.stack, row.amount)));
        // The rows come in runs that are in this order already.
        sums.sort_by_key(|&(stack, _)| stack);
        sums.dedup_by(|(stack, amount), (kept, sum)| {
            if stack == kept {
                *sum += *amount;
            }
            stack == kept
        });
        sums
    }

    /// The value that one CPU sample stands for, on average if it varies. Never 0.
    pub fn period(&self) -> u64 {
        let header = &self.selection.facts.header;
        let running: Amount = self.rows.iter().filter(|row| row.state == State::Running).map(|row| row.amount).sum();
        let measured = running.value.checked_div(running.samples);
        let nominal = header.metric.as_ref().and_then(|metric| 1_000_000_000u64.checked_div(metric.frequency));
        measured.or(nominal).unwrap_or(header.wait_interval_ns).max(1)
    }

    /// A subset for each distinct key.
    pub fn group_by<Key: Ord>(&self, mut key: impl FnMut(&Row) -> Key) -> BTreeMap<Key, Self> {
        let mut groups = BTreeMap::new();
        for &row in &self.rows {
            groups.entry(key(row)).or_insert_with(|| self.with_rows(&[])).rows.push(row);
        }
        groups
    }

    /// Subsets of at most `max_rows`. Rows with one stack are put next to each other, so few stacks are in two.
    pub fn chunks(mut self, max_rows: usize) -> Vec<Self> {
        self.rows.sort_by_key(|row| (row.stack, row.state));
        self.rows.chunks(max_rows).map(|rows| self.with_rows(rows)).collect()
    }

    pub fn halves(&self) -> [Self; 2] {
        let (first, second) = self.rows.split_at(self.rows.len() / 2);
        [self.with_rows(first), self.with_rows(second)]
    }

    fn with_rows(&self, rows: &[&'a Row]) -> Self {
        Self { selection: self.selection, rows: rows.to_vec() }
    }
}

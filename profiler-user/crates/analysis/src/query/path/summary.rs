//! Adds what the samples and the short waits tell of each node, and finds who had the time.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::walk::{RUNNING, Walk};
use super::{Ending, Path, pieces_in};
use crate::profile::{Delay, FunctionId, Nanos, StackId, State};
use crate::query::hot_code;
use crate::query::schedule::{LaneId, is_drawn, middle_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Detail<'a> {
    /// With its usual caller.
    Function(FunctionId, Option<FunctionId>),
    /// The name of a task that had the CPU.
    Behind(&'a str),
}

/// The time in which the path ended in threads of one name at one step, wherever in the tree.
pub struct Culprit {
    /// The largest of its nodes.
    pub node: usize,
    pub ns: Nanos,
}

impl<'a> Walk<'a> {
    /// Without a timeline, a short wait looks like part of a run.
    fn take_from_run(&mut self, under: Option<u32>, lane: LaneId, step: u32, ns: Nanos) -> u32 {
        let (run, wait) = (self.node(under, lane, RUNNING), self.node(under, lane, step));
        let left = self.by_lane.entry((run, lane)).or_default();
        let ns = ns.min(*left);
        *left -= ns;
        let run = &mut self.path.nodes[run as usize];
        (run.ns, run.own_ns) = (run.ns - ns, run.own_ns - ns);
        self.add(wait, lane, ns);
        self.path.nodes[wait as usize].own_ns += ns;
        wait
    }

    pub fn summarize(mut self) -> Path<'a> {
        let schedule = self.path.schedule;
        let (profile, has_timeline) = (&schedule.selection.profile, schedule.selection.facts.header.timeline);
        let (mut details, mut totals) = (FxHashMap::<(u32, Detail), u64>::default(), FxHashMap::<u32, u64>::default());
        let mut samples = FxHashMap::<u32, FxHashMap<StackId, u64>>::default();
        for (lane, index) in schedule.lanes.ids().flat_map(|id| schedule.lanes[id].rows.iter().map(move |&it| (id, it)))
        {
            let (row, time) = (schedule.row(index), middle_of(schedule.row(index)));
            let [piece] = *pieces_in(&self.path.pieces[lane.index()], time..time.saturating_add(1)) else { continue };
            let (cause, is_unkept) = (&profile[row.cause], is_drawn(row) && !has_timeline);
            let (step, detail) = match row.state {
                State::Running => (RUNNING, None),
                State::Runnable => {
                    let behind = (!cause.behind.is_empty()).then_some(Detail::Behind(&cause.behind));
                    (Self::delay_step(cause.delayed_by == Some(Delay::Quota)), behind)
                }
                State::Blocked if is_unkept => (self.wait_step(Some(index), Ending::Unkept), None),
                State::Blocked | State::Parked => continue,
            };
            let node = match is_unkept {
                true => self.take_from_run(piece.under, lane, step, row.amount.value),
                false => self.node(piece.under, lane, step),
            };
            if row.state == State::Blocked {
                self.path.nodes[node as usize].example = Some(index);
                self.path.nodes[node as usize].is_idle |= piece.under.is_none() && cause.idle.is_some();
            }
            if row.state == State::Running {
                *samples.entry(node).or_default().entry(row.stack).or_default() += row.amount.value;
            }
            *totals.entry(node).or_default() += row.amount.value;
            detail.into_iter().for_each(|detail| *details.entry((node, detail)).or_default() += row.amount.value);
        }
        for (node, samples) in samples {
            let hot = hot_code::of(&self.roles, samples).into_iter();
            details.extend(hot.filter_map(|it| Some(((node, Detail::Function(it.function?, it.caller)), it.weight))));
        }

        let mut path = self.path;
        for ((node, detail), value) in details {
            path.nodes[node as usize].details.push((detail, value as f64 / totals[&node].max(1) as f64));
        }
        self.by_lane.into_iter().for_each(|((node, lane), ns)| path.nodes[node as usize].lanes.push((lane, ns)));
        let mut longest_first = Vec::from_iter((0..path.nodes.len()).filter(|&node| path.nodes[node].ns > 0));
        longest_first.sort_by_key(|&node| Reverse(path.nodes[node].ns));
        for id in longest_first {
            let node = &mut path.nodes[id];
            node.lanes.sort_by_key(|&(lane, ns)| (Reverse(ns), lane.index()));
            node.details.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
            match node.parent {
                Some(parent) => path.nodes[parent].children.push(id),
                None => path.roots.push(id),
            }
        }
        path
    }
}

impl Path<'_> {
    /// The longest first.
    pub fn culprits(&self, with_idle: bool) -> Vec<Culprit> {
        let mut culprits = IndexMap::<_, Culprit, FxBuildHasher>::default();
        for (id, node) in self.nodes.iter().enumerate().filter(|(_, it)| it.own_ns > 0 && (with_idle || !it.is_idle)) {
            let culprit = culprits.entry((node.actor, node.step)).or_insert(Culprit { node: id, ns: 0 });
            culprit.ns += node.own_ns;
            if node.own_ns > self.nodes[culprit.node].own_ns {
                culprit.node = id;
            }
        }
        let mut culprits = Vec::from_iter(culprits.into_values());
        culprits.sort_by_key(|culprit| Reverse(culprit.ns));
        culprits
    }
}

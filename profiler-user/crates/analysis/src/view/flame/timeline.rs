//! When things happened: the page's cells, and each thread's lane, slow stretches and critical path.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::data::{Cells, Lane, Micros, Path, Stretch, Time};
use super::import::Importer;
use crate::profile::{Frames, Nanos, Recordings, State, WokenBy};
use crate::query::path::{Mask, parts_on_path, pieces_in};
use crate::query::schedule::{Gap, LaneId, Schedule, is_drawn, middle_of, times_of};
use crate::query::slowest::Slowest;
use crate::query::{self, Select, Selection, Split, ThreadChoice};
use crate::view::report::slowest::filling;
use crate::view::text::{safe, time as duration};

/// A page with more samples and waits, or more switches, would be slow to open.
const MAX_EVENTS: u64 = 1_500_000;
const MAX_GAPS: u64 = 3_000_000;
const MAX_STRETCHES: usize = 20;
const MAX_PATHS: usize = 16;
/// No further path is added once those before it have this many pieces and cells.
const PATHS_BUDGET: usize = 500_000;

/// A gap's flags. The lowest three bits tell how it ended, as an index into page/wait.js's list.
const IDLE: u8 = 8;
const FOLLOWS_LOSS: u8 = 16;
const THROTTLED: u8 = 32;
/// Its row is that of another wait at the same call.
const BORROWED: u8 = 64;

/// What a page needs to show each wait.
pub struct Timeline {
    /// With all frames, and a row for each sample and wait, on a critical path or not.
    pub events: Selection,
    schedule: Schedule,
    /// The thread whose critical path was asked for.
    chosen: Option<LaneId>,
}

impl Timeline {
    /// `None` if the selection has no waits, or too many.
    pub fn read(recordings: &Recordings, selection: &Selection) -> Result<Option<Self>> {
        let (facts, select) = (&selection.facts, &selection.select);
        let events = facts.unwound_in_kernel.saturating_add(facts.unwound_in_user).max(selection.total().samples);
        if !selection.has_waits() || selection.is_of_goroutines() || events > MAX_EVENTS {
            return Ok(None);
        }
        let Some(schedule) = Schedule::read_up_to(recordings, select, MAX_GAPS)? else { return Ok(None) };
        let chosen = select.critical_path.as_ref().map(|it| schedule.choose(it, "--critical-path=TID")).transpose()?;
        let split = Split { time: query::Time::Events, ..super::SPLIT };
        let events = query::run(
            recordings,
            &Select { critical_path: None, frames: Frames::All, has_sections: false, ..select.clone() },
            split,
        )?;
        Ok(Some(Self { events, schedule, chosen: chosen.map(|(lane, _)| lane) }))
    }
}

/// What the lanes do not show.
pub fn note(selection: &Selection, timeline: Option<&Timeline>) -> Option<String> {
    let header = &selection.facts.header;
    match timeline {
        None if selection.has_waits() && !selection.is_of_goroutines() => {
            Some("There are too many waits to show each one; choose a part with --from and --to.".to_owned())
        }
        Some(_) if !header.timeline => Some(format!(
            "The lanes show a wait under {} as running; record with --timeline to see each.",
            duration(header.wait_interval_ns)
        )),
        _ => None,
    }
}

fn micros(time: Nanos) -> Micros {
    time / 1000
}

impl Cells {
    fn push(&mut self, row: u32, times: Range<Nanos>, weight: u64) {
        let start = micros(times.start);
        self.row.push(row);
        self.start.push(start);
        self.length.push(micros(times.end) - start);
        self.weight.push(weight);
    }

    /// For a selection that is split into slices. `rows` has the page's row for each of its own.
    pub(super) fn add_slices(&mut self, selection: &Selection, rows: &[u32]) {
        let mut cells = Vec::from_iter(selection.rows.iter().zip(rows));
        // In this order they take less room, and the page adds them up faster.
        cells.sort_by_key(|&(row, &index)| (index, row.time));
        for (row, &index) in cells {
            let end = row.time.saturating_add(selection.slice_ns).min(selection.span.end).max(row.time);
            self.push(index, row.time..end, row.amount.value);
        }
    }
}

/// `rows` has the page's row for each of the importer's.
pub fn time(selection: &Selection, timeline: Option<&Timeline>, rows: &[u32], importer: &mut Importer) -> Time {
    let (span, drawn) = (&selection.span, importer.selection);
    let mut time = Time {
        start: micros(span.start),
        end: span.end.div_ceil(1000).max(micros(span.start) + 1),
        bucket: micros(selection.slice_ns),
        interval: micros(selection.facts.header.wait_interval_ns),
        is_exact: timeline.is_some(),
        clock_ms: (selection.facts.recordings > 1).then_some(selection.origin.0 / 1_000_000),
        active: selection.facts.active().into_iter().map(|part| [part.start, part.end].map(micros)).collect(),
        ..Time::default()
    };
    if timeline.is_none() {
        time.cells.add_slices(drawn, rows);
    }
    if let Some(timeline) = timeline {
        drawn.rows.iter().zip(rows).for_each(|(row, &index)| time.cells.push(index, times_of(row), row.amount.value));
        let lanes = Lanes::of(timeline, rows, importer);
        time.lanes = lanes.sites.keys().map(|&id| lanes.lane(id)).collect();
        let slowest = Slowest::of(&timeline.schedule, &selection.select, MAX_STRETCHES);
        time.stretches = lanes.stretches(&slowest);
        time.paths = lanes.paths(&slowest, rows);
        time.opens_on_path = timeline.chosen.is_some_and(|lane| lanes.sites.contains_key(&lane));
    }
    time
}

/// The lanes of the selected threads.
struct Lanes<'a> {
    timeline: &'a Timeline,
    /// The site that stands for each.
    sites: IndexMap<LaneId, u32>,
    /// The page's row of each selected wait, by its lane and its start. So a lane shows no stack that was left out.
    waits: FxHashMap<(LaneId, Nanos), u32>,
    /// The same for the waits for a CPU.
    delays: BTreeMap<(usize, Nanos), u32>,
    /// For each of the events' rows.
    lane_of_row: Vec<Option<LaneId>>,
}

impl<'a> Lanes<'a> {
    fn of(timeline: &'a Timeline, rows: &[u32], importer: &mut Importer) -> Self {
        let Timeline { events, schedule, .. } = timeline;
        let by_life = FxHashMap::from_iter(schedule.threads().map(|(id, _)| (schedule.lanes.life_of(id), id)));
        let lane_of = |row: &query::Row| by_life.get(&events.profile[row.thread].identity.life()).copied();
        let lane_of_row = Vec::from_iter(events.rows.iter().map(lane_of));
        let (mut sites, mut waits, mut delays) = (IndexMap::new(), FxHashMap::default(), BTreeMap::new());
        for ((row, &index), &lane) in events.rows.iter().zip(rows).zip(&lane_of_row) {
            let Some(lane) = lane else { continue };
            sites.entry(lane).or_insert_with(|| importer.thread_site(row.thread));
            match row.state {
                State::Blocked => waits.insert((lane, row.time), index),
                State::Runnable => delays.insert((lane.index(), middle_of(row)), index),
                State::Running | State::Parked => None,
            };
        }
        Self { timeline, sites, waits, delays, lane_of_row }
    }

    fn flags(&self, gap: &Gap) -> u8 {
        let schedule = &self.timeline.schedule;
        let ending = match gap.woken_by {
            WokenBy::Unknown => 0,
            WokenBy::Task | WokenBy::Fork => 1,
            WokenBy::Timer => 2,
            WokenBy::Network => 3,
            WokenBy::Disk => 4,
            WokenBy::Interrupt => 5,
        };
        let is_borrowed = schedule.wait_of(gap).is_some_and(|row| !(gap.start..=gap.end).contains(&middle_of(row)));
        let flags = [
            (schedule.is_idle(gap), IDLE),
            (gap.follows_loss, FOLLOWS_LOSS),
            (gap.is_throttled, THROTTLED),
            (is_borrowed, BORROWED),
        ];
        flags.into_iter().filter(|(is_set, _)| *is_set).fold(ending, |all, (_, flag)| all | flag)
    }

    fn lane(&self, id: LaneId) -> Lane {
        let (schedule, span) = (&self.timeline.schedule, &self.timeline.events.span);
        let (life, gaps) = (&schedule.lanes[id].life, &schedule.lanes[id].gaps);
        let clip = |time: Nanos| micros(time.clamp(span.start, span.end));
        let start = clip(gaps.first().map_or(life.start, |gap| gap.start.min(life.start)));
        let mut lane = Lane { site: self.sites[&id], start, ..Lane::default() };
        let edges = gaps.iter().flat_map(|gap| [gap.start, gap.woken, gap.end]).chain([life.end]).map(clip);
        lane.lengths
            .extend(edges.scan(start, |last, edge| Some(edge.max(*last) - std::mem::replace(last, edge.max(*last)))));
        for gap in gaps {
            let row = schedule.wait_of(gap).and_then(|row| self.waits.get(&(id, row.time)));
            let delay =
                || self.delays.range((id.index(), gap.start)..=(id.index(), gap.end)).next().map(|(_, row)| row);
            lane.row.push(if gap.woken == gap.start { delay() } else { row }.map_or(0, |row| row + 1));
            lane.waker.push(gap.waker().and_then(|waker| self.sites.get(&waker)).copied().unwrap_or(0));
            lane.flags.push(self.flags(gap));
        }
        lane
    }

    fn stretches(&self, slowest: &Slowest) -> Vec<Stretch> {
        let stretches = slowest.stretches.iter().filter_map(|stretch| {
            let median = stretch.median.map(|(ns, _)| format!(" (median {})", duration(ns))).unwrap_or_default();
            let at_least = if stretch.is_open { "≥ " } else { "" };
            let text = format!("{at_least}{}{median}: {}", duration(stretch.ns()), filling(slowest, stretch));
            let (start, end) = (micros(stretch.times.start), stretch.times.end.div_ceil(1000));
            Some(Stretch { site: *self.sites.get(&stretch.lane)?, start, end, text: safe(&text).into_owned() })
        });
        stretches.collect()
    }

    /// Those of the chosen thread or the main one, of the threads with slow stretches, and of the busiest.
    fn paths(&self, slowest: &Slowest, rows: &[u32]) -> Vec<Path> {
        let Timeline { schedule, chosen, .. } = self.timeline;
        let main = schedule.choose(&ThreadChoice::Main, "").ok().map(|(lane, _)| lane);
        let mut busiest = Vec::from_iter(self.sites.keys().copied());
        busiest.sort_by_cached_key(|&lane| Reverse(schedule.busy_time(lane)));
        let wanted =
            chosen.iter().copied().chain(main).chain(slowest.stretches.iter().map(|it| it.lane)).chain(busiest);
        let wanted = IndexSet::<LaneId>::from_iter(wanted.filter(|lane| self.sites.contains_key(lane)));
        let (mut paths, mut size) = (Vec::new(), 0);
        for lane in wanted.into_iter().take(MAX_PATHS) {
            let path = self.path(lane, rows);
            size += path.cells.row.len() + path.pieces.values().map(|edges| edges.len() / 2).sum::<usize>();
            paths.push(path);
            if size > PATHS_BUDGET {
                break;
            }
        }
        paths
    }

    fn path(&self, lane: LaneId, rows: &[u32]) -> Path {
        let Timeline { events, schedule, .. } = self.timeline;
        let mask = Mask::of_lane(schedule, lane);
        let by_lane = Vec::from_iter(schedule.lanes.ids().map(|id| mask.of(schedule.lanes.life_of(id))));
        let mut cells = Cells::default();
        for ((row, &index), lane) in events.rows.iter().zip(rows).zip(&self.lane_of_row) {
            let (pieces, times) = (lane.map_or(&[][..], |lane| by_lane[lane.index()]), times_of(row));
            if row.state != State::Running {
                for part in parts_on_path(pieces, times, is_drawn(row)) {
                    let weight = if is_drawn(row) { row.amount.value } else { part.end - part.start };
                    cells.push(index, part, weight);
                }
            } else if !pieces_in(pieces, row.time..row.time + 1).is_empty() {
                cells.push(index, times, row.amount.value);
            }
        }
        let pieces = self.sites.iter().filter(|(id, _)| !by_lane[id.index()].is_empty()).map(|(id, &site)| {
            let edges = by_lane[id.index()].iter().flat_map(|piece| [piece.start, piece.end]).map(micros);
            (site, edges.scan(0, |last, edge| Some(edge.saturating_sub(std::mem::replace(last, edge)))).collect())
        });
        Path { site: self.sites[&lane], note: mask.notes().concat(), cells, pieces: BTreeMap::from_iter(pieces) }
    }
}

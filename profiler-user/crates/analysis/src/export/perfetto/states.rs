//! A slice for each state of each thread, and an arrow from each wake-up to the run that it led to.

use std::io;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Packets;
use super::proto::{self, Interned, Packet, Text, TrackEvent};
use crate::profile::{Nanos, State};
use crate::query::Select;
use crate::query::path::{Mask, pieces_in};
use crate::query::schedule::{Gap, LaneId, Schedule};

struct Slices<'a, 'b> {
    schedule: &'a Schedule,
    select: &'a Select,
    mask: Option<&'a Mask>,
    packets: &'a mut Packets<'b>,
    /// By lane, for those that are selected.
    tracks: FxHashMap<LaneId, u64>,
    names: FxHashMap<String, u64>,
    flows: u64,
}

impl Slices<'_, '_> {
    fn event(&mut self, time: Nanos, name: &str, event: TrackEvent) -> io::Result<()> {
        let (mut interned, mut iid) = (None, self.names.get(name).copied().unwrap_or(0));
        if iid == 0 && !name.is_empty() {
            iid = self.names.len() as u64 + 1;
            self.names.insert(name.to_owned(), iid);
            interned = Some(Interned { event_names: vec![Text { iid, text: name.to_owned() }], ..Interned::default() });
        }
        let event = Some(TrackEvent { name: iid, ..event });
        self.packets.write(Packet { timestamp: Some(time), interned, event, ..Packet::default() })
    }

    /// `after` is the gap that a run follows.
    fn slice(
        &mut self,
        lane: LaneId,
        times: Range<Nanos>,
        (state, name): (State, &str),
        after: Option<&Gap>,
    ) -> io::Result<()> {
        if times.is_empty() || !self.select.states.has(state) {
            return Ok(());
        }
        let clip = |part: Range<Nanos>| part.start.max(times.start)..part.end.min(times.end);
        let parts = match self.mask.map(|mask| mask.of(self.schedule.lanes.life_of(lane))) {
            Some(pieces) => Vec::from_iter(pieces_in(pieces, times.clone()).iter().map(|it| clip(it.start..it.end))),
            None => Vec::from_iter(self.schedule.recorded(lane).map(clip).filter(|part| !part.is_empty())),
        };
        let track = self.tracks[&lane];
        for part in parts {
            let waking = after.filter(|gap| gap.end == part.start && gap.woken >= self.schedule.selection.span.start);
            let waking = waking.and_then(|gap| Some((gap.woken, *self.tracks.get(&gap.waker()?)?)));
            self.flows += u64::from(waking.is_some());
            let flow = waking.map(|_| self.flows);
            if let Some((time, track)) = waking {
                // It has to come first, even if the thread ran at once.
                let event = TrackEvent { kind: proto::INSTANT, track, starts_flow: flow, ..TrackEvent::default() };
                self.event(time.saturating_sub(1), "Wakes", event)?;
            }
            self.event(
                part.start,
                name,
                TrackEvent { kind: proto::SLICE_BEGIN, track, ends_flow: flow, ..TrackEvent::default() },
            )?;
            self.event(part.end, "", TrackEvent { kind: proto::SLICE_END, track, ..TrackEvent::default() })?;
        }
        Ok(())
    }
}

pub fn write(schedule: &Schedule, select: &Select, mask: Option<&Mask>, packets: &mut Packets) -> io::Result<()> {
    let (profile, lanes) = (&schedule.selection.profile, Vec::from_iter(schedule.selected(select)));
    let tracks =
        lanes.iter().map(|&(lane, thread)| Ok((lane, packets.track(profile, thread)?))).collect::<io::Result<_>>()?;
    let mut slices = Slices { schedule, select, mask, packets, tracks, names: FxHashMap::default(), flows: 0 };
    let (activity_of, mut names) = (schedule.activities(), FxHashMap::default());
    for (lane, _) in lanes {
        let (life, mut last) = (&schedule.lanes[lane].life, None::<&Gap>);
        for gap in &schedule.lanes[lane].gaps {
            let run = if gap.follows_loss { "Unknown: records were lost" } else { "Running" };
            slices.slice(lane, last.map_or(life.start, |last| last.end)..gap.start, (State::Running, run), last)?;
            let blocked = names.entry(gap.wait()).or_insert_with(|| {
                let Some(activity) = activity_of(gap) else { return "Blocked".to_owned() };
                let from = activity.from.map(|function| format!(" in {}", profile.label(function))).unwrap_or_default();
                format!("{}: {}{from}", if activity.for_work.is_some() { "Idle" } else { "Blocked" }, activity.name())
            });
            if !(select.no_idle && schedule.is_idle(gap)) {
                slices.slice(lane, gap.start..gap.woken, (State::Blocked, blocked), None)?;
            }
            let runnable = if gap.is_throttled { "Runnable: throttled by CPU quota" } else { "Runnable" };
            slices.slice(lane, gap.woken..gap.end, (State::Runnable, runnable), None)?;
            last = Some(gap);
        }
        slices.slice(lane, last.map_or(life.start, |last| last.end)..life.end, (State::Running, "Running"), last)?;
    }
    Ok(())
}

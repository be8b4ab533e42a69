//! When the recording was active: the link between the programs' pausable clock and real time.

use std::ops::Range;

use spent_ebpf::config::Clock;
use spent_recording::{ActiveTime, MonotonicTime};

#[derive(Default)]
pub struct Timeline {
    /// Each active span, and the pausable clock at its start. An open span ends at [`MonotonicTime::MAX`].
    spans: Vec<(Range<MonotonicTime>, ActiveTime)>,
}

impl Timeline {
    pub fn is_running(&self) -> bool {
        self.spans.last().is_some_and(|(span, _)| span.end == MonotonicTime::MAX)
    }

    /// The pausable clock at a time since the last resume.
    pub fn reading(&self, now: MonotonicTime) -> ActiveTime {
        self.spans.last().map_or(ActiveTime(0), |(span, reading)| *reading + (now.min(span.end) - span.start))
    }

    pub fn resume(&mut self, now: MonotonicTime) -> Clock {
        let reading = self.reading(now);
        self.spans.push((now..MonotonicTime::MAX, reading));
        Clock::resumed(reading.0, now.0)
    }

    pub fn pause(&mut self, now: MonotonicTime) -> Clock {
        if let Some((span, _)) = self.spans.last_mut() {
            span.end = span.end.min(now);
        }
        Clock::paused_at(self.reading(now).0)
    }

    /// The active parts of a stretch of real time.
    pub fn active_in(&self, real: Range<MonotonicTime>) -> impl Iterator<Item = Range<MonotonicTime>> {
        let clipped = self.spans.iter().map(move |(span, _)| span.start.max(real.start)..span.end.min(real.end));
        clipped.filter(|span| !span.is_empty())
    }

    /// When the pausable clock had a reading. For one at which it stood still, that is the start of the pause.
    pub fn real(&self, reading: ActiveTime) -> MonotonicTime {
        let index = self.spans.partition_point(|(_, start)| *start < reading).saturating_sub(1);
        self.spans.get(index).map_or(MonotonicTime(0), |(span, start)| span.start + (reading - *start))
    }

    /// The parts of a stretch of the pausable clock: each in real time, with the reading at its start.
    pub fn real_parts(&self, readings: Range<ActiveTime>) -> impl Iterator<Item = (Range<MonotonicTime>, ActiveTime)> {
        let first = self.spans.partition_point(|(_, reading)| *reading <= readings.start).saturating_sub(1);
        let spans = self.spans[first..].iter().take_while(move |(_, reading)| *reading < readings.end);
        spans.filter_map(move |(span, reading)| {
            let from = readings.start.max(*reading);
            let part = span.start + (from - *reading)..span.end.min(span.start + (readings.end - *reading));
            (!part.is_empty()).then_some((part, from))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_across_a_pause_is_split_around_it() {
        let real = |start, end| MonotonicTime(start)..MonotonicTime(end);
        let mut timeline = Timeline::default();
        timeline.resume(MonotonicTime(1000));
        assert_eq!(timeline.pause(MonotonicTime(1100)).read(1400), 100);
        assert_eq!(timeline.resume(MonotonicTime(1500)).read(1530), 130);
        let parts = Vec::from_iter(timeline.real_parts(ActiveTime(80)..ActiveTime(130)));
        assert_eq!(parts, [(real(1080, 1100), ActiveTime(80)), (real(1500, 1530), ActiveTime(100))]);
        assert_eq!(Vec::from_iter(timeline.active_in(real(1050, 1600))), [real(1050, 1100), real(1500, 1600)]);
    }
}

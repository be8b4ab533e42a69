//! When the recording was active: the link between the programs' pausable clock and real time.

use std::ops::Range;

use spent_ebpf::config::Clock;

#[derive(Default)]
pub struct Timeline {
    /// Each active span on the monotonic clock, and the reading at its start. An open span ends at `u64::MAX`.
    spans: Vec<(Range<u64>, u64)>,
}

impl Timeline {
    pub fn is_running(&self) -> bool {
        self.spans.last().is_some_and(|(span, _)| span.end == u64::MAX)
    }

    /// The pausable clock at a time since the last resume.
    pub fn reading(&self, now: u64) -> u64 {
        self.spans.last().map_or(0, |(span, reading)| reading + (now.min(span.end) - span.start))
    }

    pub fn resume(&mut self, now: u64) -> Clock {
        let reading = self.reading(now);
        self.spans.push((now..u64::MAX, reading));
        Clock::resumed(reading, now)
    }

    pub fn pause(&mut self, now: u64) -> Clock {
        if let Some((span, _)) = self.spans.last_mut() {
            span.end = span.end.min(now);
        }
        Clock::paused_at(self.reading(now))
    }

    /// The active parts of a stretch of real time.
    pub fn active_in(&self, real: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let clipped = self.spans.iter().map(move |(span, _)| span.start.max(real.start)..span.end.min(real.end));
        clipped.filter(|span| !span.is_empty())
    }

    /// The parts of a stretch of the pausable clock: each in real time, with the reading at its start.
    pub fn real_parts(&self, readings: Range<u64>) -> impl Iterator<Item = (Range<u64>, u64)> {
        let first = self.spans.partition_point(|(_, reading)| *reading <= readings.start).saturating_sub(1);
        let spans = self.spans[first..].iter().take_while(move |(_, reading)| *reading < readings.end);
        spans.filter_map(move |(span, reading)| {
            let from = readings.start.max(*reading);
            let part = span.start + (from - reading)..span.end.min(span.start + (readings.end - reading));
            (!part.is_empty()).then_some((part, from))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_across_a_pause_is_split_around_it() {
        let mut timeline = Timeline::default();
        timeline.resume(1000);
        assert_eq!(timeline.pause(1100).read(1400), 100);
        assert_eq!(timeline.resume(1500).read(1530), 130);
        assert_eq!(timeline.real_parts(80..130).collect::<Vec<_>>(), [(1080..1100, 80), (1500..1530, 100)]);
        assert_eq!(timeline.active_in(1050..1600).collect::<Vec<_>>(), [1050..1100, 1500..1600]);
    }
}

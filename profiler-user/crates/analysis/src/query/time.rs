//! Moments as people name them, and slices of the time line.

use std::ops::Range;

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, civil};

use super::Select;
use crate::profile::{Nanos, Recordings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Since the start of the earliest recording.
    Offset(Nanos),
    Clock(Timestamp),
    /// In the recordings' zone, on the day that brings it nearest to the recordings; the latest such day.
    TimeOfDay(civil::Time),
}

#[derive(Debug)]
pub struct EmptyRange;

impl std::fmt::Display for EmptyRange {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("the range of time is empty: it must end after it starts")
    }
}

/// Where `time` falls on the days around `near`, in order, as nanoseconds since the Unix epoch.
fn occurrences(time: civil::Time, near: i128, zone: &TimeZone) -> Result<Vec<i128>> {
    let day = Timestamp::from_nanosecond(near)?.to_zoned_datetime(zone.clone()).date();
    let on = |days: i32| Ok(zone.to_timestamp(day.checked_add(days.days())?.to_datetime(time))?.as_nanosecond());
    (-1..=1).map(on).collect()
}

fn nearest(time: civil::Time, recorded: Range<i128>, zone: &TimeZone) -> Result<i128> {
    let distance = |at: &i128| (recorded.start - at).max(at - recorded.end).max(0);
    Ok(occurrences(time, recorded.end, zone)?.into_iter().rev().min_by_key(distance).unwrap_or(recorded.end))
}

impl Select {
    /// `from` and `to` on the recordings' time line.
    pub(super) fn times(&self, recordings: &Recordings) -> Result<Range<Nanos>> {
        let origin = i128::from(recordings.origin().0);
        let zone = recordings.zone();
        let resolve = |moment: Moment, after: Option<i128>| match (moment, after) {
            (Moment::Offset(offset), _) => Ok(origin + i128::from(offset)),
            (Moment::Clock(clock), _) => Ok(clock.as_nanosecond()),
            (Moment::TimeOfDay(time), Some(after)) => {
                Ok(occurrences(time, after, &zone())?.into_iter().find(|&at| at >= after).unwrap_or(after))
            }
            (Moment::TimeOfDay(time), None) => {
                let end = recordings.end_of(recordings.sources().last().as_slice())?;
                nearest(time, origin..origin + i128::from(end), &zone())
            }
        };
        let from = self.from.map(|from| resolve(from, None)).transpose()?;
        let to = self.to.map(|to| resolve(to, from)).transpose()?;
        ensure!(from.zip(to).is_none_or(|(from, to)| from < to), EmptyRange);
        let on_line = |at: i128| (at - origin).clamp(0, Nanos::MAX.into()) as Nanos;
        Ok(from.map_or(0, on_line)..to.map_or(Nanos::MAX, on_line))
    }
}

/// Equal parts of a span. The last also takes whatever comes after it.
#[derive(Clone, Copy)]
pub struct Slices {
    start: Nanos,
    pub width: Nanos,
    pub count: u64,
}

impl Slices {
    pub fn exactly(count: u64, span: &Range<Nanos>) -> Self {
        Self { start: span.start, width: (span.end - span.start).div_ceil(count).max(1), count }
    }

    /// At most `count`, of a length that reads well.
    pub fn round(count: u64, span: &Range<Nanos>) -> Self {
        const SECOND: Nanos = 1_000_000_000;
        let least = Self::exactly(count.max(1), span).width;
        let short = (3..10).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let long = [10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200].map(|s| s * SECOND);
        let days = least.div_ceil(86_400 * SECOND).saturating_mul(86_400 * SECOND);
        let width = short.chain(long).find(|&width| width >= least).unwrap_or(days);
        Self { start: span.start, width, count: (span.end - span.start).div_ceil(width).max(1) }
    }

    #[inline]
    pub fn index(&self, time: Nanos) -> u64 {
        (time.saturating_sub(self.start) / self.width).min(self.count - 1)
    }

    pub fn start_of(&self, index: u64) -> Nanos {
        self.start.saturating_add(index * self.width)
    }

    /// Shares `value` among the slices that `span` touches. The parts add up to it exactly.
    pub fn spread(&self, span: &Range<Nanos>, value: u64, mut visit: impl FnMut(u64, u64)) {
        let (first, last) = (self.index(span.start), self.index(span.end.saturating_sub(1).max(span.start)));
        let mut given = 0;
        for index in first..last {
            let so_far = scale(value, self.start_of(index + 1) - span.start, span.end - span.start);
            visit(index, so_far - std::mem::replace(&mut given, so_far));
        }
        visit(last, value - given);
    }
}

/// `value` times `part / whole`, where `part` is at most `whole`.
pub fn scale(value: u64, part: u64, whole: u64) -> u64 {
    if part == whole { value } else { (u128::from(value) * u128::from(part) / u128::from(whole)) as u64 }
}

//! Turns a window into Pyroscope's requests: a pprof profile for each series, in parts if it is large.

use std::io;

use flate2::read::GzDecoder;
use indexmap::IndexSet;
use prost::Message;
use rustc_hash::FxHashMap;
use spent_analysis::export::pprof;
use spent_analysis::profile::{State, UnixTime, Word};
use spent_analysis::query::{Row, Selection, States, Subset, Unit};

use super::labels::{LabelSet, Labels};

/// The server's default limit on the samples of a profile.
const MAX_SAMPLES: usize = 16_000;
/// Half of the default burst of its rate limit. A profile above that burst gets 429 for ever.
const MAX_UNCOMPRESSED_BYTES: u64 = 1 << 20;
/// The server may take profiles of one series and one millisecond for replicas of each other.
const BETWEEN_PARTS_NS: u64 = 1_000_000;
/// The server refuses a profile whose time is an hour old, so a long window's time is no further before its end.
const MAX_LEAD_NS: u64 = 120_000_000_000;

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<RawProfileSeries>,
}

#[derive(Message)]
struct RawProfileSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes = "vec", tag = "1")]
    raw_profile: Vec<u8>,
}

/// The rows of each series, in the order of their labels. Its rows are all running, or none is.
fn series<'a>(selection: &'a Selection, labels: &Labels) -> Vec<(LabelSet, Subset<'a>)> {
    let profile = &selection.profile;
    let running_name = if selection.unit == Unit::Nanos { "process_cpu" } else { "perf_event" };
    let mut label_sets = IndexSet::new();
    // Labels are slow to make and to compare, so that is not done for each row.
    let mut known = FxHashMap::default();
    let by_label_set = selection.all().group_by(|row| {
        let name = if row.state == State::Running { running_name } else { "off_cpu" };
        let process = profile[row.thread].process;
        let add = || label_sets.insert_full(labels.of(name, &profile[process])).0;
        *known.entry((name, process)).or_insert_with(add)
    });
    let mut series = Vec::from_iter(label_sets.into_iter().zip(by_label_set.into_values()));
    series.sort_by(|(one, _), (other, _)| one.cmp(other));
    series
}

pub fn requests_of(selection: &Selection, labels: &Labels) -> io::Result<Vec<Vec<u8>>> {
    let unit = match &selection.unit {
        Unit::Nanos => Unit::Nanos,
        // The event is the sample's type, which the server wants to be fit for a query.
        Unit::Events(event) => Unit::Events(event.replace(|c: char| !c.is_ascii_alphanumeric(), "_")),
    };
    let span = &selection.span;
    let first_start = selection.origin + span.end.saturating_sub(MAX_LEAD_NS).max(span.start);

    let mut requests = Vec::new();
    for (labels, rows) in series(selection, labels) {
        let mut start = first_start;
        let mut pending = rows.chunks(MAX_SAMPLES);
        pending.reverse();
        while let Some(part) = pending.pop() {
            let profile = profile_of(&part, &unit, start)?;
            if part.rows().len() > 1 && uncompressed_bytes(&profile)? > MAX_UNCOMPRESSED_BYTES {
                pending.extend(part.halves().into_iter().rev());
            } else {
                requests.push(request(&labels, profile));
                start = start + BETWEEN_PARTS_NS;
            }
        }
    }
    Ok(requests)
}

fn uncompressed_bytes(gzipped: &[u8]) -> io::Result<u64> {
    io::copy(&mut GzDecoder::new(gzipped), &mut io::sink())
}

/// The server makes a series of each value of a sample's label, so a wait's state is the only one.
fn profile_of(subset: &Subset, unit: &Unit, start: UnixTime) -> io::Result<Vec<u8>> {
    let is_wait = |row: &Row| row.state != State::Running;
    let states = if subset.rows().iter().any(|row| is_wait(row)) { States::OffCpu } else { States::Running };
    let labels = |row: &Row| Vec::from_iter(is_wait(row).then(|| ("state".into(), row.state.word().into())));
    let mut profile = Vec::new();
    pprof::write_part(&pprof::Part { subset, states, unit, start }, labels, &mut profile)?;
    Ok(profile)
}

fn request(labels: &LabelSet, raw_profile: Vec<u8>) -> Vec<u8> {
    let labels = labels.clone().into_iter().map(|(name, value)| LabelPair { name, value }).collect();
    PushRequest { series: vec![RawProfileSeries { labels, samples: vec![RawSample { raw_profile }] }] }.encode_to_vec()
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use spent_analysis::profile::fixture::{Fixture, MS, header};
    use spent_analysis::query::{self, Select, Split};

    use super::*;

    #[derive(Message)]
    struct Pprof {
        #[prost(message, repeated, tag = "2")]
        samples: Vec<Sample>,
        #[prost(uint64, tag = "9")]
        time_ns: u64,
    }

    #[derive(Message)]
    struct Sample {
        #[prost(uint64, repeated, tag = "2")]
        values: Vec<u64>,
    }

    fn plain(request: &[u8]) -> Vec<u8> {
        let (request, mut plain) = (PushRequest::decode(request).unwrap(), Vec::new());
        GzDecoder::new(&request.series[0].samples[0].raw_profile[..]).read_to_end(&mut plain).unwrap();
        plain
    }

    #[test]
    fn a_long_window_is_dated_near_its_end() {
        let date = |seconds: u64| {
            let mut fixture = Fixture::new(&header());
            fixture.run(&["main"], 1).now = seconds * 1000 * MS;
            let selection = query::run(&fixture.recordings(), &Select::default(), Split::default()).unwrap();
            let start = selection.origin.0;
            let requests = requests_of(&selection, &Labels::new(Vec::new()).unwrap()).unwrap();
            (Pprof::decode(&plain(&requests[0])[..]).unwrap().time_ns - start) / (1000 * MS)
        };
        assert_eq!([date(60), date(3600)], [0, 3480]);
    }

    #[test]
    fn a_large_profile_goes_in_parts_that_fit_and_add_up() {
        for (functions, name_bytes) in [(20_000, 5), (1000, 3000)] {
            let mut fixture = Fixture::new(&header());
            (0..functions).for_each(|number| _ = fixture.run(&["main", &format!("{number:f<name_bytes$}")], 1));
            let selection = query::run(&fixture.recordings(), &Select::default(), Split::default()).unwrap();
            let (mut total, mut times) = (0, Vec::new());
            for request in requests_of(&selection, &Labels::new(Vec::new()).unwrap()).unwrap() {
                let plain = plain(&request);
                let pprof = Pprof::decode(&plain[..]).unwrap();
                assert!(plain.len() as u64 <= MAX_UNCOMPRESSED_BYTES && pprof.samples.len() <= MAX_SAMPLES);
                total += pprof.samples.iter().map(|sample| sample.values[1]).sum::<u64>();
                times.push(pprof.time_ns / MS);
            }
            assert_eq!(total, functions * MS);
            assert!(times.len() > 1 && times.is_sorted_by(|earlier, later| earlier < later));
        }
    }
}

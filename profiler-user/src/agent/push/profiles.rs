//! Turns a window into Pyroscope's requests: a pprof profile for each series, in parts if it is large.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use anyhow::Result;
use flate2::read::GzDecoder;
use prost::Message;
use rustc_hash::FxHashMap;
use spent_analysis::export::pprof;
use spent_analysis::profile::{FrameKind, Profile, Recordings, Source, State, Word};
use spent_analysis::query::{self, Row, Select, Selection, Split, States, Threads, Unit};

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

/// The same window and labels always give the same requests, in the same order.
pub fn requests(window: &Path, labels: &Labels) -> Result<Vec<Vec<u8>>> {
    let split = Split { threads: Threads::ByName, mixed_units: true, ..Split::default() };
    Ok(requests_of(query::run(&Recordings::new(vec![Source::file(window)?])?, &Select::default(), split)?, labels)?)
}

/// A process has no user frames either while it exits, but it has arguments or a cgroup of its own.
fn is_kernel_thread(profile: &Profile, row: &Row) -> bool {
    let process = profile.process_of(row.thread);
    process.argv.is_empty()
        && matches!(&*process.cgroup, "" | "/")
        && profile.walk(row.stack).all(|frame| profile[frame].kind == FrameKind::Kernel)
}

fn requests_of(mut selection: Selection, labels: &Labels) -> io::Result<Vec<Vec<u8>>> {
    let mut running_name = "process_cpu";
    if let Unit::Events(event) = &mut selection.unit {
        // The event is the sample's type, which the server wants to be fit for a query.
        *event = event.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        running_name = "perf_event";
    }
    let mut by_process = FxHashMap::<_, Vec<Row>>::default();
    for row in std::mem::take(&mut selection.rows) {
        let profile = &selection.profile;
        let key = (profile[row.thread].process, row.state == State::Running, is_kernel_thread(profile, &row));
        by_process.entry(key).or_default().push(row);
    }
    let mut series = BTreeMap::<LabelSet, Vec<Row>>::new();
    for ((process, is_running, in_kernel), rows) in by_process {
        let name = if is_running { running_name } else { "off_cpu" };
        series.entry(labels.of(name, &selection.profile[process], in_kernel)).or_default().extend(rows);
    }

    let length = selection.span.end - selection.span.start;
    let (origin, mut requests) = (selection.origin + length.saturating_sub(MAX_LEAD_NS), Vec::new());
    for (labels, mut rows) in series {
        rows.sort_by_key(|row| (row.stack, row.state));
        let mut parts: Vec<_> = rows.chunks(MAX_SAMPLES).rev().collect();
        selection.origin = origin;
        while let Some(part) = parts.pop() {
            selection.rows = part.to_vec();
            let profile = profile_of(&selection)?;
            if part.len() > 1 && io::copy(&mut GzDecoder::new(&profile[..]), &mut io::sink())? > MAX_UNCOMPRESSED_BYTES
            {
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([second, first]);
            } else {
                requests.push(request(&labels, profile));
                selection.origin = selection.origin + BETWEEN_PARTS_NS;
            }
        }
    }
    Ok(requests)
}

/// The rows are all running, or none is. The server makes a series of each value of a sample's label.
fn profile_of(selection: &Selection) -> io::Result<Vec<u8>> {
    let states = if selection.has_waits() { States::OffCpu } else { States::Running };
    let state = |row: &Row| (row.state != State::Running).then(|| ("state", row.state.word().into()));
    let mut profile = Vec::new();
    pprof::write_part(selection, states, |row| Some(Vec::from_iter(state(row))), &mut profile)?;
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
            fixture.run(&["main"], 1);
            let mut selection = query::run(&fixture.recordings(), &Select::default(), Split::default()).unwrap();
            let start = selection.origin.0;
            selection.span = 0..seconds * 1000 * MS;
            let requests = requests_of(selection, &Labels::new(Vec::new()).unwrap()).unwrap();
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
            for request in requests_of(selection, &Labels::new(Vec::new()).unwrap()).unwrap() {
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

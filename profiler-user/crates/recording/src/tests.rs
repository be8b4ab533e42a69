use std::io::Cursor;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// One flush for each list of (time, period, path); a path is a list of offsets.
type Flushes = Vec<Vec<(u64, u64, Vec<u64>)>>;

fn write(flushes: &Flushes) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    let module = writer.module(Module::default());
    let process = writer.process(Process::default());
    let thread = writer.thread(Thread { process: process.0, tid: 1, comm: "t".into(), ..Thread::default() });
    for samples in flushes {
        for (time, period, path) in samples {
            let stack = path.iter().fold(StackId::root(None), |callers, &offset| {
                let frame = writer.frame(module, offset, "");
                writer.stack(callers, frame)
            });
            writer.sample(Sample { time: *time, period: *period, thread, stack, ..Sample::default() }).unwrap();
        }
        writer.flush(Totals { unwound_in_kernel: samples.len() as u64, ..Totals::default() }).unwrap();
    }
    writer.finish(Names::default()).unwrap()
}

fn read(bytes: &[u8]) -> anyhow::Result<Flushes> {
    let mut reader = Reader::new(Cursor::new(bytes))?;
    let tables = reader.definitions()?;
    let path = |mut stack: StackId| {
        let mut path = Vec::new();
        while let Some(node) = stack.node() {
            path.insert(0, tables.frames[tables.stacks[node].1.index()].offset);
            stack = tables.stacks[node].0;
        }
        path
    };
    let mut flushes = Flushes::new();
    reader.events(0..u64::MAX, |batch| {
        flushes.push(batch.samples.iter().map(|row| (row.time, row.period, path(row.stack))).collect());
    })?;
    let in_totals: u64 = tables.totals.iter().map(|totals| totals.unwound_in_kernel).sum();
    assert_eq!(in_totals, flushes.iter().map(Vec::len).sum::<usize>() as u64, "the totals and the events agree");
    Ok(flushes)
}

/// Each chunk's kind and bytes.
fn chunks(bytes: &[u8]) -> Vec<(u32, std::ops::Range<usize>)> {
    let (mut chunks, mut start) = (Vec::new(), 12);
    while let Ok(prefix) = chunk::Prefix::read(&mut &bytes[start..]) {
        let end = start + size_of::<chunk::Prefix>() + prefix.stored_bytes as usize;
        chunks.push((prefix.kind, std::mem::replace(&mut start, end)..end));
    }
    chunks
}

fn definitions(bytes: &[u8]) -> anyhow::Result<Definitions> {
    Reader::new(Cursor::new(bytes))?.definitions()
}

fn three_flushes() -> Flushes {
    (1..=3).map(|flush| (0..flush).map(|row| (10 * flush + row, 1, vec![flush, row])).collect()).collect()
}

fn flushes() -> impl Strategy<Value = Flushes> {
    let path = prop::collection::vec(prop_oneof![0..4u64, any::<u64>()], 0..6);
    prop::collection::vec(prop::collection::vec((0..u64::MAX, any::<u64>(), path), 0..20), 1..4)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn what_is_written_is_read_back(flushes in flushes()) {
        prop_assert_eq!(read(&write(&flushes)).unwrap(), flushes);
    }

    #[test]
    fn a_recording_cut_anywhere_opens_up_to_its_last_whole_flush(flushes in flushes(), cut: prop::sample::Index) {
        let bytes = write(&flushes);
        let header = chunks(&bytes)[0].1.end;
        let kept = read(&bytes[..header + cut.index(bytes.len() - header)]).unwrap();
        prop_assert!(flushes.starts_with(&kept));
    }

    #[test]
    fn a_flipped_bit_never_changes_a_sample(flushes in flushes(), at: prop::sample::Index, bit in 0..8) {
        let mut bytes = write(&flushes);
        *at.get_mut::<u8>(&mut bytes) ^= 1u8 << bit;
        if let Ok(kept) = read(&bytes) {
            prop_assert!(kept.iter().all(|samples| flushes.contains(samples)));
        }
    }
}

#[test]
fn open_waits_count_only_in_the_last_chunk() {
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    let process = writer.process(Process::default());
    let (thread, cause) = (
        writer.thread(Thread { process: process.0, tid: 1, comm: "t".into(), ..Thread::default() }),
        writer.cause(Cause::default()),
    );
    for end in [10, 20] {
        writer.set_open_waits(vec![Wait { end, weight: end, thread, cause, ..Wait::default() }]);
        writer.flush(Totals::default()).unwrap();
    }
    let mut reader = Reader::new(Cursor::new(writer.finish(Names::default()).unwrap())).unwrap();
    assert!(reader.definitions().unwrap().is_finished());
    let mut weights = Vec::new();
    reader.events(0..u64::MAX, |batch| weights.extend(batch.waits.iter().map(|wait| wait.weight))).unwrap();
    assert_eq!(weights, [20]);
}

#[test]
fn an_empty_a_foreign_and_a_newer_file_each_say_so() {
    let error = |bytes: &[u8]| format!("{:#}", read(bytes).unwrap_err());
    assert!(error(b"").contains("empty"));
    assert!(error(b"PERFILE2........").contains("not a recording"));
    let mut newer = write(&Vec::new());
    newer[8] = 99;
    assert!(error(&newer).contains("version 99"));
    let header = Header { features: vec!["holograms".into()], ..Header::default() };
    assert!(error(&Writer::new(Vec::new(), &header).unwrap().finish(Names::default()).unwrap()).contains("holograms"));
}

#[test]
fn any_flipped_bit_after_the_header_keeps_the_flushes_before_it_and_is_told() {
    let (flushes, whole) = (three_flushes(), write(&three_flushes()));
    let chunks = chunks(&whole);
    for (at, bit) in (chunks[0].1.end..whole.len()).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
        let mut bytes = whole.clone();
        bytes[at] ^= 1 << bit;
        let before = chunks.iter().filter(|(kind, range)| *kind == chunk::EVENTS && range.end <= at).count();
        let (kept, tables) = (read(&bytes).unwrap(), definitions(&bytes).unwrap());
        assert!(kept.starts_with(&flushes[..before]) && kept.iter().all(|flush| flushes.contains(flush)), "{at}");
        assert!(tables.damage.is_some() || !tables.is_finished(), "{at}");
    }
}

#[test]
fn damaged_events_cost_only_their_own_flush() {
    let (mut flushes, mut bytes) = (three_flushes(), write(&three_flushes()));
    let (_, second) = chunks(&bytes).into_iter().filter(|(kind, _)| *kind == chunk::EVENTS).nth(1).unwrap();
    bytes[second.end - 2] ^= 1;
    flushes.remove(1);
    assert_eq!(read(&bytes).unwrap(), flushes);
}

#[test]
fn damaged_tables_keep_the_names_of_the_frames_before_them() {
    let mut bytes = write(&three_flushes());
    let named = |frame| FrameName { frame, ..FrameName::default() };
    let (_, last_flush) = chunks(&bytes).into_iter().filter(|(kind, _)| *kind == chunk::TABLES).nth(2).unwrap();
    let last_frame = definitions(&bytes).unwrap().frames.len() as u32 - 1;
    write_names(&mut bytes, Names { frames: vec![named(0), named(last_frame)], ..Names::default() }).unwrap();
    bytes[last_flush.end - 2] ^= 1;
    assert_eq!(definitions(&bytes).unwrap().names[0].frames, [named(0)]);
}

#[test]
fn a_tail_of_zeros_is_read_as_a_cut_wherever_it_starts() {
    let whole = write(&three_flushes());
    for start in chunks(&whole)[0].1.end..whole.len() {
        let zeroed = [&whole[..start], &vec![0; whole.len() + 4096 - start]].concat();
        let same = zeroed.iter().zip(&whole).take_while(|(one, other)| one == other).count();
        assert_eq!(read(&zeroed).unwrap(), read(&whole[..same]).unwrap(), "{start}");
        assert_eq!(definitions(&zeroed).unwrap().damage, None, "{start}");
    }
}

#[test]
fn a_released_recording_cut_after_its_totals_has_no_time_without_samples() {
    let bytes = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/version-1.spent")).unwrap();
    let (_, events) = chunks(&bytes).into_iter().find(|(kind, _)| *kind == chunk::EVENTS).unwrap();
    let has_time = |end: usize| definitions(&bytes[..end]).unwrap().totals.iter().any(|it| !it.active.is_empty());
    assert_eq!([events.start, events.end - 1, events.end].map(has_time), [false, false, true]);
}

/// Any field of a message, so that a test can write what no `Writer` would.
#[derive(prost::Message)]
struct Raw {
    #[prost(bytes = "vec", tag = "9")]
    names: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    process: Vec<u8>,
    #[prost(bytes = "vec", tag = "10")]
    totals: Vec<u8>,
}

#[test]
fn a_small_file_that_decodes_to_gigabytes_is_refused() {
    let empty_entries = |tag: u8| [tag << 3 | 2, 0].repeat(12 << 20);
    for (kind, message) in [
        (chunk::TABLES, Raw { names: empty_entries(2), ..Raw::default() }),
        (chunk::TABLES, Raw { process: empty_entries(6), ..Raw::default() }),
        (chunk::TABLES, Raw { totals: empty_entries(1), ..Raw::default() }),
        (chunk::EVENTS, Raw { totals: empty_entries(1), ..Raw::default() }),
    ] {
        let mut bytes = write(&Vec::new());
        chunk::write(&mut bytes, kind, (0, 0), &message).unwrap();
        assert!(bytes.len() < 6000);
        assert!(definitions(&bytes).err().unwrap().to_string().contains("limit of 256 MiB"));
    }
}

#[test]
fn the_limit_is_on_all_chunks_together() {
    let mut bytes = write(&Vec::new());
    let module = Module { build_id: vec![0; 60 << 20], ..Module::default() };
    let mut large = Vec::new();
    chunk::write(&mut large, chunk::TABLES, (0, 0), &Tables { modules: vec![module], ..Tables::default() }).unwrap();
    bytes.extend(&large);
    assert!(definitions(&bytes).is_ok());
    bytes.extend(large.repeat(4));
    assert!(definitions(&bytes).is_err());
}

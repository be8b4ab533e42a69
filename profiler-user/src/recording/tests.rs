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
    let thread = writer.thread(process, 1, "t");
    for samples in flushes {
        for (time, period, path) in samples {
            let stack = path.iter().fold(StackId::root(None), |callers, &offset| {
                let frame = writer.frame(module, offset, "");
                writer.stack(callers, frame)
            });
            writer.sample(Sample { time: *time, period: *period, thread, stack, ..Sample::default() }).unwrap();
        }
        writer.flush(Totals::default()).unwrap();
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
    let mut flushes = Vec::new();
    reader.events(0..u64::MAX, |batch| {
        flushes.push(batch.samples.iter().map(|row| (row.time, row.period, path(row.stack))).collect());
    })?;
    Ok(flushes)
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
    fn a_recording_cut_anywhere_opens_up_to_its_last_whole_chunk(flushes in flushes(), cut: prop::sample::Index) {
        let bytes = write(&flushes);
        let header = 12 + size_of::<chunk::Prefix>() + usize::from(bytes[20]);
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
    let (thread, cause) = (writer.thread(process, 1, "t"), writer.cause(Cause::default()));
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

use bytemuck::{Zeroable, bytes_of, cast_slice};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const UNKNOWN_SECTION: u32 = 1000;

fn encode(kind: u8, sections: &[(u32, &[u8])]) -> Vec<u8> {
    let mut body = Vec::new();
    for &(kind, contents) in sections {
        body.extend(bytes_of(&SectionHeader { kind, bytes: contents.len() as u32 }));
        body.extend(contents);
    }
    let header = Header { kind, bytes: (size_of::<Header>() + body.len()) as u32, ..Header::zeroed() };
    [bytes_of(&header), &body].concat()
}

fn error(bytes: &[u8]) -> Option<RecordError> {
    Record::parse(bytes).err()
}

fn user_addresses(record: &Record) -> Vec<u64> {
    record.user_frames().0.iter().map(|frame| frame.address()).collect()
}

#[test]
fn sections_are_found_in_any_order() {
    let unfinished = Unfinished { copy_start: 77, ..Unfinished::zeroed() };
    let mut sections = [
        (section::KERNEL_FRAMES, cast_slice(&[1u64, 2])),
        (section::USER_FRAMES, cast_slice(&[3u64])),
        (section::UNFINISHED, bytes_of(&unfinished)),
        (section::STACK_COPY, cast_slice(&[4u64, 5])),
    ];
    for _ in 0..sections.len() {
        sections.rotate_left(1);
        let record = Record::parse(&encode(kind::SAMPLE, &sections)).unwrap();
        assert_eq!((record.kernel_frames(), user_addresses(&record)), (&[1, 2][..], vec![3]));
        assert_eq!(record.unfinished().map(|(at, copy)| (at.copy_start, copy)), Some((77, &[4, 5][..])));
        assert!(record.leaf().is_none() && record.softirq().is_none());
    }
}

#[test]
fn a_softirq_is_no_kernel_frame() {
    let record = Record::parse(&encode(kind::SAMPLE, &[(section::SOFTIRQ, bytes_of(&3u64))])).unwrap();
    assert_eq!((record.softirq(), record.kernel_frames()), (Some(3), &[][..]));
}

#[test]
fn an_unknown_section_is_skipped_and_counted() {
    // Its contents look like a section of kernel frames.
    let decoy = &encode(kind::SAMPLE, &[(section::KERNEL_FRAMES, bytes_of(&9u64))])[size_of::<Header>()..];
    let bytes = encode(kind::SAMPLE, &[(UNKNOWN_SECTION, decoy), (section::USER_FRAMES, bytes_of(&3u64))]);
    let parser = RecordParser::default();
    let record = parser.parse(&bytes).unwrap();
    assert_eq!((record.kernel_frames(), user_addresses(&record)), (&[][..], vec![3]));
    assert_eq!(parser.not_understood(), 1);
}

#[test]
fn each_fault_has_its_own_error() {
    let word = bytes_of(&0u64);
    let sample = encode(kind::SAMPLE, &[(section::SOFTIRQ, word)]);
    assert_eq!(error(&[]), Some(RecordError::WrongLength));
    assert_eq!(error(&sample[..sample.len() - WORD]), Some(RecordError::WrongLength));
    assert_eq!(error(&encode(200, &[])), Some(RecordError::UnknownKind(200)));
    assert_eq!(error(&encode(kind::EXEC, &[])), Some(RecordError::MissingSection(section::EXEC)));

    let bad = |sections: &[(u32, &[u8])]| {
        assert_eq!(error(&encode(kind::SAMPLE, sections)), Some(RecordError::BadSection(sections[0].0)));
    };
    bad(&[(section::LEAF, word)]);
    bad(&[(section::SOFTIRQ, word), (section::SOFTIRQ, word)]);
    bad(&[(section::USER_FRAMES, &[0; 4]), (UNKNOWN_SECTION, &[0; 4])]);
    bad(&[(section::STACK_COPY, &vec![0; MAX_COPY_BYTES as usize + WORD])]);

    let mut overlong = encode(kind::SAMPLE, &[(UNKNOWN_SECTION, word)]);
    overlong[size_of::<Header>()..][..WORD]
        .copy_from_slice(bytes_of(&SectionHeader { kind: UNKNOWN_SECTION, bytes: 16 }));
    assert_eq!(error(&overlong), Some(RecordError::BadSection(UNKNOWN_SECTION)));
}

#[test]
fn a_stream_goes_on_after_an_unknown_record_and_ends_at_a_partial_one() {
    let (sample, waker) = (encode(kind::SAMPLE, &[]), encode(kind::WAKER, &[(section::USER_FRAMES, &[0; 8])]));
    let stream =
        [&sample[..], &encode(200, &[(UNKNOWN_SECTION, &[0; 16])]), &waker, &waker[..waker.len() - 1]].concat();
    let parser = RecordParser::default();
    let kinds: Vec<u8> = parser.parse_all(&stream).iter().map(|record| record.header().kind).collect();
    assert_eq!((kinds, parser.not_understood()), (vec![kind::SAMPLE, kind::WAKER], 2));
}

/// A record of any kind, with some of the optional sections and some unknown ones, in any order.
fn valid_record() -> impl Strategy<Value = Vec<u8>> {
    let optional = vec![
        (section::KERNEL_FRAMES, 3 * WORD),
        (section::USER_FRAMES, 5 * WORD),
        (section::UNFINISHED, size_of::<Unfinished>()),
        (section::STACK_COPY, 20 * WORD),
        (section::LEAF, size_of::<Leaf>()),
        (section::SOFTIRQ, WORD),
        (UNKNOWN_SECTION, 2 * WORD),
        (u32::MAX, 0),
    ];
    let sections = prop::sample::subsequence(optional.clone(), 0..=optional.len()).prop_shuffle();
    (kind::SAMPLE..=kind::EXEC, sections, any::<u8>()).prop_map(|(kind, mut sections, filler)| {
        sections.extend(match kind {
            kind::WAIT | kind::THREAD => Some((section::WAIT, size_of::<WaitDetails>())),
            kind::THREAD_END => Some((section::LEDGER, size_of::<Ledger>())),
            kind::EXEC => Some((section::EXEC, size_of::<Exec>())),
            _ => None,
        });
        let filler = [filler; size_of::<Exec>()];
        encode(kind, &Vec::from_iter(sections.iter().map(|&(kind, bytes)| (kind, &filler[..bytes]))))
    })
}

/// Calls every accessor that the record's kind allows, and sums the bytes that they return.
fn accessible_bytes(record: &Record) -> usize {
    let of_its_kind = match record.header().kind {
        kind::WAIT | kind::THREAD => size_of_val(record.details()),
        kind::THREAD_END => size_of_val(record.last_ledger()),
        kind::EXEC => record.exec().arguments().len(),
        _ => 0,
    };
    of_its_kind
        + size_of_val(record.kernel_frames())
        + size_of_val(&record.user_frames().0[..])
        + record.unfinished().map_or(0, |(unfinished, copy)| size_of_val(unfinished) + size_of_val(copy))
        + record.leaf().map_or(0, size_of_val)
        + record.softirq().map_or(0, |_| WORD)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_stream_splits_into_the_records_that_made_it(records in prop::collection::vec(valid_record(), 0..6)) {
        let parsed = RecordParser::default().parse_all(&records.concat());
        prop_assert_eq!(Vec::from_iter(parsed.iter().map(Record::as_bytes)), records);
    }

    #[test]
    fn a_damaged_record_is_counted_or_safe_to_read(
        mut bytes in valid_record(),
        damage in prop::collection::vec((0..200usize, any::<u8>()), 1..12),
    ) {
        // The header and the first sections' own headers lie in this range.
        for (at, byte) in damage {
            let at = at % bytes.len();
            bytes[at] = byte;
        }
        let parser = RecordParser::default();
        let records = parser.parse_all(&bytes);
        prop_assert!(!records.is_empty() || parser.not_understood() > 0);
        for record in records {
            prop_assert!(size_of::<Header>() + accessible_bytes(&record) <= record.bytes());
        }
    }
}

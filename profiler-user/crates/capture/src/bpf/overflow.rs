//! Takes the records that found their ring crowded.

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{HashMap, MapData};
use spent_ebpf::overflow::{Key, RECORD_BYTES};
use spent_ebpf::records::ThreadEnd;

use super::{Control, Plain, Record, RecordParser, take_map};

/// A record may be shorter than its entry.
type Records<const BYTES: usize> = HashMap<MapData, Plain<Key>, [u8; BYTES]>;

pub struct Overflow {
    was_used: Box<dyn Fn() -> bool + Send>,
    waits: Records<RECORD_BYTES>,
    ends: Records<{ size_of::<ThreadEnd>() }>,
    parser: RecordParser,
}

impl Overflow {
    pub(super) fn new(object: &mut Ebpf, control: &Control, parser: RecordParser) -> Result<Self> {
        Ok(Self {
            was_used: Box::new(control.overflow_flag()),
            waits: take_map(object, "WAITS_OVERFLOW")?,
            ends: take_map(object, "ENDS_OVERFLOW")?,
            parser,
        })
    }

    pub fn drain(&mut self, mut visit: impl FnMut(Record)) {
        if (self.was_used)() {
            drain(&mut self.waits, &self.parser, &mut visit);
            drain(&mut self.ends, &self.parser, &mut visit);
        }
    }
}

fn drain<const BYTES: usize>(records: &mut Records<BYTES>, parser: &RecordParser, visit: &mut impl FnMut(Record)) {
    let keys: Vec<_> = records.keys().collect();
    for key in keys {
        let taken = key.and_then(|key| {
            let entry = records.get(&key, 0)?;
            records.remove(&key).map(|()| entry)
        });
        match taken {
            Ok(entry) => parser.parse_next(&mut &entry[..]).into_iter().for_each(&mut *visit),
            Err(error) => parser.count_failure(error),
        }
    }
}

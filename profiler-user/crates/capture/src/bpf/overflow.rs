//! Takes the records that found their ring crowded.

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{HashMap, MapData};
use bytemuck::Pod;
use spent_ebpf::overflow::{Key, RECORD_BYTES};
use spent_ebpf::records::ThreadEnd;

use super::{Control, Plain, Record, take_map};

type Records<T> = HashMap<MapData, Plain<Key>, Plain<T>>;

pub struct Overflow {
    was_used: Box<dyn Fn() -> bool + Send>,
    waits: Records<[u8; RECORD_BYTES]>,
    ends: Records<ThreadEnd>,
}

impl Overflow {
    pub(super) fn new(object: &mut Ebpf, control: &Control) -> Result<Self> {
        Ok(Self {
            was_used: Box::new(control.overflow_flag()),
            waits: take_map(object, "WAITS_OVERFLOW")?,
            ends: take_map(object, "ENDS_OVERFLOW")?,
        })
    }

    pub fn drain(&mut self, mut visit: impl FnMut(Record)) {
        if (self.was_used)() {
            drain(&mut self.waits, &mut visit);
            drain(&mut self.ends, &mut visit);
        }
    }
}

fn drain<T: Pod>(records: &mut Records<T>, visit: &mut impl FnMut(Record)) {
    let keys: Vec<_> = records.keys().flatten().collect();
    for key in keys {
        if let Ok(Plain(record)) = records.get(&key, 0)
            && records.remove(&key).is_ok()
        {
            visit(Record::new(&bytemuck::bytes_of(&record)[..key.0.bytes as usize]));
        }
    }
}

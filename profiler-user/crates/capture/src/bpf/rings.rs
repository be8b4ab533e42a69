//! The ring that carries one CPU's records.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::maps::{Map, MapData, RingBuf};
use aya_obj::generated::{bpf_cmd, bpf_map_type};

use super::{Record, raw};

pub struct Ring {
    ring: RingBuf<MapData>,
    bytes: usize,
}

impl Ring {
    /// Makes a ring and hands it to the programs. aya cannot make a ring that the object does not declare.
    ///
    /// It waits for an RCU grace period, so make many at once.
    pub fn install(rings: BorrowedFd, cpu: u32, bytes: u32) -> Result<Self> {
        let context = || format!("cannot make a ring of {} KiB for CPU {cpu}", bytes >> 10);
        let mut creation = raw::no_attributes();
        creation.__bindgen_anon_1.map_type = bpf_map_type::BPF_MAP_TYPE_RINGBUF as u32;
        creation.__bindgen_anon_1.max_entries = bytes;
        let ring = raw::create(bpf_cmd::BPF_MAP_CREATE, creation).with_context(context)?;

        let (mut update, fd) = (raw::no_attributes(), ring.as_raw_fd());
        update.__bindgen_anon_2.map_fd = rings.as_raw_fd() as u32;
        update.__bindgen_anon_2.key = &raw const cpu as u64;
        update.__bindgen_anon_2.__bindgen_anon_1.value = &raw const fd as u64;
        raw::call(bpf_cmd::BPF_MAP_UPDATE_ELEM, update).with_context(context)?;
        Ok(Self { ring: Map::RingBuf(MapData::from_fd(ring)?).try_into()?, bytes: bytes as usize })
    }

    /// Takes one ringful at most. If more is left, returns the time of the last record taken.
    pub fn drain(&mut self, mut visit: impl FnMut(Record)) -> Option<u64> {
        let mut taken = 0;
        while let Some(item) = self.ring.next() {
            let record = Record::new(&item);
            let time = record.header().time;
            visit(record);
            taken += item.len();
            if taken > self.bytes {
                return Some(time);
            }
        }
        None
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

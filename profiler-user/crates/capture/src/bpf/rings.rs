//! A ring that carries one CPU's records.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::maps::{ArrayOfMaps, Map, MapData, RingBuf};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;

use super::{Record, RecordParser};

/// The map in which the programs find each CPU's ring.
pub struct RingDirectory {
    pub(super) map: MapData,
    pub(super) parser: RecordParser,
}

pub struct Ring {
    ring: RingBuf<MapData>,
    bytes: usize,
    parser: RecordParser,
}

impl Ring {
    /// Makes a ring and hands it to the programs. `index` is a CPU's number for its ring of the hooks' records.
    /// Add the number of possible CPUs for its ring of samples from NMIs.
    ///
    /// It waits for an RCU grace period, so make many at once.
    pub fn install(rings: &RingDirectory, index: u32, bytes: u32) -> Result<Self> {
        let install = || -> Result<_> {
            let definition = aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, bytes, 0);
            let ring = RingBuf::try_from(Map::RingBuf(MapData::create(definition, "RING", None)?))?;
            // aya writes to a map only through an exclusive handle, so each thread makes its own.
            let directory = MapData::from_fd(rings.map.fd().as_fd().try_clone_to_owned()?)?;
            ArrayOfMaps::try_from(Map::ArrayOfMaps(directory))?.set(index, &ring, 0)?;
            Ok(ring)
        };
        let ring = install().with_context(|| format!("cannot make a ring of {} KiB", bytes >> 10))?;
        Ok(Self { ring, bytes: bytes as usize, parser: rings.parser.clone() })
    }

    /// Takes one ringful at most. If more is left, returns the time of the last record taken.
    pub fn drain(&mut self, mut visit: impl FnMut(Record)) -> Option<u64> {
        let mut taken = 0;
        while let Some(item) = self.ring.next() {
            taken += item.len();
            let Some(record) = self.parser.parse(&item) else { continue };
            let time = record.header().time;
            visit(record);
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

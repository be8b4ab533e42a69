//! The ring that carries one CPU's records.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result};
use aya::maps::{Map, MapData, RingBuf};

use super::Record;

pub struct Ring {
    ring: RingBuf<MapData>,
    bytes: usize,
}

fn bpf<const WORDS: usize>(command: u32, mut attributes: [u64; WORDS]) -> io::Result<i32> {
    // SAFETY: the kernel reads that many bytes of attributes, and the callers' pointers in them are live.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_mut_ptr(), WORDS * 8) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

impl Ring {
    /// Makes a ring and hands it to the programs. aya cannot make a ring that the object does not declare.
    ///
    /// It waits for an RCU grace period, so make many at once.
    pub fn install(rings: BorrowedFd, cpu: u32, bytes: u32) -> Result<Self> {
        const MAP_CREATE: u32 = 0;
        const MAP_UPDATE_ELEM: u32 = 2;
        const RINGBUF: u64 = 27;
        let context = || format!("cannot make a ring of {} KiB for CPU {cpu}", bytes >> 10);
        // The type and key size, then the value size and number of entries.
        let fd = bpf(MAP_CREATE, [RINGBUF, u64::from(bytes) << 32]).with_context(context)?;
        // SAFETY: the call returned a new descriptor.
        let ring = unsafe { OwnedFd::from_raw_fd(fd) };
        bpf(MAP_UPDATE_ELEM, [rings.as_raw_fd() as u64, &raw const cpu as u64, &raw const fd as u64, 0])
            .with_context(context)?;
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

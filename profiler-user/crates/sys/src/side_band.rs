//! perf's records of mappings, forks, execs and exits on one CPU.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use perf_event_open_sys::bindings::{self as perf, perf_event_attr, perf_event_mmap_page};
use spent_recording::{Address, FileOffset, MonotonicTime, Pid, Tid};

use super::procfs::MappedRange;
use super::shared::Shared;

/// Every record ends with its time.
pub const SAMPLE_TYPE: u64 = perf::PERF_SAMPLE_TIME as u64;

const HEAD: usize = std::mem::offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = std::mem::offset_of!(perf_event_mmap_page, data_tail);

#[derive(Clone, Debug)]
pub enum Record {
    Mapped { pid: Pid, tid: Tid, range: MappedRange },
    Forked { pid: Pid, tid: Tid, parent_pid: Pid },
    Executed { pid: Pid, comm: String },
    Exited { pid: Pid, tid: Tid },
    KernelSymbol { address: Address, length: u32, name: String, is_unloaded: bool },
    Lost(u64),
    Throttled,
}

pub struct SideBand {
    event: File,
    ring: Shared,
    bytes: usize,
    time_on: u64,
}

impl SideBand {
    /// `bytes` is a power of two.
    pub fn open(cpu: u32, bytes: usize) -> io::Result<Self> {
        let mut attr = perf_event_attr::default();
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        attr.set_ksymbol(1);
        Self::with(attr, cpu, bytes, bytes as u32 / 8)
    }

    /// One that has only the records that a sampler sends to it, and is readable as soon as it has any.
    pub fn for_throttles(cpu: u32) -> io::Result<Self> {
        Self::with(perf_event_attr::default(), cpu, rustix::param::page_size(), 1)
    }

    fn with(mut attr: perf_event_attr, cpu: u32, bytes: usize, wakes_at_bytes: u32) -> io::Result<Self> {
        (attr.type_, attr.config) = (perf::PERF_TYPE_SOFTWARE, perf::PERF_COUNT_SW_DUMMY.into());
        (attr.sample_type, attr.read_format) = (SAMPLE_TYPE, perf::PERF_FORMAT_TOTAL_TIME_ENABLED.into());
        attr.set_sample_id_all(1);
        attr.set_watermark(1);
        attr.__bindgen_anon_2.wakeup_watermark = wakes_at_bytes;
        let event = super::perf::open(attr, cpu)?;
        let ring = Shared::map(event.as_fd(), 0, rustix::param::page_size() + bytes)?;
        Ok(Self { event, ring, bytes, time_on: 0 })
    }

    /// Whether it has been on since the last call. A CPU that goes offline ends its events for good.
    pub fn is_alive(&mut self) -> bool {
        let time_on = super::perf::read_count(&self.event).map_or(0, |[_, time_on]| time_on);
        time_on > std::mem::replace(&mut self.time_on, time_on)
    }

    /// Gives each record as the kernel wrote it, for [`parse`].
    pub fn drain(&mut self, visit: impl FnMut(&[u8])) {
        let (tail, head) = (self.ring.u64_at(TAIL).load(Relaxed), self.ring.u64_at(HEAD).load(Acquire));
        let mut bytes = vec![0; (head - tail) as usize];
        let (data, start) = (rustix::param::page_size(), tail as usize % self.bytes);
        let before_wrap = bytes.len().min(self.bytes - start);
        self.ring.read(data + start, &mut bytes[..before_wrap]);
        self.ring.read(data, &mut bytes[before_wrap..]);
        self.ring.u64_at(TAIL).store(head, Release);

        split(&bytes).for_each(visit);
    }
}

impl AsFd for SideBand {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

fn field<T: bytemuck::Pod>(record: &[u8], offset: usize) -> T {
    bytemuck::pod_read_unaligned(&record[offset..offset + size_of::<T>()])
}

/// Takes apart records that lie end to end.
pub fn split(mut records: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = (!records.is_empty()).then(|| field::<u16>(records, 6))?;
        records.split_off(..usize::from(length))
    })
}

/// The bytes before the first NUL.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// The layouts are in perf_event_open(2).
pub fn parse(record: &[u8]) -> Option<(MonotonicTime, Record)> {
    let text = |offset: usize| String::from_utf8_lossy(until_nul(&record[offset..])).into_owned();
    let is_exec = u32::from(field::<u16>(record, 4)) & perf::PERF_RECORD_MISC_COMM_EXEC != 0;
    let (pid, tid_at) = (Pid(field(record, 8)), |offset| Tid(field(record, offset)));
    let parsed = match field(record, 0) {
        perf::PERF_RECORD_LOST => Record::Lost(field(record, 16)),
        perf::PERF_RECORD_THROTTLE => Record::Throttled,
        perf::PERF_RECORD_KSYMBOL => Record::KernelSymbol {
            address: Address(field(record, 8)),
            length: field(record, 16),
            is_unloaded: field::<u16>(record, 22) & 1 != 0,
            name: text(24),
        },
        // This PID namespace cannot see the task.
        _ if pid == Pid(0) => return None,
        perf::PERF_RECORD_FORK => Record::Forked { pid, parent_pid: Pid(field(record, 12)), tid: tid_at(16) },
        perf::PERF_RECORD_EXIT => Record::Exited { pid, tid: tid_at(16) },
        perf::PERF_RECORD_COMM if is_exec => Record::Executed { pid, comm: text(16) },
        perf::PERF_RECORD_MMAP2 => {
            let start: u64 = field(record, 16);
            let range = MappedRange {
                addresses: Address(start)..Address(start.saturating_add(field(record, 24))),
                offset: FileOffset(field(record, 32)),
                device: (field(record, 40), field(record, 44)),
                inode: field(record, 48),
                is_executable: true,
                path: OsStr::from_bytes(until_nul(&record[72..])).into(),
            };
            Record::Mapped { pid, tid: tid_at(12), range }
        }
        _ => return None,
    };
    Some((MonotonicTime(field(record, record.len() - 8)), parsed))
}

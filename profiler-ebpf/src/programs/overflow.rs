//! Sends the records that must outlast a full ring.

#![expect(clippy::needless_borrows_for_generic_args, reason = "a copy of a record would not fit the eBPF stack")]

use aya_ebpf::bindings::BPF_NOEXIST;
use spent_ebpf::overflow::{Key, RECORD_BYTES};
use spent_ebpf::records::ThreadEnd;

use crate::maps::{ENDS_OVERFLOW, WAITS_OVERFLOW, control, cpu, store};
use crate::ring::Ring;
use crate::scratch::Scratch;
use crate::threads::random;

/// The last eighth of a ring is kept for the records that have nowhere else to go.
#[inline(always)]
fn ring_is_crowded() -> bool {
    let ring = Ring::for_hooks(cpu());
    ring.bytes_in_use() > u64::from(ring.bytes / 8 * 7)
}

#[inline(always)]
fn tell_reader() -> bool {
    control().map(|control| store(&mut control.has_overflow, 1)).is_some()
}

/// Sends a wait or a waker. False if it found no room.
#[inline(always)]
pub fn send_wait(scratch: &mut Scratch) -> bool {
    let (start, bytes) = scratch.finish();
    if bytes <= RECORD_BYTES as u64 && ring_is_crowded() {
        let key = Key { time: scratch.header().time, random: random().into() };
        if WAITS_OVERFLOW.insert(key, unsafe { &*start.cast::<[u8; RECORD_BYTES]>() }, BPF_NOEXIST.into()).is_ok() {
            return tell_reader();
        }
    }
    scratch.send()
}

/// Sends a thread's last totals, which have room of their own. False if even that is full.
#[inline(always)]
pub fn send_end(record: &mut ThreadEnd) -> bool {
    if ring_is_crowded() {
        let key = Key { time: record.header.time, random: random().into() };
        if ENDS_OVERFLOW.insert(key, &*record, BPF_NOEXIST.into()).is_ok() {
            return tell_reader();
        }
    }
    Ring::for_hooks(cpu()).send(core::ptr::from_mut(record).cast(), size_of::<ThreadEnd>() as u64, false)
}

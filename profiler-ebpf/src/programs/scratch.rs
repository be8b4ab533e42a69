//! Builds a record and sends it. The eBPF stack has 512 bytes, so this lives in a map.

use core::ffi::c_void;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::{bpf_get_stack, bpf_ringbuf_output, bpf_ringbuf_query};
use spent_ebpf::config::slot;
use spent_ebpf::records::{Header, MAX_COPY_BYTES, MAX_KERNEL_FRAMES, WaitDetails, ending};

use crate::kernel::{Task, monotonic_now, opaque};
use crate::maps::{RINGS, SCRATCH, config, control, cpu, entry, load, store};
use crate::walk::{RuleCache, Walk};

/// Room for the deepest stack, or for a shallower one and a copy.
pub const RECORD_BYTES: u64 = MAX_COPY_BYTES as u64 + (12 << 10);
pub const KERNEL_STACK_BYTES: u32 = MAX_KERNEL_FRAMES as u32 * 8;

/// What every sample touches comes first, to share cache lines and a page.
#[repr(C)]
pub struct Scratch {
    /// The bytes of `record` in use.
    pub length: u64,
    pub walk: Walk,
    record: [u64; RECORD_BYTES as usize / 8],
    pub rules: RuleCache,
}

impl Scratch {
    /// Starts a record about `task` in this program's slot.
    #[inline(always)]
    pub fn begin<'a>(slot: u32, kind: u8, task: Task, value: u64) -> Option<&'a mut Self> {
        let cpu = cpu();
        let index = slot * config!(cpus) + if slot == slot::ITERATOR { 0 } else { cpu };
        let scratch = entry(SCRATCH.get_ptr_mut(index))?;
        scratch.length = size_of::<Header>() as u64;
        let header = scratch.header();
        header.time = monotonic_now();
        header.value = value;
        task.describe(&mut header.task);
        header.cpu = cpu;
        header.version = 0;
        header.kind = kind;
        header.ending = ending::COMPLETE;
        header.in_kernel = 1;
        header.has_leaf = 0;
        header.kernel_frames = 0;
        header.user_frames = 0;
        Some(scratch)
    }

    #[inline(always)]
    pub fn header<'a>(&mut self) -> &'a mut Header {
        unsafe { &mut *self.record.as_mut_ptr().cast() }
    }

    /// Adds the details, which come right after the header.
    #[inline(always)]
    pub fn add_details<'a>(&mut self) -> &'a mut WaitDetails {
        self.length = (size_of::<Header>() + size_of::<WaitDetails>()) as u64;
        unsafe { &mut *self.record.as_mut_ptr().byte_add(size_of::<Header>()).cast() }
    }

    /// The place at `offset`, if `bytes` fit there.
    #[inline(always)]
    pub fn at(&mut self, offset: u64, bytes: u64) -> Option<*mut c_void> {
        let offset = opaque(offset);
        (offset <= RECORD_BYTES - bytes).then(|| unsafe { self.record.as_mut_ptr().byte_add(offset as usize).cast() })
    }

    #[inline(always)]
    pub fn end(&mut self, bytes: u64) -> Option<*mut c_void> {
        self.at(self.length, bytes)
    }

    /// Adds the kernel frames that `take` writes; it returns their size or an error.
    #[inline(always)]
    pub fn add_kernel_frames(&mut self, take: impl FnOnce(*mut c_void) -> i64) {
        let Some(end) = self.end(KERNEL_STACK_BYTES.into()) else { return };
        let bytes = take(end).max(0) as u64;
        self.header().kernel_frames = (bytes / 8) as u16;
        self.length += bytes;
    }

    #[inline(always)]
    pub fn add_own_kernel_frames(&mut self, context: *mut c_void) {
        self.add_kernel_frames(|end| unsafe { bpf_get_stack(context, end, KERNEL_STACK_BYTES, 0) });
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> (*mut c_void, u64) {
        (self.record.as_mut_ptr().cast(), opaque(self.length).min(RECORD_BYTES))
    }

    /// False if the ring was full.
    #[inline(always)]
    pub fn send(&mut self) -> bool {
        let is_urgent = self.header().ending == ending::UNFINISHED;
        let (start, length) = self.bytes();
        send(start, length, is_urgent)
    }
}

#[inline(always)]
fn ring() -> Option<*mut c_void> {
    RINGS.get(cpu()).map(|ring| core::ptr::from_ref(ring).cast_mut().cast())
}

#[inline(always)]
pub fn ring_bytes_in_use() -> u64 {
    ring().map_or(0, |ring| unsafe { bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA.into()) })
}

/// A wake-up costs more than a whole sample, so the reader gets one only when it asked for one, and
/// either has something to do that cannot wait for its timer, or has a ring that is filling up.
#[inline(always)]
pub fn wake_flag(is_urgent: bool) -> u64 {
    if (is_urgent || ring_bytes_in_use() > u64::from(config!(ring_bytes) / 8))
        && let Some(control) = control()
        && load(&control.wake_wanted) != 0
    {
        store(&mut control.wake_wanted, 0);
        return BPF_RB_FORCE_WAKEUP.into();
    }
    BPF_RB_NO_WAKEUP.into()
}

#[inline(always)]
pub fn send(start: *mut c_void, length: u64, is_urgent: bool) -> bool {
    ring().is_some_and(|ring| unsafe { bpf_ringbuf_output(ring, start, length, wake_flag(is_urgent)) } == 0)
}

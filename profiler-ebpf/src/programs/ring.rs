//! The rings that carry records to user space.
//!
//! Each CPU has one. Writing takes the ring's lock, and an NMI that meets its own CPU's lock drops its sample, or on
//! some kernels spins for 250 ms. So samples that may come in an NMI have a second ring, which no hook writes to.

use core::ffi::c_void;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::{bpf_ringbuf_output, bpf_ringbuf_query};

use crate::maps::{RINGS, config, control, load, store};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ring {
    index: u32,
    pub bytes: u32,
}

impl Ring {
    #[inline(always)]
    pub fn for_hooks(cpu: u32) -> Self {
        Self { index: cpu, bytes: config!(ring_bytes) }
    }

    #[inline(always)]
    pub fn for_samples(cpu: u32) -> Self {
        match config!(nmi_ring_bytes) {
            0 => Self::for_hooks(cpu),
            bytes => Self { index: config!(cpus) + cpu, bytes },
        }
    }

    /// A CPU that has just come online has none.
    #[inline(always)]
    fn map(self) -> Option<*mut c_void> {
        RINGS.get(self.index).map(|ring| core::ptr::from_ref(ring).cast_mut().cast())
    }

    #[inline(always)]
    pub fn bytes_in_use(self) -> u64 {
        self.map().map_or(0, |ring| unsafe { bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA.into()) })
    }

    /// A wake-up costs more than a whole sample, so the reader gets one only when it asked for one, and
    /// either has something to do that cannot wait for its timer, or has a ring that is filling up.
    #[inline(always)]
    pub fn wake_flag(self, is_urgent: bool) -> u64 {
        if (is_urgent || self.bytes_in_use() > u64::from(self.bytes / 8))
            && let Some(control) = control()
            && load(&control.wake_wanted) != 0
        {
            store(&mut control.wake_wanted, 0);
            return BPF_RB_FORCE_WAKEUP.into();
        }
        BPF_RB_NO_WAKEUP.into()
    }

    /// False if it was full.
    #[inline(always)]
    pub fn send(self, start: *mut c_void, length: u64, is_urgent: bool) -> bool {
        let Some(ring) = self.map() else { return false };
        unsafe { bpf_ringbuf_output(ring, start, length, self.wake_flag(is_urgent)) == 0 }
    }
}

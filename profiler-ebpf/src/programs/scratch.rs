//! Builds a record and sends it. The eBPF stack has 512 bytes, so this lives in a map.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_get_stack, bpf_probe_read_kernel};
use spent_ebpf::config::slot;
use spent_ebpf::records::{
    FixedRecord, Header, MAX_COPY_BYTES, MAX_KERNEL_FRAMES, MAX_USER_FRAMES, SectionHeader, WaitDetails, ending,
    section,
};

use crate::interpreters::ChainWalk;
use crate::jit::JitWalk;
use crate::kernel::{Task, at_most, monotonic_now, opaque};
use crate::maps::{SCRATCH, config, count, cpu, entry};
use crate::ring::Ring;
use crate::rules::{CallCache, RuleCache};
use crate::walk::Walk;
use crate::walkers::Found;

/// Room for the deepest stack, or for a shallower one and a copy.
pub const NATIVE_BYTES: u64 = MAX_COPY_BYTES as u64 + (12 << 10);
/// An interpreter's frames get what the native ones leave, and this at least.
const RECORD_BYTES: u64 = NATIVE_BYTES + (24 << 10);
const STACK_POINTER_BYTES: u64 = MAX_USER_FRAMES as u64 * 4;
pub const KERNEL_STACK_BYTES: u32 = MAX_KERNEL_FRAMES as u32 * 8;

const SECTION_HEADER_BYTES: u64 = size_of::<SectionHeader>() as u64;

/// What every sample touches lies together, to share cache lines and a page. The walkers' fields come before the
/// record, since an instruction reaches only 32 KiB, and a further field takes three.
#[repr(C)]
pub struct Scratch {
    pub chain: ChainWalk,
    pub jit: JitWalk,
    /// The bytes of `record` in use.
    pub length: u64,
    /// Where the contents of the open section start.
    section_start: u64,
    pub ring: Ring,
    pub interpreter: Found,
    pub walk: Walk,
    pub calls: CallCache,
    record: [u64; RECORD_BYTES as usize / 8],
    pub rules: RuleCache,
}

impl Scratch {
    /// As the last program in this slot left it.
    #[inline(always)]
    pub fn of<'a>(slot: u32) -> Option<&'a mut Self> {
        Self::on_cpu(slot, cpu())
    }

    #[inline(always)]
    fn on_cpu<'a>(slot: u32, cpu: u32) -> Option<&'a mut Self> {
        entry(SCRATCH.get_ptr_mut(slot * config!(cpus) + if slot == slot::ITERATOR { 0 } else { cpu }))
    }

    /// Starts a record about `task` in this program's slot.
    #[inline(always)]
    pub fn begin<'a>(slot: u32, kind: u8, task: Task, birth: u64, value: u64) -> Option<&'a mut Self> {
        let cpu = cpu();
        let scratch = Self::on_cpu(slot, cpu)?;
        scratch.interpreter = Found::default();
        scratch.length = size_of::<Header>() as u64;
        scratch.ring = if slot == slot::SAMPLE { Ring::for_samples(cpu) } else { Ring::for_hooks(cpu) };
        let header = scratch.header();
        header.time = monotonic_now();
        header.value = value;
        task.describe(&mut header.task, birth);
        header.cpu = cpu;
        header.version = 0;
        header.kind = kind;
        header.ending = ending::COMPLETE;
        header.in_kernel = 1;
        header.has_new_code = 0;
        Some(scratch)
    }

    #[inline(always)]
    pub fn header<'a>(&mut self) -> &'a mut Header {
        unsafe { &mut *self.record.as_mut_ptr().cast() }
    }

    /// Adds the details as the first section, so that the verifier knows just where they are.
    #[inline(always)]
    pub fn add_details<'a>(&mut self) -> &'a mut WaitDetails {
        let record = unsafe { &mut *self.record.as_mut_ptr().cast::<FixedRecord<WaitDetails>>() };
        record.section = SectionHeader { kind: section::WAIT, bytes: size_of::<WaitDetails>() as u32 };
        self.length = size_of::<FixedRecord<WaitDetails>>() as u64;
        &mut record.contents
    }

    /// Adds a section of a fixed size, for the caller to fill. [`RECORD_BYTES`] has room for all of those.
    #[inline(always)]
    pub fn add_section<'a, T>(&mut self, kind: u32) -> Option<&'a mut T> {
        let bytes = size_of::<T>() as u64;
        let start = self.end(SECTION_HEADER_BYTES + bytes)?.cast::<SectionHeader>();
        self.length += SECTION_HEADER_BYTES + bytes;
        unsafe {
            *start = SectionHeader { kind, bytes: bytes as u32 };
            Some(&mut *start.add(1).cast())
        }
    }

    /// Starts a section whose length is not known yet. It holds all that is added until [`Self::close_section`].
    #[inline(always)]
    pub fn open_section(&mut self) {
        self.length += SECTION_HEADER_BYTES;
        self.section_start = self.length;
    }

    #[inline(always)]
    pub fn section_bytes(&self) -> u64 {
        self.length.wrapping_sub(self.section_start)
    }

    #[inline(always)]
    pub fn close_section(&mut self, kind: u32) {
        let bytes = self.section_bytes() as u32;
        if let Some(start) = self.at(self.section_start.wrapping_sub(SECTION_HEADER_BYTES), SECTION_HEADER_BYTES) {
            unsafe { *start.cast() = SectionHeader { kind, bytes } };
        }
    }

    /// The place at `offset`, if `bytes` fit there.
    #[inline(always)]
    fn at(&mut self, offset: u64, bytes: u64) -> Option<*mut c_void> {
        let last = RECORD_BYTES - bytes;
        (offset <= last).then(|| unsafe { self.record.as_mut_ptr().byte_add(at_most(offset, last) as usize).cast() })
    }

    #[inline(always)]
    pub fn end(&mut self, bytes: u64) -> Option<*mut c_void> {
        self.at(self.length, bytes)
    }

    /// While the user frames are added, their stack pointers wait at the far end of the record.
    #[inline(always)]
    fn stack_pointers(&mut self) -> &mut [u32; MAX_USER_FRAMES as usize] {
        unsafe { &mut *self.record.as_mut_ptr().byte_add((RECORD_BYTES - STACK_POINTER_BYTES) as usize).cast() }
    }

    /// For the user frame that is added next.
    #[inline(always)]
    pub fn note_stack_pointer(&mut self, sp: u64) {
        let index = opaque(self.section_bytes() / 8) % u64::from(MAX_USER_FRAMES);
        self.stack_pointers()[index as usize] = sp as u32;
    }

    /// Call it just after the section of user frames is closed.
    #[inline(never)]
    pub fn add_stack_pointers(&mut self) {
        let bytes = opaque((self.section_bytes() / 2).wrapping_add(4) & !7).min(STACK_POINTER_BYTES);
        self.open_section();
        if let Some(end) = self.end(STACK_POINTER_BYTES) {
            unsafe { bpf_probe_read_kernel(end, bytes as u32, self.stack_pointers().as_ptr().cast()) };
            self.length += bytes;
        }
        self.close_section(section::STACK_POINTERS);
    }

    /// Adds the kernel frames that `take` writes; it returns their size or an error.
    #[inline(always)]
    pub fn add_kernel_frames(&mut self, take: impl FnOnce(*mut c_void) -> i64) {
        self.open_section();
        match self.end(KERNEL_STACK_BYTES.into()).map(take) {
            Some(bytes @ 0..) => self.length += bytes as u64,
            _ => count!(lost_kernel_stacks),
        }
        self.close_section(section::KERNEL_FRAMES);
    }

    #[inline(always)]
    pub fn add_own_kernel_frames(&mut self, context: *mut c_void) {
        self.add_kernel_frames(|end| unsafe { bpf_get_stack(context, end, KERNEL_STACK_BYTES, 0) });
    }

    /// Ends the record, and returns its start and its length.
    #[inline(always)]
    pub fn finish(&mut self) -> (*mut c_void, u64) {
        self.header().bytes = self.length as u32;
        (self.record.as_mut_ptr().cast(), opaque(self.length).min(RECORD_BYTES))
    }

    /// False if the ring was full.
    #[inline(always)]
    pub fn send(&mut self) -> bool {
        let is_urgent = self.header().ending == ending::UNFINISHED || self.header().has_new_code != 0;
        let (start, length) = self.finish();
        self.ring.send(start, length, is_urgent)
    }
}

//! Every map and global. User space sets the sizes that are 1 here.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, HashMap, PerCpuArray, ProgramArray, RingBuf};
use aya_ebpf::helpers::bpf_get_smp_processor_id;
use aya_ebpf::macros::btf_map;
use spent_ebpf::config::{Config, Control, Counters, Offsets, Scheduler};
use spent_ebpf::ledger::{Ledger, Slot, Wait};
use spent_ebpf::overflow;
use spent_ebpf::records::{KERNEL_NAME_BYTES, SyscallCounts, SyscallKey, ThreadEnd};
use spent_ebpf::runtimes::{Interpreter, MAX_RUNTIMES};
use spent_ebpf::tables::{MAX_PAGES, MAX_PARTS, MAX_PROCESSES, PART_ROWS, PageKey, PageSpan, ProcessMappings};
use spent_ebpf::timeline::{Gap, RingEnds};

use crate::jit::CachedSite;
use crate::scratch::Scratch;

const SHARED: usize = BPF_F_MMAPABLE as usize;
const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;

#[unsafe(no_mangle)]
pub static CONFIG: Config = unsafe { core::mem::zeroed() };
#[unsafe(no_mangle)]
pub static OFFSETS: Offsets = unsafe { core::mem::zeroed() };
#[unsafe(no_mangle)]
pub static SCHEDULER: Scheduler = unsafe { core::mem::zeroed() };

/// Reads a setting in a way that the compiler cannot fold, and the verifier can.
macro_rules! config {
    ($($field:tt)+) => {
        $crate::maps::load(&$crate::maps::CONFIG.$($field)+)
    };
}

macro_rules! offset {
    ($field:ident) => {
        u64::from($crate::maps::load(&$crate::maps::OFFSETS.$field))
    };
}

macro_rules! scheduler {
    ($field:ident) => {
        $crate::maps::load(&$crate::maps::SCHEDULER.$field) as u64
    };
}

/// Adds one to a field of this CPU's [`Counters`].
macro_rules! count {
    ($counter:ident) => {
        if let Some(counters) = $crate::maps::counters() {
            $crate::maps::add(&mut counters.$counter, 1);
        }
    };
}

pub(crate) use {config, count, offset, scheduler};

/// An atomic addition, which `core` lacks for this target.
#[inline(always)]
pub fn add(place: &mut u64, amount: u64) {
    unsafe { core::arch::asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) place, in(reg) amount) };
}

#[inline(always)]
pub fn load<T: Copy>(place: &T) -> T {
    unsafe { core::ptr::read_volatile(place) }
}

/// A write that the compiler keeps in its place.
#[inline(always)]
pub fn store<T: Copy>(place: &mut T, value: T) {
    unsafe { core::ptr::write_volatile(place, value) }
}

#[btf_map]
static CONTROL: Array<Control, 1, SHARED> = Array::new();
#[btf_map]
static COUNTERS: Array<Counters, 1, SHARED> = Array::new();
#[btf_map]
pub static PIDS: Array<u64, 1, SHARED> = Array::new();
#[btf_map]
pub static TIDS: Array<u64, 1, SHARED> = Array::new();
#[btf_map]
pub static KERNEL_NAME: Array<[u8; KERNEL_NAME_BYTES], 1, SHARED> = Array::new();

/// See ring.rs. The size is only a template's, which must be whole pages of any size.
#[btf_map]
pub static RINGS: ArrayOfMaps<RingBuf<(), { 64 << 10 }>, 1> = ArrayOfMaps::new();
/// All CPUs' rings of the timeline, end to end.
#[btf_map]
pub static GAPS: Array<Gap, 1, SHARED> = Array::new();
#[btf_map]
pub static GAP_ENDS: Array<RingEnds, 1, SHARED> = Array::new();
#[btf_map]
pub static WAITS_OVERFLOW: HashMap<overflow::Key, [u8; overflow::RECORD_BYTES], 1, ON_DEMAND> = HashMap::new();
#[btf_map]
pub static ENDS_OVERFLOW: HashMap<overflow::Key, ThreadEnd, 1, ON_DEMAND> = HashMap::new();
/// Not a per-CPU map, whose values stop at 32 KiB.
#[btf_map]
pub static SCRATCH: Array<Scratch, 1> = Array::new();

#[btf_map]
pub static MAPPINGS: HashMap<u64, ProcessMappings, { MAX_PROCESSES as usize }, ON_DEMAND> = HashMap::new();
#[btf_map]
pub static PAGES: HashMap<PageKey, PageSpan, { MAX_PAGES as usize }, ON_DEMAND> = HashMap::new();
#[btf_map]
pub static PARTS: ArrayOfMaps<Part, { MAX_PARTS as usize }> = ArrayOfMaps::new();
/// Holds `Row`s. If they were declared as a struct, Linux 6.1 would refuse a part that was made without BTF.
pub type Part = Array<u64, { PART_ROWS as usize }, SHARED>;

/// By PID.
#[btf_map]
pub static INTERPRETERS: HashMap<u32, Interpreter, 1, ON_DEMAND> = HashMap::new();
#[btf_map]
pub static KNOWN_CODE: Array<[u64; 2], 1> = Array::new();
/// Each is a key and its value.
#[btf_map]
pub static HINTS: Array<[u64; 2], 1> = Array::new();
#[btf_map]
pub static SITES: Array<[CachedSite; 2], 1> = Array::new();

/// The walkers for one hook, by runtime.
pub type Walkers = ProgramArray<MAX_RUNTIMES>;
#[btf_map]
pub static SAMPLE_WALKERS: Walkers = ProgramArray::new();
#[btf_map]
pub static RESUME_WALKERS: Walkers = ProgramArray::new();
#[btf_map]
pub static WAKING_WALKERS: Walkers = ProgramArray::new();

/// See ledgers.rs.
#[btf_map]
pub static LEDGER_SLOTS: Array<Slot, 1, SHARED> = Array::new();
#[btf_map]
pub static LEDGER: HashMap<u64, Ledger, 1, ON_DEMAND> = HashMap::new();
/// The wait that the switch hook wants the resume hook to record.
#[btf_map]
pub static RESUMING: PerCpuArray<Resuming, 1> = PerCpuArray::new();
#[btf_map]
pub static SYSCALLS: HashMap<SyscallKey, SyscallCounts, 1, ON_DEMAND> = HashMap::new();

#[repr(C)]
pub struct Resuming {
    /// 0 when there is nothing to record.
    pub task: u64,
    /// Its [`Ledger::id`].
    pub birth: u64,
    pub wait: Wait,
    pub behind: [u64; 2],
    /// The task that came on to this CPU at the last switch to or from a recorded one.
    pub arrived: u64,
}

#[inline(always)]
pub fn entry<'a, T>(pointer: Option<*mut T>) -> Option<&'a mut T> {
    pointer.map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
pub fn cpu() -> u32 {
    unsafe { bpf_get_smp_processor_id() }
}

/// This and [`counters`] never fail, as their arrays have every index. Only the verifier needs the check.
#[inline(always)]
pub fn control<'a>() -> Option<&'a mut Control> {
    entry(CONTROL.get_ptr_mut(0))
}

#[inline(always)]
pub fn counters<'a>() -> Option<&'a mut Counters> {
    entry(COUNTERS.get_ptr_mut(cpu()))
}

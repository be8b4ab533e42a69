//! Adds an interpreter's frames to a record.
//!
//! Each runtime's walker is a program of its own, which user space loads when it first sees that runtime.
//! A hook builds the rest of the record, and ends in a tail call to it. That needs a program for each type of hook.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::macros::{btf_tracepoint, kprobe, perf_event};
use aya_ebpf::programs::{BtfTracePointContext, PerfEventContext, ProbeContext};
use bytemuck::Pod;
use spent_ebpf::arch;
use spent_ebpf::config::slot;
use spent_ebpf::records::{MEMORY_PAGE, section};
use spent_ebpf::runtimes::chain::{Entry, MAX_PART_BYTES};
use spent_ebpf::runtimes::{Interpreter, SEARCH_STEPS, Subject, Target, Thread, Walk, Walker, php, python, ruby};
use spent_ebpf::tables::{HINTS as HINT_SLOTS, KNOWN_CODE_SETS};

use crate::kernel::{GO_ON, STOP, Task, at_most, opaque, repeat};
use crate::maps::{HINTS, INTERPRETERS, KNOWN_CODE, Walkers, config, control, count, entry, load, offset};
use crate::overflow;
use crate::scratch::Scratch;

const ENTRY_BYTES: u64 = size_of::<Entry>() as u64;
/// Further code in one record is described again in the next.
const MAX_REMEMBERED: usize = 128;

/// An entry of [`INTERPRETERS`]. The PID is 0 for none.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Found {
    pub pid: u32,
    runtime: u32,
}

/// A walker's part of the scratch space.
#[repr(C)]
pub struct ChainWalk {
    thread: Thread,
    epoch: u64,
    unreadable: u64,
    /// The code that this record describes. If the record is lost, the reader does not know it after all.
    remembered_count: u64,
    /// Room for the [`Walk`] of any runtime.
    walk: [u64; 192],
    remembered: [u64; MAX_REMEMBERED],
}

/// Notes which entry of [`INTERPRETERS`] the task's process has, if any.
/// Until user space has seen a forked process, its parent's serves.
#[inline(always)]
pub fn find(scratch: &mut Scratch, task: Task, is_new_process: bool) {
    if config!(runtimes) != 0 && control().is_some_and(|control| load(&control.has_walkers) != 0) {
        look_up(scratch, task, is_new_process);
    }
}

#[inline(never)]
fn look_up(scratch: &mut Scratch, task: Task, is_new_process: bool) {
    let mut pid = scratch.header().task.pid;
    if is_new_process && INTERPRETERS.get_ptr(pid).is_none() && task.runs_parents_program() {
        pid = task.parent().pid();
    }
    if let Some(interpreter) = unsafe { INTERPRETERS.get(pid) } {
        scratch.interpreter = Found { pid, runtime: interpreter.runtime as u32 };
    }
}

/// Returns only if the record needs no walker, or that is not loaded yet.
#[inline(always)]
pub fn hand_over(scratch: &Scratch, context: &impl EbpfContext, walkers: &Walkers) {
    if config!(runtimes) != 0 && load(&scratch.interpreter.pid) != 0 {
        unsafe { walkers.tail_call(context, scratch.interpreter.runtime) };
    }
}

/// The two places where [`KNOWN_CODE`] may have an ID.
#[inline(always)]
fn known_code<'a>(id: u64) -> Option<&'a mut [u64; 2]> {
    entry(KNOWN_CODE.get_ptr_mut((id >> 32) as u32 % KNOWN_CODE_SETS))
}

#[inline(always)]
fn hint<'a>(key: u64) -> Option<&'a mut [u64; 2]> {
    entry(HINTS.get_ptr_mut((key >> 32) as u32 % HINT_SLOTS))
}

impl Target for Scratch {
    #[inline(always)]
    fn read<T: Pod>(&mut self, to: &mut T, address: u64, bytes: u64) -> bool {
        // Walkers follow null pointers freely. An address in the kernel fails as well, and with no costly fault.
        let from = if address < MEMORY_PAGE { u64::MAX } else { address };
        let bytes = at_most(bytes, size_of::<T>() as u64);
        let is_read = unsafe { bpf_probe_read_user((to as *mut T).cast(), bytes as u32, from as *const c_void) } == 0;
        if !is_read && from != u64::MAX {
            self.chain.unreadable = address;
        }
        is_read
    }

    #[inline(always)]
    fn last_unreadable(&mut self) -> u64 {
        self.chain.unreadable
    }

    #[inline(always)]
    fn add(&mut self, entry: Entry) -> bool {
        let Some(end) = self.end(ENTRY_BYTES) else { return false };
        unsafe { *end.cast() = entry };
        self.length += ENTRY_BYTES;
        true
    }

    #[inline(never)]
    fn add_part(&mut self, address: u64, bytes: u32, detail: u32) -> bool {
        let Some(end) = self.end(2 * ENTRY_BYTES + MAX_PART_BYTES) else { return false };
        let bytes = at_most(bytes.into(), MAX_PART_BYTES);
        let to = unsafe { end.byte_add(ENTRY_BYTES as usize) };
        let is_read = unsafe { bpf_probe_read_user(to, bytes as u32, address as *const c_void) } == 0 || bytes == 0;
        if !is_read {
            self.chain.unreadable = address;
        }
        let bytes = if is_read { bytes } else { 0 };
        unsafe { *end.cast() = Entry::part(bytes as u32, detail, is_read) };
        self.length += ENTRY_BYTES + bytes.next_multiple_of(ENTRY_BYTES);
        is_read
    }

    #[inline(always)]
    fn knows(&mut self, code: u64) -> bool {
        let wanted = code ^ self.chain.epoch;
        known_code(code).is_some_and(|known| known[0] == wanted || known[1] == wanted)
    }

    #[inline(always)]
    fn remember(&mut self, code: u64) {
        let chain = &mut self.chain;
        if let Some(listed) = chain.remembered.get_mut(opaque(chain.remembered_count) as usize) {
            *listed = code;
            chain.remembered_count += 1;
            known_code(code).into_iter().for_each(|known| *known = [code ^ chain.epoch, known[0]]);
        }
    }

    #[inline(always)]
    fn hint(&mut self, key: u64) -> u64 {
        hint(key).map_or(0, |hint| if hint[0] == key { hint[1] } else { 0 })
    }

    #[inline(always)]
    fn set_hint(&mut self, key: u64, value: u64) {
        hint(key).into_iter().for_each(|hint| *hint = [key, value]);
    }
}

struct Context<'a> {
    scratch: &'a mut Scratch,
    interpreter: &'a Interpreter,
}

impl<'a> Context<'a> {
    #[inline(always)]
    fn parts<W: Walker>(&mut self) -> (&'a mut Walk<W>, Subject<'a>, &mut Scratch) {
        let chain = &raw mut self.scratch.chain;
        const { assert!(size_of::<Walk<W>>() <= size_of::<[u64; 192]>()) };
        let (walk, thread) = unsafe { (&mut *(&raw mut (*chain).walk).cast(), &(*chain).thread) };
        (walk, Subject { interpreter: self.interpreter, thread }, self.scratch)
    }
}

extern "C" fn advance<W: Walker>(_: u64, context: &mut Context) -> i64 {
    let (walk, subject, scratch) = context.parts::<W>();
    if walk.advance(subject, scratch) { GO_ON } else { STOP }
}

extern "C" fn forget(index: u64, scratch: &mut &mut Scratch) -> i64 {
    let Some(&code) = scratch.chain.remembered.get(opaque(index & 0xffff_ffff) as usize) else { return STOP };
    known_code(code).into_iter().for_each(|known| *known = [0; 2]);
    GO_ON
}

#[inline(always)]
fn finish_walk<W: Walker>(context: &mut Context) {
    // Besides its frames, a chain has links that add none.
    repeat(2 * config!(max_stack) + SEARCH_STEPS, advance::<W>, context);
    let (walk, _, scratch) = context.parts::<W>();
    walk.end(scratch);
}

#[inline(always)]
fn add_chain<W: Walker, const SLOT: u32>(scratch: &mut Scratch) -> Option<()> {
    let interpreter = unsafe { INTERPRETERS.get(scratch.interpreter.pid) }?;
    let (task, registers) = (Task::current(), Task::current().user_registers());
    let is_futex_wait = SLOT == slot::RESUME && registers.syscall() == arch::FUTEX_SYSCALL;
    scratch.chain.epoch = load(&control()?.code_epoch);
    scratch.chain.unreadable = 0;
    scratch.chain.thread = Thread {
        process_key: scratch.header().task.mappings_key,
        pointer: task.get(offset!(task_tls)),
        owns_any_state: (arch::THREAD_POINTER_LAGS && task.is_only_thread()).into(),
        futex: if is_futex_wait { registers.syscall_arguments()[0] } else { 0 },
        pinned_registers: registers.pinned(),
    };
    scratch.open_section();
    let mut context = Context { scratch, interpreter };
    let (walk, subject, scratch) = context.parts::<W>();
    walk.start(config!(max_stack), subject, scratch);
    finish_walk::<W>(&mut context);
    let (walk, subject, scratch) = context.parts::<W>();
    if SLOT == slot::RESUME
        && load(&subject.thread.futex) != 0
        && walk.start_at_lock_holder(config!(max_stack), subject, scratch)
    {
        finish_walk::<W>(&mut context);
    }
    context.scratch.close_section(section::CHAIN);
    Some(())
}

/// Completes and sends the record that a hook has left in its slot.
#[inline(always)]
fn run<W: Walker, const SLOT: u32>() -> Option<()> {
    let mut scratch = Scratch::of(SLOT)?;
    scratch.chain.remembered_count = 0;
    add_chain::<W, SLOT>(scratch);
    if if SLOT == slot::SAMPLE { scratch.send() } else { overflow::send_wait(scratch) } {
        return Some(());
    }
    repeat(scratch.chain.remembered_count as u32, forget, &mut scratch);
    match SLOT {
        slot::SAMPLE => count!(lost_samples),
        slot::RESUME => count!(lost_waits),
        _ => count!(lost_wakers),
    }
    None
}

macro_rules! programs {
    ($walker:ty: $sample:ident $resume:ident $resume_probe:ident $waking:ident) => {
        #[perf_event]
        fn $sample(_: PerfEventContext) -> u32 {
            run::<$walker, { slot::SAMPLE }>();
            0
        }

        #[btf_tracepoint(function = "sched_exit_tp")]
        fn $resume(_: BtfTracePointContext) -> i32 {
            run::<$walker, { slot::RESUME }>();
            0
        }

        #[kprobe]
        fn $resume_probe(_: ProbeContext) -> u32 {
            run::<$walker, { slot::RESUME }>();
            0
        }

        #[btf_tracepoint(function = "sched_waking")]
        fn $waking(_: BtfTracePointContext) -> i32 {
            run::<$walker, { slot::WAKER }>();
            0
        }
    };
}

programs!(python::Python: python_on_sample python_on_resume python_on_resume_probe python_on_waking);
programs!(ruby::Ruby: ruby_on_sample ruby_on_resume ruby_on_resume_probe ruby_on_waking);
programs!(php::Php: php_on_sample php_on_resume php_on_resume_probe php_on_waking);

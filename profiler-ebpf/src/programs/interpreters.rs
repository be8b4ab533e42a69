//! Adds an interpreter's frames to a record.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use bytemuck::Pod;
use spent_ebpf::arch;
use spent_ebpf::config::slot;
use spent_ebpf::records::{MEMORY_PAGE, section};
use spent_ebpf::runtimes::chain::{Entry, MAX_PART_BYTES};
use spent_ebpf::runtimes::{Interpreter, Memory, SEARCH_STEPS, Subject, Target, Thread, Walk, Walker};
use spent_ebpf::tables::{HINTS as HINT_SLOTS, KNOWN_CODE_SETS};

use crate::kernel::{GO_ON, STOP, Task, at_most, opaque, repeat};
use crate::maps::{HINTS, INTERPRETERS, KNOWN_CODE, config, control, entry, load, offset};
use crate::scratch::Scratch;

const ENTRY_BYTES: u64 = size_of::<Entry>() as u64;
/// Further code in one record is described again in the next.
const MAX_REMEMBERED: usize = 128;

/// Room for the [`Walk`] of any runtime.
type WalkRoom = [u64; 216];

/// A walker's part of the scratch space.
#[repr(C)]
pub struct ChainWalk {
    thread: Thread,
    epoch: u64,
    unreadable: u64,
    /// The code that this record describes. If the record is lost, the reader does not know it after all.
    remembered_count: u64,
    walk: WalkRoom,
    remembered: [u64; MAX_REMEMBERED],
}

/// The two places where [`KNOWN_CODE`] may have an ID.
#[inline(always)]
pub fn known_code<'a>(id: u64) -> Option<&'a mut [u64; 2]> {
    entry(KNOWN_CODE.get_ptr_mut((id >> 32) as u32 % KNOWN_CODE_SETS))
}

#[inline(always)]
fn hint<'a>(key: u64) -> Option<&'a mut [u64; 2]> {
    entry(HINTS.get_ptr_mut((key >> 32) as u32 % HINT_SLOTS))
}

impl Memory for Scratch {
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
}

impl Target for Scratch {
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
        const { assert!(size_of::<Walk<W>>() <= size_of::<WalkRoom>()) };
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
pub fn add_chain<W: Walker, const SLOT: u32>(scratch: &mut Scratch) -> Option<()> {
    scratch.chain.remembered_count = 0;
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
        stack_pointer: registers.sp(),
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

/// For a record that was lost, and with it the descriptions in it.
#[inline(always)]
pub fn forget_described(mut scratch: &mut Scratch) {
    repeat(scratch.chain.remembered_count as u32, forget, &mut scratch);
}

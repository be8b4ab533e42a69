//! Walks the stack of a process that has a JIT runtime.
//!
//! The hook leaves the whole walk to that runtime's program, which takes native steps and its own by turns.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use bytemuck::{Pod, Zeroable};
use spent_ebpf::arch::{Rule, SavedRegisters};
use spent_ebpf::records::{UserFrame, ending, section};
use spent_ebpf::runtimes::jit::{Frame, Machine, Note, Site, Unwinder, hash_pair, kind};
use spent_ebpf::runtimes::{Interpreter, Memory, mix};
use spent_ebpf::tables::SITE_SETS;

use crate::interpreters::known_code;
use crate::kernel::{GO_ON, STOP, Task, at_most, read_into, repeat};
use crate::maps::{INTERPRETERS, MAPPINGS, SITES, config, entry, load};
use crate::rules;
use crate::scratch::Scratch;
use crate::walk;

/// A cached site is good for no longer than 2^28 ns.
const CACHE_EPOCH_SHIFT: u32 = 28;
const FACTORS: [u64; 4] = [0x9e37_79b9_7f4a_7c15, 0xc2b2_ae3d_27d4_eb4f, 0x1656_67b1_9e37_79f9, 0xd6e8_feb8_6659_fd93];
const FRAME_BYTES: u64 = (size_of::<UserFrame>() + size_of::<Note>()) as u64;

/// An unwinder's part of the scratch space.
#[repr(C)]
pub struct JitWalk {
    process_key: u64,
    epoch: u64,
    bypasses_cache: u64,
    frame: Frame,
    /// Room for any [`Unwinder`].
    unwinder: [u64; 72],
}

/// All CPUs share it with no lock. So it has a hash of its key and its contents, which a torn one does not match.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CachedSite {
    hash: u64,
    site: Site,
}

#[repr(transparent)]
struct Thread(Scratch);

impl Thread {
    #[inline(always)]
    fn of(scratch: &mut Scratch) -> &mut Self {
        unsafe { &mut *(&raw mut *scratch).cast() }
    }

    #[inline(never)]
    fn read_stack_words<const N: usize>(&mut self, address: u64, to: &mut [u64; N]) {
        self.0.walk.forget_stack();
        self.0.walk.stack_word(address);
        match self.0.walk.known_stack_words(address) {
            Some(known) => *to = *known,
            // They lie across two pages.
            None => (0..).zip(to).for_each(|(index, word)| *word = self.stack(address.wrapping_add(8 * index))),
        }
    }

    /// The newer is first.
    #[inline(always)]
    fn set<'a>(&self, key: u64) -> Option<&'a mut [CachedSite; 2]> {
        entry(SITES.get_ptr_mut(((self.0.jit.process_key ^ key).wrapping_mul(FACTORS[0]) >> 40) as u32 % SITE_SETS))
    }

    /// No product waits for another.
    #[inline(always)]
    fn hash(&self, key: u64, &[first, second, third]: &Site) -> u64 {
        let words = [self.0.jit.epoch ^ key, first, second, third];
        words.into_iter().zip(FACTORS).fold(0, |sum, (word, factor)| sum.wrapping_add(word.wrapping_mul(factor)))
    }
}

impl Memory for Thread {
    #[inline(always)]
    fn read<T: Pod>(&mut self, to: &mut T, address: u64, bytes: u64) -> bool {
        let bytes = at_most(bytes, size_of::<T>() as u64);
        unsafe { bpf_probe_read_user((to as *mut T).cast(), bytes as u32, address as *const c_void) == 0 }
    }
}

impl Machine for Thread {
    #[inline(never)]
    fn stack(&mut self, address: u64) -> u64 {
        self.0.walk.stack_word(address)
    }

    #[inline(always)]
    fn stack_words<const N: usize>(&mut self, address: u64) -> [u64; N] {
        let mut words = [0; N];
        match self.0.walk.known_stack_words(address) {
            Some(known) => words = *known,
            None => self.read_stack_words(address, &mut words),
        }
        words
    }

    #[inline(always)]
    fn cached(&mut self, key: u64, to: &mut Site) -> bool {
        let Some(set) = self.set(key).filter(|_| self.0.jit.bypasses_cache == 0) else { return false };
        set.iter().any(|slot| {
            *to = load(&slot.site);
            self.hash(key, to) == slot.hash
        })
    }

    #[inline(always)]
    fn bypass_cache(&mut self) {
        self.0.jit.bypasses_cache = 1;
    }

    #[inline(always)]
    fn cache(&mut self, key: u64, site: &Site) {
        if let Some(set) = self.set(key) {
            set[1] = set[0];
            set[0] = CachedSite { hash: self.hash(key, site), site: *site };
        }
    }

    #[inline(never)]
    fn announce(&mut self, code: u64) {
        let id = mix(self.0.jit.process_key, code);
        if let Some(known) = known_code(id).filter(|known| known[0] != id && known[1] != id) {
            *known = [id, known[0]];
            self.0.header().has_new_code = 1;
        }
    }
}

/// Adds each word that is read to the record.
#[repr(transparent)]
struct Saver(Scratch);

impl Memory for Saver {
    #[inline(always)]
    fn read<T: Pod>(&mut self, to: &mut T, address: u64, bytes: u64) -> bool {
        Thread::of(&mut self.0).read(to, address, bytes)
    }

    #[inline(never)]
    fn word(&mut self, base: u64, offset: u32) -> u64 {
        let word = Thread::of(&mut self.0).word(base, offset);
        if let Some(end) = self.0.end(16) {
            unsafe { *end.cast() = [base.wrapping_add(offset.into()), word] };
            self.0.length += 16;
        }
        word
    }
}

struct Context<'a> {
    native: walk::Context<'a>,
    interpreter: &'a Interpreter,
}

#[inline(always)]
fn step<U: Unwinder>(scratch: &mut Scratch, interpreter: &Interpreter) -> i64 {
    const { assert!(size_of::<U>() <= size_of::<[u64; 72]>()) };
    let jit = &raw mut scratch.jit;
    let (unwinder, frame) = unsafe { (&mut *(&raw mut (*jit).unwinder).cast::<U>(), &mut (*jit).frame) };
    frame.enter(&scratch.walk.cursor);
    let is_left = unwinder.step(interpreter.layout(), frame, Thread::of(scratch));
    let Some(end) = scratch.end(FRAME_BYTES) else { return STOP };
    unsafe {
        *end.cast() = UserFrame::noted(scratch.walk.cursor.address());
        *end.byte_add(size_of::<UserFrame>()).cast() = frame.note;
    }
    scratch.length += FRAME_BYTES;
    scratch.walk.cursor = frame.cursor;
    if is_left {
        return GO_ON;
    }
    scratch.header().ending = ending::NO_CALLER;
    STOP
}

extern "C" fn walk_frame<U: Unwinder>(index: u64, context: &mut Context) -> i64 {
    let rule = rules::next_rule(&mut context.native);
    let scratch = &mut *context.native.scratch;
    if index as u32 == 1 {
        scratch.jit.frame.registers = Zeroable::zeroed();
    }
    if rule != Rule::RUNTIME {
        scratch.jit.frame.note.kind = kind::NATIVE;
        return walk::step_natively(scratch, rule);
    }
    if index as u32 == 0 && U::WANTS_LEAF {
        scratch.walk.wants_leaf = 1;
    }
    step::<U>(scratch, context.interpreter)
}

/// Follows the frame pointers, which the runtime's own C++ code keeps too.
extern "C" fn save_word<U: Unwinder>(_: u64, (scratch, interpreter): &mut (&mut Scratch, &Interpreter)) -> i64 {
    let fp = scratch.jit.frame.cursor.fp;
    let saver = unsafe { &mut *(&raw mut **scratch).cast::<Saver>() };
    U::read_fleeting_words(interpreter.layout(), fp, Thread::of(scratch), saver);
    scratch.jit.frame.cursor.fp = Thread::of(scratch).stack(fp);
    if scratch.jit.frame.cursor.fp > fp { GO_ON } else { STOP }
}

#[inline(always)]
fn add_walk<U: Unwinder>(scratch: &mut Scratch, registers: SavedRegisters) -> Option<()> {
    let interpreter = unsafe { INTERPRETERS.get(scratch.interpreter.pid) }?;
    let mut epoch = scratch.header().time >> CACHE_EPOCH_SHIFT;
    if let Some(collections) = U::collections(interpreter.layout(), Thread::of(scratch)) {
        // A collection may free code, and so ends all that was cached.
        epoch = hash_pair(epoch, collections.count.into());
        if config!(record_waits) != 0 {
            *scratch.add_section(section::COLLECTIONS)? = collections;
        }
    }
    let key = scratch.header().task.mappings_key;
    scratch.walk.forget_stack();
    if let Some(process) = unsafe { MAPPINGS.get(key) } {
        scratch.jit.process_key = mix(0, key);
        scratch.jit.epoch = mix(scratch.jit.process_key, epoch);
        scratch.jit.bypasses_cache = 0;
        scratch.jit.frame.note.kind = kind::NATIVE;
        scratch.jit.frame.progress = Zeroable::zeroed();
        read_into(&mut scratch.jit.frame.registers, registers.address());
        walk::open_frames(scratch, process);
        let mut context = Context { native: walk::Context { scratch, process }, interpreter };
        repeat(config!(max_stack), walk_frame::<U>, &mut context);
        scratch.close_section(section::MIXED_FRAMES);
    }
    if U::HAS_FLEETING_WORDS && load(&scratch.header().ending) == ending::UNFINISHED {
        scratch.jit.frame.cursor.fp = scratch.walk.cursor.fp;
        scratch.open_section();
        repeat(config!(max_stack), save_word::<U>, &mut (&mut *scratch, interpreter));
        scratch.close_section(section::SAVED_WORDS);
    }
    Some(())
}

#[inline(always)]
pub fn add_frames<U: Unwinder>(scratch: &mut Scratch) {
    let task = Task::current();
    let Some(mm) = task.user_memory() else { return };
    add_walk::<U>(scratch, task.user_registers());
    walk::add_rest(scratch, mm, task.user_registers());
}

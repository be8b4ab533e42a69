//! Walks the current task's user stack as far as the loaded tables reach, and copies the rest.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use spent_ebpf::arch::{self, Cursor, Rule, SavedRegisters, Step};
use spent_ebpf::records::{Leaf, MAX_COPY_BYTES, MEMORY_PAGE, Unfinished, UserFrame, ending, section};
use spent_ebpf::stack_copy::{Stack, plan_stack_copy};
use spent_ebpf::tables::{Mapping, ProcessMappings};

use crate::kernel::{GO_ON, STOP, Task, member, opaque, read, read_into, read_user_into, repeat};
use crate::maps::{MAPPINGS, config, load, offset};
use crate::rules::{Search, next_rule_of_call};
use crate::scratch::{NATIVE_BYTES, Scratch};
use crate::walkers;

/// The stack is read in blocks of this size, as a call to the helper costs more than its bytes.
const WINDOW_BYTES: u64 = 2048;

#[repr(C)]
pub struct Walk {
    pub cursor: Cursor,
    /// The last frame's mapping, which is often the next one's too.
    pub mapping: Mapping,
    pub search: Search,
    task: u64,
    /// Whether the record should end with a [`Leaf`].
    pub wants_leaf: u64,
    copy: Copying,
    window: Window,
}

#[repr(C)]
struct Copying {
    next: u64,
    end: u64,
    gap: [u64; 2],
    missing_pages: u32,
    top_is_known: u32,
    has_read_any: u64,
}

#[repr(C)]
struct Window {
    start: u64,
    bytes: u64,
    words: [u64; WINDOW_BYTES as usize / 8],
}

pub struct Context<'a> {
    pub scratch: &'a mut Scratch,
    pub process: &'a ProcessMappings,
}

impl Walk {
    #[inline(always)]
    pub fn forget_stack(&mut self) {
        self.window.bytes = 0;
    }

    /// 0 if it cannot be read.
    #[inline(always)]
    pub fn stack_word(&mut self, address: u64) -> u64 {
        self.window.read(address).unwrap_or(0)
    }

    /// Only if they have been read already.
    #[inline(always)]
    pub fn known_stack_words<const N: usize>(&self, address: u64) -> Option<&[u64; N]> {
        let offset = address.wrapping_sub(self.window.start);
        if offset.wrapping_add(8 * N as u64) > self.window.bytes {
            return None;
        }
        self.window.words.get(opaque(offset / 8) as usize..)?.first_chunk()
    }
}

impl Window {
    #[inline(always)]
    fn read(&mut self, address: u64) -> Option<u64> {
        if address.wrapping_sub(self.start) >= self.bytes && !self.fill(address) {
            return None;
        }
        self.words.get((opaque(address.wrapping_sub(self.start) / 8) % (WINDOW_BYTES / 8)) as usize).copied()
    }

    #[inline(always)]
    fn fill(&mut self, address: u64) -> bool {
        // The next page may not be mapped, and that would fail the whole read.
        let bytes = opaque(MEMORY_PAGE - address % MEMORY_PAGE).min(WINDOW_BYTES);
        let failed = !address.is_multiple_of(8)
            || unsafe { bpf_probe_read_user(self.words.as_mut_ptr().cast(), bytes as u32, address as *const c_void) }
                != 0;
        self.start = address;
        self.bytes = if failed { 0 } else { bytes };
        !failed
    }
}

/// The rule to follow where the table has a guess, and the frame with what user space needs to check it.
#[inline(always)]
fn guess(scratch: &mut Scratch, rule: Rule) -> (Rule, UserFrame) {
    let cursor = load(&scratch.walk.cursor);
    if cursor.pc >> UserFrame::ADDRESS_BITS != 0 {
        return (Rule::COMPLEX, UserFrame(0));
    }
    if rule != Rule::FRAME_POINTER {
        return (rule, UserFrame::guessed(&cursor, 0));
    }
    let mut code = [0; 4];
    if scratch.section_bytes() == 0 {
        // User space puts back a caller that the frame pointer skips, but it needs a copy if that points nowhere.
        scratch.walk.wants_leaf = 1;
        if cursor.fp == cursor.sp {
            read_user_into(&mut code, cursor.pc);
        }
    }
    let rule = if arch::raises_frame_pointer(code) { Rule::COMPLEX } else { scratch.walk.mapping.rule };
    (rule, UserFrame::guessed(&cursor, cursor.guessed_size().unwrap_or(0)))
}

#[inline(always)]
fn thread_pointer(walk: &Walk) -> u64 {
    read(walk.task.wrapping_add(offset!(task_tls)))
}

#[inline(never)]
fn step_to_goroutine(walk: &mut Walk, rule: Rule) -> Step {
    let thread_pointer = thread_pointer(walk);
    let Walk { cursor, window, .. } = walk;
    arch::step_to_goroutine(cursor, rule, thread_pointer, |address| window.read(address)).unwrap_or(Step::Unreadable)
}

extern "C" fn walk_frame(_: u64, context: &mut Context) -> i64 {
    let rule = next_rule_of_call(context);
    let scratch = &mut *context.scratch;
    if config!(runtimes) != 0 && scratch.interpreter.pid != 0 {
        scratch.note_stack_pointer(scratch.walk.cursor.sp);
    }
    step_natively(scratch, rule)
}

#[inline(always)]
pub fn step_natively(scratch: &mut Scratch, mut rule: Rule) -> i64 {
    let mut frame = UserFrame(arch::frame_address(&scratch.walk.cursor, rule));
    if rule.is_guess() {
        (rule, frame) = guess(scratch, rule);
    }
    let Walk { cursor, window, .. } = &mut scratch.walk;
    let step = match arch::step(cursor, rule, |address| window.read(address)) {
        Step::NeedsRegisters if rule.leads_to_goroutine() => step_to_goroutine(&mut scratch.walk, rule),
        step => step,
    };
    let last_ending = match step {
        Step::Caller => None,
        Step::Outermost => Some(ending::COMPLETE),
        Step::NoReturnAddress => Some(ending::NO_RETURN_ADDRESS),
        _ => Some(ending::UNFINISHED),
    };
    let Some(end) = scratch.end(8).filter(|_| last_ending != Some(ending::UNFINISHED)) else {
        scratch.header().ending = ending::UNFINISHED;
        return STOP;
    };
    unsafe { *end.cast() = frame };
    scratch.length += 8;
    let Some(last_ending) = last_ending else { return GO_ON };
    scratch.header().ending = last_ending;
    STOP
}

extern "C" fn copy_page(index: u64, scratch: &mut &mut Scratch) -> i64 {
    let Copying { next, end, gap, top_is_known, .. } = scratch.walk.copy;
    let next = if next == gap[0] { gap[1] } else { next };
    let bytes = opaque((MEMORY_PAGE - next % MEMORY_PAGE).min(end.wrapping_sub(next))).min(MEMORY_PAGE);
    let Some(to) = scratch.end(MEMORY_PAGE).filter(|_| next < end) else { return STOP };
    if unsafe { bpf_probe_read_user(to, bytes as u32, next as *const c_void) } != 0 {
        // The red zone may lie in a page that was never touched.
        if top_is_known == 0 && index > 0 {
            scratch.walk.copy.end = next;
            return STOP;
        }
        scratch.walk.copy.missing_pages |= 1 << (index % 32);
    } else {
        scratch.walk.copy.has_read_any = 1;
    }
    scratch.walk.copy.next = next.wrapping_add(bytes);
    scratch.length += bytes;
    GO_ON
}

/// Adds the registers, from which user space goes on.
#[inline(always)]
fn add_unfinished<'a>(scratch: &mut Scratch, registers: SavedRegisters) -> Option<&'a mut Unfinished> {
    scratch.header().ending = ending::UNFINISHED;
    let unfinished = scratch.add_section::<Unfinished>(section::UNFINISHED)?;
    read_into(&mut unfinished.leaf, registers.address());
    unfinished.cursor = scratch.walk.cursor;
    unfinished.thread_pointer = thread_pointer(&scratch.walk);
    Some(unfinished)
}

#[inline(never)]
fn add_copy(mut scratch: &mut Scratch, registers: SavedRegisters, main_top: u64) {
    let Some(unfinished) = add_unfinished(scratch, registers) else { return };
    scratch.open_section();
    // A crowded ring loses the rest of this stack, and not the samples to come.
    let room_in_ring = u64::from(scratch.ring.bytes / 4 * 3).saturating_sub(scratch.ring.bytes_in_use());
    let room_in_record = (NATIVE_BYTES - MEMORY_PAGE).saturating_sub(scratch.length);
    let stack = Stack {
        leaf_sp: registers.sp(),
        stopped_sp: scratch.walk.cursor.sp,
        main_top,
        thread_pointer: unfinished.thread_pointer,
    };
    let plan = plan_stack_copy(stack, room_in_ring.min(room_in_record));
    scratch.walk.copy = Copying {
        next: plan.start,
        end: plan.end,
        gap: plan.gap,
        missing_pages: 0,
        top_is_known: plan.top_is_known.into(),
        has_read_any: 0,
    };
    unfinished.gap = plan.gap;
    unfinished.copy_start = plan.start;
    unfinished.capped = plan.is_truncated.into();
    repeat(MAX_COPY_BYTES / MEMORY_PAGE as u32 + 1, copy_page, &mut scratch);
    unfinished.missing_pages = load(&scratch.walk.copy.missing_pages);
    // An NMI in the middle of a context switch can read no user memory at all.
    if load(&scratch.walk.copy.has_read_any) == 0 {
        scratch.length -= scratch.section_bytes();
    }
    scratch.close_section(section::STACK_COPY);
}

/// What cannot be read is zeros, and user space truncates the stack if it needed that.
#[inline(always)]
fn add_leaf(scratch: &mut Scratch, registers: SavedRegisters) {
    let Some(leaf) = scratch.add_section::<Leaf>(section::LEAF) else { return };
    leaf.cursor = registers.cursor(config!(address_mask));
    read_user_into(&mut leaf.code, leaf.cursor.pc);
    read_user_into(&mut leaf.stack, leaf.cursor.sp);
}

/// Puts the cursor at the leaf. Returns the task's memory and registers, if it has a stack that can be walked.
#[inline(always)]
fn start(scratch: &mut Scratch, task: Task) -> Option<(u64, SavedRegisters)> {
    let mm = task.user_memory()?;
    let registers = task.user_registers();
    if registers.is_compat() {
        scratch.header().ending = ending::COMPAT;
        *scratch.add_section(section::USER_FRAMES)? = UserFrame(registers.pc());
        return None;
    }
    scratch.walk.cursor = registers.cursor(config!(address_mask));
    scratch.walk.task = task.0;
    Some((mm, registers))
}

/// For a task other than the current one, whose whole walk is left to user space.
#[inline(always)]
pub fn add_registers(scratch: &mut Scratch, task: Task) {
    if let Some((_, registers)) = start(scratch, task) {
        add_unfinished(scratch, registers);
    }
}

#[inline(always)]
pub fn open_frames(scratch: &mut Scratch, process: &ProcessMappings) {
    let header = scratch.header();
    header.version = process.version;
    header.ending = ending::TOO_DEEP;
    scratch.walk.mapping.length = 0;
    scratch.walk.window.bytes = 0;
    scratch.open_section();
}

/// Adds what user space needs to check the frames, and to walk the rest.
#[inline(always)]
pub fn add_rest(scratch: &mut Scratch, mm: u64, registers: SavedRegisters) {
    if load(&scratch.header().ending) == ending::UNFINISHED {
        add_copy(scratch, registers, member(mm, offset!(mm_start_stack)));
        scratch.walk.wants_leaf = 1;
    }
    if load(&scratch.walk.wants_leaf) != 0 {
        add_leaf(scratch, registers);
    }
}

#[inline(always)]
pub fn add_user_frames(scratch: &mut Scratch, task: Task) {
    let Some((mm, registers)) = start(scratch, task) else { return };
    let header = scratch.header();
    header.ending = ending::UNFINISHED;
    scratch.walk.wants_leaf = 0;
    let process = unsafe { MAPPINGS.get(header.task.mappings_key) };
    walkers::find(scratch, task, process.is_none());
    if config!(runtimes) != 0 && scratch.interpreter.walks_native_stack() {
        return;
    }
    if let Some(process) = process {
        open_frames(scratch, process);
        repeat(config!(max_stack), walk_frame, &mut Context { scratch, process });
        scratch.close_section(section::USER_FRAMES);
        if config!(runtimes) != 0 && load(&scratch.interpreter.pid) != 0 {
            scratch.add_stack_pointers();
        }
    }
    add_rest(scratch, mm, registers);
}

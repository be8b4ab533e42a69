//! HotSpot: compiled code keeps no frame pointer, but the blob that holds it has the size of its frame.
//! A code heap's segment map leads from a pc to that blob. The interpreter and most stubs do keep a frame pointer.
//!
//! The innermost frame may be only partly there. What that looks like depends on the CPU: see [`arch::jit`].

mod continuations;

use bytemuck::{Pod, Zeroable};

use self::continuations::absolute;
pub use self::continuations::{Continuations, Progress};
use super::{Frame, Machine, Site, Unwinder, cached_fingerprint, flag, hash_pair, kind};
use crate::arch;
use crate::records::Collections;
use crate::runtimes::target::Block;
use crate::runtimes::{Memory, mix};

pub const MAX_HEAPS: usize = 4;
/// Each byte of the segment map leads back by up to 254 segments.
const MAX_HOPS: u32 = 24;
const FREE_SEGMENT: u8 = 0xff;
/// Bytes below the frame pointer of an interpreted frame.
pub const SENDER_SP_SLOT: u64 = 8;
pub const METHOD_SLOT: u64 = 24;
const LARGEST_METHOD: u64 = 1 << 16;
const LARGEST_FRAME: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    #[inline(always)]
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.end.wrapping_sub(self.start)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Heap {
    pub memory: Span,
    pub segment_map: u64,
}

/// A field that tells a place in its blob: as an address in some versions, and as an offset in others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    pub field: u16,
    pub is_address: u16,
}

impl Place {
    /// `value` is the low half of the field.
    #[inline(always)]
    pub fn offset(self, value: u32, blob: u64) -> u32 {
        value.wrapping_sub(blob as u32 * u32::from(self.is_address & 1))
    }
}

/// The offsets of a blob's fields count from the start of its block in the heap, which has a header of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub heaps: [Heap; MAX_HEAPS],
    /// All the heaps.
    pub code: Span,
    pub interpreter: Span,
    /// The VM's own C++ code, which calls a few stubs.
    pub library: Span,
    /// Where a call from C++ into Java returns to.
    pub call_stub_return: u64,
    /// The addresses of the two fields of [`Collections`].
    pub collections: [u64; 2],
    pub continuations: Continuations,
    pub code_begin: Place,
    pub deopt_handlers: [Place; 2],
    pub segment_shift: u16,
    pub block_header_bytes: u16,
    pub block_is_used: u16,
    /// The size of a blob's own header tells its class.
    pub header_size: u16,
    pub nmethod_bytes: u16,
    pub buffer_blob_bytes: u16,
    pub frame_size: u16,
    pub frame_complete: u16,
    pub compile_id: u16,
    pub original_pc: u16,
    /// Bytes below the frame pointer of an interpreted frame.
    pub bytecode_pointer_slot: u16,
    pub names: Names,
}

/// The way from a `Method` to the symbols of its name and of its class's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Names {
    pub const_method: u16,
    pub constants: u16,
    pub name_index: u16,
    pub pool_bytes: u16,
    pub pool_holder: u16,
    pub class_name: u16,
    /// Each symbol has 16 random bits.
    pub symbol_hash: u16,
}

impl Names {
    #[inline(never)]
    pub fn fingerprint(&self, memory: &mut impl Memory, method: u64) -> u64 {
        let mut field = |object, offset: u16| memory.word(object, offset.into());
        let constant = field(method, self.const_method);
        let (pool, name_index) = (field(constant, self.constants), field(constant, self.name_index) & 0xffff);
        let (name, class) = (field(pool.wrapping_add(name_index * 8), self.pool_bytes), field(pool, self.pool_holder));
        let class_name = field(class, self.class_name);
        mix(hash_pair(name, class_name), field(class_name, self.symbol_hash) & 0xffff)
    }
}

mod class {
    pub const NMETHOD: u16 = 0;
    /// Stubs that the VM generated side by side, with nothing to tell their frames by.
    pub const BUFFER: u16 = 1;
    pub const OTHER: u16 = 2;
}

/// What a step needs to know of the blob around one pc.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Blob {
    start: u64,
    compile_id: u32,
    /// With the return address. 0 if it has no fixed size.
    pub frame_bytes: u32,
    /// If the pc is that of a handler for deoptimized frames: one more than the offset from sp of the real pc.
    original_pc: u32,
    class: u16,
    /// If the pc is in the prologue: one more than its offset in the code.
    pub prologue_offset: u16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HotSpot {
    site: Site,
    header: Block<64>,
}

/// The start of the block that holds an address, or 0.
#[inline(never)]
fn find_block(layout: &Layout, machine: &mut impl Machine, address: u64) -> u64 {
    let Some(heap) = layout.heaps.iter().find(|heap| heap.memory.contains(address)) else { return 0 };
    let mut segment = address.wrapping_sub(heap.memory.start) >> (layout.segment_shift % 32);
    for _ in 0..MAX_HOPS {
        let mut hop = FREE_SEGMENT;
        if !machine.read(&mut hop, heap.segment_map.wrapping_add(segment), 1) || hop == FREE_SEGMENT {
            break;
        }
        if hop == 0 {
            return heap.memory.start.wrapping_add(segment << (layout.segment_shift % 32));
        }
        segment = segment.wrapping_sub(hop.into());
    }
    0
}

impl HotSpot {
    #[inline(always)]
    fn blob(&mut self) -> &mut Blob {
        bytemuck::must_cast_mut(&mut self.site)
    }

    #[inline(never)]
    fn read_blob(&mut self, layout: &Layout, machine: &mut impl Machine, pc: u64) -> bool {
        let block = find_block(layout, machine, pc);
        let start = block.wrapping_add(layout.block_header_bytes.into());
        self.header.load(machine, block, u32::from(layout.block_header_bytes) + u32::from(layout.nmethod_bytes));
        let field = |offset: u16| self.header.field(offset.into());
        let from_place =
            |place: Place| (pc.wrapping_sub(start) as u32).wrapping_sub(place.offset(field(place.field) as u32, start));
        let class = match field(layout.header_size) as u16 {
            _ if field(layout.block_is_used) as u8 != 1 => return false,
            bytes if bytes == layout.nmethod_bytes => class::NMETHOD,
            bytes if bytes == layout.buffer_blob_bytes && field(layout.frame_size) as i32 <= 0 => class::BUFFER,
            _ => class::OTHER,
        };
        let is_deoptimized = class == class::NMETHOD
            && (from_place(layout.deopt_handlers[0]) == 0 || from_place(layout.deopt_handlers[1]) == 0);
        let in_code = from_place(layout.code_begin);
        let is_in_prologue = i64::from(in_code) < i64::from(field(layout.frame_complete) as i16);
        *self.blob() = Blob {
            start,
            compile_id: field(layout.compile_id) as u32,
            frame_bytes: ((field(layout.frame_size) as i32).max(0) as u32).wrapping_mul(8),
            original_pc: if is_deoptimized { (field(layout.original_pc) as u32).wrapping_add(1) } else { 0 },
            class,
            prologue_offset: if is_in_prologue { in_code as u16 + 1 } else { 0 },
        };
        true
    }

    #[inline(always)]
    fn step_from_blob(&mut self, layout: &Layout, frame: &mut Frame, machine: &mut impl Machine) -> bool {
        let (mut pc, sp) = (frame.cursor.pc, frame.cursor.sp);
        frame.note.kind = kind::STUB;
        if machine.cached(pc, &mut self.site) {
            frame.note.flags |= flag::IS_CACHED;
        } else if self.read_blob(layout, machine, pc) {
            machine.cache(pc, &self.site);
            machine.announce(hash_pair(self.blob().start, self.blob().compile_id.into()));
        } else {
            return false;
        }
        let blob = &*self.blob();
        frame.note.code = blob.start;
        if blob.class == class::NMETHOD {
            if blob.original_pc != 0 && !frame.is_leaf() {
                pc = machine.stack(sp.wrapping_add(u64::from(blob.original_pc) - 1));
            }
            (frame.note.kind, frame.note.detail) = (kind::COMPILED, blob.compile_id.into());
            // The method that yields is written in assembly, and has no more than a frame record.
            if !frame.is_leaf() && frame.callee == kind::NATIVE.into() && blob.frame_bytes == 16 {
                frame.progress.may_be_copying = 1;
            }
            frame.note.position = pc.wrapping_sub(blob.start) as u32;
        }
        match (frame.is_leaf(), blob.frame_bytes) {
            (true, 0..16) => arch::jit::leave_stub(layout, frame, machine),
            (true, _) => arch::jit::leave_compiled(layout, blob, frame, machine),
            (false, _) if pc == layout.call_stub_return => leave_by_frame_pointer(frame, machine),
            // The only other stub that a method returns to is the barrier of a virtual thread, if that is not known.
            (false, 0..16) if blob.class == class::BUFFER && frame.callee >= kind::INTERPRETED.into() => false,
            (false, 0..16) => arch::jit::leave_calling_stub(layout, frame, machine),
            (false, bytes) if frame.callee == kind::STUB.into() => {
                let arguments = arch::jit::pushed_for_stub(frame, machine);
                leave_by_size(frame, machine, u64::from(bytes) + arguments)
            }
            (false, bytes) => {
                let sp = sp.wrapping_add(bytes.into());
                return_by_record(frame, sp, machine.stack_words(sp.wrapping_sub(16)))
            }
        }
    }
}

/// The frame has its caller's frame pointer and the return address at its top.
#[inline(always)]
pub fn leave_by_size(frame: &mut Frame, machine: &mut impl Machine, bytes: u64) -> bool {
    let sp = frame.cursor.sp.wrapping_add(bytes);
    return_by_record(frame, sp, [machine.stack(sp.wrapping_sub(16)), machine.stack(sp.wrapping_sub(8))])
}

#[inline(always)]
fn return_by_record(frame: &mut Frame, sp: u64, [fp, pc]: [u64; 2]) -> bool {
    frame.cursor.return_to(pc, sp, absolute(frame, sp.wrapping_sub(16), fp));
    pc != 0
}

#[inline(always)]
pub fn leave_by_frame_pointer(frame: &mut Frame, machine: &mut impl Machine) -> bool {
    let below_fp = frame.cursor.fp.wrapping_sub(frame.cursor.sp);
    below_fp < LARGEST_FRAME && leave_by_size(frame, machine, below_fp + 16)
}

/// For an interpreted frame that is whole.
#[inline(always)]
pub fn leave_interpreted(layout: &Layout, frame: &mut Frame, machine: &mut impl Machine) -> bool {
    let fp = frame.cursor.fp;
    let saved = machine.stack(fp.wrapping_sub(layout.bytecode_pointer_slot.into()));
    // The interpreter saves its bytecode pointer only before it calls out.
    let running = arch::jit::hotspot_bytecode(&frame.registers);
    let is_running = running.wrapping_sub(saved).wrapping_add(LARGEST_METHOD) < 2 * LARGEST_METHOD && saved != 0;
    (frame.note.kind, frame.note.detail) = (kind::INTERPRETED, if is_running { running } else { saved });
    frame.note.code = machine.stack(fp.wrapping_sub(METHOD_SLOT));
    // The callee has put its locals between the two frames.
    let sender_sp = absolute(frame, fp, machine.stack(fp.wrapping_sub(SENDER_SP_SLOT)));
    let is_left = leave_by_frame_pointer(frame, machine);
    // On arm64, it may lie within the room that an interpreted caller has kept for its operands.
    frame.cursor.sp = sender_sp.max(frame.cursor.sp);
    if frame.progress.chunk != 0 {
        // The last frame's locals reach the chunk's end. The slot for them is next to that for the bytecode pointer.
        let locals = machine.stack(fp.wrapping_sub(layout.bytecode_pointer_slot.into()).wrapping_add(8));
        if absolute(frame, fp, locals).wrapping_add(8) >= frame.progress.chunk_end {
            frame.cursor.sp = frame.progress.chunk_end;
        }
    }
    is_left && sender_sp.wrapping_sub(fp).wrapping_add(LARGEST_FRAME) < 2 * LARGEST_FRAME
}

impl Unwinder for HotSpot {
    const RUNTIME: u32 = 4;
    type Layout = Layout;
    const WANTS_LEAF: bool = false;
    const HAS_FLEETING_WORDS: bool = false;

    #[inline(always)]
    fn step(&mut self, layout: &Layout, frame: &mut Frame, machine: &mut impl Machine) -> bool {
        let is_left = if !layout.interpreter.contains(frame.cursor.pc) {
            self.step_from_blob(layout, frame, machine)
        } else if frame.is_leaf() {
            frame.note.kind = kind::STUB;
            arch::jit::leave_interpreter(layout, frame, machine)
        } else {
            leave_interpreted(layout, frame, machine)
        };
        if frame.note.kind == kind::INTERPRETED {
            let method = frame.note.code;
            frame.note.fingerprint =
                cached_fingerprint(machine, &mut self.site, method, |it| layout.names.fingerprint(it, method));
        }
        let is_left =
            if layout.continuations.is_at_end(frame) { layout.continuations.go_on(frame, machine) } else { is_left };
        // Only generated code calls a method.
        is_left && (frame.note.kind == kind::STUB || layout.code.contains(frame.cursor.pc))
    }

    #[inline(always)]
    fn collections(layout: &Layout, memory: &mut impl Memory) -> Option<Collections> {
        let (count, is_active) = (memory.word(layout.collections[0], 0), memory.word(layout.collections[1], 0));
        Some(Collections { count: count as u32, is_active: (is_active as u8).into() })
    }
}

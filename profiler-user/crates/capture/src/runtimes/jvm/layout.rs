//! Where a running VM keeps its code, for the unwinder.

use spent_ebpf::arch::jit::HOTSPOT_BYTECODE_SLOT;
use spent_ebpf::runtimes::jit::hotspot::{Heap, Layout, MAX_HEAPS, Names, Place, Span};

use super::tables::Tables;
use crate::runtimes::ProcessMemory;

/// The unwinder reads no more of a blob.
const MAX_HEADER_BYTES: u16 = 512;

/// Why there is no layout.
pub enum Missing {
    /// The VM is still starting, or has ended.
    NotReady,
    /// The name of what its tables lack.
    Field(&'static str),
}

impl From<&'static str> for Missing {
    fn from(name: &'static str) -> Self {
        Self::Field(name)
    }
}

/// A field that was an address in some versions, and an offset in others.
pub fn place(tables: &Tables, address: &'static str, offset: &'static str) -> Result<Place, &'static str> {
    let field = tables.get(offset).or_else(|missing| tables.get(address).or(Err(missing)))?;
    Ok(Place { field: field as u16, is_address: tables.get(offset).is_err().into() })
}

struct Vm<'a> {
    tables: &'a Tables,
    memory: &'a mut ProcessMemory,
}

impl Vm<'_> {
    /// `object` is 0 for a static field.
    fn field<T: bytemuck::Pod>(&mut self, object: u64, names: &'static str) -> Result<T, Missing> {
        self.memory.get(object, self.tables.get(names)?).ok_or(Missing::NotReady)
    }

    fn pointer(&mut self, object: u64, names: &'static str) -> Result<u64, Missing> {
        Some(self.field(object, names)?).filter(|&pointer| pointer != 0).ok_or(Missing::NotReady)
    }

    fn code_heaps(&mut self) -> Result<Vec<u64>, Missing> {
        if self.tables.has("CodeCache::_heap") {
            return Ok(vec![self.pointer(0, "CodeCache::_heap")?]);
        }
        let array = self.pointer(0, "CodeCache::_heaps")?;
        let length: u32 = self.field(array, "GrowableArrayBase::_len GenericGrowableArray::_len")?;
        let data = self.pointer(array, "GrowableArray<int>::_data")?;
        if length as usize > MAX_HEAPS {
            return Err(Missing::Field("CodeCache::_heaps"));
        }
        (0..u64::from(length)).map(|index| self.memory.get(data, 8 * index).ok_or(Missing::NotReady)).collect()
    }

    fn heap(&mut self, heap: u64) -> Result<Heap, Missing> {
        let memory = heap.wrapping_add(self.tables.get("CodeHeap::_memory")?);
        let start = self.pointer(memory, "VirtualSpace::_low_boundary")?;
        let end = self.pointer(memory, "VirtualSpace::_high_boundary")?;
        let segment_map = heap.wrapping_add(self.tables.get("CodeHeap::_segmap")?);
        Ok(Heap { memory: Span { start, end }, segment_map: self.pointer(segment_map, "VirtualSpace::_low")? })
    }

    fn interpreter(&mut self) -> Result<Span, Missing> {
        let queue = self.pointer(0, "AbstractInterpreter::_code")?;
        let start = self.pointer(queue, "StubQueue::_stub_buffer")?;
        Ok(Span { start, end: start.wrapping_add(self.field::<u32>(queue, "StubQueue::_queue_end")?.into()) })
    }

    fn collections(&mut self) -> Result<[u64; 2], Missing> {
        let heap = self.pointer(0, "Universe::_collectedHeap")?;
        let count = self.tables.get("CollectedHeap::_total_collections")?;
        let is_active = self.tables.get("CollectedHeap::_is_stw_gc_active CollectedHeap::_is_gc_active")?;
        Ok([heap.wrapping_add(count), heap.wrapping_add(is_active)])
    }
}

/// Whether the VM has got so far that its layout no longer changes.
pub fn is_final(tables: &Tables, memory: &mut ProcessMemory) -> bool {
    Vm { tables, memory }.field::<i32>(0, "Threads::_number_of_threads").is_ok_and(|threads| threads > 1)
}

pub fn version(tables: &Tables, memory: &mut ProcessMemory) -> Result<u32, Missing> {
    // Up to Java 8, the VM had numbers of its own.
    let is_old = tables.has("CodeCache::_heap");
    if is_old { Ok(8) } else { Vm { tables, memory }.field(0, "Abstract_VM_Version::_vm_major_version") }
}

pub fn names(tables: &Tables) -> Result<Names, &'static str> {
    let short = |names| tables.get(names).map(|value| value as u16);
    Ok(Names {
        const_method: short("Method::_constMethod")?,
        constants: short("ConstMethod::_constants")?,
        name_index: short("ConstMethod::_name_index")?,
        pool_bytes: short("ConstantPool")?,
        pool_holder: short("ConstantPool::_pool_holder")?,
        class_name: short("Klass::_name")?,
        symbol_hash: short("Symbol::_hash_and_refcount").map(|both| both + 2).or(short("Symbol::_identity_hash"))?,
    })
}

pub fn read(tables: &Tables, memory: &mut ProcessMemory) -> Result<Layout, Missing> {
    let short = |names| tables.get(names).and_then(|value| u16::try_from(value).or(Err(names)));
    let (block_header_bytes, nmethod_bytes) = (short("HeapBlock")?, short("nmethod")?);
    if block_header_bytes.saturating_add(nmethod_bytes) > MAX_HEADER_BYTES {
        return Err(Missing::Field("nmethod"));
    }
    let in_block = |names| short(names).map(|offset| offset.wrapping_add(block_header_bytes));
    let place = |address, offset| {
        place(tables, address, offset).map(|it| Place { field: it.field.wrapping_add(block_header_bytes), ..it })
    };
    let deopt =
        place("CompiledMethod::_deopt_handler_begin", "nmethod::_deopt_handler_offset nmethod::_deoptimize_offset")
            .or_else(|_| place("", "nmethod::_deopt_handler_entry_offset"))?;
    let for_method_handles = "nmethod::_deopt_mh_handler_offset nmethod::_deoptimize_mh_offset";
    // Java 8's frames on x86-64 lack the slot for the method's class.
    let lacks_mirror = version(tables, memory)? == 8 && HOTSPOT_BYTECODE_SLOT == 64;
    let mut layout = Layout {
        code_begin: place("CodeBlob::_code_begin", "CodeBlob::_code_offset")?,
        deopt_handlers: [deopt, place("CompiledMethod::_deopt_mh_handler_begin", for_method_handles).unwrap_or(deopt)],
        block_header_bytes,
        block_is_used: short("HeapBlock::Header::_used")?,
        header_size: in_block("CodeBlob::_header_size")?,
        nmethod_bytes,
        buffer_blob_bytes: short("BufferBlob")?,
        frame_size: in_block("CodeBlob::_frame_size")?,
        frame_complete: in_block("CodeBlob::_frame_complete_offset")?,
        compile_id: in_block("nmethod::_compile_id")?,
        original_pc: in_block("nmethod::_orig_pc_offset")?,
        bytecode_pointer_slot: HOTSPOT_BYTECODE_SLOT - if lacks_mirror { 8 } else { 0 },
        names: names(tables)?,
        ..Layout::default()
    };

    let mut vm = Vm { tables, memory };
    let heaps = vm.code_heaps()?;
    for (to, &heap) in layout.heaps.iter_mut().zip(&heaps) {
        *to = vm.heap(heap)?;
        layout.segment_shift = vm.field(heap, "CodeHeap::_log2_segment_size")?;
    }
    let spans = || layout.heaps[..heaps.len()].iter().map(|heap| heap.memory);
    let (start, end) = (spans().map(|span| span.start).min(), spans().map(|span| span.end).max());
    layout.code = start.zip(end).map(|(start, end)| Span { start, end }).ok_or(Missing::NotReady)?;
    layout.interpreter = vm.interpreter()?;
    layout.call_stub_return = vm.pointer(0, "StubRoutines::_call_stub_return_address")?;
    layout.collections = vm.collections()?;
    Ok(layout)
}

//! Finds where the VM keeps the frames of virtual threads. Its tables leave that out, but its symbols have it.

use spent_ebpf::runtimes::jit::hotspot::Continuations;
use spent_symbols::binary::Binary;

use super::tables::Tables;
use crate::runtimes::ProcessMemory;

const VARIABLES: [&str; 8] = [
    "_ZN12StubRoutines19_cont_returnBarrierE",
    "_ZN17ContinuationEntry10_return_pcE",
    "UseCompressedOops",
    "_ZN28jdk_internal_vm_Continuation12_tail_offsetE",
    "_ZN26jdk_internal_vm_StackChunk14_parent_offsetE",
    "_ZN26jdk_internal_vm_StackChunk10_sp_offsetE",
    "_ZN26jdk_internal_vm_StackChunk14_bottom_offsetE",
    "_ZN23InstanceStackChunkKlass16_offset_of_stackE",
];

/// Link-time addresses.
pub type Variables = [u64; VARIABLES.len()];

pub fn variables(vm: &Binary) -> Option<Variables> {
    let starts = vm.find_symbols(VARIABLES).into_iter().map(|symbol| Some(symbol?.start));
    starts.collect::<Option<Vec<_>>>()?.try_into().ok()
}

pub fn read(variables: Variables, bias: u64, tables: &Tables, memory: &mut ProcessMemory) -> Option<Continuations> {
    let [barrier, entry_return_at, is_compressed, offsets @ ..] = variables.map(|address| address.wrapping_add(bias));
    let [tail, parent, sp, bottom, stack] = offsets.map(|address| memory.get(address, 0).unwrap_or(0));
    let return_barrier = memory.get(barrier, 0)?;
    let plain = Continuations {
        return_barrier,
        entry_return_at,
        reference_bytes: 8,
        tail,
        parent,
        sp,
        bottom,
        stack,
        ..Default::default()
    };
    if memory.get::<u8>(is_compressed, 0)? == 0 {
        return Some(plain);
    }
    let base = tables.get("CompressedOops::_base CompressedOops::_narrow_oop._base").ok()?;
    let shift = tables.get("CompressedOops::_shift CompressedOops::_narrow_oop._shift").ok()?;
    Some(Continuations {
        reference_base: memory.get(base, 0)?,
        reference_shift: memory.get(shift, 0)?,
        reference_bytes: 4,
        ..plain
    })
}

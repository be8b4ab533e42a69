//! Where a function's indirect jumps may lead: the cases of a `switch`, and the labels of a computed `goto`.
//!
//! Compilers write these jumps in many ways, and may load a table's address far from its use. So
//! every address that the function mentions is tried as a table. A false target only splits a block.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use object::LittleEndian;
use object::elf::{R_X86_64_RELATIVE, Rela64};
use rustc_hash::FxHashMap;
use spent_symbols::binary::Binary;

use super::instruction;

const MAX_ENTRIES: u64 = 1 << 14;

/// The pointers that the loader writes into the data, by the addresses that it writes them to.
pub fn relocated_pointers(binary: &Binary) -> FxHashMap<u64, u64> {
    let table = binary.section(".rela.dyn").map(|section| section.data).unwrap_or_default();
    let entries = object::pod::slice_from_all_bytes::<Rela64<LittleEndian>>(&table).unwrap_or_default();
    let relative = entries.iter().filter(|entry| entry.r_type(LittleEndian, false) == R_X86_64_RELATIVE);
    relative.map(|entry| (entry.r_offset.get(LittleEndian), entry.r_addend.get(LittleEndian) as u64)).collect()
}

fn mentioned_address(instruction: &Instruction) -> Option<u64> {
    if instruction.is_ip_rel_memory_operand() {
        return (instruction.mnemonic() == Mnemonic::Lea).then(|| instruction.ip_rel_memory_address());
    }
    if instruction.memory_base() == Register::None && instruction.memory_index_scale() == 8 {
        return Some(instruction.memory_displacement64());
    }
    let is_constant = matches!(instruction.op1_kind(), OpKind::Immediate32 | OpKind::Immediate32to64);
    (instruction.mnemonic() == Mnemonic::Mov && is_constant).then(|| instruction.immediate(1))
}

/// Each target, with the address of the jump that most likely leads there.
/// `pointer_at` looks an address up in [`relocated_pointers`], and `is_label` says whether an address may be a target.
pub fn targets(
    binary: &Binary,
    code: &[instruction::Instruction],
    pointer_at: impl Fn(u64) -> Option<u64>,
    is_label: impl Fn(u64) -> bool,
) -> BTreeMap<u64, u64> {
    let code = || code.iter().map(|instruction| &instruction.0);
    // A jump through one fixed pointer is a tail call into a library.
    let jumps = code().filter(|it| it.is_jmp_near_indirect() && !it.is_ip_rel_memory_operand());
    let jumps: Vec<u64> = jumps.map(Instruction::ip).collect();
    let Some(&last_jump) = jumps.last() else { return BTreeMap::new() };
    let mentions: BTreeMap<u64, u64> = code().filter_map(|it| Some((mentioned_address(it)?, it.ip()))).collect();
    let starts: BTreeSet<u64> = mentions.keys().copied().collect();

    let mut targets = BTreeMap::new();
    for (&table, &mention) in &mentions {
        let jump = jumps.iter().copied().find(|&jump| jump >= mention).unwrap_or(last_jump);
        if is_label(table) {
            targets.insert(table, jump);
            continue;
        }
        let room = starts.range(table..).nth(1).map_or(u64::MAX, |next| next - table).min(MAX_ENTRIES * 8);
        let bytes = binary.read_at_address(table, room).unwrap_or_default();
        // A table holds either 4-byte offsets from its own start, or 8-byte pointers. Both readings are tried.
        let offsets =
            bytes.as_chunks().0.iter().map(|entry| table.wrapping_add_signed(i32::from_le_bytes(*entry).into()));
        let places = (table..u64::MAX).step_by(8).zip(bytes.as_chunks().0);
        let pointers = places.map(|(place, entry)| pointer_at(place).unwrap_or(u64::from_le_bytes(*entry)));
        let entries = offsets.take_while(|&it| is_label(it)).chain(pointers.take_while(|&it| is_label(it)));
        targets.extend(entries.map(|target| (target, jump)));
    }
    targets
}

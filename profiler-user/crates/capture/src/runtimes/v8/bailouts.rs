//! The places where Maglev's code can bail out to the interpreter, with the frames that it would rebuild at each.
//!
//! In Node.js 24 that code has no table of positions, so only these tell its lines and what it has inlined.
//! Their coding is that of V8 13.6.

use rustc_hash::FxHashMap;

use super::heap::{ARRAY_DATA, Heap};
use super::positions::unsigned;
use crate::arch::{ControlFlow, instruction};

/// Indexes in the deoptimization data. Each entry is a bytecode's offset, a translation, and the code of its exit.
const TRANSLATIONS: u64 = 0;
const FIRST_ENTRY: u64 = 12;
const MAX_ENTRIES: u64 = 1 << 14;
const MAX_OPERATIONS: usize = 1 << 14;

/// The operations of a translation.
const LAST_INTERPRETED_FRAME: u8 = 1;
const BEGINS: [u8; 2] = [14, 15];
const REPEAT: u8 = 44;

fn operand_count(operation: u8) -> usize {
    match operation {
        0 => 6,
        1 | 7 => 4,
        2 | 3 | 6 | 8..=10 | 14 | 15 => 3,
        4 | 43 => 2,
        12 | 13 | 19 | 37 => 0,
        _ => 1,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// The index of its function among the code's literals.
    pub literal: u32,
    /// `None` at the function's entry.
    pub bytecode_offset: Option<u32>,
}

/// For each operation of the translation at `start`, the frame that it begins, if any.
/// It may repeat operations of an earlier translation, which `basis` gives by its own start.
fn operations(
    all: &[u8],
    start: usize,
    basis: impl FnOnce(usize) -> Option<Vec<Option<Call>>>,
) -> Option<Vec<Option<Call>>> {
    let mut bytes = all.get(start..)?;
    bytes.split_off_first().filter(|first| BEGINS.contains(first))?;
    let [back, ..] = [unsigned(&mut bytes)?, unsigned(&mut bytes)?, unsigned(&mut bytes)?];
    let basis = if back == 0 { Vec::new() } else { basis(start.checked_sub(back as usize)?)? };
    let mut found = Vec::new();
    while let Some(&operation) = bytes.split_off_first().filter(|it| !BEGINS.contains(it)) {
        if operation >= REPEAT {
            let count = if operation == REPEAT { unsigned(&mut bytes)? } else { (operation - REPEAT - 1).into() };
            found.extend_from_slice(basis.get(found.len()..)?.get(..count as usize)?);
            continue;
        }
        let mut operands = [0; 6];
        for operand in &mut operands[..operand_count(operation)] {
            *operand = unsigned(&mut bytes)? as u32;
        }
        // The lowest bit is the sign.
        let [offset, literal, ..] = operands;
        let call = Call { literal: literal >> 1, bytecode_offset: (offset & 1 == 0).then_some(offset >> 1) };
        found.push((operation <= LAST_INTERPRETED_FRAME).then_some(call));
        if found.len() > MAX_OPERATIONS {
            return None;
        }
    }
    Some(found)
}

/// Each call's return address with the index of its entry, from the table of safepoints that follows the code.
fn returns(heap: &mut Heap, table: u64) -> Option<Vec<(u32, usize)>> {
    let [_, count, widths, _]: [u32; 4] = heap.memory.get(table, 0)?;
    let [registers, pc, index] = [1, 4, 7].map(|shift| (widths >> shift & 7).min(4) as usize);
    if widths & 1 == 0 {
        return Some(Vec::new());
    }
    let size = 2 * pc + index + 1 + registers;
    let rows = heap.memory.bytes(table.wrapping_add(16), count.min(MAX_ENTRIES as u32) as usize * size)?;
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |number, &byte| number << 8 | u32::from(byte));
    let entry = |row: &[u8]| Some((number(&row[..pc]), number(&row[pc..pc + index]).checked_sub(1)? as usize));
    Some(rows.chunks(size).filter_map(entry).collect())
}

/// In order: the offset at which each check, call or jump ends, and its frames, the outermost first.
pub fn read(heap: &mut Heap, data: u64, start: u64, size: u32) -> Option<Vec<(u32, Vec<Call>)>> {
    let translations = heap.element(data, TRANSLATIONS).and_then(|array| heap.bytes(array))?;
    let count = (u64::from(heap.length(data)?).checked_sub(FIRST_ENTRY)? / 3).min(MAX_ENTRIES);
    let mut field = |entry, field| heap.integer(data, ARRAY_DATA + 8 * (FIRST_ENTRY + 3 * entry + field));
    let entries: Vec<_> = (0..count).map(|entry| field(entry, 1).zip(field(entry, 2))).collect::<Option<_>>()?;

    let by_exit = FxHashMap::from_iter(entries.iter().enumerate().map(|(index, &(_, exit))| (exit as u64, index)));
    let mut places = returns(heap, start.wrapping_add(size.into()))?;
    let mut jumps = Vec::new();
    for step in instruction::decode(&heap.memory.bytes(start, size as usize)?, 0) {
        let (end, flow) = (step.next_address() as u32, step.control_flow());
        let (ControlFlow::Jump { target } | ControlFlow::Branch { target }) = flow else { continue };
        match by_exit.get(&target) {
            Some(&index) => places.push((end, index)),
            None if target < end.into() || flow == (ControlFlow::Jump { target }) => jumps.push((end, target)),
            None => {}
        }
    }
    places.sort_unstable();
    // The end of a loop goes with the first check of its next turn, and not with what follows the loop.
    let next = |target| Some(places.get(places.partition_point(|place| u64::from(place.0) <= target))?.1);
    let jumps = Vec::from_iter(jumps.into_iter().filter_map(|(end, target)| Some((end, next(target)?))));
    places.extend(jumps);
    places.sort_unstable();
    places.truncate(MAX_ENTRIES as usize);
    let calls = |index: usize| {
        let basis = |start| operations(&translations, start, |_| None);
        Some(operations(&translations, entries.get(index)?.0 as usize, basis)?.into_iter().flatten().collect())
    };
    places.into_iter().map(|(end, index)| Some((end, calls(index)?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_translation_repeats_the_operations_of_an_earlier_one() {
        let first = [14, 0, 4, 4, 1, 10, 0, 0, 1, 37, 1, 3, 2, 0, 0, 40, 7];
        let second = [14, first.len() as u8, 4, 4, REPEAT + 1 + 2, 1, 12, 2, 0, 0, REPEAT, 1];
        let all = [&first[..], &second].concat();
        let call = |literal, bytecode_offset| Some(Call { literal, bytecode_offset });
        assert_eq!(operations(&all, 0, |_| None).unwrap(), [call(0, Some(5)), None, call(1, None), None]);
        let repeated = operations(&all, first.len(), |start| operations(&all, start, |_| None));
        assert_eq!(repeated.unwrap(), [call(0, Some(5)), None, call(1, Some(6)), None]);
    }
}

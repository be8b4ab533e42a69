//! Finds the place whose methods a sample in compiled code is charged to.
//!
//! By default the compilers tell the methods only at calls and at polls for a safepoint. The next such place in memory
//! may belong to whatever was inlined after a loop, so this takes the next that the thread is likely to reach.

use crate::arch::{ControlFlow, instruction};
use crate::runtimes::ProcessMemory;

/// A search decodes no more blocks, and no more of each.
const MAX_BLOCKS: usize = 16;
const BLOCK_BYTES: usize = 128;
const LONGEST_INSTRUCTION: u64 = 15;

/// Returns an index in `places`, whose offsets count from `base` and are in order. `None` if the method returns first.
pub fn next_place<T>(places: &[(u32, T)], base: u64, mut offset: u32, memory: &mut ProcessMemory) -> Option<usize> {
    let index_from =
        |offset: u32| Some(places.partition_point(|place| place.0 < offset)).filter(|&it| it < places.len());
    let mut loops = Vec::new();
    for _ in 0..MAX_BLOCKS {
        let next = index_from(offset);
        let Some(code) = memory.bytes(base.wrapping_add(offset.into()), BLOCK_BYTES) else { break };
        let whole_until = u64::from(offset) + BLOCK_BYTES as u64 - LONGEST_INSTRUCTION;
        for step in instruction::decode(&code, offset.into()).iter().take_while(|it| it.address() < whole_until) {
            if next.is_some_and(|index| u64::from(places[index].0) <= step.address()) {
                return next;
            }
            offset = step.next_address() as u32;
            match step.control_flow() {
                ControlFlow::Jump { target } => offset = target as u32,
                ControlFlow::Branch { target } if target <= step.address() && !loops.contains(&target) => {
                    loops.push(target);
                    offset = target as u32;
                }
                // With -XX:+DebugNonSafepoints, a place describes the instructions before it.
                _ if next.is_some_and(|index| places[index].0 == offset) => return next,
                ControlFlow::Unknown => return None,
                _ => continue,
            }
            break;
        }
    }
    index_from(offset)
}

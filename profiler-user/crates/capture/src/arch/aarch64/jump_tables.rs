//! Only line counts need the targets of indirect jumps, and arm64 has none: no case leads to a function's start.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use spent_symbols::binary::Binary;

use super::instruction::Instruction;

pub fn relocated_pointers(_: &Binary) -> FxHashMap<u64, u64> {
    FxHashMap::default()
}

pub fn targets(
    _: &Binary,
    _: &[Instruction],
    _pointer_at: impl Fn(u64) -> Option<u64>,
    _is_label: impl Fn(u64) -> bool,
) -> BTreeMap<u64, u64> {
    BTreeMap::new()
}

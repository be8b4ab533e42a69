//! The tables in which a HotSpot VM describes its own structures, for debuggers.

use rustc_hash::FxHashMap;

use crate::runtimes::ProcessMemory;

const MAX_ENTRIES: u64 = 1 << 14;

/// The exported variables that lead to them, in the order in which [`Tables::read`] takes their addresses.
pub const SYMBOLS: [&str; 11] = [
    "gHotSpotVMStructs",
    "gHotSpotVMStructEntryArrayStride",
    "gHotSpotVMStructEntryTypeNameOffset",
    "gHotSpotVMStructEntryFieldNameOffset",
    "gHotSpotVMStructEntryIsStaticOffset",
    "gHotSpotVMStructEntryOffsetOffset",
    "gHotSpotVMStructEntryAddressOffset",
    "gHotSpotVMTypes",
    "gHotSpotVMTypeEntryArrayStride",
    "gHotSpotVMTypeEntryTypeNameOffset",
    "gHotSpotVMTypeEntrySizeOffset",
];

/// Under `Class::field`, the offset of a field, or its address if it is static. Under `Class`, its size.
pub struct Tables(FxHashMap<String, u64>);

/// The address of each entry, with the name of its class. An entry with no name ends the table.
fn entries(memory: &mut ProcessMemory, [table, stride, class]: [u64; 3]) -> Vec<(u64, String)> {
    let named = |entry: u64| Some((entry, memory.get(entry, class).and_then(|name| memory.c_string(name))?));
    (0..MAX_ENTRIES).map(|index| table.wrapping_add(stride.wrapping_mul(index))).map_while(named).collect()
}

impl Tables {
    pub fn read(memory: &mut ProcessMemory, symbols: [u64; SYMBOLS.len()]) -> Option<Self> {
        let values: Option<Vec<u64>> = symbols.into_iter().map(|symbol| memory.get(symbol, 0)).collect();
        let &[fields, stride, class, name, is_static, offset, address, types, type_stride, type_name, size] =
            &values?[..]
        else {
            return None;
        };
        let mut found = FxHashMap::default();
        for (entry, class) in entries(memory, [fields, stride, class]) {
            let field = memory.get(entry, name).and_then(|name| memory.c_string(name))?;
            let value = if memory.get::<i32>(entry, is_static)? != 0 { address } else { offset };
            found.insert(format!("{class}::{field}"), memory.get(entry, value)?);
        }
        for (entry, class) in entries(memory, [types, type_stride, type_name]) {
            found.insert(class, memory.get(entry, size)?);
        }
        Some(Self(found))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// `names` are those that it has had, with spaces between. The error is the first of them.
    pub fn get(&self, names: &'static str) -> Result<u64, &'static str> {
        names.split(' ').find_map(|name| self.0.get(name).copied()).ok_or(names.split(' ').next().unwrap_or_default())
    }
}

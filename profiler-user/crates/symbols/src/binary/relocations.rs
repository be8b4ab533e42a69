//! The relocations that decide what a table says: in Go's data, and in a kernel module's DWARF.

use object::LittleEndian;
use object::elf::Rela64;

use super::Binary;
use super::symtab::raw_symbols;
use crate::arch::RelocationKind;

pub(super) struct Relocation {
    pub place: u64,
    pub kind: RelocationKind,
    pub symbol: usize,
    pub addend: u64,
}

/// The entries of a 64-bit `.rela` section.
pub(super) fn relocations(binary: &Binary, section: &str) -> Vec<Relocation> {
    let Some(section) = binary.section(section).filter(|_| binary.is_64()) else { return Vec::new() };
    let entries = object::pod::slice_from_all_bytes::<Rela64<LittleEndian>>(&section.data).unwrap_or_default();
    let entries = entries.iter().map(|entry| Relocation {
        place: entry.r_offset.get(LittleEndian),
        kind: binary.arch().relocation_kind(entry.r_type(LittleEndian, false)),
        symbol: entry.r_sym(LittleEndian, false) as usize,
        addend: entry.r_addend.get(LittleEndian) as u64,
    });
    entries.collect()
}

fn patch(data: &mut [u8], offset: u64, bytes: &[u8]) {
    if let Some(place) = data.get_mut(offset as usize..).and_then(|rest| rest.get_mut(..bytes.len())) {
        place.copy_from_slice(bytes);
    }
}

/// Each place that holds a link-time address in a position-independent file, with that address.
pub fn relative_relocations(binary: &Binary) -> impl Iterator<Item = (u64, u64)> {
    let all = [".rela.dyn", ".rela"].into_iter().flat_map(|table| relocations(binary, table));
    all.filter(|it| it.kind == RelocationKind::Relative).map(|it| (it.place, it.addend))
}

/// A section's contents with its link-time addresses filled in, which not every linker does.
pub fn relocated(binary: &Binary, name: &str) -> Option<Vec<u8>> {
    let mut section = binary.section(name)?;
    if binary.is_relocatable() {
        let symbols = raw_symbols(binary, ".symtab");
        for relocation in relocations(binary, &format!(".rela{name}")) {
            let value = symbols.get(relocation.symbol)?.address.wrapping_add(relocation.addend).to_le_bytes();
            if let RelocationKind::Absolute(bytes) = relocation.kind {
                patch(&mut section.data, relocation.place, &value[..bytes]);
            }
        }
    } else if section.address != 0 {
        for (place, address) in relative_relocations(binary) {
            patch(&mut section.data, place.wrapping_sub(section.address), &address.to_le_bytes());
        }
    }
    Some(section.data)
}

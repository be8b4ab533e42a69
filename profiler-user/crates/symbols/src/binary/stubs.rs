//! Names for code that has no symbol but leads to one: PLT stubs, and the vDSO's bodies.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::relocations::{Relocation, relocations};
use super::symtab::{raw_symbols, string_at};
use super::{Binary, SymbolTable};
use crate::arch::{PltTarget, RelocationKind};

const PLT_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// Sorted by address.
#[derive(Default)]
pub struct Stubs(Vec<(Range<u64>, String)>);

impl Stubs {
    pub fn at(&self, address: u64) -> Option<(u64, &str)> {
        let (addresses, name) = self.0.get(self.0.partition_point(|stub| stub.0.end <= address))?;
        addresses.contains(&address).then_some((addresses.start, name))
    }

    pub fn is_in_plt(binary: &Binary, address: u64) -> bool {
        PLT_SECTIONS.iter().filter_map(|name| binary.section_header(name)).any(|plt| plt.addresses.contains(&address))
    }

    pub fn of_plt(binary: &Binary, functions: &SymbolTable) -> Self {
        let (lazy, eager) = (relocations(binary, ".rela.plt"), relocations(binary, ".rela.dyn"));
        let by_slot: FxHashMap<u64, &Relocation> = lazy
            .iter()
            .chain(&eager)
            .filter(|relocation| relocation.kind != RelocationKind::Relative)
            .map(|relocation| (relocation.place, relocation))
            .collect();
        let symbols = raw_symbols(binary, ".dynsym");
        let strings = binary.section(".dynstr").map(|section| section.data).unwrap_or_default();
        let name_of = |relocation: &Relocation| {
            let name = match relocation.kind {
                RelocationKind::Ifunc => functions.at(relocation.addend)?.name.as_bytes(),
                _ => string_at(&strings, symbols.get(relocation.symbol)?.name as usize)?,
            };
            (!name.is_empty()).then(|| format!("{}@plt", String::from_utf8_lossy(&name[..name.len().min(4096)])))
        };
        let mut stubs = Vec::new();
        for plt in PLT_SECTIONS.iter().filter_map(|name| binary.section(name)) {
            for stub in binary.arch().plt_stubs(&plt.data, plt.address) {
                let relocation = match stub.target {
                    PltTarget::Slot(slot) => by_slot.get(&slot).copied(),
                    PltTarget::Relocation(index) => lazy.get(index),
                };
                stubs.extend(relocation.and_then(name_of).map(|name| (stub.addresses, name)));
            }
        }
        stubs.sort_by_key(|stub| stub.0.start);
        Self(stubs)
    }

    /// The vDSO's exported functions are often a mere jump to a body that has no symbol.
    pub fn of_vdso(binary: &Binary, functions: &SymbolTable) -> Self {
        let bodies = functions.iter().filter(|symbol| symbol.name.starts_with("__vdso_")).filter_map(|symbol| {
            let code = binary.read_at_address(symbol.start, symbol.end - symbol.start)?;
            let target = binary.arch().first_jump_target(&code, symbol.start)?;
            let body = binary.cfi().entry_at(target).filter(|body| body.start == target)?;
            functions.at(target).is_none().then(|| (target..body.end(), symbol.name.to_owned()))
        });
        let mut bodies: Vec<_> = bodies.collect();
        bodies.sort_by_key(|body| body.0.start);
        Self(bodies)
    }
}

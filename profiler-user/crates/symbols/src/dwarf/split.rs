//! Finds the units that `-gsplit-dwarf` left outside a binary.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gimli::{Dwarf, DwarfPackage, SectionId};

use super::section::{Buffers, Bytes, keep};
use super::units::{Unit, Units};
use crate::DebugSearch;
use crate::binary::Binary;

pub struct SplitUnits<'a> {
    file: &'a Binary,
    path: &'a Path,
    search: &'a DebugSearch,
    buffers: &'a Buffers,
    packages: OnceCell<Vec<DwarfPackage<Bytes<'a>>>>,
    pub is_any_missing: bool,
}

impl<'a> SplitUnits<'a> {
    pub fn new(file: &'a Binary, path: &'a Path, search: &'a DebugSearch, buffers: &'a Buffers) -> Self {
        Self { file, path, search, buffers, packages: OnceCell::new(), is_any_missing: false }
    }

    /// The unit that has the entries of `unit`: itself, unless it is a skeleton.
    pub fn resolve(&mut self, units: &mut Units<'a>, unit: &Rc<Unit<'a>>) -> Option<Rc<Unit<'a>>> {
        if unit.parsed.dwo_id.is_none() {
            return Some(unit.clone());
        }
        let found = self.in_package(units, unit).or_else(|| self.in_object(units, unit));
        self.is_any_missing |= found.is_none();
        found
    }

    fn section(&self, file: &Binary, id: SectionId) -> gimli::Result<Bytes<'a>> {
        // A package's index refers to every section, and is checked against their lengths.
        Ok(keep(self.buffers, id.dwo_name().and_then(|name| file.section(name)).map(|section| section.data)))
    }

    fn in_package(&self, units: &mut Units<'a>, skeleton: &Rc<Unit<'a>>) -> Option<Rc<Unit<'a>>> {
        let packages = self.packages.get_or_init(|| {
            let files = self.search.dwarf_packages(self.path, self.file);
            files.flat_map(|file| DwarfPackage::load(|id| self.section(&file, id), Bytes::default())).collect()
        });
        let id = skeleton.parsed.dwo_id?;
        packages.iter().find_map(|package| units.add_split(package.find_cu(id, &skeleton.dwarf).ok()??, skeleton))
    }

    fn in_object(&self, units: &mut Units<'a>, skeleton: &Rc<Unit<'a>>) -> Option<Rc<Unit<'a>>> {
        let parts = [gimli::DW_AT_comp_dir, gimli::DW_AT_dwo_name, gimli::DW_AT_GNU_dwo_name];
        let written = PathBuf::from_iter(parts.into_iter().filter_map(|name| units.root_string(skeleton, name)));
        self.search.dwarf_objects(&written, self.path, self.file).find_map(|file| {
            let mut dwarf = Dwarf::load(|id| self.section(&file, id)).ok()?;
            dwarf.make_dwo(&skeleton.dwarf);
            units.add_split(dwarf, skeleton)
        })
    }
}

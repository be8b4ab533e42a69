//! DWARF that is read into memory: it is compressed, needs relocating, or is spread by dwz or `-gsplit-dwarf`.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, EndianSlice, LittleEndian, SectionId};
use typed_arena::Arena;

use super::Lines;
use crate::binary::{Binary, relocated};
use crate::symbols::remedy::Lack;
use crate::symbols::{Options, RawPlace};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
/// Keeps the sections that have been read.
type Sections = Arena<Vec<u8>>;

/// The sections that say nothing about functions and lines, and are large.
fn is_needless(section: SectionId) -> bool {
    use SectionId::*;
    matches!(section, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes)
}

fn keep(sections: &Sections, data: Option<Vec<u8>>) -> Bytes<'_> {
    Bytes::new(sections.alloc(data.unwrap_or_default()), LittleEndian)
}

fn load<'a>(file: &Binary, sections: &'a Sections) -> Option<Dwarf<Bytes<'a>>> {
    let section = |id: SectionId| (!is_needless(id)).then(|| relocated(file, id.name())).flatten();
    let mut dwarf = Dwarf::load(|id| gimli::Result::Ok(keep(sections, section(id)))).ok()?;
    dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
    Some(dwarf)
}

fn split_section<'a>(file: &Binary, id: SectionId, sections: &'a Sections) -> gimli::Result<Bytes<'a>> {
    // A package's index refers to every section, and is checked against their lengths.
    Ok(keep(sections, id.dwo_name().and_then(|name| file.section(name)).map(|section| section.data)))
}

/// Finds the units that `-gsplit-dwarf` left outside a binary.
struct SplitUnits<'a> {
    file: &'a Binary,
    path: &'a Path,
    options: &'a Options,
    sections: &'a Sections,
    packages: OnceCell<Vec<DwarfPackage<Bytes<'a>>>>,
    is_any_missing: bool,
}

impl<'a> SplitUnits<'a> {
    fn in_package(&self, wanted: &SplitDwarfLoad<Bytes<'a>>) -> Option<Dwarf<Bytes<'a>>> {
        let packages = self.packages.get_or_init(|| {
            let files = self.options.dwarf_packages(self.path, self.file);
            let load = |file| DwarfPackage::load(|id| split_section(&file, id, self.sections), Bytes::default());
            files.flat_map(load).collect()
        });
        packages.iter().find_map(|package| package.find_cu(wanted.dwo_id, &wanted.parent).ok()?)
    }

    fn in_object(&self, wanted: &SplitDwarfLoad<Bytes<'a>>) -> Option<Dwarf<Bytes<'a>>> {
        let parts = [&wanted.comp_dir, &wanted.path].into_iter().flatten();
        let written = PathBuf::from_iter(parts.map(|part| OsStr::from_bytes(part.slice())));
        self.options.dwarf_objects(&written, self.path, self.file).find_map(|file| {
            let mut dwarf = Dwarf::load(|id| split_section(&file, id, self.sections)).ok()?;
            dwarf.make_dwo(&wanted.parent);
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            (unit.dwo_id == Some(wanted.dwo_id)).then_some(dwarf)
        })
    }

    fn find(&mut self, wanted: &SplitDwarfLoad<Bytes<'a>>) -> Option<Arc<Dwarf<Bytes<'a>>>> {
        let Some(found) = self.in_package(wanted).or_else(|| self.in_object(wanted)) else {
            self.is_any_missing = true;
            return None;
        };
        Some(Arc::new(found))
    }
}

fn chain<'a>(context: &Context<Bytes<'a>>, split: &mut SplitUnits<'a>, address: u64) -> gimli::Result<Vec<RawPlace>> {
    let mut lookup = context.find_frames(address);
    let mut frames = loop {
        match lookup {
            LookupResult::Output(frames) => break frames?,
            LookupResult::Load { load, continuation } => lookup = continuation.resume(split.find(&load)),
        }
    };
    let mut places = Vec::new();
    while let Some(frame) = frames.next()? {
        let name = frame.function.as_ref().map(|function| function.name.to_string_lossy());
        places.push(RawPlace {
            function: name.unwrap_or_default().into_owned(),
            file: frame.location.as_ref().and_then(|at| at.file).unwrap_or_default().to_owned(),
            line: frame.location.and_then(|at| at.line).unwrap_or(0),
        });
    }
    places.reverse();
    Ok(places)
}

pub fn lines(file: &Binary, path: &Path, addresses: &[u64], options: &Options) -> Option<Lines> {
    let sections = &Sections::new();
    let mut dwarf = load(file, sections).filter(|dwarf| dwarf.units().next().is_ok_and(|unit| unit.is_some()))?;
    let mut lack = None;
    if file.has_section(".gnu_debugaltlink") || file.has_section(".debug_sup") {
        match options.supplement(file).and_then(|supplement| load(&supplement, sections)) {
            Some(supplement) => dwarf.set_sup(supplement),
            None => lack = Some(Lack::Supplement),
        }
    }
    let context = Context::from_dwarf(dwarf).ok()?;
    let mut split = SplitUnits { file, path, options, sections, packages: OnceCell::new(), is_any_missing: false };
    let chains = addresses.iter().map(|&address| {
        chain(&context, &mut split, address).unwrap_or_else(|_| {
            lack.get_or_insert(Lack::ReadableDwarf);
            Vec::new()
        })
    });
    let chains = chains.collect();
    Some(Lines { chains, lack: lack.or(split.is_any_missing.then_some(Lack::SplitDwarf)) })
}

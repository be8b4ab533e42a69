//! DWARF that is spread over several files, by dwz or by `-gsplit-dwarf`, or that needs relocating.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ffi::OsStr;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, EndianReader, LittleEndian, Reader, SectionId};

use super::Lines;
use crate::binary::{Binary, relocated};
use crate::symbols::remedy::Lack;
use crate::symbols::{Options, RawPlace};

type Bytes = EndianReader<LittleEndian, Rc<[u8]>>;

/// The sections that say nothing about functions and lines, and are large.
fn is_needless(section: SectionId) -> bool {
    use SectionId::*;
    matches!(section, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes)
}

fn bytes(data: Option<Vec<u8>>) -> Bytes {
    Bytes::new(data.unwrap_or_default().into(), LittleEndian)
}

fn load(file: &Binary) -> Option<Dwarf<Bytes>> {
    let section = |id: SectionId| (!is_needless(id)).then(|| relocated(file, id.name())).flatten();
    let mut dwarf = Dwarf::load(|id| gimli::Result::Ok(bytes(section(id)))).ok()?;
    dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
    Some(dwarf)
}

fn split_section(file: &Binary, id: SectionId) -> gimli::Result<Bytes> {
    // A package's index refers to every section, and is checked against their lengths.
    Ok(bytes(id.dwo_name().and_then(|name| file.section(name)).map(|section| section.data)))
}

/// Finds the units that `-gsplit-dwarf` left outside a binary.
struct SplitUnits<'a> {
    file: &'a Binary,
    path: &'a Path,
    options: &'a Options,
    packages: OnceCell<Vec<DwarfPackage<Bytes>>>,
    is_any_missing: bool,
}

impl SplitUnits<'_> {
    fn in_package(&self, wanted: &SplitDwarfLoad<Bytes>) -> Option<Dwarf<Bytes>> {
        let packages = self.packages.get_or_init(|| {
            let files = self.options.dwarf_packages(self.path, self.file);
            files.filter_map(|file| DwarfPackage::load(|id| split_section(&file, id), bytes(None)).ok()).collect()
        });
        packages.iter().find_map(|package| package.find_cu(wanted.dwo_id, &wanted.parent).ok()?)
    }

    fn in_object(&self, wanted: &SplitDwarfLoad<Bytes>) -> Option<Dwarf<Bytes>> {
        let parts = [&wanted.comp_dir, &wanted.path].into_iter().flatten();
        let written = PathBuf::from_iter(parts.map(|part| OsStr::from_bytes(part.deref())));
        self.options.dwarf_objects(&written, self.path, self.file).find_map(|file| {
            let mut dwarf = Dwarf::load(|id| split_section(&file, id)).ok()?;
            dwarf.make_dwo(&wanted.parent);
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            (unit.dwo_id == Some(wanted.dwo_id)).then_some(dwarf)
        })
    }

    #[expect(clippy::arc_with_non_send_sync, reason = "addr2line asks for an Arc")]
    fn find(&mut self, wanted: &SplitDwarfLoad<Bytes>) -> Option<Arc<Dwarf<Bytes>>> {
        let Some(found) = self.in_package(wanted).or_else(|| self.in_object(wanted)) else {
            self.is_any_missing = true;
            return None;
        };
        Some(Arc::new(found))
    }
}

fn chain(context: &Context<Bytes>, split: &mut SplitUnits, address: u64) -> gimli::Result<Vec<RawPlace>> {
    let mut lookup = context.find_frames(address);
    let mut frames = loop {
        match lookup {
            LookupResult::Output(frames) => break frames?,
            LookupResult::Load { load, continuation } => lookup = continuation.resume(split.find(&load)),
        }
    };
    let mut places = Vec::new();
    while let Some(frame) = frames.next()? {
        let name = frame.function.as_ref().and_then(|function| function.name.to_string_lossy().ok());
        places.push(RawPlace {
            function: name.map(Cow::into_owned).unwrap_or_default(),
            file: frame.location.as_ref().and_then(|at| at.file).unwrap_or_default().to_owned(),
            line: frame.location.and_then(|at| at.line).unwrap_or(0),
        });
    }
    places.reverse();
    Ok(places)
}

pub fn lines(file: &Binary, path: &Path, addresses: &[u64], options: &Options) -> Option<Lines> {
    let mut dwarf = load(file).filter(|dwarf| dwarf.units().next().is_ok_and(|unit| unit.is_some()))?;
    let mut lack = None;
    if file.has_section(".gnu_debugaltlink") || file.has_section(".debug_sup") {
        match options.supplement(file).and_then(|supplement| load(&supplement)) {
            Some(supplement) => dwarf.set_sup(supplement),
            None => lack = Some(Lack::Supplement),
        }
    }
    let context = Context::from_dwarf(dwarf).ok()?;
    let mut split = SplitUnits { file, path, options, packages: OnceCell::new(), is_any_missing: false };
    let chains = addresses.iter().map(|&address| {
        chain(&context, &mut split, address).unwrap_or_else(|_| {
            lack.get_or_insert(Lack::ReadableDwarf);
            Vec::new()
        })
    });
    let chains = chains.collect();
    Some(Lines { chains, lack: lack.or(split.is_any_missing.then_some(Lack::SplitDwarf)) })
}

//! Finds the source files and binaries that a recording names.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;

use crate::binary::source::{self, Original, Source, SourceMap};
use crate::binary::{Binary, DebugSearch, Wanted};
use crate::cli::naming::DebugFlags;
use crate::profile::ModuleId;
use crate::query::Selection;
use crate::view::annotate::SourceFiles;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct SourceFlags {
    /// Look under NEW for the source files that were built under OLD; may be repeated
    #[arg(long = "source-map", value_name = "OLD=NEW")]
    maps: Vec<SourceMap>,
    #[command(flatten)]
    debug: DebugFlags,
}

/// The files of the very build that ran, as far as this machine has them.
pub struct Build {
    pub binary: Option<Binary>,
    pub debug_file: Option<Binary>,
    checksums: HashMap<PathBuf, [u8; 16]>,
}

pub struct Sources<'a> {
    selection: &'a Selection,
    maps: &'a [SourceMap],
    pub search: DebugSearch,
    builds: HashMap<ModuleId, Rc<Build>>,
    /// All that were asked for.
    pub files: SourceFiles,
}

impl<'a> Sources<'a> {
    pub fn new(selection: &'a Selection, flags: &'a SourceFlags) -> Result<Self> {
        let search = flags.debug.options()?;
        Ok(Self { selection, maps: &flags.maps, search, builds: HashMap::new(), files: SourceFiles::new() })
    }

    pub fn is_on_disk(&self, path: &str) -> bool {
        source::find(Path::new(path), self.maps).is_some()
    }

    pub fn build(&mut self, id: ModuleId) -> Rc<Build> {
        let build = self.builds.entry(id).or_insert_with(|| {
            let module = &self.selection.profile[id];
            let path = Path::new(&module.path);
            let binary = self.search.binary(path, &module.build_id, (module.modified_ns, module.fingerprint));
            let wanted = Wanted { path, build_id: &module.build_id, binary: binary.as_ref() };
            let has_dwarf = binary.as_ref().is_some_and(Binary::has_dwarf);
            let debug_file = if has_dwarf { None } else { self.search.debug_file(&wanted) };
            let checksums = debug_file.as_ref().or(binary.as_ref()).map(source::checksums).unwrap_or_default();
            Rc::new(Build { binary, debug_file, checksums })
        });
        build.clone()
    }

    /// `module` is a build that the file went into.
    pub fn load(&mut self, path: &str, module: ModuleId) -> &Result<Source, String> {
        if !self.files.contains_key(path) {
            let source = self.read(path, module);
            self.files.insert(path.to_owned(), source);
        }
        &self.files[path]
    }

    /// A file on disk that may have changed gives way to debuginfod's copy.
    fn read(&mut self, path: &str, module: ModuleId) -> Result<Source, String> {
        let on_disk =
            source::find(Path::new(path), self.maps).map(|file| Source::read(file, self.original(path, module)));
        let found = match on_disk {
            Some(Ok(ref source)) if source.change.is_none() => on_disk,
            _ => self.fetch(path, module).or(on_disk),
        };
        let found = found.ok_or("it is not on this machine; say where it is with --source-map OLD=NEW")?;
        found.map_err(|error| error.to_string())
    }

    fn fetch(&self, path: &str, module: ModuleId) -> Option<Result<Source>> {
        let cached = self.search.source_file(&self.selection.profile[module].build_id, path)?;
        Some(Source::read(source::find(&cached, &[])?, Original::Certain))
    }

    fn original(&mut self, path: &str, module: ModuleId) -> Original {
        let build = self.build(module);
        let recorded = self.selection.origin.saturating_add(self.selection.span.end);
        let built = build.binary.as_ref().map_or(recorded, |binary| binary.modified_ns().min(recorded));
        build.checksums.get(Path::new(path)).map_or(Original::Before(built), |&sum| Original::Checksum(sum))
    }
}

//! Finds the source files and binaries that a recording names.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use spent_analysis::profile::{Credentials, ModuleId, file_name};
use spent_analysis::query::Selection;
use spent_analysis::query::users::Users;
use spent_analysis::view::annotate::{SourceFiles, SourceText};
use spent_symbols::binary::source::{self, Change, Finder, Original, Source, SourceMap};
use spent_symbols::binary::{Binary, DebugSearch, Wanted};
use spent_sys::files::open_regular;
use spent_sys::identity::Identity;

use crate::cli::naming::DebugFlags;

const NOT_FOUND: &str = "it is not on this machine; say where it is with --source-map OLD=NEW";

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct SourceFlags {
    /// Replace the prefix OLD with NEW in the paths of source files; may be repeated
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
    finder: Finder<'a>,
    users: OnceCell<Users<'a>>,
    /// Each path with the builds that have asked for it.
    asked: HashSet<(String, ModuleId)>,
    pub search: DebugSearch,
    builds: HashMap<ModuleId, Rc<Build>>,
    /// All that were asked for.
    pub files: SourceFiles,
}

impl<'a> Sources<'a> {
    pub fn new(selection: &'a Selection, flags: &'a SourceFlags) -> Result<Self> {
        let search = flags.debug.options()?;
        Ok(Self {
            selection,
            finder: Finder::new(&flags.maps),
            users: OnceCell::new(),
            asked: HashSet::new(),
            search,
            builds: HashMap::new(),
            files: SourceFiles::new(),
        })
    }

    pub fn is_on_disk(&self, path: &str) -> bool {
        self.finder.find(Path::new(path)).is_ok()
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

    /// `module` is a build that the file went into. A file that is refused to one build is refused to all after it.
    pub fn load(&mut self, path: &str, module: ModuleId) -> &Result<SourceText, String> {
        if self.asked.insert((path.to_owned(), module)) && !self.files.get(path).is_some_and(Result::is_err) {
            let text = |source: Source| SourceText { is_newer: source.change.is_some(), lines: source.lines };
            let source = self.read(path, module).map(text).map_err(|error| error.to_string());
            self.files.insert(path.to_owned(), source);
        }
        &self.files[path]
    }

    /// The files that are on this machine and yet are not shown, each with the reason.
    pub fn withheld(&self) -> impl Iterator<Item = (&String, &String)> {
        let failures = self.files.iter().filter_map(|(path, source)| Some((path, source.as_ref().err()?)));
        failures.filter(|(_, why)| *why != NOT_FOUND)
    }

    /// A file on disk that may have changed gives way to debuginfod's copy.
    fn read(&mut self, path: &str, module: ModuleId) -> Result<Source> {
        let original = self.original(path, module);
        match self.read_from_disk(path, module, original) {
            Ok(source) if source.change.is_none() => Ok(source),
            on_disk => self.fetch(path, module, original).map_or(on_disk, Ok),
        }
    }

    /// The path is the profiled program's to choose, so it must lead to nothing that the program could not read.
    fn read_from_disk(&self, path: &str, module: ModuleId, original: Original) -> Result<Source> {
        let found = match self.finder.find(Path::new(path)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                bail!("you may not read it (sudo gives no more rights here); name a copy with --source-map OLD=NEW")
            }
            found => found.context(NOT_FOUND)?,
        };
        for Credentials { uid, gid, groups } in self.users.get_or_init(|| Users::of(self.selection)).running(module) {
            if !found.is_readable_by(&Identity { uid: *uid, gid: *gid, groups: groups.clone() }) {
                bail!(
                    "user {uid} ran the program and may not read it; if only a folder above is private, use --source-map DIR=DIR"
                );
            }
        }
        let source = Source::read(found.file, original)?;
        ensure!(
            source.change != Some(Change::Differs),
            "{} has changed since the build; name the old one with --source-map OLD=NEW",
            file_name(path)
        );
        Ok(source)
    }

    fn fetch(&self, path: &str, module: ModuleId, original: Original) -> Option<Source> {
        let cached = self.search.source_file(&self.selection.profile[module].build_id, path)?;
        let original = if let Original::Checksum(_) = original { original } else { Original::Certain };
        Source::read(open_regular(&cached).ok()?, original).ok().filter(|source| source.change.is_none())
    }

    fn original(&mut self, path: &str, module: ModuleId) -> Original {
        let build = self.build(module);
        let recorded = (self.selection.origin + self.selection.span.end).0;
        let built = build.binary.as_ref().map_or(recorded, |binary| binary.modified_ns().min(recorded));
        build.checksums.get(Path::new(path)).map_or(Original::Before(built), |&sum| Original::Checksum(sum))
    }
}

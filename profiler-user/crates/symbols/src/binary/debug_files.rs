//! Finds the files that go with a binary. A file counts only if its build ID or checksum matches.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use spent_sys::files::{Root, path_of};

use super::debuginfod::Artifact;
use super::stamp::checksum;
use super::symtab::string_at;
use super::{Binary, Debuginfod, InflatedSections};

const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";
/// The largest debug file that is read whole to check it, which only those without a build ID are.
const MAX_CHECKSUMMED_BYTES: u64 = 4 << 30;

/// Where to look, besides the usual places.
#[derive(Clone, Default)]
pub struct DebugSearch {
    /// Absolute paths.
    pub directories: Vec<PathBuf>,
    pub debuginfod: Option<Arc<Debuginfod>>,
    pub inflated: Option<Arc<InflatedSections>>,
    /// Set when a file could not be opened for want of a descriptor, and so may not be missing.
    pub ran_out_of_descriptors: Arc<AtomicBool>,
}

/// What is known of the binary whose files are sought.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub path: &'a Path,
    pub build_id: &'a [u8],
    pub binary: Option<&'a Binary>,
}

impl<'a> From<&'a Binary> for Wanted<'a> {
    fn from(binary: &'a Binary) -> Self {
        Self { path: &binary.path, build_id: binary.build_id(), binary: Some(binary) }
    }
}

pub(super) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// `path` below `directory`, even if it is absolute.
fn under(directory: &Path, path: &Path) -> PathBuf {
    directory.join(path.strip_prefix("/").unwrap_or(path))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

fn build_id_path(directory: &Path, build_id: &[u8], suffix: &str) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    Some(directory.join(format!(".build-id/{first:02x}/{}{suffix}", hex::encode(rest))))
}

/// The name and checksum in `.gnu_debuglink`.
fn debug_link(binary: &Binary) -> Option<(PathBuf, u32)> {
    let link = binary.section(".gnu_debuglink")?.data;
    Some((OsStr::from_bytes(string_at(&link, 0)?).into(), u32::from_le_bytes(*link.last_chunk()?)))
}

impl DebugSearch {
    /// The value, if there is one. It notes if descriptors ran out.
    pub fn checked<T>(&self, result: io::Result<T>) -> Option<T> {
        self.ran_out_of_descriptors.fetch_or(result.as_ref().is_err_and(is_out_of_descriptors), Ordering::Relaxed);
        result.ok()
    }

    /// Each directory may also be an unpacked debug package.
    fn debug_directories(&self) -> impl Iterator<Item = PathBuf> {
        let given = self.directories.iter().flat_map(|given| [given.clone(), under(given, SYSTEM_DIRECTORY.as_ref())]);
        given.chain([SYSTEM_DIRECTORY.into()])
    }

    /// Opens each path that exists: in our own root, and then in the root where `near` lives.
    /// A container chooses these paths, so outside it only the debug directories are looked in.
    fn open_each(&self, paths: Vec<PathBuf>, near: Option<&Binary>) -> impl Iterator<Item = Binary> + use<> {
        let own = self.checked(Root::own());
        let foreign = near.map(|binary| &binary.root).filter(|root| Some(*root) != own.as_ref());
        let is_allowed = |path: &&PathBuf| {
            let is_inside = self.debug_directories().any(|directory| path.starts_with(directory));
            foreign.is_none() || (is_inside && path.components().all(|part| part != Component::ParentDir))
        };
        let outside = own.iter().flat_map(|root| paths.iter().filter(is_allowed).map(move |path| (root, path)));
        let inside = foreign.into_iter().flat_map(|root| paths.iter().map(move |path| (root, path)));
        let places = Vec::from_iter(outside.chain(inside).map(|(root, path)| (root.clone(), path.clone())));
        let search = self.clone();
        places
            .into_iter()
            .filter_map(move |(root, path)| Binary::new(search.checked(root.open(&path))?, path, root).ok())
    }

    /// The places of a file that belongs at `path`: there, and in each debug directory.
    fn places(&self, path: &Path) -> Vec<PathBuf> {
        let name = path.file_name().unwrap_or_default();
        // Packages that predate the merging of /lib into /usr/lib keep the old paths.
        let unmerged = path.strip_prefix("/usr").unwrap_or(path);
        let mirrored = self.debug_directories().flat_map(|at| [under(&at, path), under(&at, unmerged), at.join(name)]);
        let mut places: Vec<_> = [path.to_owned()].into_iter().chain(mirrored).collect();
        places.dedup();
        places
    }

    fn by_build_id(&self, build_id: &[u8], suffix: &str) -> Vec<PathBuf> {
        self.debug_directories().filter_map(|directory| build_id_path(&directory, build_id, suffix)).collect()
    }

    /// The file with a binary's DWARF, or failing that with its symbols.
    pub fn local_debug_file(&self, wanted: &Wanted) -> Option<Binary> {
        let link = wanted.binary.and_then(debug_link);
        let mut paths = self.by_build_id(wanted.build_id, ".debug");
        if let Some((name, _)) = &link {
            paths.extend(self.places(&wanted.path.with_file_name(name)));
            paths.push(wanted.path.with_file_name(".debug").join(name));
        }
        if wanted.path.is_absolute() {
            paths.extend(self.places(&with_suffix(wanted.path, ".debug")));
            paths.extend(self.places(wanted.path));
        }
        best(self.open_each(paths, wanted.binary).filter(|file| match wanted.build_id {
            [] => link.as_ref().is_some_and(|link| {
                file.path != wanted.path && checksum(&file.file, MAX_CHECKSUMMED_BYTES) == Some(link.1)
            }),
            build_id => file.build_id() == build_id,
        }))
    }

    /// The binary itself, when no descriptor of it was kept. Without a build ID, it must have `marks`:
    /// its modification time and fingerprint.
    fn local_binary(&self, path: &Path, build_id: &[u8], marks: (u64, u32)) -> Option<Binary> {
        let paths = [self.places(path), self.by_build_id(build_id, "")].concat();
        let mut found = self.open_each(paths, None).find(|file| {
            let has_code = file.sections().is_empty() || file.has_section(".text");
            file.build_id() == build_id
                && has_code
                && (!build_id.is_empty() || (file.modified_ns(), file.fingerprint()) == marks)
        })?;
        found.path = path.to_owned();
        Some(found)
    }

    fn download(&self, build_id: &[u8], artifact: Artifact, label: &Path) -> Option<Binary> {
        let path = self.checked(self.debuginfod.as_ref()?.fetch(build_id, artifact, label))??;
        self.open_each(vec![path], None).find(|file| file.build_id() == build_id)
    }

    /// As [`DebugSearch::local_debug_file`], and then from debuginfod.
    pub fn debug_file(&self, wanted: &Wanted) -> Option<Binary> {
        let remote = std::iter::once_with(|| self.download(wanted.build_id, Artifact::DebugFile, wanted.path));
        best(self.local_debug_file(wanted).into_iter().chain(remote.flatten()))
    }

    /// As [`DebugSearch::local_binary`], and then from debuginfod.
    pub fn binary(&self, path: &Path, build_id: &[u8], marks: (u64, u32)) -> Option<Binary> {
        self.local_binary(path, build_id, marks).or_else(|| {
            let mut found = self.download(build_id, Artifact::Executable, path)?;
            found.path = path.to_owned();
            Some(found)
        })
    }

    /// A source file from debuginfod, by the absolute path that DWARF gives.
    pub fn source_file(&self, build_id: &[u8], path: &str) -> Option<PathBuf> {
        let servers = self.debuginfod.as_ref().filter(|_| path.starts_with('/'))?;
        self.checked(servers.fetch(build_id, Artifact::Source(path), Path::new(path)))?
    }

    /// The file to which dwz moved the DWARF that `file` shares with others.
    pub fn supplement(&self, file: &Binary) -> Option<Binary> {
        let (name, id) = supplement_link(file)?;
        // A relative link counts from where the file really is, and not from a link to it.
        let real_path = std::fs::read_link(path_of(&file.file)).unwrap_or_default();
        let mut paths = self.by_build_id(&id, ".debug");
        paths.extend([&real_path, &file.path].iter().flat_map(|path| self.places(&path.with_file_name(&name))));
        if let Ok(within) = name.strip_prefix(SYSTEM_DIRECTORY) {
            paths.extend(self.places(within));
        }
        let is_match = |found: &Binary| {
            found.build_id() == id || supplement_link(found).is_some_and(|own| own == (PathBuf::new(), id.clone()))
        };
        self.open_each(paths, Some(file)).find(is_match).or_else(|| self.download(&id, Artifact::DebugFile, &name))
    }

    /// The files that may be the `.dwp` of a binary.
    pub fn dwarf_packages(&self, path: &Path, near: &Binary) -> impl Iterator<Item = Binary> + use<> {
        self.open_each(self.places(&with_suffix(path, ".dwp")), Some(near))
    }

    /// The files that may be a unit's `.dwo`: where the compiler wrote it, or beside the binary.
    pub fn dwarf_objects(&self, written: &Path, path: &Path, near: &Binary) -> impl Iterator<Item = Binary> + use<> {
        let beside = path.with_file_name(written.file_name().unwrap_or_default());
        self.open_each([self.places(written), vec![beside]].concat(), Some(near))
    }
}

/// The path and the ID in `.gnu_debugaltlink`, or in DWARF 5's `.debug_sup`.
fn supplement_link(file: &Binary) -> Option<(PathBuf, Vec<u8>)> {
    let (link, before_name, before_id) = match file.section(".gnu_debugaltlink") {
        Some(link) => (link.data, 0, 0),
        None => (file.section(".debug_sup")?.data, 3, 1),
    };
    let name = string_at(&link, before_name)?;
    let id = link.get(before_name + name.len() + 1 + before_id..).filter(|id| (1..=64).contains(&id.len()))?;
    Some((OsStr::from_bytes(name).into(), id.to_vec()))
}

fn best(matches: impl Iterator<Item = Binary>) -> Option<Binary> {
    let mut with_symbols = None;
    for file in matches {
        if file.has_dwarf() {
            return Some(file);
        }
        with_symbols = with_symbols.or(file.has_section(".symtab").then_some(file));
    }
    with_symbols
}

//! Opens each mapped file once, as soon as it is mapped: later it may be deleted or replaced.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use rustc_hash::{FxHashMap, FxHashSet};
use spent_recording::{MonotonicTime, Nanos, UnixTime};
use spent_symbols::binary::Binary;
use spent_sys::files::{self, Root};
use spent_sys::task;

use crate::lock;
use crate::process::{Backing, FileId, MappedFile};
use crate::request::NewMapping;

/// How long a file that no process maps stays open, in case it is run again.
const KEEP: Nanos = 30_000_000_000;
/// Beyond so many open files, those that no process maps are closed at once.
const KEEP_FILES: usize = 512;
const VDSO: FileId = FileId(1);

#[derive(PartialEq, Eq, Hash)]
struct Identity {
    /// The two cannot be reused while the file is open.
    device: (u32, u32),
    inode: u64,
    /// btrfs's subvolumes share a device, and repeat inode numbers.
    path: PathBuf,
    /// In containers they repeat paths too. This is the size and date of a file that is not the first with all three.
    sibling: Option<(u64, SystemTime)>,
}

pub struct Files {
    /// With when each was last in use. It is never locked during a system call on one of them.
    open: Mutex<FxHashMap<Identity, (Arc<MappedFile>, MonotonicTime)>>,
    vdso: Arc<MappedFile>,
    last_id: AtomicU32,
}

pub fn without_deleted_mark(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    Path::new(std::ffi::OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)))
}

fn link_to(NewMapping { tid, range, .. }: &NewMapping) -> PathBuf {
    format!("/proc/{tid}/map_files/{:x}-{:x}", range.addresses.start.0, range.addresses.end.0).into()
}

/// Opens the very file that was mapped, and nothing that has taken its place or its path since.
pub fn open(mapping: &NewMapping, root: &Root) -> Option<File> {
    let range = &mapping.range;
    // Overlay and btrfs file systems give `stat` another device, and overlay other high inode bits.
    let is_same = |file: &File| file.metadata().is_ok_and(|status| status.ino() as u32 == range.inode as u32);
    let path = without_deleted_mark(&range.path);
    let through_link = || {
        let file = files::open_regular(&link_to(mapping)).ok()?;
        let same_path = || std::fs::read_link(files::path_of(&file)).is_ok_and(|now| now == range.path);
        (is_same(&file) || same_path()).then_some(file)
    };
    root.open(path).ok().filter(is_same).or_else(through_link)
}

/// A date in the future is another machine's clock, and tells nothing.
fn was_written_since(binary: &Binary, time: MonotonicTime) -> bool {
    let now = task::unix_now();
    (now - (task::monotonic_now() - time)..now).contains(&UnixTime(binary.modified_ns()))
}

/// `touch` sets both dates, and a write only one. Reading the file moves the other, so ask before that.
fn has_equal_dates(file: &File) -> bool {
    file.metadata().is_ok_and(|status| status.accessed().ok() == status.modified().ok())
}

fn size_and_date(file: &File) -> Option<(u64, SystemTime)> {
    let status = file.metadata().ok()?;
    Some((status.size(), status.modified().ok()?))
}

fn is_deleted(file: &MappedFile) -> bool {
    file.binary.as_ref().is_some_and(|binary| binary.file.metadata().is_ok_and(|status| status.nlink() == 0))
}

impl Files {
    pub fn new() -> Self {
        let binary = Binary::vdso().ok().map(Arc::new);
        let vdso = MappedFile { id: VDSO, path: "[vdso]".into(), binary, is_vdso: true, ..MappedFile::default() };
        Self { open: Mutex::default(), vdso: Arc::new(vdso), last_id: AtomicU32::new(VDSO.0) }
    }

    pub fn backing_of(&self, mapping: &NewMapping, root: &Root) -> Backing {
        if mapping.range.is_vdso() {
            return Backing::File(self.vdso.clone());
        }
        if mapping.range.is_anonymous() {
            return Backing::generated(&mapping.range);
        }
        let identity = self.identify(mapping, root);
        let held = self.held(&identity, mapping.time);
        if let Some(file) = held.as_ref().filter(|file| file.binary.as_ref().is_some_and(|it| !it.is_overwritten())) {
            return Backing::File(file.clone());
        }
        let file = self.read(mapping, root, identity.path.clone());
        let is_memory = identity.path.as_os_str().as_bytes().starts_with(b"/memfd:");
        if is_memory && !file.binary.as_deref().is_some_and(Binary::is_elf) {
            return Backing::Generated { is_shared: false };
        }
        let file = Arc::new(file);
        let mut open = lock(&self.open);
        let (current, _) = open.entry(identity).or_insert_with(|| (file.clone(), mapping.time));
        // Another worker may have opened it meanwhile, and then its tables are shared.
        if current.binary.is_none() || held.as_ref().is_some_and(|held| held.id == current.id) {
            *current = file.clone();
        }
        Backing::File(current.clone())
    }

    fn held(&self, identity: &Identity, time: MonotonicTime) -> Option<Arc<MappedFile>> {
        let mut open = lock(&self.open);
        let (file, used) = open.get_mut(identity)?;
        *used = time;
        Some(file.clone())
    }

    fn read(&self, mapping: &NewMapping, root: &Root, path: PathBuf) -> MappedFile {
        let lacked_descriptor = !self.make_room(root);
        let file = if lacked_descriptor { None } else { open(mapping, root) };
        let looks_touched = file.as_ref().is_some_and(has_equal_dates);
        // A process that still maps the file runs what it now holds.
        let was_only_touched = || looks_touched && link_to(mapping).symlink_metadata().is_ok();
        let binary = file.and_then(|file| Binary::new(file, path.clone(), root.clone()).ok());
        let binary = binary.filter(|binary| !was_written_since(binary, mapping.time) || was_only_touched());
        let id = FileId(self.last_id.fetch_add(1, Relaxed) + 1);
        MappedFile { id, path, binary: binary.map(Arc::new), lacked_descriptor, ..MappedFile::default() }
    }

    fn identify(&self, mapping: &NewMapping, root: &Root) -> Identity {
        let range = &mapping.range;
        let path = without_deleted_mark(&range.path).to_owned();
        let first = Identity { device: range.device, inode: range.inode, path, sibling: None };
        let held = self.held(&first, mapping.time).and_then(|file| file.binary.clone());
        let sibling = held.filter(|held| held.root != *root).and_then(|held| {
            size_and_date(&open(mapping, root)?).filter(|&own| Some(own) != size_and_date(&held.file))
        });
        Identity { sibling, ..first }
    }

    /// Returns whether one more file can be held open.
    fn make_room(&self, root: &Root) -> bool {
        files::has_spare_descriptors(root) || {
            let unmapped = Vec::from_iter(lock(&self.open).extract_if(|_, (file, _)| Arc::strong_count(file) == 1));
            drop(unmapped);
            files::has_spare_descriptors(root)
        }
    }

    /// Returns the files that are still open though they have been deleted.
    pub fn close_unused(&self, time: MonotonicTime) -> FxHashSet<FileId> {
        let all = Vec::from_iter(lock(&self.open).values().map(|(file, _)| file.clone()));
        let keep = if all.len() > KEEP_FILES { 0 } else { KEEP };
        let mut deleted: FxHashSet<FileId> =
            all.into_iter().filter(|file| is_deleted(file)).map(|file| file.id).collect();
        let unused = Vec::from_iter(lock(&self.open).extract_if(|_, (file, used)| {
            if Arc::strong_count(file) > 1 {
                *used = time;
                return false;
            }
            *used + keep < time || deleted.contains(&file.id)
        }));
        unused.into_iter().for_each(|(_, (file, _))| _ = deleted.remove(&file.id));
        deleted
    }
}

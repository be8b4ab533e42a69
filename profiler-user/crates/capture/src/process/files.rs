//! Opens each mapped file once, as soon as it is mapped: later it may be deleted or replaced.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustc_hash::{FxHashMap, FxHashSet};
use spent_symbols::binary::Binary;
use spent_sys::files::{self, Root};
use spent_sys::procfs::MappedRange;
use spent_sys::task;

use super::Code;

/// How long a file that no process maps stays open, in case it is run again.
const KEEP_NS: u64 = 30_000_000_000;
/// Beyond so many open files, those that no process maps are closed at once.
const KEEP_FILES: usize = 512;

#[derive(Default)]
pub struct MappedFile {
    /// Never 0, and never reused.
    pub id: u32,
    pub path: PathBuf,
    /// Absent if it could not be opened.
    pub binary: Option<Arc<Binary>>,
    pub is_vdso: bool,
    /// It was not opened, as too many files were open already.
    pub lacked_descriptor: bool,
}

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
    /// With when each was last in use.
    open: FxHashMap<Identity, (Arc<MappedFile>, u64)>,
    vdso: Arc<MappedFile>,
    last_id: u32,
}

pub fn without_deleted_mark(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    Path::new(std::ffi::OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)))
}

fn link_to(tid: u32, range: &MappedRange) -> PathBuf {
    format!("/proc/{tid}/map_files/{:x}-{:x}", range.addresses.start, range.addresses.end).into()
}

/// Opens the very file that was mapped, and nothing that has taken its place or its path since.
pub fn open(tid: u32, range: &MappedRange, root: &Root) -> Option<File> {
    // Overlay and btrfs file systems give `stat` another device, and overlay other high inode bits.
    let is_same = |file: &File| file.metadata().is_ok_and(|status| status.ino() as u32 == range.inode as u32);
    let path = without_deleted_mark(&range.path);
    let through_link = || {
        let file = files::open_regular(&link_to(tid, range)).ok()?;
        let same_path = || std::fs::read_link(files::path_of(&file)).is_ok_and(|now| now == range.path);
        (is_same(&file) || same_path()).then_some(file)
    };
    root.open(path).ok().filter(is_same).or_else(through_link)
}

/// `time` is on the monotonic clock. A date in the future is another machine's clock, and tells nothing.
fn was_written_since(binary: &Binary, time: u64) -> bool {
    let now = task::wall_clock_ns();
    (now.saturating_sub(task::monotonic_ns().saturating_sub(time))..now).contains(&binary.modified_ns())
}

/// `touch` sets both dates, and a write only one. Reading the file moves the other, so ask before that.
fn has_equal_dates(file: &File) -> bool {
    file.metadata().is_ok_and(|status| status.accessed().ok() == status.modified().ok())
}

fn size_and_date(file: &File) -> Option<(u64, SystemTime)> {
    let status = file.metadata().ok()?;
    Some((status.size(), status.modified().ok()?))
}

impl MappedFile {
    fn is_deleted(&self) -> bool {
        self.binary.as_ref().is_some_and(|binary| binary.file.metadata().is_ok_and(|status| status.nlink() == 0))
    }
}

impl Files {
    pub fn new() -> Self {
        let binary = Binary::vdso().ok().map(Arc::new);
        let vdso = MappedFile { id: 1, path: "[vdso]".into(), binary, is_vdso: true, lacked_descriptor: false };
        Self { open: FxHashMap::default(), vdso: Arc::new(vdso), last_id: 1 }
    }

    pub fn code_of(&mut self, tid: u32, range: &MappedRange, root: &Root, time: u64) -> Code {
        let path = range.path.as_os_str().as_bytes();
        // A 32-bit process has another vDSO than ours.
        if path == b"[vdso]" && range.addresses.start > u32::MAX.into() {
            return Code::File(self.vdso.clone());
        }
        if range.is_anonymous() {
            return Code::Generated;
        }

        let identity = self.identify(tid, range, root);
        if let Some((file, used)) = self.open.get_mut(&identity)
            && file.binary.as_ref().is_some_and(|binary| !binary.is_overwritten())
        {
            *used = time;
            return Code::File(file.clone());
        }
        let lacked_descriptor = !self.make_room(root);
        let file = if lacked_descriptor { None } else { open(tid, range, root) };
        let looks_touched = file.as_ref().is_some_and(has_equal_dates);
        // A process that still maps the file runs what it now holds.
        let was_only_touched = || looks_touched && link_to(tid, range).symlink_metadata().is_ok();
        let binary = file.and_then(|file| Binary::new(file, identity.path.clone(), root.clone()).ok());
        let binary = binary.filter(|binary| !was_written_since(binary, time) || was_only_touched());
        if path.starts_with(b"/memfd:") && !binary.as_ref().is_some_and(Binary::is_elf) {
            return Code::Generated;
        }
        self.last_id += 1;
        let (id, path, binary) = (self.last_id, identity.path.clone(), binary.map(Arc::new));
        let file = Arc::new(MappedFile { id, path, binary, is_vdso: false, lacked_descriptor });
        self.open.insert(identity, (file.clone(), time));
        Code::File(file)
    }

    fn identify(&self, tid: u32, range: &MappedRange, root: &Root) -> Identity {
        let path = without_deleted_mark(&range.path).to_owned();
        let first = Identity { device: range.device, inode: range.inode, path, sibling: None };
        let held = self.open.get(&first).and_then(|(file, _)| file.binary.as_ref());
        let sibling = held.filter(|held| held.root != *root).and_then(|held| {
            size_and_date(&open(tid, range, root)?).filter(|&own| Some(own) != size_and_date(&held.file))
        });
        Identity { sibling, ..first }
    }

    /// Returns whether one more file can be held open.
    fn make_room(&mut self, root: &Root) -> bool {
        files::has_spare_descriptors(root) || {
            self.open.retain(|_, (file, _)| Arc::strong_count(file) > 1);
            files::has_spare_descriptors(root)
        }
    }

    /// The IDs of the open files that have no name any more, and whose space only closing frees.
    pub fn deleted(&self) -> FxHashSet<u32> {
        self.open.values().filter(|(file, _)| file.is_deleted()).map(|(file, _)| file.id).collect()
    }

    pub fn close_unused(&mut self, deleted: &FxHashSet<u32>, time: u64) {
        let keep_ns = if self.open.len() > KEEP_FILES { 0 } else { KEEP_NS };
        self.open.retain(|_, (file, used)| {
            let is_mapped = Arc::strong_count(file) > 1;
            if is_mapped {
                *used = time;
            }
            is_mapped || *used + keep_ns >= time && !deleted.contains(&file.id)
        });
    }
}

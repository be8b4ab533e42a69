//! Opens each mapped file once, as soon as it is mapped: later it may be deleted or replaced.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Code;
use crate::binary::Binary;
use crate::sys::files::{self, Root};
use crate::sys::procfs::MappedRange;
use crate::sys::task;

/// How long a file that no process maps stays open, in case it is run again.
const KEEP_NS: u64 = 30_000_000_000;
/// Beyond so many open files, those that no process maps are closed at once.
const KEEP_FILES: usize = 512;

pub struct MappedFile {
    /// Never 0, and never reused.
    pub id: u32,
    pub path: PathBuf,
    /// Absent if it could not be opened.
    pub binary: Option<Arc<Binary>>,
    pub is_vdso: bool,
}

/// The device and the inode, which cannot be reused while the file is open; and the path, since
/// btrfs's subvolumes share a device and repeat inode numbers.
type Identity = ((u32, u32), u64, PathBuf);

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

/// Opens the very file that was mapped, and nothing that has taken its place or its path since.
pub fn open(tid: u32, range: &MappedRange, root: &Root) -> Option<File> {
    // Overlay and btrfs file systems give `stat` another device, and overlay other high inode bits.
    let is_same = |file: &File| file.metadata().is_ok_and(|status| status.ino() as u32 == range.inode as u32);
    let path = without_deleted_mark(&range.path);
    let link = PathBuf::from(format!("/proc/{tid}/map_files/{:x}-{:x}", range.addresses.start, range.addresses.end));
    let through_link = || {
        let file = files::open_regular(&link).ok()?;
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

impl Files {
    pub fn new() -> Self {
        let binary = Binary::vdso().ok().map(Arc::new);
        let vdso = Arc::new(MappedFile { id: 1, path: "[vdso]".into(), binary, is_vdso: true });
        Self { open: FxHashMap::default(), vdso, last_id: 1 }
    }

    pub fn code_of(&mut self, tid: u32, range: &MappedRange, root: &Root, time: u64) -> Code {
        let path = range.path.as_os_str().as_bytes();
        // A 32-bit process has another vDSO than ours.
        if path == b"[vdso]" && range.addresses.start > u32::MAX.into() {
            return Code::File(self.vdso.clone());
        }
        let anonymous: [&[u8]; 4] = [b"//anon", b"/dev/zero", b"/SYSV", b"/anon_hugepage"];
        if range.inode == 0 || anonymous.iter().any(|prefix| path.starts_with(prefix)) {
            return Code::Generated;
        }

        let clean_path = without_deleted_mark(&range.path).to_owned();
        let identity = (range.device, range.inode, clean_path.clone());
        if let Some((file, used)) = self.open.get_mut(&identity)
            && file.binary.as_ref().is_some_and(|binary| !binary.is_overwritten())
        {
            *used = time;
            return Code::File(file.clone());
        }
        let binary = open(tid, range, root).and_then(|file| Binary::new(file, clean_path.clone(), root.clone()).ok());
        let binary = binary.filter(|binary| !was_written_since(binary, time));
        if path.starts_with(b"/memfd:") && !binary.as_ref().is_some_and(Binary::is_elf) {
            return Code::Generated;
        }
        self.last_id += 1;
        let file =
            Arc::new(MappedFile { id: self.last_id, path: clean_path, binary: binary.map(Arc::new), is_vdso: false });
        self.open.insert(identity, (file.clone(), time));
        Code::File(file)
    }

    pub fn close_unused(&mut self, time: u64) {
        let keep_ns = if self.open.len() > KEEP_FILES { 0 } else { KEEP_NS };
        self.open.retain(|_, (file, used)| {
            if Arc::strong_count(file) > 1 {
                *used = time;
            }
            *used + keep_ns >= time
        });
    }
}

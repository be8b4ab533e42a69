//! Reads the source files that a process names.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};

use rustc_hash::FxHashMap;
use spent_sys::identity::Identity;

use super::scopes::Outline;
use crate::lock;
use crate::process::Process;

const MAX_SOURCE_BYTES: u64 = 2 << 20;
/// The sizes of the files whose outlines are kept add up to no more.
const MAX_KEPT_BYTES: u64 = 32 << 20;

/// By device, inode, time of change and size. A server's workers all ask for the same files.
type Outlines = FxHashMap<(u64, u64, i64, u64), Arc<Outline>>;

static OUTLINES: LazyLock<Mutex<Outlines>> = LazyLock::new(Mutex::default);

fn mode_allows(user: &Identity, status: &Metadata) -> bool {
    let is_in_group = user.gid == status.gid() || user.groups.contains(&status.gid());
    user.uid == 0 || user.uid == status.uid() || status.mode() & if is_in_group { 0o040 } else { 0o004 } != 0
}

/// The path is the process's to choose, so the file must be one that its user may read.
fn open(path: &Path, process: &Process) -> Option<File> {
    let (user, open) = (process.user.as_deref(), || process.root.open(path).ok());
    // Only root can ask the kernel, which also knows of the folders above.
    if let Some(opened) = user.filter(|user| user.uid != 0).and_then(|user| user.run(open).ok()) {
        return opened;
    }
    let (file, nobody) = (open()?, Identity { uid: u32::MAX, gid: u32::MAX, groups: Vec::new() });
    mode_allows(user.unwrap_or(&nobody), &file.metadata().ok()?).then_some(file)
}

pub fn outline(path: &str, process: &Process) -> Option<Arc<Outline>> {
    let file = open(Some(Path::new(path)).filter(|path| path.is_absolute())?, process)?;
    // The files of /proc have no size, and reading one may have effects.
    let status = file.metadata().ok().filter(|status| (1..=MAX_SOURCE_BYTES).contains(&status.size()))?;
    let key = (status.dev(), status.ino(), status.ctime() ^ status.ctime_nsec() << 32, status.size());
    if let Some(known) = lock(&OUTLINES).get(&key) {
        return Some(known.clone());
    }
    let mut bytes = Vec::new();
    file.take(status.size()).read_to_end(&mut bytes).ok()?;
    let outline = Arc::new(Outline::of(&String::from_utf8_lossy(&bytes)));
    let mut outlines = lock(&OUTLINES);
    if outlines.keys().map(|&(.., size)| size).sum::<u64>() > MAX_KEPT_BYTES {
        outlines.clear();
    }
    Some(outlines.entry(key).or_insert(outline).clone())
}

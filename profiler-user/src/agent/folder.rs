//! The folder of windows, which is also the queue of what is still to be pushed.
//!
//! A window is `NAME.part` while it is written and `NAME.spent` from then on, beside a `NAME.unsent`
//! until the server has it. NAME is its start and the folder's ID, and no file without that ID is touched.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use super::draft::Draft;
use super::metrics::Metrics;
use super::{random, say};
use crate::sys::launch::Invoker;

const ID_FILE: &str = ".agent-id";
const ID_DIGITS: usize = 8;
const START_FORMAT: &str = "%Y%m%dT%H%M%S%.3fZ";
const DRAFT: &str = "part";
const FILED: &str = "spent";
const UNSENT: &str = "unsent";
/// How soon the list of windows notices files that someone else removed.
const LIST_AGAIN_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

struct Entry {
    bytes: u64,
    ended: SystemTime,
    is_unsent: bool,
}

struct Listing {
    /// By name, so the oldest is first.
    windows: BTreeMap<String, Entry>,
    made: Instant,
}

pub struct Usage {
    pub windows: usize,
    pub bytes: u64,
    pub unsent: usize,
}

pub struct Folder {
    path: PathBuf,
    id: String,
    retention: Retention,
    listing: Mutex<Listing>,
    metrics: Arc<Metrics>,
    _lock: File,
}

/// The folder may belong to the user who called sudo, so no link in it is followed.
fn options() -> OpenOptions {
    let mut options = File::options();
    options.read(true).append(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

fn give_to_invoker(file: &File) {
    if let Some(user) = Invoker::find() {
        // Some file systems have no owners.
        let _ = fchown(file, Some(user.uid), Some(user.gid));
    }
}

pub fn create_private(path: &Path) -> io::Result<File> {
    options().create_new(true).open(path).inspect(give_to_invoker)
}

fn is_id(text: &str) -> bool {
    text.len() == ID_DIGITS && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Makes the folder if need be, and returns its lock and its ID.
fn claim(path: &Path) -> Result<(File, String)> {
    if !path.exists() {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        DirBuilder::new().mode(0o700).create(path)?;
        give_to_invoker(&File::open(path)?);
    }
    let mut file = options().create(true).open(path.join(ID_FILE))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another agent is writing there"),
        locked => locked?,
    }
    let mut id = String::new();
    (&file).take(64).read_to_string(&mut id)?;
    if id.is_empty() {
        id = format!("{:08x}\n", random() as u32);
        file.write_all(id.as_bytes())?;
        file.sync_all()?;
    }
    ensure!(is_id(id.trim()), "its {ID_FILE} does not hold {ID_DIGITS} hexadecimal digits");
    Ok((file, id.trim().to_owned()))
}

impl Folder {
    /// Also returns the names of the windows that an earlier agent left unfinished.
    pub fn open(path: &Path, retention: Retention, metrics: Arc<Metrics>) -> Result<(Self, Vec<String>)> {
        let failed = || format!("cannot keep windows in {path:?} (choose another folder with --dir)");
        let (_lock, id) = claim(path).with_context(failed)?;
        let listing = Mutex::new(Listing { windows: BTreeMap::new(), made: Instant::now() });
        let folder = Self { path: path.to_owned(), id, retention, listing, metrics, _lock };
        let drafts = folder.list().with_context(failed)?;
        Ok((folder, drafts))
    }

    fn listing(&self) -> MutexGuard<'_, Listing> {
        self.listing.lock().expect("nothing panics under this lock")
    }

    fn file(&self, name: &str, kind: &str) -> PathBuf {
        self.path.join(format!("{name}.{kind}"))
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.file(name, FILED)
    }

    fn is_own(&self, name: &str) -> bool {
        name.split_once('-').is_some_and(|(start, id)| {
            id == self.id && start.len() == "20250101T000000.000Z".len() && start.ends_with('Z')
        })
    }

    /// Reads the list of windows from the disk, and returns the names of the drafts.
    fn list(&self) -> io::Result<Vec<String>> {
        let mut listing = self.listing();
        let (mut windows, mut drafts, mut marks) = (BTreeMap::new(), Vec::new(), Vec::new());
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let file_name = entry.file_name().to_string_lossy().into_owned();
            let Some((name, kind)) = file_name.rsplit_once('.').filter(|(name, _)| self.is_own(name)) else { continue };
            let Some(status) = entry.metadata().ok().filter(|status| status.is_file()) else { continue };
            match kind {
                FILED => {
                    windows.insert(
                        name.to_owned(),
                        Entry { bytes: status.len(), ended: status.modified()?, is_unsent: false },
                    );
                }
                DRAFT => drafts.push(name.to_owned()),
                UNSENT => marks.push(name.to_owned()),
                _ => {}
            }
        }
        for name in marks {
            match windows.get_mut(&name) {
                Some(entry) => entry.is_unsent = true,
                None => drop(fs::remove_file(self.file(&name, UNSENT))),
            }
        }
        *listing = Listing { windows, made: Instant::now() };
        drafts.sort();
        Ok(drafts)
    }

    pub fn usage(&self) -> Usage {
        let windows = &self.listing().windows;
        Usage {
            windows: windows.len(),
            bytes: windows.values().map(|entry| entry.bytes).sum(),
            unsent: windows.values().filter(|entry| entry.is_unsent).count(),
        }
    }

    pub fn new_draft(&self) -> Draft {
        self.draft(&format!("{}-{}", jiff::Timestamp::now().strftime(START_FORMAT), self.id))
    }

    pub fn draft(&self, name: &str) -> Draft {
        Draft::new(name.to_owned(), self.file(name, DRAFT))
    }

    pub fn reopen_draft(&self, name: &str) -> io::Result<File> {
        options().open(self.file(name, DRAFT))
    }

    pub fn discard(&self, name: &str) {
        let _ = fs::remove_file(self.file(name, DRAFT));
    }

    /// Makes a draft one of the folder's windows.
    pub fn file_draft(&self, name: &str, is_unsent: bool) -> io::Result<()> {
        // The mark comes first, so that no crash leaves a window that looks sent.
        if is_unsent && let Err(error) = options().create(true).open(self.file(name, UNSENT)) {
            say(format_args!("cannot mark {name} as unsent, so a restart would not push it: {error}"));
        }
        let status = fs::symlink_metadata(self.file(name, DRAFT))?;
        fs::rename(self.file(name, DRAFT), self.path_of(name))?;
        let entry = Entry { bytes: status.len(), ended: status.modified()?, is_unsent };
        self.listing().windows.insert(name.to_owned(), entry);
        Ok(())
    }

    /// Its name, and how many of its requests are done.
    pub fn oldest_unsent(&self) -> Option<(String, u64)> {
        let name = self.listing().windows.iter().find(|(_, entry)| entry.is_unsent)?.0.clone();
        let done = fs::symlink_metadata(self.file(&name, UNSENT)).map_or(0, |mark| mark.len());
        Some((name, done))
    }

    pub fn is_unsent(&self, name: &str) -> bool {
        self.listing().windows.get(name).is_some_and(|entry| entry.is_unsent)
    }

    /// The count is the mark's length, which needs no room on a full disk. If that fails, a restart repeats some.
    pub fn note_requests_done(&self, name: &str, done: u64) {
        let _ = options().open(self.file(name, UNSENT)).and_then(|mark| mark.set_len(done));
    }

    /// Returns whether it was still in the queue.
    pub fn leave_queue(&self, name: &str) -> bool {
        let windows = &mut self.listing().windows;
        let _ = fs::remove_file(self.file(name, UNSENT));
        windows.get_mut(name).is_some_and(|entry| std::mem::take(&mut entry.is_unsent))
    }

    /// Deletes the windows that are too old, and the oldest of those that are too many. The newest stays.
    pub fn apply_retention(&self) {
        let is_stale = self.listing().made.elapsed() > LIST_AGAIN_AFTER;
        if is_stale && let Err(error) = self.list() {
            say(format_args!("cannot list {:?}: {error}", self.path));
        }
        let excess = self.usage().bytes.saturating_sub(self.retention.bytes);
        self.delete_oldest(|entry, freed| {
            freed < excess || entry.ended.elapsed().is_ok_and(|age| age > self.retention.age)
        });
    }

    /// Trades the oldest windows for room on a full disk. The newest stays.
    pub fn make_room(&self, bytes: u64) {
        self.delete_oldest(|_, freed| freed < bytes);
    }

    fn delete_oldest(&self, should_go: impl Fn(&Entry, u64) -> bool) {
        let windows = &mut self.listing().windows;
        let (mut freed, mut unsent) = (0, 0);
        while windows.len() > 1
            && let Some(oldest) = windows.first_entry().filter(|oldest| should_go(oldest.get(), freed))
        {
            let (name, entry) = oldest.remove_entry();
            match fs::remove_file(self.path_of(&name)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    say(format_args!("cannot delete {:?}: {error}", self.path_of(&name)));
                }
                _ => self.metrics.update(|counts| counts.windows_deleted += 1),
            }
            let _ = fs::remove_file(self.file(&name, UNSENT));
            freed += entry.bytes;
            unsent += u64::from(entry.is_unsent);
        }
        if unsent > 0 {
            let total = self.metrics.update(|counts| {
                counts.windows_deleted_unsent += unsent;
                counts.windows_deleted_unsent
            });
            say(format_args!("windows deleted before they were pushed: {total} so far; see --keep and --max-size"));
        }
    }
}

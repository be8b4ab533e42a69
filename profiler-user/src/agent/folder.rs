//! The folder of windows, which is also the queue of what is still to be pushed.
//!
//! | file | what it is |
//! |---|---|
//! | `NAME.part` | a partial window, which is still being written |
//! | `NAME.spent` | a finished window |
//! | `NAME.unsent` | a marker beside a finished window, until the server has it |
//! | `NAME.damaged` | a window that could not be repaired or renamed |
//!
//! NAME is the window's start time and the folder's ID. No file without that ID is touched.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use spent_analysis::view::text::counted;
use spent_sys::identity::Identity;

use super::metrics::Metrics;
use super::retention::{Entry, Retention, Windows};
use super::writer::WindowWriter;
use super::{log_line, random};

const ID_FILE: &str = ".agent-id";
const ID_DIGITS: usize = 8;
const START_FORMAT: &str = "%Y%m%dT%H%M%S%.3fZ";
const PARTIAL: &str = "part";
const FINISHED: &str = "spent";
const UNSENT: &str = "unsent";
const DAMAGED: &str = "damaged";
/// How soon the list of windows notices files that someone else removed.
const RESCAN_INTERVAL: Duration = Duration::from_secs(600);

struct Listing {
    windows: Windows,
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
    lock: Mutex<File>,
}

/// The folder may belong to the user who called sudo, so no link in it is followed.
fn options() -> OpenOptions {
    let mut options = File::options();
    options.read(true).append(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

fn give_to_invoker(file: &File) {
    if let Some(user) = Identity::invoker() {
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

/// Whether `path` still leads to `file`.
pub fn is_at(file: &File, path: &Path) -> bool {
    let identity = |status: io::Result<fs::Metadata>| status.map(|status| (status.dev(), status.ino())).ok();
    identity(file.metadata()) == identity(path.symlink_metadata())
}

/// Makes the folder if need be, and returns its lock and its ID, which is `new_id` if it had none.
fn create_and_lock(path: &Path, new_id: &str) -> Result<(File, String)> {
    if !path.exists() {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        DirBuilder::new().mode(0o700).create(path)?;
        give_to_invoker(&File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_DIRECTORY).open(path)?);
    }
    let mut file = options().create(true).open(path.join(ID_FILE))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another agent is writing there"),
        locked => locked?,
    }
    let mut id = String::new();
    (&file).take(64).read_to_string(&mut id)?;
    if id.is_empty() {
        id = format!("{new_id}\n");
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
        let (lock, id) = create_and_lock(path, &format!("{:08x}", random() as u32)).with_context(failed)?;
        let listing = Mutex::new(Listing { windows: Windows::default(), made: Instant::now() });
        let folder = Self { path: path.to_owned(), id, retention, listing, metrics, lock: Mutex::new(lock) };
        let partial = folder.list().with_context(failed)?;
        Ok((folder, partial))
    }

    /// Makes the folder again if someone has removed it.
    pub fn restore(&self) -> Result<()> {
        let mut lock = self.lock.lock().expect("nothing panics under this lock");
        if is_at(&lock, &self.path.join(ID_FILE)) {
            return Ok(());
        }
        let failed = || format!("{:?} was removed, and cannot be made again", self.path);
        (*lock, _) = create_and_lock(&self.path, &self.id).with_context(failed)?;
        let before = self.usage().windows;
        self.list().with_context(failed)?;
        let gone = counted(before.saturating_sub(self.usage().windows) as u64, "window");
        log_line(format_args!("{:?} was removed or emptied, with {gone}; the agent carries on there", self.path));
        Ok(())
    }

    fn listing(&self) -> MutexGuard<'_, Listing> {
        self.listing.lock().expect("nothing panics under this lock")
    }

    fn file(&self, name: &str, kind: &str) -> PathBuf {
        self.path.join(format!("{name}.{kind}"))
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.file(name, FINISHED)
    }

    /// `None` unless it is the name of one of this folder's windows.
    fn start_of(&self, name: &str) -> Option<SystemTime> {
        let (start, _) = name.split_once('-').filter(|(_, id)| *id == self.id)?;
        let start = jiff::civil::DateTime::strptime(START_FORMAT, start).ok()?;
        let millis = jiff::tz::Offset::UTC.to_timestamp(start).ok()?.as_millisecond();
        Some(SystemTime::UNIX_EPOCH + Duration::from_millis(millis.try_into().ok()?))
    }

    fn entry(&self, name: &str, status: &fs::Metadata) -> io::Result<Entry> {
        let modified = status.modified()?;
        Ok(Entry::new(status.len(), self.start_of(name).unwrap_or(modified), modified))
    }

    /// Reads the list of windows from the disk, and returns the names of the partial ones.
    fn list(&self) -> io::Result<Vec<String>> {
        let mut listing = self.listing();
        let (mut found, mut partial, mut markers) = (IndexMap::new(), Vec::new(), Vec::new());
        for file in fs::read_dir(&self.path)? {
            let file = file?;
            let file_name = file.file_name().to_string_lossy().into_owned();
            let is_own = |(name, _): &(&str, &str)| self.start_of(name).is_some();
            let Some((name, kind)) = file_name.rsplit_once('.').filter(is_own) else { continue };
            let Some(status) = file.metadata().ok().filter(|status| status.is_file()) else { continue };
            match kind {
                FINISHED | DAMAGED => {
                    let mut entry = self.entry(name, &status)?;
                    entry.is_damaged = kind == DAMAGED;
                    found.insert(name.to_owned(), entry);
                }
                PARTIAL => partial.push(name.to_owned()),
                UNSENT => markers.push(name.to_owned()),
                _ => {}
            }
        }
        for name in markers {
            match found.get_mut(&name).filter(|entry| !entry.is_damaged) {
                Some(entry) => entry.is_unsent = true,
                None => drop(fs::remove_file(self.file(&name, UNSENT))),
            }
        }
        listing.windows.update(found);
        listing.made = Instant::now();
        partial.sort();
        Ok(partial)
    }

    pub fn usage(&self) -> Usage {
        let windows = &self.listing().windows;
        Usage {
            windows: windows.0.values().filter(|entry| !entry.is_damaged).count(),
            bytes: windows.bytes(),
            unsent: windows.0.values().filter(|entry| entry.is_unsent).count(),
        }
    }

    pub fn new_window(&self) -> WindowWriter {
        self.writer(&format!("{}-{}", jiff::Timestamp::now().strftime(START_FORMAT), self.id))
    }

    pub fn writer(&self, name: &str) -> WindowWriter {
        WindowWriter::new(name.to_owned(), self.file(name, PARTIAL))
    }

    pub fn reopen_partial(&self, name: &str) -> io::Result<File> {
        options().open(self.file(name, PARTIAL))
    }

    pub fn discard(&self, name: &str) {
        let _ = fs::remove_file(self.file(name, PARTIAL));
    }

    /// Turns a partial window into a finished one.
    pub fn commit(&self, name: &str, is_unsent: bool) -> io::Result<()> {
        // The marker comes first, so that no crash leaves a window that looks sent.
        if is_unsent && let Err(error) = options().create(true).open(self.file(name, UNSENT)) {
            log_line(format_args!("cannot mark {name} as unsent, so a restart would not push it: {error}"));
        }
        let mut entry = self.rename_partial(name, FINISHED)?;
        entry.is_unsent = is_unsent;
        self.listing().windows.0.insert(name.to_owned(), entry);
        Ok(())
    }

    /// Keeps a partial window that cannot be committed. Returns its path, or `None` if the file is gone.
    pub fn mark_damaged(&self, name: &str) -> Option<PathBuf> {
        let _ = fs::remove_file(self.file(name, UNSENT));
        let Ok(mut entry) = self.rename_partial(name, DAMAGED) else {
            // The next start tries again.
            return Some(self.file(name, PARTIAL)).filter(|path| path.exists());
        };
        entry.is_damaged = true;
        self.listing().windows.0.insert(name.to_owned(), entry);
        Some(self.file(name, DAMAGED))
    }

    fn rename_partial(&self, name: &str, kind: &str) -> io::Result<Entry> {
        let entry = self.entry(name, &fs::symlink_metadata(self.file(name, PARTIAL))?)?;
        fs::rename(self.file(name, PARTIAL), self.file(name, kind))?;
        Ok(entry)
    }

    /// Returns the window's name, and how many of its requests have been sent.
    pub fn oldest_unsent(&self) -> Option<(String, u64)> {
        let name = self.listing().windows.0.iter().find(|(_, entry)| entry.is_unsent)?.0.clone();
        let done = fs::symlink_metadata(self.file(&name, UNSENT)).map_or(0, |marker| marker.len());
        Some((name, done))
    }

    pub fn is_unsent(&self, name: &str) -> bool {
        self.listing().windows.0.get(name).is_some_and(|entry| entry.is_unsent)
    }

    /// Stores the count as the marker's length, which works on a full disk. If that fails, a restart repeats requests.
    pub fn save_push_progress(&self, name: &str, done: u64) {
        let _ = options().open(self.file(name, UNSENT)).and_then(|marker| marker.set_len(done));
    }

    /// Returns whether it was still in the queue.
    pub fn remove_from_queue(&self, name: &str) -> bool {
        let windows = &mut self.listing().windows.0;
        let _ = fs::remove_file(self.file(name, UNSENT));
        windows.get_mut(name).is_some_and(|entry| std::mem::take(&mut entry.is_unsent))
    }

    /// Deletes the windows that are too old, and the oldest of those that are too many. The newest stays.
    pub fn apply_retention(&self) {
        let is_stale = self.listing().made.elapsed() > RESCAN_INTERVAL;
        if is_stale && let Err(error) = self.list() {
            log_line(format_args!("cannot list {:?}: {error}", self.path));
        }
        let excess = self.usage().bytes.saturating_sub(self.retention.bytes);
        self.delete_oldest(excess, self.retention.age);
    }

    /// Deletes the oldest windows to free `bytes` on a full disk. The newest stays.
    pub fn make_room(&self, bytes: u64) {
        self.delete_oldest(bytes, Duration::MAX);
    }

    fn delete_oldest(&self, bytes: u64, age: Duration) {
        let windows = &mut self.listing().windows;
        let mut unsent = 0;
        for (name, entry) in windows.take_oldest(bytes, age) {
            let path = self.file(&name, if entry.is_damaged { DAMAGED } else { FINISHED });
            match fs::remove_file(&path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    log_line(format_args!("cannot delete {path:?}: {error}"));
                }
                _ => self.metrics.update(|counts| counts.windows_deleted += 1),
            }
            let _ = fs::remove_file(self.file(&name, UNSENT));
            unsent += u64::from(entry.is_unsent);
        }
        if unsent > 0 {
            let total = self.metrics.update(|counts| {
                counts.windows_deleted_unsent += unsent;
                counts.windows_deleted_unsent
            });
            log_line(format_args!(
                "windows deleted before they were pushed: {total} so far; see --keep and --max-size"
            ));
        }
    }
}

//! The thread that names each closed window, puts it in the folder, and deletes the old ones.

use std::io::{self, BufReader};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, bail};
use spent_capture::UnnamedWindow;
use spent_recording::{Reader, write_names};
use spent_symbols::Namer;
use spent_sys::task;

use super::draft::Draft;
use super::folder::Folder;
use super::metrics::Metrics;
use super::push::Bell;
use super::say;

/// A waiting window holds its tables and its binaries' descriptors. Past this many, it keeps only its file.
const MOST_WAITING: usize = 4;
/// A file takes whole blocks.
const BLOCK_BYTES: u64 = 4096;
const FAILED: &str = "the thread that files the windows has failed; start the agent again";

enum Job {
    Closed(Draft, Box<UnnamedWindow>),
    /// The name of a draft that has to be named from the files on disk.
    LeftOver(String),
}

pub struct Filing {
    jobs: mpsc::Sender<Job>,
    waiting: Arc<AtomicUsize>,
    thread: JoinHandle<Result<()>>,
}

pub struct Clerk {
    pub folder: Arc<Folder>,
    pub namer: Namer,
    pub metrics: Arc<Metrics>,
    /// Absent when nothing is pushed.
    pub bell: Option<Bell>,
}

impl Filing {
    pub fn start(mut clerk: Clerk, left_over: Vec<String>) -> Result<Self> {
        let (jobs, inbox) = mpsc::channel();
        let waiting = Arc::new(AtomicUsize::new(0));
        let taken = waiting.clone();
        let thread = thread::Builder::new().name("spent-filing".to_owned()).spawn(move || {
            for job in left_over.into_iter().map(Job::LeftOver).chain(inbox) {
                taken.fetch_sub(usize::from(matches!(job, Job::Closed(..))), Ordering::Relaxed);
                clerk.folder.restore()?;
                clerk.take(job);
                task::release_free_memory();
            }
            Ok(())
        })?;
        Ok(Self { jobs, waiting, thread })
    }

    pub fn add(&self, draft: Draft, window: UnnamedWindow) -> Result<()> {
        let job = if self.waiting.load(Ordering::Relaxed) < MOST_WAITING {
            self.waiting.fetch_add(1, Ordering::Relaxed);
            Job::Closed(draft, Box::new(window))
        } else {
            Job::LeftOver(draft.name().to_owned())
        };
        self.jobs.send(job).ok().context(FAILED)
    }

    /// Waits until every window is filed.
    pub fn finish(self) -> Result<()> {
        drop(self.jobs);
        // A panic has been reported, and the next start files what it left.
        self.thread.join().ok().context(FAILED)?
    }
}

impl Clerk {
    fn take(&mut self, job: Job) {
        let name = match &job {
            Job::Closed(draft, _) => draft.name().to_owned(),
            Job::LeftOver(name) => name.clone(),
        };
        let mut is_damaged = false;
        let has_time = match job {
            Job::Closed(draft, window) => match window.finish(&mut self.namer).and_then(|()| self.complete(&draft)) {
                Ok(()) => Ok(true),
                Err(error) => {
                    say(format_args!("cannot write all of window {name}: {error}; the agent carries on"));
                    is_damaged = true;
                    self.mend(&name)
                }
            },
            Job::LeftOver(_) => self.mend(&name),
        };
        let file = || self.folder.file_draft(&name, self.bell.is_some());
        match has_time.and_then(|has_time| Ok(has_time.then(file).transpose()?)) {
            Ok(Some(())) => self.metrics.add_window(&self.folder.path_of(&name)),
            Ok(None) => self.folder.discard(&name),
            Err(error) => {
                is_damaged = true;
                match self.folder.set_aside(&name) {
                    Some(path) => say(format_args!("cannot file a window, so it is set aside as {path:?}: {error:#}")),
                    None => say(format_args!("window {name} is lost: {error:#}")),
                }
            }
        }
        self.metrics.update(|counts| counts.windows_damaged += u64::from(is_damaged));
        self.folder.apply_retention();
        self.bell.iter().for_each(Bell::ring);
    }

    /// On a full disk it frees no more than this window needs, so that whatever fills the disk doesn't get the history too.
    fn complete(&self, draft: &Draft) -> io::Result<()> {
        draft.complete().or_else(|error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                self.metrics.update(|counts| counts.full_disks += 1);
                say(format_args!("the disk is full, so the oldest windows make room for {}", draft.name()));
                self.folder.make_room(draft.held_bytes() + BLOCK_BYTES);
                draft.complete()
            }
            _ => Err(error),
        })
    }

    /// Cuts a draft back to its whole chunks, and names its frames. Returns whether it covers any time.
    fn mend(&mut self, name: &str) -> Result<bool> {
        let file = self.folder.reopen_draft(name)?;
        if file.metadata()?.len() == 0 {
            return Ok(false);
        }
        let mut reader = Reader::new(BufReader::new(&file))?;
        let definitions = reader.definitions()?;
        // Cutting it back would destroy what follows the damage.
        if let Some(damage) = definitions.damage {
            bail!(damage);
        }
        if definitions.totals.iter().all(|totals| totals.active.is_empty()) {
            return Ok(false);
        }
        file.set_len(io::copy(&mut reader.into_whole_chunks()?, &mut io::sink())?)?;
        if !definitions.is_finished() {
            let mut draft = self.folder.draft(name).continuing(file);
            write_names(&mut draft, self.namer.name(&definitions.modules, &definitions.frames, &[]))?;
            // Without these names it still opens, and each view then names it from disk.
            let _ = draft.complete();
        }
        Ok(true)
    }
}

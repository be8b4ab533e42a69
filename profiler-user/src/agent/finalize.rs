//! The thread that symbolizes each closed window, commits it to the folder, and deletes the old ones.

use std::io::{self, BufReader};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, bail};
use spent_capture::UnnamedWindow;
use spent_recording::{Reader, write_names};
use spent_symbols::Symbolizer;
use spent_sys::task;

use super::folder::Folder;
use super::log_line;
use super::metrics::Metrics;
use super::push::Notifier;
use super::writer::WindowWriter;

/// A queued window holds its tables in memory and its binaries open. Past this many, only its file is kept.
const MAX_QUEUED: usize = 4;
/// A file takes whole blocks.
const BLOCK_BYTES: u64 = 4096;
const FAILED: &str = "the thread that files the windows has failed; start the agent again";

enum Job {
    Closed(WindowWriter, Box<UnnamedWindow>),
    /// The name of a partial window that has to be symbolized from the binaries on disk.
    Unfinished(String),
}

pub struct FinalizerThread {
    jobs: mpsc::Sender<Job>,
    queued: Arc<AtomicUsize>,
    thread: JoinHandle<Result<()>>,
}

pub struct Finalizer {
    pub folder: Arc<Folder>,
    pub symbolizer: Symbolizer,
    pub metrics: Arc<Metrics>,
    /// Absent when nothing is pushed.
    pub push_notifier: Option<Notifier>,
}

impl FinalizerThread {
    pub fn start(mut finalizer: Finalizer, unfinished: Vec<String>) -> Result<Self> {
        let (jobs, receiver) = mpsc::channel();
        let queued = Arc::new(AtomicUsize::new(0));
        let thread_queued = queued.clone();
        let thread = thread::Builder::new().name("spent-finalize".to_owned()).spawn(move || {
            for job in unfinished.into_iter().map(Job::Unfinished).chain(receiver) {
                thread_queued.fetch_sub(usize::from(matches!(job, Job::Closed(..))), Ordering::Relaxed);
                finalizer.folder.restore()?;
                finalizer.finalize(job);
                task::release_free_memory();
            }
            Ok(())
        })?;
        Ok(Self { jobs, queued, thread })
    }

    pub fn add(&self, writer: WindowWriter, window: UnnamedWindow) -> Result<()> {
        let job = if self.queued.load(Ordering::Relaxed) < MAX_QUEUED {
            self.queued.fetch_add(1, Ordering::Relaxed);
            Job::Closed(writer, Box::new(window))
        } else {
            Job::Unfinished(writer.name().to_owned())
        };
        self.jobs.send(job).ok().context(FAILED)
    }

    /// Waits until every window is finalized.
    pub fn finish(self) -> Result<()> {
        drop(self.jobs);
        // A panic has been reported, and the next start finalizes what it left.
        self.thread.join().ok().context(FAILED)?
    }
}

impl Finalizer {
    fn finalize(&mut self, job: Job) {
        let (name, needs_repair, mut is_damaged) = match job {
            Job::Closed(writer, window) => {
                let name = writer.name().to_owned();
                let written = window.finish(&mut self.symbolizer).and_then(|()| self.sync(&writer));
                if let Err(error) = &written {
                    log_line(format_args!("cannot write all of window {name}: {error}; the agent carries on"));
                }
                (name, written.is_err(), written.is_err())
            }
            Job::Unfinished(name) => (name, true, false),
        };
        if let Err(error) = self.commit(&name, needs_repair) {
            is_damaged = true;
            match self.folder.mark_damaged(&name) {
                Some(path) => log_line(format_args!("cannot file a window, so it is set aside as {path:?}: {error:#}")),
                None => log_line(format_args!("window {name} is lost: {error:#}")),
            }
        }
        self.metrics.update(|counts| counts.windows_damaged += u64::from(is_damaged));
        self.folder.apply_retention();
        if let Some(notifier) = &self.push_notifier {
            notifier.notify();
        }
    }

    /// Discards the window instead if it covers no time once it is repaired.
    fn commit(&mut self, name: &str, needs_repair: bool) -> Result<()> {
        if needs_repair && !self.repair(name)? {
            self.folder.discard(name);
            return Ok(());
        }
        self.folder.commit(name, self.push_notifier.is_some())?;
        self.metrics.add_window(&self.folder.path_of(name));
        Ok(())
    }

    /// On a full disk, frees only what this window needs. Otherwise whatever is filling the disk would take that space
    /// too, and the history would be lost for nothing.
    fn sync(&self, writer: &WindowWriter) -> io::Result<()> {
        writer.sync().or_else(|error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                self.metrics.update(|counts| counts.full_disks += 1);
                log_line(format_args!("the disk is full, so the oldest windows make room for {}", writer.name()));
                self.folder.make_room(writer.buffered_bytes() + BLOCK_BYTES);
                writer.sync()
            }
            _ => Err(error),
        })
    }

    /// Truncates a partial window to its whole chunks, and symbolizes it. Returns whether it covers any time.
    fn repair(&mut self, name: &str) -> Result<bool> {
        let file = self.folder.reopen_partial(name)?;
        if file.metadata()?.len() == 0 {
            return Ok(false);
        }
        let mut reader = Reader::new(BufReader::new(&file))?;
        let definitions = reader.definitions()?;
        // Truncating it would destroy what follows the damage.
        if let Some(damage) = definitions.damage {
            bail!(damage);
        }
        if definitions.totals.iter().all(|totals| totals.active.is_empty()) {
            return Ok(false);
        }
        file.set_len(io::copy(&mut reader.into_whole_chunks()?, &mut io::sink())?)?;
        if !definitions.is_finished() {
            let mut writer = self.folder.writer(name).appending_to(file);
            write_names(&mut writer, self.symbolizer.symbolize(&definitions.modules, &definitions.frames, &[]))?;
            // Without these names it still opens, and each view then symbolizes it from disk.
            let _ = writer.sync();
        }
        Ok(true)
    }
}

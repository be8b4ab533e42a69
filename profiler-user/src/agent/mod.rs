//! Continuous profiling: the capture loop writes a window at a time into a folder.
//!
//! Other threads keep slow work away from that loop. One symbolizes and commits each closed window,
//! one pushes the finished windows, and a few serve the metrics.

mod endpoint;
mod finalize;
mod folder;
mod metrics;
mod own_cost;
pub mod push;
mod retention;
mod writer;

use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use finalize::{Finalizer, FinalizerThread};
use folder::Folder;
use metrics::Metrics;
use push::{Destination, PushThread};
pub use retention::Retention;
use spent_analysis::view::text::{counted, safe};
use spent_capture::{self as capture, Consumer, Next, Progress, Settings, UnnamedWindow};
use spent_symbols::Symbolizer;
use spent_sys::launch::CommandEnd;
use writer::WindowWriter;

/// Checkpoints come every second, a little early or late.
const HALF_A_CHECKPOINT: Duration = Duration::from_millis(500);

pub struct Options {
    pub folder: PathBuf,
    pub every: Duration,
    pub retention: Retention,
    pub metrics: Option<TcpListener>,
    pub push: Option<Destination>,
}

/// Ignores write errors: the log may be on the disk that is full.
fn log_line(line: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("spent: {}\n", safe(&format!("{line:#}"))).as_bytes());
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// Starts a new window at each interval, and hands the closed one to the finalizer.
struct Rotation<'a> {
    folder: &'a Folder,
    finalizer: &'a FinalizerThread,
    metrics: &'a Metrics,
    start_message: String,
    every: Duration,
    /// Absent until the capture has started.
    due: Option<Instant>,
    open: WindowWriter,
    closing: Option<WindowWriter>,
}

impl Consumer for Rotation<'_> {
    fn started(&mut self) -> Result<()> {
        self.due = Some(Instant::now() + self.every);
        log_line(&self.start_message);
        Ok(())
    }

    fn checkpoint(&mut self, progress: &Progress) -> Result<Next> {
        self.metrics.update(|counts| (counts.samples, counts.is_paused) = (progress.samples, progress.is_paused));
        let now = Instant::now();
        let Some(due) = self.due.filter(|&due| due <= now + HALF_A_CHECKPOINT) else { return Ok(Next::GoOn) };
        // One late checkpoint doesn't shift the later windows, and a long stall is not made up for.
        self.due = Some(due.max(now - 2 * HALF_A_CHECKPOINT) + self.every);
        self.closing = Some(std::mem::replace(&mut self.open, self.folder.new_window()));
        Ok(Next::NewWindow(Box::new(self.open.clone())))
    }

    fn window_closed(&mut self, window: UnnamedWindow) -> Result<()> {
        self.finalizer.add(self.closing.take().expect("a checkpoint asked for the new window"), window)
    }
}

/// Returns what became of COMMAND, if there is one.
pub fn run(mut settings: Settings, options: Options) -> Result<Option<CommandEnd>> {
    settings.series = random().max(1);
    let metrics = Arc::new(Metrics::new(options.metrics.is_some()));
    let (folder, unfinished) = Folder::open(&options.folder, options.retention, metrics.clone())?;
    let folder = Arc::new(folder);
    if let Some(listener) = options.metrics {
        log_line(format_args!("metrics are at http://{}/metrics", listener.local_addr()?));
        metrics::serve(listener, metrics.clone(), folder.clone())?;
    }
    let push_thread = options.push.map(|destination| PushThread::start(destination, folder.clone(), metrics.clone()));
    let (push_thread, push_notifier) = push_thread.transpose()?.unzip();
    let symbolizer = Symbolizer::for_windows(settings.naming.clone());
    let finalizer = Finalizer { folder: folder.clone(), symbolizer, metrics: metrics.clone(), push_notifier };
    let finalizer = FinalizerThread::start(finalizer, unfinished)?;

    let what = if settings.target.follows_command { "the command" } else { &settings.target.description };
    let (place, every) = (options.folder.display(), options.every);
    let mut rotation = Rotation {
        folder: &folder,
        finalizer: &finalizer,
        metrics: &metrics,
        start_message: format!("recording {what} into {place}, a window every {}", humantime::format_duration(every)),
        every,
        due: None,
        open: folder.new_window(),
        closing: None,
    };
    let ending = capture::run(&settings, Box::new(rotation.open.clone()), &mut rotation, std::future::pending());
    let Rotation { open, due, .. } = rotation;
    if due.is_none() {
        folder.discard(open.name());
    }
    let command = ending.and_then(|ending| finalizer.add(open, ending.last_window).map(|()| ending.command));
    let finalized = finalizer.finish();
    if let Some(push_thread) = push_thread {
        push_thread.finish();
        log_push_losses(&metrics);
        if let unsent @ 1.. = folder.usage().unsent {
            log_line(format_args!("the next start pushes what is left: {}", counted(unsent as u64, "window")));
        }
    }
    finalized.and(command)
}

fn log_push_losses(metrics: &Metrics) {
    let [refused, expired, deleted] =
        metrics.update(|counts| [counts.windows_refused, counts.windows_expired, counts.windows_deleted_unsent]);
    if refused + expired + deleted > 0 {
        log_line(format_args!("windows not pushed whole: {refused} refused, {expired} expired, {deleted} deleted"));
    }
}

//! The thread that sends the folder's unsent windows to a server, oldest first.

mod client;
pub mod otlp;
pub mod pyroscope;

use std::env::{self, VarError};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use client::{Answer, Cause, Failure};
pub use client::{Client, Credentials, Endpoint, Secret};
use spent_analysis::profile::{Recordings, Source};
use spent_analysis::query::{self, Select, Selection, Split, Threads};
use spent_sys::task;

use super::folder::Folder;
use super::metrics::{Counts, Metrics};
use super::{log_line, random};

const INITIAL_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(120);
/// How long an agent that is stopping goes on pushing.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// No window takes this many requests.
const MAX_PROGRESS: u64 = 1 << 20;

/// A variable that may hold a secret. An empty one counts as unset.
pub fn environment(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        // That error would show the value.
        Err(VarError::NotUnicode(_)) => bail!("{name} is not UTF-8"),
        value => Ok(value.ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())),
    }
}

pub trait Protocol: Send {
    /// Added to the saved count of a window's requests, so that no protocol skips those that another has made.
    fn progress_base(&self) -> u64;
    /// The same window always gives the same requests, in the same order.
    fn requests(&self, window: &Selection) -> Result<Vec<Vec<u8>>>;
    /// A success may come with a warning.
    fn judge(&self, answer: &Answer) -> Result<Option<String>, Failure>;
}

pub struct Destination {
    pub client: Client,
    pub protocol: Box<dyn Protocol>,
}

/// Tells the pusher that there is a new window. The pusher stops once the notifier is dropped.
pub struct Notifier(SyncSender<()>);

impl Notifier {
    pub fn notify(&self) {
        // If the channel is full, a notification is already pending.
        let _ = self.0.try_send(());
    }
}

pub struct PushThread {
    ended: Receiver<()>,
}

impl PushThread {
    pub fn start(destination: Destination, folder: Arc<Folder>, metrics: Arc<Metrics>) -> Result<(Self, Notifier)> {
        metrics.update(|counts| counts.push_failures = Cause::ALL.map(|cause| (cause.word(), 0)).into());
        let (notifier, new_windows) = mpsc::sync_channel(1);
        let (alive, ended) = mpsc::channel();
        let mut pusher = Pusher {
            destination,
            folder,
            metrics,
            new_windows,
            is_stopping: false,
            consecutive_failures: 0,
            warnings: 0,
        };
        thread::Builder::new().name("spent-push".to_owned()).spawn(move || {
            pusher.run();
            drop(alive);
        })?;
        Ok((Self { ended }, Notifier(notifier)))
    }

    /// Call it once the notifier is dropped. What is unsent by the end waits for the next start.
    pub fn finish(self) {
        let _ = self.ended.recv_timeout(SHUTDOWN_TIMEOUT);
    }
}

struct Pusher {
    destination: Destination,
    folder: Arc<Folder>,
    metrics: Arc<Metrics>,
    new_windows: Receiver<()>,
    is_stopping: bool,
    consecutive_failures: u32,
    warnings: u64,
}

enum Outcome {
    Sent,
    Refused,
    /// The window is too old or too new for the server, whose message this is.
    Expired(String),
    /// Retention deleted the window meanwhile, and counted it.
    Deleted,
    Stopped,
}

/// Doubles with each failure. Half of it is jitter, so that a fleet of agents does not retry all at once.
fn backoff(failures: u32) -> Duration {
    let limit = INITIAL_BACKOFF.saturating_mul(2u32.saturating_pow(failures - 1)).min(MAX_BACKOFF);
    limit.mul_f64(0.5 + (random() % 500) as f64 / 1000.0)
}

impl Pusher {
    fn run(&mut self) {
        loop {
            while let Some((name, done)) = self.folder.oldest_unsent() {
                match self.push_window(&name, done) {
                    Outcome::Sent => _ = self.dequeue(&name, |counts| &mut counts.windows_pushed),
                    Outcome::Refused => _ = self.dequeue(&name, |counts| &mut counts.windows_refused),
                    Outcome::Expired(reason) => self.expire(&name, &reason),
                    Outcome::Deleted => {}
                    Outcome::Stopped => return,
                }
                task::release_free_memory();
            }
            if self.new_windows.recv().is_err() {
                return;
            }
        }
    }

    /// Takes a window out of the queue, and returns the count of its outcome.
    fn dequeue(&self, name: &str, counter: fn(&mut Counts) -> &mut u64) -> u64 {
        let was_queued = self.folder.remove_from_queue(name);
        self.metrics.update(|counts| {
            *counter(counts) += u64::from(was_queued);
            *counter(counts)
        })
    }

    fn expire(&self, name: &str, reason: &str) {
        let total = self.dequeue(name, |counts| &mut counts.windows_expired);
        // After a long outage there are thousands.
        if total.is_power_of_two() {
            let remedy = "raise its -validation.reject-older-than, or check the clocks";
            log_line(format_args!(
                "windows outside the time that the server takes: {total} so far ({remedy}): {reason}"
            ));
        }
    }

    fn requests(&self, name: &str) -> Result<Vec<Vec<u8>>> {
        let split = Split { threads: Threads::ByName, mixed_units: true, ..Split::default() };
        let window = Recordings::new(vec![Source::file(&self.folder.path_of(name))?])?;
        self.destination.protocol.requests(&query::run(&window, &Select::default(), split)?)
    }

    /// Skips the requests that an earlier agent made, as `progress` tells.
    fn push_window(&mut self, name: &str, progress: u64) -> Outcome {
        let base = self.destination.protocol.progress_base();
        let done = progress.checked_sub(base).filter(|&done| done < MAX_PROGRESS).unwrap_or(0);
        let requests = match self.requests(name) {
            Ok(requests) => requests,
            Err(_) if !self.folder.is_unsent(name) => return Outcome::Deleted,
            Err(error) => {
                log_line(format_args!("window {name} is not pushed: {error:#}"));
                return Outcome::Refused;
            }
        };
        let mut refusal = None;
        for (number, request) in (1..).zip(&requests).skip(done as usize) {
            while let Err(failure) = self.send(request) {
                if failure.is_expired {
                    return Outcome::Expired(failure.message);
                } else if failure.cause == Cause::Refused {
                    refusal.get_or_insert(failure.message);
                    break;
                } else if !self.wait_to_retry(&failure) {
                    return Outcome::Stopped;
                } else if !self.folder.is_unsent(name) {
                    return Outcome::Deleted;
                }
            }
            self.folder.save_push_progress(name, base + number);
        }
        refusal.map_or(Outcome::Sent, |message| {
            log_line(format_args!(
                "window {name} is not pushed again, as the server refused it or a part of it: {message}"
            ));
            Outcome::Refused
        })
    }

    fn send(&mut self, request: &[u8]) -> Result<(), Failure> {
        let Destination { client, protocol } = &self.destination;
        let sent = client.send(request).and_then(|answer| protocol.judge(&answer)).map(|warning| {
            self.warnings += u64::from(warning.is_some());
            if let Some(warning) = warning.filter(|_| self.warnings.is_power_of_two()) {
                log_line(format_args!("the server took a window, and warns: {warning}"));
            }
        });
        self.metrics.update(|counts| match &sent {
            Ok(()) => counts.pushed_bytes += request.len() as u64,
            Err(failure) => *counts.push_failures.entry(failure.cause.word()).or_default() += 1,
        });
        if sent.is_ok() && std::mem::take(&mut self.consecutive_failures) > 0 {
            log_line("pushing works again");
        }
        sent
    }

    /// Returns whether to try again.
    fn wait_to_retry(&mut self, failure: &Failure) -> bool {
        self.consecutive_failures += 1;
        if self.consecutive_failures.is_power_of_two() {
            let url = self.destination.client.url();
            log_line(format_args!("cannot push to {url}: {}; the windows wait in the folder", failure.message));
        }
        let until = Instant::now() + backoff(self.consecutive_failures) + failure.retry_after.unwrap_or_default();
        while !self.is_stopping {
            match self.new_windows.recv_timeout(until.saturating_duration_since(Instant::now())) {
                Ok(()) => {}
                Err(RecvTimeoutError::Timeout) => return true,
                Err(RecvTimeoutError::Disconnected) => self.is_stopping = true,
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_a_limit() {
        for (failures, seconds) in [(1, 1.0), (2, 2.0), (5, 16.0), (8, 120.0), (100_000, 120.0)] {
            assert!((seconds / 2.0..=seconds).contains(&backoff(failures).as_secs_f64()), "{failures}");
        }
    }
}

//! The latest windows, in bounded memory, and the thread that names them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use spent_capture::UnnamedWindow;
use spent_symbols::Symbolizer;
use spent_sys::task;

use super::Buffer;

pub const KEPT: Duration = Duration::from_secs(60);
const MAX_BYTES: usize = 32 << 20;
/// Naming reads debug data. Resting this many times as long keeps `top` from the top of its own list.
const REST_FACTOR: u32 = 3;
const MAX_REST: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Window {
    pub bytes: Arc<[u8]>,
    pub ended: Instant,
}

#[derive(Clone, Default)]
pub struct Latest {
    /// The oldest is first.
    pub windows: VecDeque<Window>,
    /// Grows with every change.
    pub version: u64,
    pub is_paused: bool,
    pub dropped_windows: u64,
}

#[derive(Default)]
struct State {
    latest: Latest,
    has_ended: bool,
    /// Absent while a window is being named.
    rested_at: Option<Instant>,
}

#[derive(Default)]
pub struct History(Mutex<State>);

impl Latest {
    /// The windows of the last `span`, and always the newest.
    pub fn within(&self, span: Duration) -> impl Iterator<Item = &Window> {
        let newest = self.windows.back().map(|window| window.ended);
        let is_recent = move |window: &&Window| {
            newest.is_some_and(|newest| newest - window.ended + super::HALF_A_CHECKPOINT < span)
        };
        self.windows.iter().filter(is_recent)
    }

    fn add(&mut self, window: Window) {
        self.windows.push_back(window);
        let mut bytes = 0;
        let fitting = self.windows.iter().rev().take_while(|window| {
            bytes += window.bytes.len();
            bytes <= MAX_BYTES
        });
        let kept = fitting.count().min(self.within(KEPT).count()).max(1);
        self.windows.drain(..self.windows.len() - kept);
        self.version += 1;
    }
}

impl History {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics under this lock")
    }

    pub fn newer_than(&self, version: u64) -> Option<Latest> {
        let latest = &self.state().latest;
        (latest.version > version).then(|| latest.clone())
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.state().latest.is_paused = is_paused;
    }

    pub fn end(&self) {
        self.state().has_ended = true;
    }

    pub fn has_ended(&self) -> bool {
        self.state().has_ended
    }
}

pub struct Naming {
    history: Arc<History>,
    jobs: mpsc::Sender<(UnnamedWindow, Buffer, Instant)>,
    thread: JoinHandle<()>,
}

impl Naming {
    pub fn start(mut symbolizer: Symbolizer, history: Arc<History>) -> Result<Self> {
        history.state().rested_at = Some(Instant::now());
        let ((jobs, inbox), shared) = (mpsc::channel::<(UnnamedWindow, Buffer, Instant)>(), history.clone());
        let thread = thread::Builder::new().name("spent-names".to_owned()).spawn(move || {
            for (window, buffer, ended) in inbox {
                let is_whole = window.finish(&mut symbolizer).is_ok();
                let bytes = buffer.with(std::mem::take).into();
                task::release_free_memory();
                let mut state = shared.state();
                state.rested_at = Some(Instant::now() + (ended.elapsed() * REST_FACTOR).min(MAX_REST));
                match is_whole {
                    true => state.latest.add(Window { bytes, ended }),
                    false => state.latest.dropped_windows += 1,
                }
            }
        })?;
        Ok(Self { history, jobs, thread })
    }

    pub fn is_ready_by(&self, time: Instant) -> bool {
        self.history.state().rested_at.is_some_and(|rested| rested <= time)
    }

    /// Drops the window if the one before is still being named.
    pub fn offer(&self, window: UnnamedWindow, buffer: Buffer) {
        let mut state = self.history.state();
        if state.rested_at.take().is_none() || self.jobs.send((window, buffer, Instant::now())).is_err() {
            state.latest.dropped_windows += 1;
        }
    }

    /// Waits until the last window is in the history.
    pub fn finish(self, window: UnnamedWindow, buffer: Buffer) {
        // If the thread has panicked, that has been reported, and the history is as it was.
        let _ = self.jobs.send((window, buffer, Instant::now()));
        drop(self.jobs);
        let _ = self.thread.join();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(windows: u64, bytes_in_each: usize) -> usize {
        let (mut latest, start, bytes) = (Latest::default(), Instant::now(), Arc::<[u8]>::from(vec![0; bytes_in_each]));
        (0..windows).for_each(|at| latest.add(Window { bytes: bytes.clone(), ended: start + Duration::from_secs(at) }));
        latest.windows.len()
    }

    #[test]
    fn the_history_is_bounded_by_time_and_by_size() {
        assert_eq!([kept(1000, 100), kept(1000, MAX_BYTES / 5), kept(3, MAX_BYTES + 1)], [60, 5, 1]);
    }
}

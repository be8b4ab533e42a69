//! The threads that run jobs for the session. One is enough as a rule; more start when jobs are kept waiting.

use std::collections::VecDeque;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::lock;

/// A job that has waited this long gets another thread.
const LONG_WAIT: Duration = Duration::from_millis(20);
/// So many run at once to get through a backlog, if there are CPUs for them. The rest only replace stalled ones.
const MAX_BUSY_THREADS: usize = 4;
const MAX_THREADS: usize = 64;
/// After this, an idle thread ends, unless it is the last.
const KEEP_IDLE: Duration = Duration::from_secs(5);

type Job<T> = Box<dyn FnOnce() -> Option<T> + Send>;

pub struct Pool<T> {
    shared: Arc<Shared<T>>,
    results: mpsc::Receiver<thread::Result<T>>,
    max_busy_threads: usize,
}

struct Shared<T> {
    state: Mutex<State<T>>,
    has_job: Condvar,
    results: mpsc::Sender<thread::Result<T>>,
    has_results: Arc<Notify>,
}

struct State<T> {
    /// Each with when it was added.
    jobs: VecDeque<(Instant, Job<T>)>,
    last_start: Instant,
    threads: usize,
    idle_threads: usize,
    is_closed: bool,
}

impl<T: Send + 'static> Pool<T> {
    pub fn new() -> io::Result<Self> {
        let (sender, results) = mpsc::channel();
        let state =
            State { jobs: VecDeque::new(), last_start: Instant::now(), threads: 0, idle_threads: 0, is_closed: false };
        let shared =
            Shared { state: Mutex::new(state), has_job: Condvar::new(), results: sender, has_results: Arc::default() };
        let cpus = rustix::thread::sched_getaffinity(None)?.count() as usize;
        let pool = Self { shared: Arc::new(shared), results, max_busy_threads: cpus.min(MAX_BUSY_THREADS) };
        pool.add_thread()?;
        Ok(pool)
    }

    /// It starts at the next [`Pool::wake`] at the latest.
    pub fn add(&self, job: impl FnOnce() -> Option<T> + Send + 'static) {
        lock(&self.shared.state).jobs.push_back((Instant::now(), Box::new(job)));
    }

    /// For a job that is known to take long, so that the others need not wait to find that out.
    pub fn add_with_thread(&self, job: impl FnOnce() -> Option<T> + Send + 'static) {
        self.add(job);
        if lock(&self.shared.state).threads < self.max_busy_threads.max(2) {
            self.try_add_thread();
        }
    }

    /// Sees to it that the waiting jobs get a thread. Returns whether there are any, and so whether to call again.
    pub fn wake(&self) -> bool {
        let state = lock(&self.shared.state);
        let Some((added, _)) = state.jobs.front() else { return false };
        let most_threads = if state.last_start.elapsed() > LONG_WAIT { MAX_THREADS } else { self.max_busy_threads };
        let (has_idle_thread, may_grow) =
            (state.idle_threads > 0, added.elapsed() > LONG_WAIT && state.threads < most_threads);
        drop(state);
        if has_idle_thread {
            self.shared.has_job.notify_one();
        } else if may_grow {
            self.try_add_thread();
        }
        true
    }

    /// Is told when the jobs have run out. Results that come before that are left to be picked up in passing.
    pub fn notifier(&self) -> Arc<Notify> {
        self.shared.has_results.clone()
    }

    /// A job's panic goes on here.
    pub fn result(&self, wait: Duration) -> Option<T> {
        let result = if wait.is_zero() { self.results.try_recv().ok() } else { self.results.recv_timeout(wait).ok() };
        Some(result?.unwrap_or_else(|panic| panic::resume_unwind(panic)))
    }

    /// The threads that there are can do the work, only later.
    fn try_add_thread(&self) {
        if let Err(error) = self.add_thread() {
            log::debug!("cannot start another worker: {error}");
        }
    }

    fn add_thread(&self) -> io::Result<()> {
        let shared = self.shared.clone();
        thread::Builder::new().name("spent-worker".to_owned()).spawn(move || shared.work())?;
        let mut state = lock(&self.shared.state);
        (state.threads, state.last_start) = (state.threads + 1, Instant::now());
        Ok(())
    }
}

impl<T> Shared<T> {
    fn work(&self) {
        let mut has_results = false;
        while let Some(job) = self.next_job(&mut has_results) {
            if let Some(result) = panic::catch_unwind(AssertUnwindSafe(job)).transpose() {
                has_results |= self.results.send(result).is_ok();
            }
        }
    }

    fn next_job(&self, has_results: &mut bool) -> Option<Job<T>> {
        let mut state = lock(&self.state);
        while !state.is_closed {
            if let Some((_, job)) = state.jobs.pop_front() {
                state.last_start = Instant::now();
                return Some(job);
            }
            if std::mem::take(has_results) {
                // With the lock held, the session would wake only to wait for it.
                drop(state);
                self.has_results.notify_one();
                state = lock(&self.state);
                continue;
            }
            state.idle_threads += 1;
            let (woken, wait) = self.has_job.wait_timeout(state, KEEP_IDLE).unwrap_or_else(PoisonError::into_inner);
            state = woken;
            state.idle_threads -= 1;
            if wait.timed_out() && state.jobs.is_empty() && state.threads > 1 {
                state.threads -= 1;
                return None;
            }
        }
        None
    }
}

impl<T> Drop for Pool<T> {
    /// It waits for no thread, since one may be stalled for good.
    fn drop(&mut self) {
        let mut state = lock(&self.shared.state);
        state.is_closed = true;
        state.jobs.clear();
        self.shared.has_job.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalled_jobs_do_not_hold_up_a_later_one() {
        const STALLED: usize = MAX_BUSY_THREADS + 1;
        let pool = Pool::new().unwrap();
        let gate = Arc::new(std::sync::Barrier::new(STALLED + 1));
        for _ in 0..STALLED {
            let gate = gate.clone();
            pool.add(move || Some(gate.wait()).map(|_| "stalled"));
        }
        pool.add(|| Some("later"));
        let next = || std::iter::repeat_with(|| (pool.wake(), pool.result(LONG_WAIT)).1).flatten().next().unwrap();
        assert_eq!(next(), "later");
        gate.wait();
        assert_eq!([(); STALLED].map(|()| next()), ["stalled"; STALLED]);
    }
}

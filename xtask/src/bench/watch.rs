//! Runs a profiler, and measures from outside what it uses.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};

use super::sys::{self, PERF_EVENT_PROGRAM};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const MAPS_OF_MAPS: [u64; 2] = [12, 13];
pub const MB: f64 = 1e6;

pub struct Usage {
    pub wall_seconds: f64,
    /// With that of the children that it waited for.
    pub cpu_seconds: f64,
    pub childless_cpu_seconds: f64,
    /// Its own, or that of a child that it waited for if that is higher.
    pub peak_rss_mb: f64,
    pub peak_maps_mb: f64,
    /// In its perf-event programs, if the kernel was timing them.
    pub sampling_seconds: f64,
    /// Since the Unix epoch.
    pub ended: f64,
    /// Its standard output and error.
    pub output: String,
}

/// A child that is killed if the benchmark gives up on it.
pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        // One that `sys::reap` has had gives an error here, so a reused PID is never signalled.
        if let Ok(None) = self.0.try_wait() {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
}

pub struct Watched {
    child: Owned,
    description: String,
    log: File,
    started: Instant,
    stop: mpsc::Sender<()>,
    watcher: JoinHandle<Seen>,
}

#[derive(Default)]
struct Seen {
    peak_map_bytes: u64,
    /// Held open, so that their time can be read after the profiler has gone.
    sampling_programs: HashMap<u64, OwnedFd>,
}

pub fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

pub fn measure(command: &mut Command) -> Result<Usage> {
    Watched::start(command)?.wait()
}

impl Watched {
    pub fn start(command: &mut Command) -> Result<Self> {
        let (log, description, started) = (tempfile::tempfile()?, format!("{command:?}"), Instant::now());
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
        sys::forget_own_peak_memory()?;
        let child = command.spawn().with_context(|| format!("cannot run {description}"))?;
        let (pid, (stop, stopped)) = (child.id(), mpsc::channel());
        let watcher = thread::spawn(move || {
            let mut seen = Seen::default();
            while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                seen.look_at(pid);
            }
            seen
        });
        Ok(Self { child: Owned(child), description, log, started, stop, watcher })
    }

    /// Returns once it has attached its programs, and has had a moment to settle.
    pub fn wait_until_attached(&self) -> Result<()> {
        while !descriptors(self.child.0.id()).any(|info| field(&info, "link_id").is_some()) {
            ensure!(self.started.elapsed().as_secs() < 20, "{} attached nothing", self.description);
            thread::sleep(Duration::from_millis(20));
        }
        thread::sleep(Duration::from_secs(1));
        Ok(())
    }

    pub fn pid(&self) -> u32 {
        self.child.0.id()
    }

    pub fn signal(&self, signal: i32) {
        sys::signal(&self.child.0, signal);
    }

    pub fn wait(mut self) -> Result<Usage> {
        sys::wait_for_exit(&self.child.0);
        let (wall_seconds, ended) = (self.started.elapsed().as_secs_f64(), now());
        let childless_cpu_seconds = sys::cpu_seconds(&self.child.0)?;
        let (status, usage) = sys::reap(&self.child.0)?;
        drop(self.stop);
        let seen = self.watcher.join().expect("the watcher does not panic");
        let mut output = Vec::new();
        self.log.rewind()?;
        self.log.read_to_end(&mut output)?;
        let output = String::from_utf8_lossy(&output).into_owned();
        ensure!(status == 0, "{} failed (wait status {status:#x}):\n{output}", self.description);

        let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
        let run_times = seen.sampling_programs.values().map(run_time_ns);
        Ok(Usage {
            wall_seconds,
            cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
            childless_cpu_seconds,
            peak_rss_mb: usage.ru_maxrss as f64 * 1024.0 / MB,
            peak_maps_mb: seen.peak_map_bytes as f64 / MB,
            sampling_seconds: run_times.sum::<u64>() as f64 / 1e9,
            ended,
            output,
        })
    }
}

impl Usage {
    /// The number that a workload printed after this name.
    pub fn figure(&self, name: &str) -> Result<f64> {
        let figure = self.output.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
        figure.with_context(|| format!("the workload printed no {name}:\n{}", self.output))
    }
}

impl Seen {
    fn look_at(&mut self, pid: u32) {
        for id in sampling_programs(pid) {
            self.sampling_programs.extend(sys::open_program(id).map(|program| (id, program)));
        }
        self.peak_map_bytes = self.peak_map_bytes.max(map_bytes(pid));
    }
}

/// Their IDs.
pub fn sampling_programs(pid: u32) -> impl Iterator<Item = u64> {
    let sampling = descriptors(pid).filter(|info| field(info, "prog_type") == Some(PERF_EVENT_PROGRAM));
    sampling.filter_map(|info| field(&info, "prog_id"))
}

pub fn run_time_ns(program: &OwnedFd) -> u64 {
    field(&own_info(program), "run_time_ns").unwrap_or(0)
}

/// What the kernel charges for a process's maps.
pub fn map_bytes(pid: u32) -> u64 {
    let mut bytes = HashMap::new();
    descriptors(pid).filter_map(|info| field(&info, "map_id")).for_each(|id| add_map(id, &mut bytes));
    bytes.values().sum()
}

/// Adds a map, and those within it, to which the profiler may hold no descriptor.
fn add_map(id: u64, bytes: &mut HashMap<u64, u64>) {
    let Ok(map) = sys::open_map(id) else { return };
    let info = own_info(&map);
    let is_new = bytes.insert(id, field(&info, "memlock").unwrap_or(0)).is_none();
    if is_new && field(&info, "map_type").is_some_and(|kind| MAPS_OF_MAPS.contains(&kind)) {
        sys::inner_maps(&map).into_iter().for_each(|inner| add_map(inner, bytes));
    }
}

pub fn descriptors(pid: u32) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
    entries.filter_map(|entry| fs::read_to_string(entry.path()).ok())
}

fn own_info(descriptor: &OwnedFd) -> String {
    fs::read_to_string(format!("/proc/self/fdinfo/{}", descriptor.as_raw_fd())).unwrap_or_default()
}

pub fn field(info: &str, name: &str) -> Option<u64> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.trim().parse().ok())
}

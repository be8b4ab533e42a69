//! Runs tests side by side, each in a process of its own.
//!
//! Threads would not do. A child that one test forks holds every other test's descriptors until its exec.
//! So a program that was just copied could be "busy", and a pipe that was just closed could still have a reader.

use std::env;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

use libtest_mimic::Failed;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_current_process_group, kill_process_group, waitid};
use tempfile::{NamedTempFile, TempDir};

use crate::support::{Case, Place, SHARED_FOLDER_VARIABLE, in_guest};

/// Tells a test's process which test to run.
const CASE_VARIABLE: &str = "SPENT_TEST_CASE";

/// Most tests wait for about half of their time. In a guest they change the machine, so they take turns.
pub fn default_threads() -> usize {
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    if in_guest() { 1 } else { (2 * cpus).min(8) }
}

/// One thread takes the tests by name. Several take them in a fixed shuffle, since the tests of one module tend
/// to wait for the same lock. Those that run alone come last, so that the other threads run dry only once.
pub fn sort(cases: &mut [&Case], threads: usize) {
    cases.sort_by_key(|case| case.name());
    if threads > 1 {
        cases.sort_by_cached_key(|case| {
            let mut hasher = DefaultHasher::new();
            case.name().hash(&mut hasher);
            (case.runs_alone(), hasher.finish())
        });
    }
}

pub struct Runner {
    /// Whether to show the output of a test that passes.
    shows_output: bool,
    /// Every test holds it. A test that runs alone holds it for writing.
    machine: RwLock<()>,
    uprobes: Mutex<()>,
    shared_folder: TempDir,
    times: Mutex<Vec<Time>>,
}

struct Time {
    name: &'static str,
    wall: Duration,
    cpu: Duration,
}

impl Runner {
    pub fn new(shows_output: bool) -> Self {
        Self {
            shows_output,
            machine: RwLock::default(),
            uprobes: Mutex::default(),
            shared_folder: tempfile::tempdir().unwrap(),
            times: Mutex::default(),
        }
    }

    /// The error holds all that the test printed.
    pub fn run(&self, case: &'static Case) -> Result<(), Failed> {
        let _uprobes = case.sets_uprobes().then(|| self.uprobes.lock());
        let _whole_machine = case.runs_alone().then(|| self.machine.write());
        let _share_of_machine = (!case.runs_alone()).then(|| self.machine.read());

        let (output, start) = (NamedTempFile::new()?, Instant::now());
        let mut command = Command::new(env::current_exe()?);
        command.env(CASE_VARIABLE, case.name()).env(SHARED_FOLDER_VARIABLE, self.shared_folder.path());
        command.stdin(Stdio::piped()).stdout(output.as_file().try_clone()?).stderr(output.as_file().try_clone()?);
        let mut process = command.process_group(0).spawn()?;

        // Until the process is reaped, its ID still names its own group, and /proc still has its times.
        let pid = Pid::from_child(&process);
        waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)?;
        self.times.lock()?.push(Time { name: case.name(), wall: start.elapsed(), cpu: cpu_time(process.id())? });
        // Whatever it left running would take CPU time from the tests to come.
        let _ = kill_process_group(pid, Signal::KILL);

        let status = process.wait()?;
        let output = String::from_utf8_lossy(&fs::read(output.path())?).into_owned();
        if !status.success() {
            return Err(format!("{}\n({status})", output.trim()).into());
        }
        if self.shows_output {
            print!("{output}");
        }
        Ok(())
    }

    /// Lists the tests that ran in target/tmp/test-times.txt, the slowest first.
    pub fn save_times(&self) {
        let mut times = self.times.lock().unwrap();
        if times.is_empty() {
            return;
        }
        times.sort_by_key(|time| std::cmp::Reverse(time.wall));
        let mut table = "  WALL     CPU  TEST\n".to_owned();
        for Time { name, wall, cpu } in times.iter() {
            table += &format!("{:5.1}s  {:5.1}s  {name}\n", wall.as_secs_f64(), cpu.as_secs_f64());
        }
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("test-times.txt");
        if let Err(error) = fs::write(&path, table) {
            eprintln!("cannot write {}: {error}", path.display());
        }
    }
}

/// Of a process and the children that it has waited for.
fn cpu_time(pid: u32) -> Result<Duration, Failed> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let after_name = stat.rsplit_once(") ").ok_or("a process's stat has no name")?.1;
    // utime, stime, cutime and cstime are fields 14 to 17, and the name is field 2.
    let ticks = after_name.split(' ').skip(11).take(4).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
    Ok(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
}

/// The test that a [`Runner`] started this process for, if one did.
pub fn assigned_case() -> Option<&'static Case> {
    let name = env::var(CASE_VARIABLE).ok()?;
    Some(inventory::iter::<Case>().find(|case| case.name() == name).expect("the runner names a test that exists"))
}

/// If the test hangs or the runner is interrupted, this ends the test with all that it started.
pub fn run_in_this_process(case: &Case) {
    // Under `nohup`, all that a test starts would ignore it too.
    // SAFETY: it installs no handler.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_DFL) };
    let limit = Timespec { tv_sec: if in_guest() && case.place != Place::Containers { 120 } else { 300 }, tv_nsec: 0 };
    std::thread::spawn(move || {
        // The runner holds the other end of this pipe, and never writes to it.
        let runner = std::io::stdin();
        while poll(&mut [PollFd::new(&runner, PollFlags::IN)], Some(&limit)) == Err(Errno::INTR) {}
        eprintln!("the test did not end within {} s", limit.tv_sec);
        kill_current_process_group(Signal::KILL)
    });
    (case.run)();
}

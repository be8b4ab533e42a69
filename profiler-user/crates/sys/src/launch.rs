//! Starting COMMAND, as the user who called sudo, and ending it.

mod signals;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use nix::unistd::{self, Gid, Uid};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, getpriority_process, getrlimit, kill_process, setpriority_process,
    setrlimit, waitpid,
};
pub use signals::{PauseSignals, StopSignals, stop_catching_interrupts, survive_file_size_limit};

use crate::identity::{Identity, account_of};

/// The push's credentials, which are not COMMAND's business.
pub const BASIC_AUTH_VARIABLE: &str = "SPENT_BASIC_AUTH";
pub const BEARER_TOKEN_VARIABLE: &str = "SPENT_BEARER_TOKEN";
const OTLP_HEADERS_VARIABLE: &str = "OTEL_EXPORTER_OTLP_PROFILES_HEADERS";

static FILE_LIMIT_BEFORE: OnceLock<Rlimit> = OnceLock::new();

/// Each CPU and each mapped file takes a descriptor. COMMAND gets the old limit.
pub fn raise_file_limit() {
    let before = *FILE_LIMIT_BEFORE.get_or_init(|| getrlimit(Resource::Nofile));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: before.maximum, ..before });
}

static PRIORITY_BEFORE: OnceLock<i32> = OnceLock::new();

/// Lets this thread keep up on a crowded machine, if it may. COMMAND gets the old priority.
pub fn raise_priority() {
    if let Ok(before) = getpriority_process(None) {
        PRIORITY_BEFORE.get_or_init(|| before);
        let _ = setpriority_process(None, -20);
    }
}

pub fn restore_priority() {
    if let Some(&before) = PRIORITY_BEFORE.get() {
        let _ = setpriority_process(None, before);
    }
}

/// `words` is not empty. `before_exec` gets the child's PID, in the child: it must not allocate or lock.
pub fn command(
    words: &[OsString],
    user: Option<&Identity>,
    before_exec: impl Fn(u32) + Send + Sync + 'static,
) -> io::Result<Command> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env_remove(BASIC_AUTH_VARIABLE).env_remove(BEARER_TOKEN_VARIABLE);
    command.env_remove(OTLP_HEADERS_VARIABLE);
    let mut ids = None;
    if let Some(user) = user {
        if let Some(account) = account_of(user.uid)? {
            command.env("HOME", &account.dir).env("USER", &account.name).env("LOGNAME", &account.name);
        }
        let groups: Vec<Gid> = user.groups.iter().copied().map(Gid::from_raw).collect();
        ids = Some((Uid::from_raw(user.uid), Gid::from_raw(user.gid), groups));
    }
    let file_limit = FILE_LIMIT_BEFORE.get().copied();
    let prepare = move || {
        restore_priority();
        if let Some(limit) = file_limit {
            setrlimit(Resource::Nofile, limit)?;
        }
        if let Some((uid, gid, groups)) = &ids {
            unistd::setgroups(groups)?;
            unistd::setgid(*gid)?;
            unistd::setuid(*uid)?;
        }
        before_exec(std::process::id());
        Ok(())
    };
    // SAFETY: `prepare` only makes system calls, which is safe between fork and exec.
    unsafe { command.pre_exec(prepare) };
    Ok(command)
}

/// COMMAND once it has started, for a `spent` that fails and no longer holds its `Child`.
#[derive(Clone, Copy)]
pub struct Started {
    pub pid: Pid,
    /// When its time is up, unless it has been told so.
    deadline: Option<Instant>,
}

static STARTED: Mutex<Option<Started>> = Mutex::new(None);

fn started() -> std::sync::MutexGuard<'static, Option<Started>> {
    STARTED.lock().expect("nothing panics under this lock")
}

/// Starts COMMAND, which is to run for at most `duration`.
pub fn spawn(command: &mut Command, duration: Option<Duration>) -> io::Result<Child> {
    let child = command.spawn()?;
    let deadline = duration.and_then(|duration| Instant::now().checked_add(duration));
    *started() = Some(Started { pid: Pid::from_child(&child), deadline });
    Ok(child)
}

impl Started {
    pub fn get() -> Option<Self> {
        *started()
    }

    pub fn is_running(&self) -> bool {
        matches!(waitpid(Some(self.pid), WaitOptions::NOHANG), Ok(None))
    }

    /// Waits until it ends by itself, or because its time is up.
    pub fn wait(mut self) {
        while self.is_running() {
            if self.deadline.take_if(|deadline| Instant::now() >= *deadline).is_some() {
                let _ = ask_to_end(self.pid);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

fn ask_to_end(pid: Pid) -> io::Result<()> {
    started().iter_mut().for_each(|command| command.deadline = None);
    kill_process(pid, Signal::TERM)?;
    // A stopped process acts on no signal until it goes on.
    Ok(kill_process(pid, Signal::CONT)?)
}

/// COMMAND, when the capture is over. It may take long to end, so write the recording before asking for its status.
pub enum CommandEnd {
    Exited(u8),
    Terminated { child: Child, was_interrupted: bool },
}

impl CommandEnd {
    /// Tells a COMMAND that outlasted the capture to end.
    pub fn terminate(mut child: Child, was_interrupted: bool) -> io::Result<Self> {
        // Ctrl-C reaches COMMAND too, which gets a moment to end by itself.
        let grace = Instant::now() + Duration::from_millis(if was_interrupted { 300 } else { 0 });
        while child.try_wait()?.is_none() {
            if Instant::now() >= grace {
                ask_to_end(Pid::from_child(&child))?;
                return Ok(Self::Terminated { child, was_interrupted });
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        child.wait().map(|status| Self::Exited(shell_status(status)))
    }

    /// The PID of a COMMAND that is still running.
    pub fn straggler(&mut self) -> Option<u32> {
        let Self::Terminated { child, .. } = self else { return None };
        child.try_wait().is_ok_and(|status| status.is_none()).then(|| child.id())
    }

    /// Waits for its end. The status is 0 if it was ended only because its time was up.
    pub fn status(self) -> io::Result<u8> {
        match self {
            Self::Exited(status) => Ok(status),
            Self::Terminated { mut child, was_interrupted } => {
                let status = shell_status(child.wait()?);
                Ok(if !was_interrupted && i32::from(status) == 128 + libc::SIGTERM { 0 } else { status })
            }
        }
    }
}

/// As a shell reports it.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

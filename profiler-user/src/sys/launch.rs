//! Starting COMMAND, as the user who called sudo, and ending it.

use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::unistd::{self, Gid, Uid, User};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, getpriority_process, getrlimit, kill_process, setpriority_process, setrlimit,
};

/// The user behind `sudo`.
#[derive(Clone, Copy)]
pub struct Invoker {
    pub uid: u32,
    pub gid: u32,
}

impl Invoker {
    pub fn find() -> Option<Self> {
        let id = |name| std::env::var(name).ok()?.parse().ok();
        Uid::effective().is_root().then_some(Self { uid: id("SUDO_UID")?, gid: id("SUDO_GID")? })
    }
}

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
    user: Option<Invoker>,
    before_exec: impl Fn(u32) + Send + Sync + 'static,
) -> io::Result<Command> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    let mut identity = None;
    if let Some(user) = user {
        let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        let mut groups = vec![gid];
        if let Some(account) = User::from_uid(uid)? {
            groups = unistd::getgrouplist(&CString::new(account.name.as_str())?, gid)?;
            command.env("HOME", &account.dir).env("USER", &account.name).env("LOGNAME", &account.name);
        }
        identity = Some((uid, gid, groups));
    }
    let file_limit = FILE_LIMIT_BEFORE.get().copied();
    let prepare = move || {
        restore_priority();
        if let Some(limit) = file_limit {
            setrlimit(Resource::Nofile, limit)?;
        }
        if let Some((uid, gid, groups)) = &identity {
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

/// COMMAND, when the capture is over. It may take long to end, so write the recording before asking for its status.
pub enum Fate {
    Exited(u8),
    Terminated { child: Child, was_interrupted: bool },
}

impl Fate {
    /// Tells a COMMAND that outlasted the capture to end.
    pub fn terminate(mut child: Child, was_interrupted: bool) -> io::Result<Self> {
        // Ctrl-C reaches COMMAND too, which gets a moment to end by itself.
        let grace = Instant::now() + Duration::from_millis(if was_interrupted { 300 } else { 0 });
        while child.try_wait()?.is_none() {
            if Instant::now() >= grace {
                kill_process(Pid::from_child(&child), Signal::TERM)?;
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

/// From here on, Ctrl-C and SIGTERM end the process at once.
pub fn stop_catching_interrupts() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

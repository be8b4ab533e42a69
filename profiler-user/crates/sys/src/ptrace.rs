//! Holds tasks for a moment as they start, exec and map code. It never changes their memory or registers.
//!
//! The tasks belong to the thread that seized them. When that ends, in whatever way, they run on.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use super::launch;

/// How long a child waits to be seized, should this process die in between.
const PATIENCE: Duration = Duration::from_secs(10);

pub enum Event {
    /// A new task, before its first instruction; or one that was continued.
    Started,
    /// The thread that made the exec has become the main thread, and has its ID.
    Executed {
        former_tid: u32,
    },
    /// It enters or leaves a system call, which it makes from this address.
    SystemCall {
        address: u64,
        has_mapped_code: bool,
    },
    /// It still has its memory.
    Exiting {
        /// It ends itself alone, and not its process.
        is_thread_exit: bool,
    },
    Ended(ExitStatus),
    Other,
}

/// A task that stands still until it is resumed.
pub struct Stop {
    pub tid: u32,
    pub event: Event,
    /// The signal that it was about to get.
    signal: i32,
    /// By Ctrl-Z or the like, and so it must stay stopped.
    is_suspended: bool,
}

/// For the requests whose `data` is a number.
fn request(request: libc::c_uint, tid: u32, data: i32) -> io::Result<()> {
    // SAFETY: they touch no memory of ours.
    let result = unsafe { libc::ptrace(request as _, tid, 0usize, data as usize) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Takes a thread, and all that it starts, without stopping it.
pub fn seize(tid: u32) -> io::Result<()> {
    let starts = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
    let others = libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT | libc::PTRACE_O_TRACESYSGOOD;
    request(libc::PTRACE_SEIZE as _, tid, starts | others)
}

/// The two sides of seizing a child before its exec.
pub struct Handshake(UnixStream);

impl Handshake {
    /// Also returns what the forked child must call, with its PID.
    pub fn new() -> io::Result<(Self, impl Fn(u32) + Send + Sync + 'static)> {
        let (ours, childs) = UnixStream::pair()?;
        childs.set_read_timeout(Some(PATIENCE))?;
        let wait =
            move |pid: u32| drop((&childs).write_all(&pid.to_ne_bytes()).and_then(|()| (&childs).read(&mut [0])));
        Ok((Self(ours), wait))
    }

    /// The outer error says that it could not be seized, and the inner that it could not be run.
    pub fn spawn(mut self, mut command: Command, duration: Option<Duration>) -> io::Result<io::Result<Child>> {
        std::thread::scope(|scope| {
            // This returns only after the exec.
            let spawning = scope.spawn(move || launch::spawn(&mut command, duration));
            let mut pid = [0; 4];
            if self.0.read_exact(&mut pid).is_ok() {
                let pid = u32::from_ne_bytes(pid);
                // SAFETY: the child is ours, and has not begun to run its program.
                seize(pid).inspect_err(|_| _ = unsafe { libc::kill(pid as i32, libc::SIGKILL) })?;
                self.0.write_all(&[0])?;
            }
            Ok(spawning.join().expect("spawning does not panic"))
        })
    }
}

/// All zeros if the task was killed meanwhile.
fn registers(tid: u32) -> libc::user_regs_struct {
    // SAFETY: the struct holds only integers, and is the one that the request fills.
    unsafe {
        let mut registers: libc::user_regs_struct = std::mem::zeroed();
        libc::ptrace(libc::PTRACE_GETREGS, tid, 0usize, &raw mut registers);
        registers
    }
}

fn executed(tid: u32) -> Event {
    let mut former_tid = libc::c_ulong::from(tid);
    // SAFETY: the request writes one unsigned long.
    unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, tid, 0usize, &raw mut former_tid) };
    Event::Executed { former_tid: former_tid as u32 }
}

fn system_call(tid: u32) -> Event {
    let registers = registers(tid);
    // On the way in, the result reads as an error.
    let has_mapped = registers.orig_rax as i64 == libc::SYS_mmap && (registers.rax as i64) > 0;
    let has_mapped_code = has_mapped && registers.rdx as i32 & libc::PROT_EXEC != 0;
    Event::SystemCall { address: registers.rip, has_mapped_code }
}

/// The next task that has stopped or ended, if there is one. Each raises SIGCHLD.
pub fn next_stop() -> Option<Stop> {
    let mut status = 0;
    // SAFETY: it writes only to `status`.
    let tid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL | libc::__WNOTHREAD) };
    let tid = u32::try_from(tid).ok().filter(|&tid| tid != 0)?;
    let (kind, signal) = (status >> 16, libc::WSTOPSIG(status));
    let stop = |event| Stop { tid, event, signal: 0, is_suspended: false };
    Some(match kind {
        _ if !libc::WIFSTOPPED(status) => stop(Event::Ended(ExitStatus::from_raw(status))),
        0 if signal == libc::SIGTRAP | 0x80 => stop(system_call(tid)),
        0 => Stop { signal, ..stop(Event::Other) },
        libc::PTRACE_EVENT_STOP if signal == libc::SIGTRAP => stop(Event::Started),
        libc::PTRACE_EVENT_STOP => Stop { is_suspended: true, ..stop(Event::Other) },
        libc::PTRACE_EVENT_EXEC => stop(executed(tid)),
        libc::PTRACE_EVENT_EXIT => {
            stop(Event::Exiting { is_thread_exit: registers(tid).orig_rax as i64 == libc::SYS_exit })
        }
        _ => stop(Event::Other),
    })
}

impl Stop {
    /// With `at_system_calls`, it stops again at its next one.
    pub fn resume(self, at_system_calls: bool) {
        let how = match self.event {
            Event::Ended(_) => return,
            _ if self.is_suspended => libc::PTRACE_LISTEN,
            _ if at_system_calls => libc::PTRACE_SYSCALL,
            _ => libc::PTRACE_CONT,
        };
        // It fails only if the task was killed meanwhile.
        let _ = request(how as _, self.tid, self.signal);
    }
}

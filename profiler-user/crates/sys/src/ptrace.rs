//! Holds tasks for a moment as they start, exec and map code. It never changes their memory or registers.
//!
//! The tasks belong to the thread that seized them. When that ends, in whatever way, they run on.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use spent_recording::{Address, Tid};

use crate::arch;

pub enum Event {
    /// A new task, before its first instruction; or one that was continued.
    Started,
    /// The thread that made the exec has become the main thread, and has its ID.
    Executed {
        former_tid: Tid,
    },
    /// It enters or leaves a system call, which it makes from this address.
    SystemCall {
        address: Address,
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
    pub tid: Tid,
    pub event: Event,
    /// The signal that it was about to get.
    signal: i32,
    /// By Ctrl-Z or the like, and so it must stay stopped.
    is_suspended: bool,
}

/// For the requests whose `data` is a number.
fn request(request: libc::c_uint, tid: Tid, data: i32) -> io::Result<()> {
    // SAFETY: they touch no memory of ours.
    let result = unsafe { libc::ptrace(request as _, tid.0, 0usize, data as usize) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Takes a thread, and all that it starts, without stopping it.
pub fn seize(tid: Tid) -> io::Result<()> {
    let starts = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
    let others = libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT | libc::PTRACE_O_TRACESYSGOOD;
    request(libc::PTRACE_SEIZE as _, tid, starts | others)
}

fn executed(tid: Tid) -> Event {
    let mut former_tid = libc::c_ulong::from(tid.0);
    // SAFETY: the request writes one unsigned long.
    unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, tid.0, 0usize, &raw mut former_tid) };
    Event::Executed { former_tid: Tid(former_tid as u32) }
}

fn system_call(tid: Tid) -> Event {
    let call = arch::system_call_of(tid);
    let has_mapped = call.number == libc::SYS_mmap && call.result > 0;
    let protection = call.arguments[2] as i32;
    Event::SystemCall { address: call.return_address, has_mapped_code: has_mapped && protection & libc::PROT_EXEC != 0 }
}

/// The next task that has stopped or ended, if there is one. Each raises SIGCHLD.
pub fn next_stop() -> Option<Stop> {
    let mut status = 0;
    // SAFETY: it writes only to `status`.
    let tid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL | libc::__WNOTHREAD) };
    let tid = u32::try_from(tid).ok().filter(|&tid| tid != 0).map(Tid)?;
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
            stop(Event::Exiting { is_thread_exit: arch::system_call_of(tid).number == libc::SYS_exit })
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

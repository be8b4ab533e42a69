//! Whether one wait, seen alone, looks like a wait for work.

use spent_recording::object;

use crate::profile::{Cause, Frame, FrameKind, Profile, Reason, Runtime, StackId};
use crate::query::executor::is_in_poll;
use crate::query::roles::{Roles, has_word};

pub const THREAD_JOIN: &str = "thread join";

/// Parts of names that show why a thread sleeps on a futex. The innermost match decides, and `None`
/// is a real wait: a condition variable retakes its mutex, and Python builds its global lock on one.
const FUTEX_USES: &[(&str, Option<&str>)] = &[
    ("mutex_cond_lock", None),
    ("mutex_lock", None),
    ("lll_lock_wait", None),
    ("lock_contended", None),
    ("pthread_cond_wait", Some("condition variable")),
    ("pthread_cond_timedwait", Some("condition variable")),
    ("pthread_cond_clockwait", Some("condition variable")),
    ("Condvar::wait", Some("condition variable")),
    ("Condvar>::wait", Some("condition variable")),
    ("pthread_join", Some(THREAD_JOIN)),
    ("pthread_clockjoin", Some(THREAD_JOIN)),
    ("std::thread::park", Some("parked thread")),
    ("Parker::park", Some("parked thread")),
    ("Parker>::park", Some("parked thread")),
    ("runtime.notesleep", Some("parked thread")),
    ("runtime.notetsleep", Some("parked thread")),
];
const GLOBAL_LOCK_TAKERS: &[&str] = &["take_gil", "PyEval_RestoreThread", "PyEval_AcquireThread"];

/// The main functions of the threads that io_uring adds to a process.
const IO_URING_THREADS: &[&str] = &["io_wq_worker", "io_wqe_worker", "io_sq_thread"];

/// Parts of the names of runtimes' own functions in which a thread has nothing to do.
const WAITS_FOR_WORK: &[(&str, &str)] = &[
    ("Queue.get", "queue"),
    ("SimpleQueue_get", "queue"),
    ("queue_do_pop", "queue"),
    ("Thread.join", THREAD_JOIN),
    ("multi_thread::park::", "tokio worker"),
    ("tokio::runtime::park::", "block_on"),
    ("runtime.sysmon", "Go's monitor"),
    ("runtime.findRunnable", "Go's scheduler"),
    ("runtime.findrunnable", "Go's scheduler"),
];

/// A socket with no peer is known by its own port.
pub fn is_listener(object: &str) -> bool {
    object.starts_with("port ")
}

/// A loop may wait for its next job in such a read.
pub fn is_stream_read(cause: &Cause) -> bool {
    let is_read = ["read", "recv"].iter().any(|name| cause.syscall.starts_with(name));
    is_read && matches!(cause.reason, Some(Reason::Network | Reason::Pipe))
}

/// What to call it, if it does.
pub fn label<'a>(profile: &Profile, roles: &Roles, stack: StackId, cause: &'a Cause) -> Option<&'a str> {
    let frames = profile.walk(stack).map(|frame| &profile[frame]);
    if is_in_poll(profile, stack) {
        return None;
    } else if cause.syscall.is_empty() {
        let may_be_idle = matches!(cause.reason?, Reason::Other | Reason::Sleep | Reason::Poll);
        let is_idle = cause.for_work || (may_be_idle && frames.clone().all(|frame| frame.kind == FrameKind::Kernel));
        let is_io_uring = roles.kernel_names(stack).any(|name| IO_URING_THREADS.iter().any(|it| name.starts_with(it)));
        return is_idle.then_some(if is_io_uring { "io_uring worker" } else { "kernel thread" });
    }
    let frames = frames.filter(|frame| frame.kind != FrameKind::Kernel);
    let own = frames.clone().filter(|frame| roles.is_own(frame.function)).map(|frame| profile.name(frame));
    if cause.for_work {
        // A program may build its locks on a poll, as PostgreSQL does.
        return (!own.take(6).any(|name| has_word(name, &["lock"]))).then_some(&cause.syscall);
    }
    if cause.reason == Some(Reason::Poll) && is_listener(&cause.object) {
        return Some(&cause.syscall);
    }
    if object::is_runtimes(&cause.object) || !matches!(cause.reason?, Reason::Lock | Reason::Sleep) {
        return None;
    }
    let mut names = frames.clone().map(|frame| profile.name(frame)).take(24);
    if let Some((_, label)) = names.find_map(|name| WAITS_FOR_WORK.iter().find(|(part, _)| name.contains(part))) {
        return Some(label);
    }
    // Such a thread has work that it cannot hand over, or needs something to do it with.
    let is_held_up = own.take(2).any(|name| has_word(name, &["lock", "acquire", "put", "push", "send", "enqueue"]));
    futex_label(profile, frames).filter(|_| cause.reason == Some(Reason::Lock) && !is_held_up)
}

fn futex_label<'a>(profile: &'a Profile, frames: impl Iterator<Item = &'a Frame> + Clone) -> Option<&'static str> {
    let housekeeping = |runtime| {
        let is_in_runtime = frames.clone().any(|frame| profile[frame.module].runtime() == runtime);
        (is_in_runtime && !frames.clone().any(|frame| frame.kind.is_script())).then_some("VM housekeeping")
    };
    housekeeping(Runtime::Jvm).or_else(|| {
        let mut names = frames.clone().map(|frame| profile.name(frame)).take(16);
        let Some((_, label)) = names.find_map(|name| FUTEX_USES.iter().find(|(part, _)| name.contains(part))) else {
            // Only now, as the threads of Node.js also run add-ons, whose mutexes matter.
            return housekeeping(Runtime::V8);
        };
        label.filter(|_| !names.take(4).any(|name| GLOBAL_LOCK_TAKERS.contains(&name)))
    })
}

//! What frames tell about a stack: whose code it is, how it entered the kernel, what it waits for.

use spent_recording::{Runtime, object};

use super::Selection;
use crate::arch::{Arch, KernelEntry};
use crate::profile::{
    Cause, Frame, FrameKind, Function, FunctionId, Module, Profile, Reason, StackId, is_runtimes_own,
};

const SYSTEM_MODULES: &[&str] = &[
    "libc.so",
    "libc-2.",
    "libpthread",
    "ld-linux",
    "ld-musl",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libm.so",
    "[vdso]",
];

const RUNTIME_PREFIXES: &[&str] =
    &["__", "std::", "core::", "alloc::", "runtime.", "runtime/", "syscall.", "internal/", "sync.", "os.", "net."];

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
    ("pthread_join", Some("thread join")),
    ("pthread_clockjoin", Some("thread join")),
    ("std::thread::park", Some("parked thread")),
    ("Parker::park", Some("parked thread")),
    ("Parker>::park", Some("parked thread")),
    ("runtime.notesleep", Some("parked thread")),
    ("runtime.notetsleep", Some("parked thread")),
];
const GLOBAL_LOCK_TAKERS: &[&str] = &["take_gil", "PyEval_RestoreThread", "PyEval_AcquireThread"];

/// The main functions of the threads that io_uring adds to a process.
const IO_URING_THREADS: &[&str] = &["io_wq_worker", "io_wqe_worker", "io_sq_thread"];

/// Kernel functions that only carry out a sleep or a wake-up.
const SCHEDULER_WORDS: &[&str] = &["sched", "wake", "complet", "spin_", "ttwu", "poll_callback"];

pub struct Roles<'a> {
    profile: &'a Profile,
    arch: Arch,
    /// For each function, whether it is the program's own and not the system's or a runtime's.
    own: Vec<bool>,
}

impl<'a> Roles<'a> {
    pub fn new(selection: &'a Selection) -> Self {
        let profile = &selection.profile;
        let is_own = |function: &Function| {
            let (name, module) = (function.name.trim_start_matches('<'), profile.module_name(function.module));
            if function.kind.is_script() {
                return !is_library_script(&profile[function.module]);
            }
            matches!(function.kind, FrameKind::Native | FrameKind::Jit)
                && !is_runtimes_own(&profile[function.module], name)
                && !SYSTEM_MODULES.iter().any(|system| module.starts_with(system))
                && !RUNTIME_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                && name != "_start"
                && !name.ends_with("@plt")
        };
        let own = profile.function_ids().map(|id| is_own(&profile[id])).collect();
        Self { profile, arch: selection.arch(), own }
    }

    pub fn is_own(&self, function: FunctionId) -> bool {
        self.own[function.index()]
    }

    /// The innermost function on `stack` that a person would recognise, other than `except`.
    pub fn responsible(&self, stack: StackId, except: Option<FunctionId>) -> Option<FunctionId> {
        self.responsible_frame(stack, except).map(|frame| frame.function)
    }

    pub fn responsible_frame(&self, stack: StackId, except: Option<FunctionId>) -> Option<&'a Frame> {
        let profile = self.profile;
        let frames = profile.walk(stack).map(|frame| &profile[frame]);
        let frames = frames.filter(|frame| Some(frame.function) != except && frame.kind != FrameKind::Marker);
        let mut own = frames.clone().filter(|frame| {
            self.is_own(frame.function) && !profile.file(frame).is_some_and(|file| file.starts_with("/usr/include/"))
        });
        // An interpreted program's extensions and libraries are what it calls, and not what it is.
        let mut interpreted = frames.clone().filter(|frame| frame.kind.is_script());
        (interpreted.clone().find(|frame| self.is_own(frame.function)))
            .or_else(|| interpreted.next())
            .or_else(|| own.clone().find(|frame| profile[frame.function].named))
            .or_else(|| own.next())
            .or_else(|| frames.clone().find(|frame| frame.kind != FrameKind::Kernel))
            .or_else(|| {
                frames.clone().find(|frame| !SCHEDULER_WORDS.iter().any(|word| profile.name(frame).contains(word)))
            })
    }

    fn kernel_names(&self, stack: StackId) -> impl Iterator<Item = &'a str> {
        let profile = self.profile;
        let frames = profile.walk(stack).map(|frame| &profile[frame]);
        frames.take_while(|frame| frame.kind == FrameKind::Kernel).map(|frame| profile.name(frame))
    }

    /// The system call that a CPU sample was taken in.
    pub fn syscall(&self, stack: StackId) -> Option<&'a str> {
        self.kernel_names(stack).filter_map(|function| syscall_of(function, self.arch)).last()
    }

    /// What the kernel was doing, if the leaf is in it: a system call's name, or a kind of work.
    pub fn kernel_work(&self, stack: StackId) -> Option<&'a str> {
        let mut names = self.kernel_names(stack).peekable();
        names.peek()?;
        let work = names.find_map(|name| match (name, self.arch.kernel_entry(name)) {
            ("kthread", _) => Some("kernel threads"),
            ("do_exit", _) => Some("exit"),
            (_, Some(KernelEntry::PageFault)) => Some("page faults"),
            (_, Some(KernelEntry::Syscall)) => Some(self.syscall(stack).unwrap_or("other system-call work")),
            (_, Some(KernelEntry::Interrupt)) => Some("interrupts"),
            (_, None) => None,
        });
        Some(work.or_else(|| self.syscall(stack)).unwrap_or("other"))
    }

    /// What to call a blocked thread's wait, if it only waits for work to do.
    pub fn wait_for_work(&self, stack: StackId, cause: &'a Cause) -> Option<&'a str> {
        let profile = self.profile;
        let frames = profile.walk(stack).map(|frame| &profile[frame]);
        if cause.syscall.is_empty() {
            let may_be_idle = matches!(cause.reason?, Reason::Other | Reason::Sleep | Reason::Poll);
            let is_idle =
                cause.for_work || (may_be_idle && frames.clone().all(|frame| frame.kind == FrameKind::Kernel));
            let is_io_uring =
                self.kernel_names(stack).any(|name| IO_URING_THREADS.iter().any(|it| name.starts_with(it)));
            return is_idle.then_some(if is_io_uring { "io_uring worker" } else { "kernel thread" });
        }
        if cause.for_work {
            return Some(&cause.syscall);
        }
        if object::is_runtimes(&cause.object) || cause.reason == Some(Reason::Sleep) {
            return None;
        }
        let frames = frames.filter(|frame| frame.kind != FrameKind::Kernel);
        let is_only_in = |runtime| {
            frames.clone().any(|frame| profile[frame.module].runtime() == runtime)
                && !frames.clone().any(|frame| frame.kind.is_script())
        };
        let housekeeping =
            |runtime| (cause.reason == Some(Reason::Lock) && is_only_in(runtime)).then_some("VM housekeeping");
        if let Some(label) = housekeeping(Runtime::Jvm) {
            return Some(label);
        }
        let mut names = frames.clone().map(|frame| profile.name(frame)).take(16);
        let Some((_, label)) = names.find_map(|name| FUTEX_USES.iter().find(|(part, _)| name.contains(part))) else {
            // Only now, as the threads of Node.js also run add-ons, whose mutexes matter.
            return housekeeping(Runtime::V8);
        };
        label.filter(|_| !names.take(4).any(|name| GLOBAL_LOCK_TAKERS.contains(&name)))
    }
}

/// Whether a script is of the language's standard library or of an installed package, and so not the program's own.
fn is_library_script(script: &Module) -> bool {
    const FOLDERS: [&str; 9] = [
        "/lib/python",
        "/lib64/python",
        "-packages/",
        "/lib/ruby/",
        "/gems/",
        "/vendor/",
        "/usr/share/php/",
        "/usr/share/ruby",
        "/node_modules/",
    ];
    let starts: &[&str] = match script.runtime() {
        Runtime::Jvm => &["java/", "javax/", "jdk/", "sun/", "com/sun/", "kotlin/", "kotlinx/", "scala/"],
        _ => &["<frozen ", "<internal:", "node:", spent_recording::BUILT_IN],
    };
    starts.iter().any(|it| script.path.starts_with(it)) || FOLDERS.iter().any(|it| script.path.contains(it))
}

/// A system call's handler may end in a jump to its `ksys_` or `__sys_` helper, and so be on no stack.
fn syscall_of(function: &str, arch: Arch) -> Option<&str> {
    const PREFIXES: [&str; 4] = ["__se_sys_", "__do_sys_", "ksys_", "__sys_"];
    let name = arch.wrapped_syscall(function).or_else(|| PREFIXES.iter().find_map(|it| function.strip_prefix(it)))?;
    Some(match name.split('.').next()? {
        "mmap_pgoff" => "mmap",
        name => name,
    })
}

//! What frames tell about a stack: whose code it is, and how it entered the kernel.

use spent_recording::Runtime;

use super::Selection;
use crate::arch::{Arch, KernelEntry};
use crate::profile::rust::Rust;
use crate::profile::{
    Frame, FrameKind, Function, FunctionId, Module, OWN_HOOKS, Profile, StackId, go, is_runtimes_own,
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

/// Kernel functions that only carry out a sleep or a wake-up.
const SCHEDULER_WORDS: &[&str] = &["sched", "wake", "complet", "spin_", "ttwu", "poll_callback"];

pub struct Roles<'a> {
    profile: &'a Profile,
    arch: Arch,
    /// For each function, whether it is the program's own and not the system's or a runtime's.
    own: Vec<bool>,
    has_scripts: bool,
}

impl<'a> Roles<'a> {
    pub fn new(selection: &'a Selection) -> Self {
        Self::of(&selection.profile, selection.arch())
    }

    pub fn of(profile: &'a Profile, arch: Arch) -> Self {
        let is_own = |function: &Function| {
            let (name, module) = (function.name.trim_start_matches('<'), profile.module_name(function.module));
            if function.kind.is_script() {
                // An installed command, such as `gunicorn`, only starts its package.
                let is_launcher = function.name == "<module>" && !module.contains('.');
                return !is_library_script(&profile[function.module]) && !is_launcher;
            }
            let is_gos_own = profile[function.module].runtime() == Runtime::Go && go::is_standard(name);
            matches!(function.kind, FrameKind::Native | FrameKind::Jit)
                && !is_runtimes_own(&profile[function.module], name)
                && !is_gos_own
                && Rust::of(&function.name, "") != Some(Rust::Runtime)
                && !SYSTEM_MODULES.iter().any(|system| module.starts_with(system))
                && !RUNTIME_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                && name != "_start"
                && !name.ends_with("@plt")
        };
        let own = profile.function_ids().map(|id| is_own(&profile[id])).collect();
        Self { profile, arch, own, has_scripts: profile.function_ids().any(|id| profile[id].kind.is_script()) }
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
            self.is_own(frame.function)
                && !profile.file(frame).is_some_and(|file| file.starts_with("/usr/include/"))
                && profile.rust(frame) != Some(Rust::Runtime)
        });
        let is_named = |frame: &&Frame| profile[frame.function].named;
        // An interpreted program's extensions and libraries are what it calls, and not what it is.
        let mut interpreted = frames.clone().take_while(|_| self.has_scripts).filter(|frame| frame.kind.is_script());
        (interpreted.clone().find(|frame| self.is_own(frame.function)))
            .or_else(|| interpreted.next())
            .or_else(|| own.clone().filter(is_named).find(|frame| !profile.file(frame).is_some_and(is_of_dependency)))
            .or_else(|| own.clone().find(is_named))
            .or_else(|| own.next())
            .or_else(|| frames.clone().find(|frame| frame.kind != FrameKind::Kernel))
            .or_else(|| {
                frames.clone().find(|frame| !SCHEDULER_WORDS.iter().any(|word| profile.name(frame).contains(word)))
            })
    }

    /// As [`Self::responsible_frame`], but past a program's own wrappers for `poll`, which all its waits would share.
    pub fn waiting_frame(&self, stack: StackId) -> Option<&'a Frame> {
        let (profile, innermost) = (self.profile, self.responsible_frame(stack, None)?);
        let is_wrapper = |frame: &Frame| has_word(profile.name(frame), &["poll", "epoll", "event", "latch"]);
        let own = profile.walk(stack).map(|frame| &profile[frame]).filter(|frame| self.is_own(frame.function));
        let outer = || own.take(4).find(|frame| !is_wrapper(frame) && profile[frame.function].named);
        (is_wrapper(innermost) && !innermost.kind.is_script()).then(outer).flatten().or(Some(innermost))
    }

    /// Where a goroutine is parked. One with none of the program's frames goes by the function that it started with.
    pub fn parked_frame(&self, stack: StackId) -> Option<&'a Frame> {
        let profile = self.profile;
        let is_start = |frame: &&Frame| !go::is_anonymous(profile.name(frame)) && frame.kind != FrameKind::Marker;
        let own = self.responsible_frame(stack, None).filter(|frame| self.is_own(frame.function));
        own.or_else(|| profile.frames(stack).into_iter().skip(1).find(is_start))
    }

    /// The program's own functions that lead to `function`, the nearest first.
    pub fn callers(&self, stack: StackId, function: FunctionId) -> impl Iterator<Item = FunctionId> {
        let profile = self.profile;
        let functions = profile.walk(stack).map(|frame| profile[frame].function).skip_while(move |&it| it != function);
        functions.filter(move |&it| it != function && self.is_own(it) && profile[it].named)
    }

    pub fn kernel_names(&self, stack: StackId) -> impl Iterator<Item = &'a str> {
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
            (OWN_HOOKS, _) => Some(OWN_HOOKS.trim_matches(['[', ']'])),
            (_, Some(KernelEntry::PageFault)) => Some("page faults"),
            (_, Some(KernelEntry::Syscall)) => Some(self.syscall(stack).unwrap_or("other system-call work")),
            (_, Some(KernelEntry::Interrupt)) => Some("interrupts"),
            (_, None) => None,
        });
        Some(work.or_else(|| self.syscall(stack)).unwrap_or("other"))
    }
}

/// Whether a function's own name, without its scope and its parameters, has one of these words in any spelling.
pub fn has_word(function: &str, words: &[&str]) -> bool {
    let name = function.split(['(', '<']).find(|part| !part.is_empty()).unwrap_or_default();
    let name = name.rsplit([':', '.', '#']).next().unwrap_or_default().as_bytes();
    let parts = name.chunk_by(|a, b| a.is_ascii_alphabetic() && b.is_ascii_lowercase());
    parts.into_iter().any(|part| words.iter().any(|word| part.eq_ignore_ascii_case(word.as_bytes())))
}

/// Whether a source file is of a crate or a Go module that the program was built with.
fn is_of_dependency(file: &str) -> bool {
    file.contains("/registry/src/") || file.ends_with(".go") && (file.contains("@v") || file.contains("/vendor/"))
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

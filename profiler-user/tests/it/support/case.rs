//! Where a test runs, and what it needs there.

use std::env;
use std::path::Path;

pub struct Case {
    /// From the root of the crate.
    pub path: &'static str,
    pub place: Place,
    pub needs: &'static [Need],
    pub run: fn(),
}

inventory::collect!(Case);

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// Too slow under emulation, or the same on every kernel.
    Host,
    /// It profiles the whole system or changes the machine.
    Guest,
    /// It depends on the kernel's version.
    Both,
    /// As `Guest`, but only on arm64, whose guest has a PMU.
    Arm64,
    /// As `Host`, but an xtask command of its own builds what it needs.
    Apart,
    /// As `Guest`, but with real container runtimes, which are too slow under emulation for every run.
    Containers,
}

pub enum Need {
    Root,
    /// It depends on the architecture, so it also runs in a guest of the other one.
    EachArch,
    /// Its workload or its answer is x86-64's.
    X86,
    /// No other test runs meanwhile. It is for a test that needs an idle CPU, or that no other profiler's
    /// hook makes the kernel skip its own. Such tests take turns, so each one adds its whole time to the run.
    Alone,
    /// It runs `spent count`. A uprobe traps every process that maps its file, so such tests take turns.
    Uprobes,
    /// A program on the PATH.
    Tool(&'static str),
    /// A path, and the Debian package that has it.
    Installed(&'static str, &'static str),
    /// At least this many CPUs.
    Cpus(usize),
    /// Anything else: says what is missing, if it is.
    Check(fn() -> Option<String>),
}

pub fn in_guest() -> bool {
    env::var_os("SPENT_TEST_PLACE")
        .is_some_and(|place| ["guest", "guest-only", "other-arch", "containers"].iter().any(|name| place == *name))
}

impl Case {
    pub fn name(&self) -> &'static str {
        self.path.trim_start_matches("it::")
    }

    /// Why it cannot run here, if it cannot.
    pub fn missing(&self) -> Option<String> {
        if self.place == Place::Arm64 && !cfg!(target_arch = "aarch64") {
            return Some("it runs only in an arm64 guest: cargo xtask vm --arch arm64".to_owned());
        }
        if self.place == Place::Containers && !in_guest() {
            return Some("it runs only in a guest: cargo xtask containers".to_owned());
        }
        if self.needs_guest() && !in_guest() {
            return Some("it runs only in a guest: cargo xtask test".to_owned());
        }
        self.needs.iter().find_map(Need::missing)
    }

    /// Whether it is for a guest of the architecture that the tests were built for.
    pub fn needs_guest(&self) -> bool {
        self.place == Place::Guest || self.place == Place::Arm64 && cfg!(target_arch = "aarch64")
    }

    pub fn is_for_each_arch(&self) -> bool {
        self.needs.iter().any(|need| matches!(need, Need::EachArch))
    }

    pub fn runs_alone(&self) -> bool {
        self.needs.iter().any(|need| matches!(need, Need::Alone))
    }

    pub fn sets_uprobes(&self) -> bool {
        self.needs.iter().any(|need| matches!(need, Need::Uprobes))
    }
}

impl Need {
    pub fn missing(&self) -> Option<String> {
        let (present, reason) = match *self {
            Need::Root => (rustix::process::geteuid().is_root(), "it needs root: cargo xtask test".to_owned()),
            Need::Tool(name) => (
                env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(name).exists()),
                format!("{name} is not installed"),
            ),
            Need::Installed(path, package) => (Path::new(path).exists(), format!("{package} is not installed")),
            Need::Cpus(count) => (
                std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() >= count),
                format!("it needs {count} CPUs"),
            ),
            Need::X86 => (cfg!(target_arch = "x86_64"), "it needs x86-64".to_owned()),
            Need::Alone | Need::Uprobes | Need::EachArch => return None,
            Need::Check(check) => return check(),
        };
        (!present).then_some(reason)
    }
}

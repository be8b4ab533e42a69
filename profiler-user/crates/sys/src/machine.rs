//! What the kernel must offer, and what it lets this process do.

use std::fs;
use std::path::Path;

use rustix::thread::CapabilitySet;

const BTF: &str = "/sys/kernel/btf/vmlinux";

/// Capabilities that recording can do without, and what is lost then.
const HELPFUL: [(CapabilitySet, &str, &str); 4] = [
    (CapabilitySet::SYS_PTRACE, "CAP_SYS_PTRACE", "other users' processes"),
    (CapabilitySet::DAC_READ_SEARCH, "CAP_DAC_READ_SEARCH", "files that this user cannot read"),
    (CapabilitySet::CHECKPOINT_RESTORE, "CAP_CHECKPOINT_RESTORE", "deleted binaries"),
    (CapabilitySet::SYSLOG, "CAP_SYSLOG", "the kernel"),
];

/// Something that stands in the way.
#[derive(Debug)]
pub struct Fault {
    pub cause: String,
    pub remedy: String,
}

/// What was found, if it will do.
pub type Finding = Result<String, Fault>;

impl Fault {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}; {}", self.cause, self.remedy)
    }
}

impl std::error::Error for Fault {}

/// What no recording can do without. Faults that sudo would not mend come first.
pub fn requirements() -> [(&'static str, Finding); 4] {
    [("kernel", super::kernel_version::check()), ("BTF", btf()), ("lockdown", lockdown()), ("privileges", privileges())]
}

/// Fails with the first requirement that is not met, before the kernel can refuse in its own words.
pub fn preflight() -> anyhow::Result<()> {
    Ok(requirements().into_iter().try_for_each(|(_, finding)| finding.map(drop))?)
}

/// In samples a second. The kernel lowers it by itself when sampling interrupts take too long.
pub fn max_sample_rate() -> Option<u64> {
    kernel_setting("perf_event_max_sample_rate")
}

pub fn kernel_setting(name: &str) -> Option<u64> {
    fs::read_to_string(Path::new("/proc/sys/kernel").join(name)).ok()?.trim().parse().ok()
}

pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

fn btf() -> Finding {
    if Path::new(BTF).exists() {
        return Ok(BTF.to_owned());
    }
    Err(Fault::new(
        format!("the kernel does not describe its types ({BTF} is missing)"),
        "boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, or in a container, mount the host's /sys/kernel/btf",
    ))
}

fn lockdown() -> Finding {
    // The file lists the modes, with the one in force in brackets.
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    match modes.split(['[', ']']).nth(1) {
        Some("confidentiality") => Err(Fault::new(
            "kernel lockdown is in confidentiality mode, which forbids eBPF to read the kernel's memory",
            "boot with lockdown=integrity",
        )),
        Some("integrity") => Ok("integrity mode, which allows profiling".to_owned()),
        Some(_) => Ok("off".to_owned()),
        None => Ok("none reported".to_owned()),
    }
}

fn held_capabilities() -> CapabilitySet {
    let held = rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    // These three were split from CAP_SYS_ADMIN, which still stands for them.
    let parts = CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::CHECKPOINT_RESTORE;
    if held.contains(CapabilitySet::SYS_ADMIN) { held | parts } else { held }
}

fn in_user_namespace() -> bool {
    let whole_range = ["0", "0", "4294967295"];
    fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.split_whitespace().eq(whole_range))
}

fn privileges() -> Finding {
    if in_user_namespace() {
        return Err(Fault::new(
            "this is a user namespace, such as a rootless container, where not even root may load eBPF programs",
            "run spent on the host, which sees the container's processes",
        ));
    }
    let (held, is_root) = (held_capabilities(), rustix::process::geteuid().is_root());
    let needed = [(CapabilitySet::BPF, "CAP_BPF"), (CapabilitySet::PERFMON, "CAP_PERFMON")];
    let missing: Vec<_> = needed.iter().filter(|(one, _)| !held.contains(*one)).map(|(_, name)| *name).collect();
    let names = missing.join(" and ");
    match (missing.len(), is_root) {
        (0, _) if super::event::is_denied() => Err(perf_events_denied(held)),
        (0, true) => Ok("root".to_owned()),
        (0, false) => Ok("CAP_BPF and CAP_PERFMON".to_owned()),
        (_, true) => {
            let flags: Vec<_> = missing.iter().map(|name| name.replace("CAP_", "--cap-add ")).collect();
            let remedy = format!("start its container with {}, or widen its CapabilityBoundingSet", flags.join(" "));
            Err(Fault::new(format!("this process is root, but lacks {names}"), remedy))
        }
        (_, false) => Err(Fault::new(
            format!("recording needs privileges, and this process lacks {names}"),
            "run it with sudo, or grant them with `setcap cap_bpf,cap_perfmon+ep` on the binary",
        )),
    }
}

/// Why perf events are refused to a process that has the capabilities for them.
fn perf_events_denied(held: CapabilitySet) -> Fault {
    match kernel_setting("perf_event_paranoid") {
        // Debian and Ubuntu add these levels, which heed CAP_SYS_ADMIN alone.
        Some(level @ 3..) if !held.contains(CapabilitySet::SYS_ADMIN) => Fault::new(
            format!("kernel.perf_event_paranoid={level} denies perf events even with CAP_PERFMON"),
            "run it with sudo, or first `sudo sysctl kernel.perf_event_paranoid=2`",
        ),
        _ => Fault::new(
            "a seccomp filter or a security module denies perf events",
            "allow the system calls perf_event_open and bpf for this container or service",
        ),
    }
}

/// Whether the process can also read all that it takes to name frames.
pub fn reach() -> Finding {
    let held = held_capabilities();
    let missing = HELPFUL.iter().filter(|(one, ..)| !held.contains(*one));
    let (names, losses): (Vec<_>, Vec<_>) = missing.map(|(_, name, loss)| (*name, *loss)).unzip();
    if names.is_empty() {
        return try_another_process();
    }
    Err(Fault::new(
        format!("frames go unnamed in: {}", losses.join("; ")),
        format!("run with sudo, or add {}", names.join(", ")),
    ))
}

/// AppArmor, SELinux and Yama can forbid what the capabilities allow. Opening is checked, so nothing has to be read.
fn try_another_process() -> Finding {
    if matches!(crate::procfs::nested_pid_namespace(), Ok(Some(_))) {
        return Err(Fault::new("only this PID namespace can be seen", "to see other containers, add --pid host"));
    }
    match ["maps", "root", "mem"].into_iter().try_for_each(|name| fs::File::open(format!("/proc/1/{name}")).map(drop)) {
        Ok(()) => Ok("every process and file can be read".to_owned()),
        Err(error) => Err(Fault::new(
            format!("other processes cannot be read, so their frames go unnamed: PID 1 gives \"{error}\""),
            "in a container, add --security-opt apparmor=unconfined --security-opt label=disable",
        )),
    }
}

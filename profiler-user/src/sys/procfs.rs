//! What /proc and /sys say of processes and CPUs. A process may be gone at any time, and then gives nothing.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

/// An executable mapping.
#[derive(Clone, Debug)]
pub struct MappedRange {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub device: (u32, u32),
    pub inode: u64,
    pub path: PathBuf,
}

#[derive(Default)]
pub struct Status {
    pub pid: u32,
    pub parent_pid: u32,
    /// As the process's own PID namespace numbers it.
    pub own_pid: u32,
    /// The one that owns the files that it makes.
    pub uid: u32,
    pub is_zombie: bool,
}

#[derive(Clone, Copy, Default)]
pub struct CpuTimes {
    pub busy_ns: u64,
    pub idle_ns: u64,
    pub steal_ns: u64,
}

fn text(path: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn pids() -> Vec<u32> {
    numbered_entries("/proc")
}

pub fn tids(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

pub fn status(tid: u32) -> Option<Status> {
    let status = text(&format!("/proc/{tid}/status"))?;
    let value = |key: &str| status.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
    let last_number = |key| value(key)?.split_whitespace().last()?.parse().ok();
    let pid = last_number("Tgid:")?;
    Some(Status {
        pid,
        parent_pid: last_number("PPid:")?,
        own_pid: last_number("NStgid:").unwrap_or(pid),
        uid: last_number("Uid:")?,
        is_zombie: value("State:")?.starts_with(['Z', 'X']),
    })
}

/// The time since its fork.
pub fn age(pid: u32) -> Option<Duration> {
    const START_AFTER_NAME: usize = 19;
    let stat = text(&format!("/proc/{pid}/stat"))?;
    let ticks: u64 = stat.rsplit_once(") ")?.1.split(' ').nth(START_AFTER_NAME)?.parse().ok()?;
    let since_boot = Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::Boottime)).ok()?;
    since_boot.checked_sub(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
}

pub fn comm(pid: u32) -> Option<String> {
    Some(text(&format!("/proc/{pid}/comm"))?.strip_suffix('\n')?.to_owned())
}

/// The arguments, each ended by a NUL.
pub fn command_line(pid: u32) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{pid}/cmdline")).ok()
}

/// Its cgroup v2 path.
pub fn cgroup(pid: u32) -> Option<String> {
    text(&format!("/proc/{pid}/cgroup"))?.lines().find_map(|line| Some(line.strip_prefix("0::")?.to_owned()))
}

/// Where the cgroup v2 hierarchy is mounted.
pub fn cgroup2_mount() -> Option<PathBuf> {
    text("/proc/self/mounts")?.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, point, "cgroup2", ..] => Some(point.into()),
        _ => None,
    })
}

pub fn executable_mappings(tid: u32) -> Vec<MappedRange> {
    executable_mappings_in(&format!("/proc/{tid}/maps"))
}

pub fn own_mappings() -> Vec<MappedRange> {
    executable_mappings_in("/proc/self/maps")
}

/// Parsed as bytes, since a path need not be UTF-8.
fn executable_mappings_in(maps: &str) -> Vec<MappedRange> {
    let parse = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = next()?.split_once('-')?;
        next().filter(|access| access.contains('x'))?;
        let (offset, (major, minor), inode) = (next()?, next()?.split_once(':')?, next()?);
        Some(MappedRange {
            addresses: hex(start)?..hex(end)?,
            offset: hex(offset)?,
            device: (hex(major)? as u32, hex(minor)? as u32),
            inode: inode.parse().ok()?,
            path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
        })
    };
    fs::read(maps).unwrap_or_default().split(|&byte| byte == b'\n').filter_map(parse).collect()
}

/// The inode number of this process's PID namespace, unless that is the initial one.
pub fn nested_pid_namespace() -> io::Result<Option<u32>> {
    const INITIAL: u64 = 0xEFFF_FFFC;
    let is_ours = fs::read_link("/proc/self").is_ok_and(|pid| pid.as_os_str() == &*std::process::id().to_string());
    if !is_ours {
        return Err(io::Error::other("/proc belongs to another PID namespace; mount your own (unshare --mount-proc)"));
    }
    let inode = fs::metadata("/proc/self/ns/pid")?.ino();
    Ok((inode != INITIAL).then_some(inode as u32))
}

/// Every online CPU, with its times since boot.
pub fn cpu_times() -> io::Result<BTreeMap<u32, CpuTimes>> {
    let tick_ns = 1_000_000_000 / rustix::param::clock_ticks_per_second();
    let parse = |line: &str| {
        let (cpu, ticks) = line.strip_prefix("cpu")?.split_once(' ')?;
        let times: Vec<u64> = ticks.split(' ').filter_map(|ticks| Some(ticks.parse::<u64>().ok()? * tick_ns)).collect();
        let [user, nice, system, idle, io_wait, irq, softirq, steal_ns] = *times.first_chunk()?;
        let busy_ns = user + nice + system + irq + softirq;
        Some((cpu.parse().ok()?, CpuTimes { busy_ns, idle_ns: idle + io_wait, steal_ns }))
    };
    Ok(fs::read_to_string("/proc/stat")?.lines().filter_map(parse).collect())
}

//! What /proc and /sys say of processes and CPUs. A process may be gone at any time, and then gives nothing.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use spent_recording::{Address, FileOffset, Pid, Tid};

use super::identity::Identity;

#[derive(Clone, Debug)]
pub struct MappedRange {
    pub addresses: Range<Address>,
    pub offset: FileOffset,
    pub device: (u32, u32),
    pub inode: u64,
    pub path: PathBuf,
    pub is_executable: bool,
}

impl MappedRange {
    /// Whether no file is behind it. The kernel makes up a path for some kinds of plain memory.
    pub fn is_anonymous(&self) -> bool {
        let made_up: [&[u8]; 4] = [b"//anon", b"/dev/zero", b"/SYSV", b"/anon_hugepage"];
        self.inode == 0 || made_up.iter().any(|prefix| self.path.as_os_str().as_bytes().starts_with(prefix))
    }

    /// Whether it is the vDSO that this process has too. A 32-bit process has another.
    pub fn is_vdso(&self) -> bool {
        self.path.as_os_str() == "[vdso]" && self.addresses.start > Address(u32::MAX.into())
    }
}

pub struct Status {
    pub pid: Pid,
    pub parent_pid: Pid,
    /// As the process's own PID namespace numbers it.
    pub own_pid: Pid,
    /// The one that owns the files that it makes.
    pub uid: u32,
    /// Who runs it.
    pub user: Identity,
    pub is_zombie: bool,
}

/// What tells a process, and the program that it runs, from others with its PID.
#[derive(Clone, Copy)]
pub struct Origin {
    /// Its fork, in clock ticks since boot.
    pub start_ticks: u64,
    /// An exec moves it and a fork does not. It is 0 for a zombie, and for a process that may not be inspected.
    pub stack_start: u64,
    /// Whether it has made no exec since its fork.
    pub is_fork: bool,
    pub is_kernel_thread: bool,
}

#[derive(Clone, Copy, Default)]
pub struct CpuTimes {
    pub busy_ns: u64,
    pub idle_ns: u64,
    pub steal_ns: u64,
}

pub(crate) fn text(path: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn pids() -> Vec<Pid> {
    numbered_entries("/proc").map(Pid).collect()
}

pub fn tids(pid: Pid) -> Vec<Tid> {
    numbered_entries(&format!("/proc/{pid}/task")).map(Tid).collect()
}

pub fn status(tid: Tid) -> Option<Status> {
    let status = text(&format!("/proc/{tid}/status"))?;
    let value = |key: &str| status.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
    let last_number = |key| value(key)?.split_whitespace().last()?.parse().ok().map(Pid);
    let numbers = |key| value(key)?.split_whitespace().map(|number| number.parse().ok()).collect::<Option<Vec<u32>>>();
    // The real ID, the effective one, the saved one, and the one for files.
    let (&[uid, _, _, file_uid], &[gid, _, _, file_gid]) = (&*numbers("Uid:")?, &*numbers("Gid:")?) else {
        return None;
    };
    let pid = last_number("Tgid:")?;
    Some(Status {
        pid,
        parent_pid: last_number("PPid:")?,
        own_pid: last_number("NStgid:").unwrap_or(pid),
        uid: file_uid,
        user: user([uid, gid], [file_uid, file_gid], numbers("Groups:")?),
        is_zombie: value("State:")?.starts_with(['Z', 'X']),
    })
}

/// Who runs a process with these users and groups: the real ones, unless that is root acting as someone else.
pub fn user(real: [u32; 2], for_files: [u32; 2], groups: Vec<u32>) -> Identity {
    let [uid, gid] = if real[0] == 0 { for_files } else { real };
    Identity { uid, gid, groups }
}

pub fn origin(pid: Pid) -> Option<Origin> {
    // As proc_pid_stat(5) numbers the fields. The name, which may have spaces, is the second.
    const FLAGS: usize = 9;
    const START_TIME: usize = 22;
    const START_STACK: usize = 28;
    const PF_FORKNOEXEC: u64 = 0x40;
    const PF_KTHREAD: u64 = 0x20_0000;
    let stat = text(&format!("/proc/{pid}/stat"))?;
    let field = |number: usize| stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse::<u64>().ok();
    let flags = field(FLAGS)?;
    let (is_fork, is_kernel_thread) = (flags & PF_FORKNOEXEC != 0, flags & PF_KTHREAD != 0);
    Some(Origin { start_ticks: field(START_TIME)?, stack_start: field(START_STACK)?, is_fork, is_kernel_thread })
}

/// The time since so many clock ticks after boot.
pub fn time_since(ticks: u64) -> Option<Duration> {
    let since_boot = Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::Boottime)).ok()?;
    since_boot.checked_sub(Duration::from_millis(ticks.checked_mul(1000)? / rustix::param::clock_ticks_per_second()))
}

/// Names this boot and this PID namespace, outside which a PID means nothing.
pub fn pid_space() -> Option<String> {
    let namespace = fs::metadata("/proc/self/ns/pid").ok()?.ino();
    Some(format!("{}/{namespace}", text("/proc/sys/kernel/random/boot_id")?.trim()))
}

/// How many processes and threads were started since boot.
pub fn forks() -> Option<u64> {
    text("/proc/stat")?.lines().find_map(|line| line.strip_prefix("processes ")?.parse().ok())
}

/// How many PIDs come before this one has its turn again. The kernel hands them out round and round.
pub fn pids_before(pid: Pid) -> Option<u64> {
    let last: u64 = text("/proc/loadavg")?.split_whitespace().last()?.parse().ok()?;
    let most: u64 = text("/proc/sys/kernel/pid_max")?.trim().parse().ok()?;
    (most + u64::from(pid.0)).checked_sub(last + 1)?.checked_rem(most)
}

pub fn comm(pid: Pid) -> Option<String> {
    Some(text(&format!("/proc/{pid}/comm"))?.strip_suffix('\n')?.to_owned())
}

/// The arguments, each ended by a NUL, up to so many bytes.
pub fn command_line(pid: Pid, most_bytes: usize) -> Option<Vec<u8>> {
    let mut words = Vec::with_capacity(most_bytes);
    fs::File::open(format!("/proc/{pid}/cmdline")).ok()?.take(most_bytes as u64).read_to_end(&mut words).ok()?;
    Some(words)
}

/// As the process itself would spell it, within its own root.
pub fn working_folder(pid: Pid) -> Option<PathBuf> {
    let link = |name| fs::read_link(format!("/proc/{pid}/{name}")).ok();
    Some(Path::new("/").join(link("cwd")?.strip_prefix(link("root")?).ok()?))
}

pub fn all_mappings(tid: Tid) -> Vec<MappedRange> {
    mappings_in(&format!("/proc/{tid}/maps"), false)
}

pub fn executable_mappings(tid: Tid) -> Vec<MappedRange> {
    mappings_in(&format!("/proc/{tid}/maps"), true)
}

/// The executable ones.
pub fn own_mappings() -> Vec<MappedRange> {
    mappings_in("/proc/self/maps", true)
}

/// Parsed as bytes, since a path need not be UTF-8.
fn mappings_in(maps: &str, only_executable: bool) -> Vec<MappedRange> {
    let parse = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = next()?.split_once('-')?;
        let is_executable = Some(next()?.contains('x')).filter(|&is_executable| is_executable || !only_executable)?;
        let (offset, (major, minor), inode) = (next()?, next()?.split_once(':')?, next()?);
        Some(MappedRange {
            addresses: Address(hex(start)?)..Address(hex(end)?),
            offset: FileOffset(hex(offset)?),
            device: (hex(major)? as u32, hex(minor)? as u32),
            inode: inode.parse().ok()?,
            is_executable,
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

/// Without /sys/devices/system/cpu/online, which lxcfs fakes as well. A CPU that cannot go offline has no such file.
fn online_cpus() -> io::Result<Vec<u32>> {
    let online = |entry: fs::DirEntry| {
        let cpu = entry.file_name().to_str()?.strip_prefix("cpu")?.parse().ok()?;
        fs::read(entry.path().join("online")).map_or(true, |state| state.starts_with(b"1")).then_some(cpu)
    };
    Ok(fs::read_dir("/sys/devices/system/cpu")?.flatten().filter_map(online).collect())
}

/// Every online CPU, with its times since boot. Those are 0 where only a container's fake of them can be read.
pub fn cpu_times() -> io::Result<BTreeMap<u32, CpuTimes>> {
    // lxcfs covers the file with one that numbers the container's CPUs from 0.
    let is_real = |path: &&str| rustix::fs::statfs(*path).is_ok_and(|it| it.f_type == rustix::fs::PROC_SUPER_MAGIC);
    let Some(stat) = ["/proc/stat", "/proc/1/root/proc/stat"].into_iter().find(is_real) else {
        return Ok(online_cpus()?.into_iter().map(|cpu| (cpu, CpuTimes::default())).collect());
    };
    let tick_ns = 1_000_000_000 / rustix::param::clock_ticks_per_second();
    let parse = |line: &str| {
        let (cpu, ticks) = line.strip_prefix("cpu")?.split_once(' ')?;
        let times: Vec<u64> = ticks.split(' ').filter_map(|ticks| Some(ticks.parse::<u64>().ok()? * tick_ns)).collect();
        let [user, nice, system, idle, io_wait, irq, softirq, steal_ns] = *times.first_chunk()?;
        let busy_ns = user + nice + system + irq + softirq;
        Some((cpu.parse().ok()?, CpuTimes { busy_ns, idle_ns: idle + io_wait, steal_ns }))
    };
    Ok(fs::read_to_string(stat)?.lines().filter_map(parse).collect())
}

//! System calls that the standard library lacks: clocks, readiness, other tasks.

use std::fmt::Display;
use std::mem::offset_of;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::LazyLock;
use std::{fs, io};

use rustix::time::{ClockId, clock_gettime};
use spent_recording::{Address, MonotonicTime, Nanos, Pid, Tid, UnixTime};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Lets the runtime wait until a descriptor is readable.
pub fn watch(fd: BorrowedFd) -> io::Result<AsyncFd<OwnedFd>> {
    let own = fd.try_clone_to_owned()?;
    // SAFETY: it owns the descriptor, which so stays open and the same.
    Ok(unsafe { AsyncFd::register_with_interest(own, Interest::READABLE) }?)
}

/// The clock with which the kernel stamps its records, whichever time namespace this process is in.
pub fn monotonic_now() -> MonotonicTime {
    static OFFSET: LazyLock<i64> = LazyLock::new(|| monotonic_offset("self").unwrap_or(0));
    let now = clock_gettime(ClockId::Monotonic);
    MonotonicTime((now.tv_sec * 1_000_000_000 + now.tv_nsec - *OFFSET) as u64)
}

/// How far a process's time namespace sets its monotonic clock ahead, in nanoseconds.
pub fn monotonic_offset(pid: impl Display) -> Option<i64> {
    let namespace = |name| fs::read_link(format!("/proc/{pid}/ns/{name}")).ok();
    // The file tells of its children's namespace. Before Linux 6.2, an exec does not enter that.
    if namespace("time")? != namespace("time_for_children")? {
        return None;
    }
    let offsets = fs::read_to_string(format!("/proc/{pid}/timens_offsets")).ok()?;
    let mut numbers = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?.split_whitespace();
    let mut next = || numbers.next()?.parse::<i64>().ok();
    Some(next()? * 1_000_000_000 + next()?)
}

pub fn thread_cpu_time() -> Nanos {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec) as Nanos
}

pub fn unix_now() -> UnixTime {
    UnixTime(std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64)
}

/// Fills `to` from a live task's memory.
pub fn read_memory(tid: Tid, address: Address, to: &mut [u8]) -> bool {
    read_scattered(tid, &[(address, to.len())], to).is_ok()
}

/// Fills `to` with so many bytes from each address, in one call.
pub fn read_scattered(tid: Tid, places: &[(Address, usize)], to: &mut [u8]) -> io::Result<()> {
    let local = libc::iovec { iov_base: to.as_mut_ptr().cast(), iov_len: to.len() };
    let remote = places.iter().map(|&(address, iov_len)| libc::iovec { iov_base: address.0 as *mut _, iov_len });
    let remote = Vec::from_iter(remote);
    // SAFETY: the kernel writes only to `to`, and checks the remote addresses itself.
    match unsafe { libc::process_vm_readv(tid.0 as i32, &local, 1, remote.as_ptr(), remote.len() as _, 0) } {
        -1 => Err(io::Error::last_os_error()),
        bytes if bytes as usize == to.len() => Ok(()),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// True for a zombie too.
pub fn exists(pid: Pid, tid: Tid) -> bool {
    // SAFETY: signal 0 is only a check.
    let result = unsafe { libc::syscall(libc::SYS_tgkill, pid.0, tid.0, 0) };
    result == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
}

/// Runs `work` on a thread of its own, which can open no file. If the kernel has no seccomp, it can.
pub fn without_opening_files<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let instruction =
        |code: u32, skip_if_false, k| libc::sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k };
    let filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, offset_of!(libc::seccomp_data, nr) as u32),
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_openat as u32),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOENT as u32),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let confined = || {
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
        let _ = rustix::thread::set_no_new_privs(true);
        // SAFETY: the kernel only reads the program. Both settings end with this thread.
        unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) };
        work()
    };
    std::thread::scope(|scope| scope.spawn(confined).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// From now on, a large block goes back to the kernel when it is freed. glibc would keep up to 64 MiB in each arena.
pub fn never_keep_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}

/// Gives the allocator's free memory back, after work that needed much more than the steady state.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

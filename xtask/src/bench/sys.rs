//! The system calls that the benchmarks need and the standard library lacks.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::process::Child;

use perf_event_open_sys as perf;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

const MAP_LOOKUP_ELEM: i32 = 1;
const MAP_GET_NEXT_KEY: i32 = 4;
const PROG_LOAD: i32 = 5;
const PROG_GET_FD_BY_ID: i32 = 13;
const MAP_GET_FD_BY_ID: i32 = 14;
const RAW_TRACEPOINT_OPEN: i32 = 17;
const ENABLE_STATS: i32 = 32;
pub const PERF_EVENT_PROGRAM: u64 = 7;
pub const RAW_TRACEPOINT_PROGRAM: u64 = 17;

/// # Safety
/// Each pointer among the attributes must be valid for what the command does with it.
unsafe fn bpf(command: i32, attributes: [u64; 4]) -> io::Result<i32> {
    // SAFETY: the kernel reads the attributes within their size, and the caller answers for their pointers.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(&attributes)) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

fn open(command: i32, argument: u64) -> io::Result<OwnedFd> {
    // SAFETY: the three commands that come here take one number, and return a new descriptor.
    unsafe { bpf(command, [argument, 0, 0, 0]).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

/// The kernel times every eBPF program until the descriptor is closed.
pub fn time_programs() -> io::Result<OwnedFd> {
    open(ENABLE_STATS, 0)
}

pub fn open_program(id: u64) -> io::Result<OwnedFd> {
    open(PROG_GET_FD_BY_ID, id)
}

pub fn open_map(id: u64) -> io::Result<OwnedFd> {
    open(MAP_GET_FD_BY_ID, id)
}

pub fn load_program(kind: u64, code: &[u64]) -> io::Result<OwnedFd> {
    let attributes = [kind | (code.len() as u64) << 32, code.as_ptr() as u64, c"GPL".as_ptr() as u64, 0];
    // SAFETY: the kernel reads so many instructions and the licence, and returns a new descriptor.
    unsafe { bpf(PROG_LOAD, attributes).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

/// The program runs until the descriptor is closed.
pub fn attach_to_tracepoint(program: &OwnedFd, name: &CStr) -> io::Result<OwnedFd> {
    let attributes = [name.as_ptr() as u64, program.as_raw_fd() as u64, 0, 0];
    // SAFETY: the kernel reads the name, and returns a new descriptor.
    unsafe { bpf(RAW_TRACEPOINT_OPEN, attributes).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A `cpu-clock` event of one thread, which starts off.
pub fn open_timer(tid: i32, rate: u32, program: &OwnedFd) -> io::Result<OwnedFd> {
    let mut attributes = perf::bindings::perf_event_attr::default();
    attributes.type_ = perf::bindings::PERF_TYPE_SOFTWARE;
    attributes.size = size_of_val(&attributes) as u32;
    attributes.__bindgen_anon_1.sample_period = 1_000_000_000 / u64::from(rate);
    attributes.set_disabled(1);
    let flags = perf::bindings::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes live through the call, which returns a new descriptor.
    unsafe {
        let event = OwnedFd::from_raw_fd(checked(perf::perf_event_open(&mut attributes, tid, -1, -1, flags))?);
        checked(perf::ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32)).map(|_| event)
    }
}

pub fn switch_event(event: &OwnedFd, is_on: bool) -> io::Result<()> {
    let request = if is_on { perf::ioctls::ENABLE } else { perf::ioctls::DISABLE };
    // SAFETY: neither takes a pointer.
    checked(unsafe { request(event.as_raw_fd(), 0) }).map(drop)
}

pub fn copy_descriptor(pid: u32, number: i32) -> io::Result<OwnedFd> {
    let process = pidfd_open(Pid::from_raw(pid as i32).ok_or(io::ErrorKind::InvalidInput)?, PidfdFlags::empty())?;
    Ok(pidfd_getfd(process, number, PidfdGetfdFlags::empty())?)
}

/// The IDs of the maps in a map of maps.
pub fn inner_maps(outer: &OwnedFd) -> Vec<u64> {
    // No key is larger than an eBPF program's stack.
    let (mut key, mut ids) = ([0u8; 512], Vec::new());
    let (outer, key) = (outer.as_raw_fd() as u64, key.as_mut_ptr() as u64);
    let mut previous = 0;
    // SAFETY: the kernel reads a key, unless it is null, before it writes the next one to the same buffer.
    while unsafe { bpf(MAP_GET_NEXT_KEY, [outer, previous, key, 0]) }.is_ok() {
        let mut id = 0u32;
        // SAFETY: a map of maps answers a look-up with an ID of four bytes.
        if unsafe { bpf(MAP_LOOKUP_ELEM, [outer, key, &raw mut id as u64, 0]) }.is_ok() {
            ids.push(id.into());
        }
        previous = key;
    }
    ids
}

/// The CPU time of a child that has not been reaped, without its own children's.
pub fn cpu_seconds(child: &Child) -> io::Result<f64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both pointers are to locals.
    match unsafe { libc::clock_getcpuclockid(child.id() as i32, &mut clock) | libc::clock_gettime(clock, &mut time) } {
        0 => Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9),
        _ => Err(io::Error::other("cannot read a child's CPU clock")),
    }
}

/// A child's peak RSS starts at its parent's, so that must be small when one is started.
pub fn forget_own_peak_memory() -> io::Result<()> {
    // SAFETY: it takes no pointers.
    unsafe { libc::malloc_trim(0) };
    std::fs::write("/proc/self/clear_refs", "5")
}

/// Waits for a child to exit, and leaves it to be reaped.
pub fn wait_for_exit(child: &Child) {
    // SAFETY: `siginfo_t` is all integers, and lives through the call.
    unsafe { libc::waitid(libc::P_PID, child.id(), &mut std::mem::zeroed(), libc::WEXITED | libc::WNOWAIT) };
}

/// Waits for a child, and returns its wait status and what it used, with the children that it waited for.
pub fn reap(child: &Child) -> io::Result<(i32, libc::rusage)> {
    // SAFETY: `rusage` is all integers, and both pointers are to locals.
    unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed());
        match libc::wait4(child.id() as i32, &mut status, 0, &mut usage) {
            ..0 => Err(io::Error::last_os_error()),
            _ => Ok((status, usage)),
        }
    }
}

pub fn signal(child: &Child, signal: i32) {
    // SAFETY: it takes no pointers.
    unsafe { libc::kill(child.id() as i32, signal) };
}

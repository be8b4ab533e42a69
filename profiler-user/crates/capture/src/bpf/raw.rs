//! The bpf system call, for the commands that aya does not wrap.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_info};

pub fn no_attributes() -> bpf_attr {
    // SAFETY: it holds only integers.
    unsafe { std::mem::zeroed() }
}

/// For the commands that only read what the pointers in `attributes` lead to.
pub fn call(command: bpf_cmd, mut attributes: bpf_attr) -> io::Result<i32> {
    // SAFETY: the kernel checks each pointer that it reads through, and writes only to `attributes`.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size_of::<bpf_attr>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

/// How often the kernel skipped a program, as it was already running on that CPU.
pub fn recursion_misses(program: BorrowedFd) -> io::Result<u64> {
    // SAFETY: it holds only integers.
    let mut info: bpf_prog_info = unsafe { std::mem::zeroed() };
    let mut attributes = no_attributes();
    attributes.info.bpf_fd = program.as_raw_fd() as u32;
    attributes.info.info_len = size_of::<bpf_prog_info>() as u32;
    attributes.info.info = &raw mut info as u64;
    let command = bpf_cmd::BPF_OBJ_GET_INFO_BY_FD;
    // SAFETY: the kernel writes to `attributes` and `info` alone, since every list in `info` has a length of 0.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size_of::<bpf_attr>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(info.recursion_misses) }
}

/// For those that return a descriptor.
pub fn create(command: bpf_cmd, attributes: bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the call returned a new descriptor.
    call(command, attributes).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

//! The bpf system call, for the commands that aya does not wrap.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use aya_obj::generated::{bpf_attr, bpf_cmd};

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

/// For those that return a descriptor.
pub fn create(command: bpf_cmd, attributes: bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the call returned a new descriptor.
    call(command, attributes).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

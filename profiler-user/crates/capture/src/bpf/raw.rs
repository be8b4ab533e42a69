//! The bpf system call, for the commands that aya does not wrap.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_info};

pub fn no_attributes() -> bpf_attr {
    // SAFETY: it holds only integers.
    unsafe { std::mem::zeroed() }
}

/// # Safety
///
/// Each pointer in `attributes` that the command writes through leads to memory that may be written.
unsafe fn call(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<i32> {
    // SAFETY: the kernel checks each pointer that it reads through, and the caller vouches for the others.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<bpf_attr>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

/// How often the kernel skipped a program, as it was already running on that CPU. aya's `ProgramInfo` hides it.
pub fn recursion_misses(program: BorrowedFd) -> io::Result<u64> {
    // SAFETY: it holds only integers.
    let mut info: bpf_prog_info = unsafe { std::mem::zeroed() };
    let mut attributes = no_attributes();
    attributes.info.bpf_fd = program.as_raw_fd() as u32;
    attributes.info.info_len = size_of::<bpf_prog_info>() as u32;
    attributes.info.info = &raw mut info as u64;
    // SAFETY: the kernel writes to `info` alone, since every list in it has a length of 0.
    unsafe { call(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attributes) }?;
    Ok(info.recursion_misses)
}

/// Runs a raw tracepoint's program on one argument.
///
/// aya's `test_run` borrows the whole object, and a handle of its own to a program takes CAP_SYS_ADMIN.
pub fn run(program: BorrowedFd, argument: u64) -> io::Result<()> {
    let mut attributes = no_attributes();
    attributes.test.prog_fd = program.as_raw_fd() as u32;
    attributes.test.ctx_in = &raw const argument as u64;
    attributes.test.ctx_size_in = size_of::<u64>() as u32;
    // SAFETY: the pointers for output are null.
    unsafe { call(bpf_cmd::BPF_PROG_TEST_RUN, &mut attributes) }.map(drop)
}

/// For the commands that return a descriptor, and write through no pointer.
pub fn create(command: bpf_cmd, mut attributes: bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: as above, and the descriptor is new.
    unsafe { call(command, &mut attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

//! The system calls for uprobes that aya does not wrap.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;

use aya_obj::generated::bpf_attach_type::{self, BPF_PERF_EVENT, BPF_TRACE_UPROBE_MULTI};
use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type};
use perf_event_open_sys::bindings::perf_event_attr;
use spent_ebpf::probes::Cookie;
use spent_recording::{FileOffset, Pid};
use spent_sys::files::path_of;
use spent_sys::perf;

use crate::bpf::raw::{create, no_attributes};

/// The path of the very file that is held, even if it was deleted or lives in a container.
fn c_path(file: &File) -> io::Result<CString> {
    Ok(CString::new(path_of(file).into_os_string().into_vec())?)
}

pub fn load(instructions: &[bpf_insn], for_multi: bool) -> io::Result<OwnedFd> {
    let mut attributes = no_attributes();
    attributes.__bindgen_anon_3.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
    attributes.__bindgen_anon_3.insn_cnt = instructions.len() as u32;
    attributes.__bindgen_anon_3.insns = instructions.as_ptr() as u64;
    attributes.__bindgen_anon_3.license = c"Dual MIT/GPL".as_ptr() as u64;
    attributes.__bindgen_anon_3.prog_name = b"on_probe\0\0\0\0\0\0\0\0".map(|byte| byte as _);
    attributes.__bindgen_anon_3.expected_attach_type = if for_multi { BPF_TRACE_UPROBE_MULTI as u32 } else { 0 };
    create(bpf_cmd::BPF_PROG_LOAD, attributes)
}

fn link_attributes(program: BorrowedFd, kind: bpf_attach_type) -> bpf_attr {
    let mut attributes = no_attributes();
    attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    attributes.link_create.attach_type = kind as u32;
    attributes
}

fn link_path(program: BorrowedFd, path: &CStr, offsets: &[u64], cookies: &[u64], pid: u32) -> io::Result<OwnedFd> {
    let mut attributes = link_attributes(program, BPF_TRACE_UPROBE_MULTI);
    attributes.link_create.__bindgen_anon_3.uprobe_multi.path = path.as_ptr() as u64;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.offsets = offsets.as_ptr() as u64;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.cookies = cookies.as_ptr() as u64;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.cnt = offsets.len() as u32;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.pid = pid;
    create(bpf_cmd::BPF_LINK_CREATE, attributes)
}

/// Whether `uprobe_multi` is there and works. At first it took a PID to mean only the main thread;
/// the kernels that mended this also reject a negative PID before they look at the path.
pub fn has_multi(program: BorrowedFd) -> bool {
    let error = |pid| link_path(program, c"/", &[0], &[0], pid).err().and_then(|error| error.raw_os_error());
    error(0) == Some(libc::EBADF) && error(u32::MAX) == Some(libc::EINVAL)
}

pub fn link_many(
    program: BorrowedFd,
    file: &File,
    probes: &[(FileOffset, Cookie)],
    pid: Option<Pid>,
) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = probes.iter().map(|(offset, cookie)| (offset.0, cookie.0)).unzip();
    link_path(program, &c_path(file)?, &offsets, &cookies, pid.map_or(0, |pid| pid.0))
}

/// Returns the link and its perf event.
pub fn link_one(
    program: BorrowedFd,
    file: &File,
    offset: FileOffset,
    cookie: Cookie,
    pid: Option<Pid>,
) -> io::Result<[OwnedFd; 2]> {
    let kind = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?;
    let path = c_path(file)?;
    let mut event = perf_event_attr { type_: kind.trim().parse().map_err(io::Error::other)?, ..Default::default() };
    event.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
    event.__bindgen_anon_4.probe_offset = offset.0;
    // The program runs on every CPU, whichever one the event names.
    let (pid, cpu) = pid.map_or((-1, 0), |pid| (pid.0 as i32, -1));
    let event = OwnedFd::from(perf::open_for(event, pid, cpu)?);

    let mut attributes = link_attributes(program, BPF_PERF_EVENT);
    attributes.link_create.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
    attributes.link_create.__bindgen_anon_3.perf_event.bpf_cookie = cookie.0;
    Ok([create(bpf_cmd::BPF_LINK_CREATE, attributes)?, event])
}

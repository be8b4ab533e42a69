//! The least that profiling can cost: a timer or a hook whose program does nothing, or next to nothing.

use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::{fs, io};

use anyhow::Result;

use super::sys;
use super::turns::Sampler;

const fn instruction(code: u8, to: u8, from: u8, number: i32) -> u64 {
    code as u64 | (to as u64) << 8 | (from as u64) << 12 | (number as u32 as u64) << 32
}

const SET: u8 = 0xb7;
const COPY: u8 = 0xbf;
const ADD: u8 = 0x07;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const GET_STACK: i32 = 67;
const USER_STACK: i32 = 1 << 8;
const STACK_BYTES: i32 = 512;

pub const EMPTY: &[u64] = &[instruction(SET, 0, 0, 0), instruction(EXIT, 0, 0, 0)];

/// Has the kernel follow the frame pointers, into the program's own stack.
pub const FRAME_POINTERS: &[u64] = &[
    instruction(COPY, 2, 10, 0),
    instruction(ADD, 2, 0, -STACK_BYTES),
    instruction(SET, 3, 0, STACK_BYTES),
    instruction(SET, 4, 0, USER_STACK),
    instruction(CALL, 0, 0, GET_STACK),
    instruction(SET, 0, 0, 0),
    instruction(EXIT, 0, 0, 0),
];

/// The hooks that `--off-cpu` needs. Linux has the last from 6.16 on.
pub const SCHEDULER_HOOKS: [&CStr; 3] = [c"sched_switch", c"sched_waking", c"sched_exit_tp"];

pub fn attach_empty(hooks: &[&CStr]) -> io::Result<Vec<OwnedFd>> {
    let program = sys::load_program(sys::RAW_TRACEPOINT_PROGRAM, EMPTY)?;
    hooks.iter().map(|hook| sys::attach_to_tracepoint(&program, hook)).collect()
}

/// Each thread of the process gets a timer.
pub fn attach(code: &[u64], pid: u32, rate: u32) -> Result<Sampler> {
    let program = sys::load_program(sys::PERF_EVENT_PROGRAM, code)?;
    let open = |task: fs::DirEntry| Ok(sys::open_timer(task.file_name().to_string_lossy().parse()?, rate, &program)?);
    let events = fs::read_dir(format!("/proc/{pid}/task"))?.flatten().map(open).collect::<Result<_>>()?;
    Ok(Sampler { events, programs: vec![program] })
}

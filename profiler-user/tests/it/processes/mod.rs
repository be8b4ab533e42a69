//! What is recorded of processes, their arguments and their mappings.

mod arguments;
mod losses;
mod mappings;
mod runs;
mod stalls;

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};

use spent_recording::{Definitions, Process, Reader};

use crate::support::*;

fn definitions(scratch: &Scratch) -> Definitions {
    Reader::new(File::open(scratch.path("profile.spent")).unwrap()).unwrap().definitions().unwrap()
}

/// Starts a workload that takes each step on a line of input, and waits until it is ready.
pub fn start_stepped(command: &mut Command) -> Running {
    let mut workload = Running::start(command.stdin(Stdio::piped()));
    workload.line();
    workload
}

/// Lets such a workload take a step, and returns what it prints then.
pub fn step(workload: &mut Running) -> String {
    workload.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    workload.line()
}

/// Ends a recording that `start_recording` began, and reads it.
pub fn stop(scratch: &Scratch, recorder: Running) -> Profile {
    recorder.signal(Signal::TERM);
    recorder.finish().succeeded();
    scratch.profile(&[])
}

/// It and its children then fill a single ring, however many CPUs the machine has.
fn pin_to_one_cpu(process: &Running) {
    let mut cpus = rustix::thread::CpuSet::new();
    cpus.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(Some(rustix::process::Pid::from_child(&process.child)), &cpus).unwrap();
}

/// Runs `work` while the recorder is stopped, so that it finds in /proc only what is there afterwards.
fn behind_its_back(recorder: &Running, work: impl FnOnce()) {
    recorder.signal(Signal::STOP);
    let status = format!("/proc/{}/status", recorder.pid());
    wait_until("the recorder stops", || fs::read_to_string(&status).unwrap().contains("State:\tT"));
    work();
    recorder.signal(Signal::CONT);
}

/// Records a shell script, all of whose processes are gone before the recorder hears of them.
fn record_late(scratch: &Scratch, script: &str) -> Vec<Process> {
    let script = format!("echo ready; read line; {script}; echo done; read line");
    let mut shell = start_stepped(scratch.command("sh").args(["-ec", &script]));
    let recorder = scratch.start_recording(&["-p", &shell.pid()]);
    behind_its_back(&recorder, || assert_eq!(step(&mut shell), "done"));
    stop(scratch, recorder);
    definitions(scratch).processes
}

/// Starts an agent with windows of a second in the folder `windows`.
fn start_agent(scratch: &Scratch, target: &Running) -> Running {
    let mut command = scratch.spent_command(&["agent", "--every", "1s", "-F", "499", "--dir", "windows"]);
    let agent = Running::start(command.args(["-p", &target.pid()]).stderr(File::create(scratch.path("log")).unwrap()));
    wait_until("the agent records", || fs::read_to_string(scratch.path("log")).unwrap().contains("spent: recording"));
    agent
}

/// The agent's finished windows.
fn windows(scratch: &Scratch) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(scratch.path("windows")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "spent")).collect()
}

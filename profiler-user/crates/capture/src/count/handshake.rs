//! Starts COMMAND under ptrace: the forked child sends its PID, and waits to be seized before its exec.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Signal, kill_process};
use spent_recording::Pid;
use spent_sys::{launch, ptrace};

/// How long a child waits to be seized, should this process die in between.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The tracer's end of the socket.
pub struct Handshake(UnixStream);

impl Handshake {
    /// Also returns what the forked child must call, with its PID.
    pub fn new() -> io::Result<(Self, impl Fn(u32) + Send + Sync + 'static)> {
        let (tracer_end, child_end) = UnixStream::pair()?;
        child_end.set_read_timeout(Some(TIMEOUT))?;
        let wait_for_tracer = move |pid: u32| {
            if (&child_end).write_all(&pid.to_ne_bytes()).is_ok() {
                let _ = (&child_end).read(&mut [0]);
            }
        };
        Ok((Self(tracer_end), wait_for_tracer))
    }

    /// The outer error says that the child could not be seized, and the inner that it could not be run.
    pub fn spawn(mut self, mut command: Command, duration: Option<Duration>) -> io::Result<io::Result<Child>> {
        std::thread::scope(|scope| {
            // Spawning returns only after the exec, so it needs a thread of its own.
            let spawning = scope.spawn(move || launch::spawn(&mut command, duration));
            let mut pid = [0; 4];
            if self.0.read_exact(&mut pid).is_ok() {
                let pid = Pid(u32::from_ne_bytes(pid));
                ptrace::seize(pid.main_thread()).inspect_err(|_| kill(pid))?;
                self.0.write_all(&[0])?;
            }
            Ok(spawning.join().expect("spawning does not panic"))
        })
    }
}

fn kill(child: Pid) {
    if let Some(pid) = rustix::process::Pid::from_raw(child.0 as i32) {
        let _ = kill_process(pid, Signal::KILL);
    }
}

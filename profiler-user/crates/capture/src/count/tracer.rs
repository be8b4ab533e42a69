//! Keeps the probes ahead of the target, by holding each process while it starts and loads its code.

use std::io;
use std::process::Child;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};
use spent_recording::{Address, Pid, Tid};
use spent_sys::procfs::MappedRange;
use spent_sys::ptrace::{self, Event};
use spent_sys::{family, launch, procfs};

use super::handshake::Handshake;
use super::session::Session;
use super::stop_time::StopTime;
use super::{Glob, hazards};
use crate::Launch;

/// musl's loader is its libc too, so there the system calls never start to come from elsewhere.
const MAX_LOADER_STOPS: u32 = 10_000;
/// To see a `dlopen`, every system call must stop twice. Where the flags give no reason to expect one, that is done
/// only so often, which covers the start-up of most programs at little cost.
const START_UP_STOPS: u32 = 20_000;
/// The most stops between two looks at the signals and timers.
const STOPS_PER_ROUND: usize = 256;

const CANNOT_TRACE: &str = "it needs CAP_SYS_PTRACE, and no other tracer";

/// A process whose libraries are being loaded.
struct Loading {
    /// The loader's code, once it has made a system call.
    loader: Option<MappedRange>,
    stops_left: u32,
}

#[derive(Default)]
pub struct Tracer {
    /// By main thread.
    loading: FxHashMap<Tid, Loading>,
    /// The main threads of processes under Valgrind or the like, which map programs by themselves and must get no probes.
    hazardous: FxHashSet<Tid>,
    /// Processes that live on after their main thread.
    leaderless: FxHashSet<Pid>,
    start_up_stops_left: u32,
    /// Any number of libraries that are still to be loaded may match.
    expects_plugins: bool,
    pub stop_time: StopTime,
    pub child: Option<Child>,
    /// COMMAND was killed before it had done anything.
    pub was_cancelled: bool,
    /// Set once COMMAND has ended, and been waited for.
    pub exit_status: Option<u8>,
}

/// The live processes of the target.
pub fn live_processes(session: &Session) -> Vec<Pid> {
    procfs::pids().into_iter().filter(|&pid| session.is_target(pid) && is_alive(pid)).collect()
}

/// A process shows as a zombie once its main thread has exited, even if other threads live on.
fn is_alive(pid: Pid) -> bool {
    procfs::status(pid.main_thread()).is_some_and(|status| !status.is_zombie || procfs::tids(pid).len() > 1)
}

/// A thread through which to read the process. The main thread shows no mappings once it has exited.
fn last_thread(pid: Pid) -> Tid {
    procfs::tids(pid).pop().unwrap_or(pid.main_thread())
}

impl Tracer {
    pub fn launch(&mut self, command: &Launch, session: &Session) -> Result<()> {
        let follow = session.control().follow_from_exec();
        let (handshake, wait_for_tracer) = Handshake::new()?;
        let mut prepared = launch::command(&command.words, command.user.as_ref(), move |pid| {
            follow(pid);
            wait_for_tracer(pid);
        })?;
        if command.output_to_stderr {
            prepared.stdout(io::stderr());
        }
        let child = handshake
            .spawn(prepared, session.settings.duration)
            .with_context(|| format!("cannot hold COMMAND ({CANNOT_TRACE})"))?;
        let child = child.with_context(|| format!("cannot run {:?}; check its name and the PATH", command.words[0]))?;
        self.child = Some(child);
        self.start_up_stops_left = START_UP_STOPS;
        self.expects_plugins = session.settings.filter.modules.iter().any(Glob::has_wildcard);
        Ok(())
    }

    /// Ends a COMMAND that is held before its own code has had any effect.
    pub fn cancel(&mut self) -> io::Result<()> {
        self.was_cancelled = true;
        self.child.as_mut().map_or(Ok(()), Child::kill)
    }

    /// Takes running processes, with the descendants that they have and will have.
    pub fn attach(&mut self, pids: &[Pid], session: &mut Session) -> Result<()> {
        let mut new = pids.to_vec();
        // One that is not yet followed may fork meanwhile.
        while !new.is_empty() {
            new.iter().for_each(|&pid| session.control().follow_process(pid));
            new = if session.settings.children { family::descendants(pids) } else { Vec::new() };
            new.retain(|&pid| !session.is_target(pid));
        }
        live_processes(session).into_iter().map(Pid::main_thread).try_for_each(hazards::check_untraced)?;
        probe_all(session)?;
        if session.has_shared_file() {
            seize_all(session)?;
            probe_all(session)?;
        }
        session.is_starting = false;
        Ok(())
    }

    /// Lets the stopped tasks go on. Returns whether there may be more.
    pub fn handle_stops(&mut self, session: &mut Session) -> Result<bool> {
        for _ in 0..STOPS_PER_ROUND {
            let Some(stop) = ptrace::next_stop() else { return Ok(false) };
            let (tid, seen) = (stop.tid, Instant::now());
            let is_system_call = matches!(stop.event, Event::SystemCall { .. });
            self.handle(tid, &stop.event, session)?;
            stop.resume(self.is_watched(tid, session));
            self.stop_time.add(tid, seen, is_system_call);
        }
        Ok(true)
    }

    /// Whether a thread's next system call may map code that matters.
    fn is_watched(&self, tid: Tid, session: &Session) -> bool {
        let may_load_more = self.start_up_stops_left > 0 || self.expects_plugins || session.search.has_unmatched_glob();
        let is_target = || session.settings.children || session.is_target(pid_of(tid));
        self.loading.contains_key(&tid) || self.hazardous.contains(&tid) || may_load_more && is_target()
    }

    fn handle(&mut self, tid: Tid, event: &Event, session: &mut Session) -> Result<()> {
        match *event {
            Event::Ended(status) => {
                session.is_starting = false;
                self.loading.remove(&tid);
                self.hazardous.remove(&tid);
                // A process has ended when its main thread is reported to have. No PID equals another thread's ID.
                self.leaderless.remove(&Pid(tid.0));
                session.forget_process(Pid(tid.0));
                if self.child.as_ref().is_some_and(|child| child.id() == tid.0) {
                    self.exit_status = Some(launch::shell_status(status));
                }
            }
            _ if !session.settings.children && !session.is_target(pid_of(tid)) => {}
            Event::Started if pid_of(tid).main_thread() == tid => session.probe_process(Pid(tid.0), tid)?,
            Event::Executed { former_tid } => self.executed(Pid(tid.0), former_tid, session)?,
            Event::SystemCall { address, has_mapped_code } => {
                self.system_call(tid, address, has_mapped_code, session)?;
            }
            Event::Exiting { is_thread_exit } => {
                let pid = pid_of(tid);
                let is_main_thread = tid == pid.main_thread();
                if is_main_thread && is_thread_exit {
                    self.leaderless.insert(pid);
                }
                if is_main_thread || self.leaderless.contains(&pid) {
                    self.check_counts(pid, tid, session);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn executed(&mut self, pid: Pid, former_tid: Tid, session: &mut Session) -> Result<()> {
        let tid = pid.main_thread();
        if self.leaderless.remove(&pid) {
            session.assume_lost_probes(pid);
        }
        if former_tid != tid {
            // The process's own probes are tied to the old main thread. The kernel would not put them into the new
            // program, yet they would count each hit of the new probes a second time.
            session.remove_own_probes(pid);
            self.loading.remove(&former_tid);
        }
        let mappings = procfs::executable_mappings(tid);
        let files: FxHashSet<_> = mappings.iter().filter(|range| range.inode != 0).map(|range| &range.path).collect();
        let has_loader = files.len() > 1;
        self.loading.insert(tid, Loading { loader: None, stops_left: if has_loader { MAX_LOADER_STOPS } else { 0 } });
        if hazards::check_process(tid, &mappings).is_err() {
            self.hazardous.insert(tid);
        } else {
            self.hazardous.remove(&tid);
        }
        session.probe_process(pid, tid)
    }

    fn system_call(&mut self, tid: Tid, address: Address, has_mapped_code: bool, session: &mut Session) -> Result<()> {
        if self.loading.get_mut(&tid).is_some_and(|loading| !loading.continues(tid, address)) {
            self.loading.remove(&tid);
        }
        let loading = self.loading.get(&tid);
        let is_loading = loading.is_some();
        session.is_starting &= loading.is_some_and(Loading::is_only_a_loader);
        self.start_up_stops_left = self.start_up_stops_left.saturating_sub(u32::from(!is_loading));
        if has_mapped_code {
            let files_before = session.attached().len();
            session.probe_process(pid_of(tid), tid)?;
            self.expects_plugins |= !is_loading && self.child.is_some() && session.attached().len() > files_before;
        }
        Ok(())
    }

    fn check_counts(&self, pid: Pid, tid: Tid, session: &mut Session) {
        session.check_for_missed_files(pid, tid);
        if self.leaderless.contains(&pid) {
            session.check_for_lost_probes(pid, tid);
        }
    }

    /// Does for the processes that live on what is done for the others as they exit.
    pub fn check_survivors(&self, session: &mut Session) {
        live_processes(session).into_iter().for_each(|pid| self.check_counts(pid, last_thread(pid), session));
    }
}

impl Loading {
    /// Whether a system call from this address is still the loader's.
    fn continues(&mut self, tid: Tid, address: Address) -> bool {
        let has_address = |range: &MappedRange| range.addresses.contains(&address);
        self.loader = self.loader.take().or_else(|| procfs::executable_mappings(tid).into_iter().find(has_address));
        self.stops_left = self.stops_left.saturating_sub(1);
        self.stops_left > 0 && self.loader.as_ref().is_some_and(has_address)
    }

    /// Whether it is glibc's, which makes no system calls on the program's behalf.
    fn is_only_a_loader(&self) -> bool {
        let name = self.loader.as_ref().and_then(|loader| loader.path.file_name()?.to_str());
        name.is_some_and(|name| name.starts_with("ld-linux") || name.starts_with("ld-2."))
    }
}

fn pid_of(tid: Tid) -> Pid {
    procfs::status(tid).map_or(Pid(tid.0), |status| status.pid)
}

fn probe_all(session: &mut Session) -> Result<()> {
    live_processes(session).into_iter().try_for_each(|pid| session.probe_process(pid, last_thread(pid)))
}

fn seize_all(session: &Session) -> Result<()> {
    let mut seen = FxHashSet::default();
    loop {
        let threads = live_processes(session).into_iter().flat_map(procfs::tids);
        let new: Vec<Tid> = threads.filter(|&tid| seen.insert(tid)).collect();
        if new.is_empty() {
            return Ok(());
        }
        for tid in new {
            // It may have ended, or have been started by a thread that is already ours.
            let is_free =
                || procfs::status(tid).is_some_and(|it| !it.is_zombie) && hazards::check_untraced(tid).is_ok();
            if let Err(error) = ptrace::seize(tid)
                && is_free()
            {
                bail!("cannot follow the children of thread {tid} ({CANNOT_TRACE}): {error}");
            }
        }
    }
}

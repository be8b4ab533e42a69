//! Keeps the probes ahead of the target, by holding each process while it starts and loads its code.

use std::io;
use std::ops::Range;
use std::process::Child;

use anyhow::{Context, Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::hazards;
use super::session::Session;
use crate::capture::Launch;
use crate::sys::ptrace::{self, Event, Handshake};
use crate::sys::{launch, procfs};

/// musl's loader is its libc too, so there the system calls never start to come from elsewhere.
const MAX_LOADER_STOPS: u32 = 10_000;
/// The most stops between two looks at the signals and timers.
const STOPS_PER_ROUND: usize = 256;

const CANNOT_TRACE: &str = "it needs CAP_SYS_PTRACE, and no other tracer";

/// A process whose libraries are being loaded.
struct Loading {
    /// The loader's code, once it has made a system call.
    loader: Option<Range<u64>>,
    stops_left: u32,
}

#[derive(Default)]
pub struct Follower {
    loading: FxHashMap<u32, Loading>,
    pub child: Option<Child>,
    /// Set once COMMAND has ended, and been waited for.
    pub exit_status: Option<u8>,
}

/// The live processes of the target.
pub fn followed(session: &Session) -> Vec<u32> {
    let is_alive = |pid| procfs::status(pid).is_some_and(|status| !status.is_zombie || procfs::tids(pid).len() > 1);
    procfs::pids().into_iter().filter(|&pid| session.control().follows_process(pid) && is_alive(pid)).collect()
}

impl Follower {
    pub fn launch(&mut self, command: &Launch, session: &Session) -> Result<()> {
        let (follow, (handshake, wait_for_tracer)) = (session.control().follow_from_exec(), Handshake::new()?);
        let mut prepared = launch::command(&command.words, command.user, move |pid| {
            follow(pid);
            wait_for_tracer(pid);
        })?;
        if command.output_to_stderr {
            prepared.stdout(io::stderr());
        }
        let child = handshake.spawn(prepared).with_context(|| format!("cannot hold COMMAND ({CANNOT_TRACE})"))?;
        self.child =
            Some(child.with_context(|| format!("cannot run {:?}; check its name and the PATH", command.words[0]))?);
        Ok(())
    }

    /// Takes running processes, with the descendants that they have and will have.
    pub fn join(&mut self, pids: &[u32], session: &mut Session) -> Result<()> {
        let mut pending = pids.to_vec();
        while !pending.is_empty() {
            pending.iter().for_each(|&pid| session.control().follow_process(pid));
            let is_child = |pid| procfs::status(pid).is_some_and(|status| pending.contains(&status.parent_pid));
            pending = procfs::pids().into_iter().filter(|&pid| pid != std::process::id() && is_child(pid)).collect();
        }
        followed(session).into_iter().try_for_each(hazards::check_untraced)?;
        probe_all(session)?;
        if session.has_shared_file() {
            seize_all(session)?;
            probe_all(session)?;
        }
        Ok(())
    }

    /// Lets the stopped tasks go on. Returns whether there may be more.
    pub fn serve(&mut self, session: &mut Session) -> Result<bool> {
        for _ in 0..STOPS_PER_ROUND {
            let Some(stop) = ptrace::next_stop() else { return Ok(false) };
            self.handle(stop.tid, &stop.event, session)?;
            // What has not matched yet may be in a library that the program loads by itself.
            let is_watched = self.loading.contains_key(&stop.tid) || session.has_unmatched_glob();
            stop.resume(is_watched);
        }
        Ok(true)
    }

    fn handle(&mut self, tid: u32, event: &Event, session: &mut Session) -> Result<()> {
        let pid = || procfs::status(tid).map_or(tid, |status| status.pid);
        match *event {
            Event::Started if pid() == tid => session.probe_process(tid, tid)?,
            Event::Executed => {
                let files: FxHashSet<_> = procfs::executable_mappings(tid).iter().map(|range| range.inode).collect();
                let has_loader = files.iter().filter(|&&inode| inode != 0).count() > 1;
                let stops_left = if has_loader { MAX_LOADER_STOPS } else { 0 };
                self.loading.insert(tid, Loading { loader: None, stops_left });
                session.probe_process(tid, tid)?;
            }
            Event::SystemCall { address, has_mapped_code } => {
                if self.loading.get_mut(&tid).is_some_and(|loading| !loading.goes_on(tid, address)) {
                    self.loading.remove(&tid);
                }
                if has_mapped_code {
                    session.probe_process(pid(), tid)?;
                }
            }
            Event::Exiting if pid() == tid => session.check_for_missed_files(tid),
            Event::Ended(status) => {
                self.loading.remove(&tid);
                session.forget_process(tid);
                if self.child.as_ref().is_some_and(|child| child.id() == tid) {
                    self.exit_status = Some(launch::shell_status(status));
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Loading {
    /// Whether a system call from this address is still the loader's.
    fn goes_on(&mut self, tid: u32, address: u64) -> bool {
        let mappings = || procfs::executable_mappings(tid).into_iter().map(|range| range.addresses);
        self.loader = self.loader.take().or_else(|| mappings().find(|range| range.contains(&address)));
        self.stops_left = self.stops_left.saturating_sub(1);
        self.stops_left > 0 && self.loader.as_ref().is_some_and(|loader| loader.contains(&address))
    }
}

fn probe_all(session: &mut Session) -> Result<()> {
    // A main thread that has exited shows no mappings.
    let last_thread = |pid| procfs::tids(pid).pop().unwrap_or(pid);
    followed(session).into_iter().try_for_each(|pid| session.probe_process(pid, last_thread(pid)))
}

fn seize_all(session: &Session) -> Result<()> {
    let mut seen = FxHashSet::default();
    loop {
        let threads = followed(session).into_iter().flat_map(procfs::tids);
        let new: Vec<u32> = threads.filter(|&tid| seen.insert(tid)).collect();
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

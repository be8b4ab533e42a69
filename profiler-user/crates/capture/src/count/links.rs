//! The sets of probes that are attached, and their removal.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use rustc_hash::FxHashMap;
use spent_recording::Pid;

use super::{Observer, Progress};
use crate::bpf::probes::Link;

/// Removing a link is mostly waiting, which threads can do side by side.
const REMOVING_THREADS: usize = 32;

/// The probes of one file, as attached for one process or for all.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProbeSet {
    /// The index of the file's plan.
    pub plan: usize,
    /// Absent if they trap every process that maps the file.
    pub process: Option<Pid>,
}

#[derive(Default)]
pub struct Links {
    by_set: FxHashMap<ProbeSet, Vec<Link>>,
}

impl Links {
    /// A set that could not be attached has no links. It is inserted all the same, so that it is not tried again.
    pub fn insert(&mut self, set: ProbeSet, links: Vec<Link>) {
        self.by_set.insert(set, links);
    }

    pub fn contains(&self, set: ProbeSet) -> bool {
        self.by_set.contains_key(&set)
    }

    /// The plans of the sets that are tied to this process.
    pub fn plans_of(&self, pid: Pid) -> Vec<usize> {
        self.by_set.keys().filter(|set| set.process == Some(pid)).map(|set| set.plan).collect()
    }

    /// Takes the links that are tied to this process.
    pub fn take_of(&mut self, pid: Pid) -> Vec<Link> {
        self.by_set.extract_if(|set, _| set.process == Some(pid)).flat_map(|(_, links)| links).collect()
    }

    pub fn take_all(&mut self) -> Vec<Link> {
        self.by_set.drain().flat_map(|(_, links)| links).collect()
    }
}

/// Returns once the probes are gone.
pub fn remove(mut links: Vec<Link>, observer: &dyn Observer) {
    let total = links.iter().map(|link| link.probes).sum();
    let removed = &AtomicUsize::new(0);
    observer.progress(Progress::Removing { done: 0, of: total });
    let per_thread = links.len().div_ceil(REMOVING_THREADS);
    thread::scope(|scope| {
        while !links.is_empty() {
            let share = links.split_off(links.len().saturating_sub(per_thread));
            scope.spawn(move || {
                for link in share {
                    let probes = link.probes;
                    drop(link);
                    let done = removed.fetch_add(probes, Ordering::Relaxed) + probes;
                    observer.progress(Progress::Removing { done, of: total });
                }
            });
        }
    });
}

/// Returns at once, unless no thread can be started.
pub fn remove_in_background(links: Vec<Link>) {
    if !links.is_empty() {
        let _ = thread::Builder::new().spawn(move || drop(links));
    }
}

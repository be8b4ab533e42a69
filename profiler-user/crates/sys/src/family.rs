//! Which running processes descend from which.

use rustc_hash::{FxHashMap, FxHashSet};

use spent_recording::Pid;

use super::procfs;

/// The descendants of these processes that are not among them. This process is left out, with its own.
pub fn descendants(ancestors: &[Pid]) -> Vec<Pid> {
    let mut children = FxHashMap::<Pid, Vec<Pid>>::default();
    for status in procfs::pids().into_iter().filter_map(|pid| procfs::status(pid.main_thread())) {
        children.entry(status.parent_pid).or_default().push(status.pid);
    }
    let mut seen: FxHashSet<Pid> = ancestors.iter().copied().chain([Pid(std::process::id())]).collect();
    let (mut found, mut parents) = (Vec::new(), ancestors.to_vec());
    while let Some(parent) = parents.pop() {
        let new = children.remove(&parent).into_iter().flatten().filter(|&child| seen.insert(child));
        for child in new {
            found.push(child);
            parents.push(child);
        }
    }
    found
}

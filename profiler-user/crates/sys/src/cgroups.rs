//! The tree of cgroups as the host sees it, also from inside a container.

use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use spent_recording::{Pid, container_in_path};

use crate::procfs::text;

/// Containers can make cgroups of their own.
const MAX_LISTED: usize = 100_000;
/// How a path begins that leads out of the reader's cgroup namespace.
const OUTSIDE: &str = "/..";

/// A process's cgroups. A path is empty where the machine has no such hierarchy.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Membership {
    pub v2: String,
    /// The longest of its paths, if v2 is not in use or only this one names a container.
    pub v1: String,
}

impl Membership {
    fn parse(file: &str) -> Self {
        let v2 = file.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or_default();
        let has_id = |path: &str| container_in_path(path).is_some();
        let paths = file.lines().filter_map(|line| line.splitn(3, ':').nth(2));
        let paths = paths.filter(|path| v2.len() <= 1 || has_id(path) && !has_id(v2));
        Self { v2: v2.to_owned(), v1: paths.max_by_key(|path| path.len()).unwrap_or_default().to_owned() }
    }

    fn read(pid: Pid) -> Option<Self> {
        Some(Self::parse(&text(&format!("/proc/{pid}/cgroup"))?))
    }
}

/// The cgroup v2 hierarchy.
pub struct Tree {
    top: Option<PathBuf>,
    /// The top of our own cgroup namespace, if init is outside it.
    own_top: Option<String>,
    /// Some controllers are in cgroup v1, so a runtime may leave v2 alone.
    pub is_hybrid: bool,
}

fn mount_in(mounts: &str) -> Option<String> {
    text(mounts)?.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, point, "cgroup2", ..] => Some(point.to_owned()),
        _ => None,
    })
}

/// Follows `path`, which may have `..`, from `start`.
fn resolve(start: &str, path: &str) -> String {
    let mut names = Vec::new();
    for name in start.split('/').chain(path.split('/')).filter(|name| !name.is_empty()) {
        if name == ".." { _ = names.pop() } else { names.push(name) }
    }
    format!("/{}", names.join("/"))
}

impl Tree {
    pub fn find() -> Self {
        let is_confined = Membership::read(Pid(1)).is_some_and(|init| init.v2.starts_with(OUTSIDE));
        let inits = || {
            mount_in("/proc/1/mounts").map(|point| format!("/proc/1/root{point}")).filter(|it| Path::new(it).is_dir())
        };
        let is_hybrid = text("/proc/self/cgroup").is_some_and(|file| file.lines().any(|line| !line.starts_with("0::")));
        let top = mount_in("/proc/self/mounts").filter(|_| !is_confined).or_else(inits);
        let mut tree = Self { top: top.map(PathBuf::from), own_top: None, is_hybrid };
        tree.own_top = is_confined.then(|| tree.find_own_top()).flatten();
        tree
    }

    fn find_own_top(&self) -> Option<String> {
        let own = std::process::id();
        let has_us = |path: &str| {
            let pids = self.folder(path).and_then(|folder| fs::read_to_string(folder.join("cgroup.procs")).ok());
            pids.is_some_and(|pids| pids.lines().any(|pid| pid.parse() == Ok(own)))
        };
        let (path, _) = self.all().into_iter().find(|(path, _)| has_us(path))?;
        Some(path.strip_suffix(Membership::read(Pid(own))?.v2.trim_end_matches('/'))?.to_owned())
    }

    fn as_hosts(&self, path: String) -> String {
        self.own_top.as_ref().map(|top| resolve(top, &path)).unwrap_or(path)
    }

    pub fn membership(&self, pid: Pid) -> Option<Membership> {
        Membership::read(pid).map(|it| Membership { v2: self.as_hosts(it.v2), ..it })
    }

    /// `path` is the host's, or one that leads out of our namespace.
    pub fn folder(&self, path: &str) -> Option<PathBuf> {
        let path = if path.starts_with(OUTSIDE) { self.as_hosts(path.to_owned()) } else { path.to_owned() };
        Some(self.top.as_ref()?.join(path.trim_start_matches('/')))
    }

    /// As [`Self::folder`], but a path that our own namespace has means that cgroup, as it does in /proc.
    pub fn folder_as_given(&self, path: &str) -> Option<PathBuf> {
        let own = mount_in("/proc/self/mounts").map(|point| Path::new(&point).join(path.trim_start_matches('/')));
        own.clone().filter(|own| !path.starts_with(OUTSIDE) && own.is_dir()).or_else(|| self.folder(path)).or(own)
    }

    /// A cgroup's ID is its folder's inode number.
    pub fn id(&self, path: &str) -> Option<u64> {
        Some(self.folder(path)?.metadata().ok()?.ino())
    }

    /// The path and the ID of every cgroup, parents first.
    pub fn all(&self) -> Vec<(String, u64)> {
        let mut all = Vec::from_iter(self.id("/").map(|id| ("/".to_owned(), id)));
        let mut next = 0;
        while let Some((parent, _)) = all.get(next).filter(|_| all.len() < MAX_LISTED).cloned() {
            let entries = self.folder(&parent).and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten();
            let folders = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            let path = |entry: &fs::DirEntry| Path::new(&parent).join(entry.file_name()).to_string_lossy().into_owned();
            all.extend(folders.map(|entry| (path(&entry), entry.ino())));
            next += 1;
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn v1_counts_only_where_v2_is_not_in_use() {
        let paths = |file: &str| <[String; 2]>::from((Membership::parse(file).v2, Membership::parse(file).v1));
        assert_eq!(paths("3:freezer:/\n2:cpu,cpuacct:/docker/a:b\n"), ["", "/docker/a:b"]);
        assert_eq!(paths("2:cpu:/docker/ab\n0::/\n"), ["/", "/docker/ab"]);
        let container = format!("/docker/{}", "a".repeat(64));
        assert_eq!(paths(&format!("2:cpu:{container}\n0::/containerd.service\n")), ["/containerd.service", &container]);
        assert_eq!(paths("2:cpu:/system.slice\n0::/a\n"), ["/a", ""]);
    }

    #[test]
    fn a_path_out_of_a_namespace_becomes_the_hosts() {
        for (path, hosts) in [("/", "/pods/a/b"), ("/../c", "/pods/a/c"), ("/../../..", "/"), ("/../../../x", "/x")] {
            assert_eq!(resolve("/pods/a/b", path), hosts);
        }
    }
}

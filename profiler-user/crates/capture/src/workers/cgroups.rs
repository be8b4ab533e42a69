//! Each cgroup's path and labels, read once and early: a container's files go when it does.

use std::hash::Hash;
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;
use spent_recording::Pid;
use spent_sys::cgroups::{Membership, Tree};
use spent_sys::containers::Runtimes;
use spent_sys::files::Root;

use crate::lock;
use crate::process::Cgroup;

/// Cgroups come and go for as long as an agent runs.
const MAX_REMEMBERED: usize = 4096;

type Memo<Key, Value> = Mutex<FxHashMap<Key, Value>>;

fn remembered<Key: Hash + Eq, Value: Clone>(
    memo: &Memo<Key, Value>,
    key: Key,
    find: impl FnOnce(&Key) -> Value,
) -> Value {
    if let Some(known) = lock(memo).get(&key) {
        return known.clone();
    }
    let found = find(&key);
    let mut memo = lock(memo);
    if memo.len() >= MAX_REMEMBERED {
        memo.clear();
    }
    memo.entry(key).or_insert(found).clone()
}

pub struct Cgroups {
    tree: OnceLock<Tree>,
    runtimes: Runtimes,
    by_path: Memo<Membership, Arc<Cgroup>>,
    by_id: Memo<u64, Option<String>>,
}

impl Cgroups {
    pub fn new(own_root: &Root) -> Self {
        Self {
            tree: OnceLock::new(),
            runtimes: Runtimes::new(own_root),
            by_path: Memo::default(),
            by_id: Memo::default(),
        }
    }

    fn tree(&self) -> &Tree {
        self.tree.get_or_init(Tree::find)
    }

    fn at(&self, membership: Membership) -> Arc<Cgroup> {
        remembered(&self.by_path, membership, |Membership { v2, v1 }| {
            Arc::new(Cgroup { path: v2.clone(), labels: self.runtimes.labels(if v1.len() > 1 { v1 } else { v2 }) })
        })
    }

    pub fn of_process(&self, pid: Pid) -> Option<Arc<Cgroup>> {
        Some(self.at(self.tree().membership(pid)?))
    }

    /// `pid` was in the cgroup v2 with this ID a moment ago.
    pub fn with_id(&self, id: u64, pid: Pid) -> Option<Arc<Cgroup>> {
        let tree = self.tree();
        if let Some(cgroup) = tree.is_hybrid.then(|| self.of_process(pid)).flatten() {
            return Some(cgroup);
        }
        let path = remembered(&self.by_id, id, |_| {
            let present = tree.membership(pid).map(|it| it.v2).filter(|path| tree.id(path) == Some(id));
            present.or_else(|| tree.all().into_iter().find(|&(_, other)| other == id).map(|(path, _)| path))
        });
        match path {
            Some(v2) if v2 == "/" && tree.is_hybrid => None,
            Some(v2) => Some(self.at(Membership { v2, v1: String::new() })),
            // It is gone. Unknown is better than the cgroup of the parent, which is often the container's runtime.
            None => self.of_process(pid).or_else(|| tree.id("/").map(|_| self.at(Membership::default()))),
        }
    }
}

//! One process between two execs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use spent_ebpf::exec::Exec;
use spent_sys::files::Root;
use spent_sys::identity::Identity;
use spent_sys::procfs;

use super::arguments::CommandLine;
use super::pruning::Pruning;
use super::{Argv, Life, Mappings};

/// Names one process between two execs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessKey(pub u64);

/// Times are on the monotonic clock.
pub struct Process {
    pub key: ProcessKey,
    pub pid: u32,
    pub parent_pid: u32,
    /// Shared with its snapshots.
    pub life: Arc<Life>,
    pub exit: Option<u64>,
    pub generation: u32,
    pub comm: String,
    /// As of the last exec, for when /proc no longer has it.
    pub cgroup: Option<Arc<str>>,
    pub root: Root,
    /// Shared with the parent until either maps something.
    pub mappings: Arc<Mappings>,
    pub threads: FxHashSet<u32>,
    pub(super) command_line: Option<Arc<CommandLine>>,
    pub(super) user: Option<Arc<Identity>>,
    /// The ID of the first file that it mapped, which is its executable.
    pub(super) program: Option<u32>,
    /// The time of the record that described its exec.
    described_at: Option<u64>,
    pub(super) pruning: Pruning,
}

impl Process {
    /// One with a single thread, of which nothing else is known.
    pub(super) fn new(life: Arc<Life>, root: Root) -> Self {
        Self {
            key: life.key,
            pid: life.pid,
            parent_pid: 0,
            exit: None,
            generation: 0,
            comm: String::new(),
            cgroup: None,
            root,
            mappings: Arc::default(),
            threads: FxHashSet::from_iter([life.pid]),
            command_line: None,
            user: None,
            program: None,
            described_at: None,
            pruning: Pruning::default(),
            life,
        }
    }

    /// The process as it is now, without its threads.
    pub fn snapshot(&self) -> Self {
        Self {
            life: self.life.clone(),
            comm: self.comm.clone(),
            cgroup: self.cgroup.clone(),
            root: self.root.clone(),
            mappings: self.mappings.clone(),
            threads: FxHashSet::default(),
            command_line: self.command_line.clone(),
            user: self.user.clone(),
            pruning: Pruning::default(),
            ..*self
        }
    }

    pub(super) fn fork(&mut self, key: ProcessKey, pid: u32, time: u64) -> Self {
        if self.command_line.is_none() {
            self.command_line = CommandLine::read(self.pid, &self.root).map(Arc::new);
        }
        let life = Life::new(key, pid, Some(time));
        life.set_forked_from(&self.life, time);
        Self {
            key,
            pid,
            parent_pid: self.pid,
            life,
            exit: None,
            generation: 0,
            threads: FxHashSet::from_iter([pid]),
            user: self.inheritable_user(),
            ..self.snapshot()
        }
    }

    /// Root's is not: its children often become someone else at once.
    pub(super) fn inheritable_user(&self) -> Option<Arc<Identity>> {
        self.user.clone().filter(|user| user.uid != 0)
    }

    /// Returns false if it had this record already.
    pub(super) fn describe(&mut self, exec: &Exec, own_root: &Root) -> bool {
        if self.described_at.replace(exec.header.time) == Some(exec.header.time) {
            return false;
        }
        let (user, folders) = (&exec.user, &exec.folders);
        let groups = user.groups[..user.group_count as usize].to_vec();
        self.user = Some(Arc::new(procfs::user(user.real, user.for_files, groups)));

        // The root that /proc gave is a later one, or the parent's if the process was gone.
        let is_right = |root: &Root| root.is(folders.root_mount_id, folders.root_inode);
        let by_path = || own_root.below(&path_from_leaf(folders.above_root()?)).ok().filter(is_right);
        let root = Some(self.root.clone()).filter(is_right).or_else(by_path);
        // One that left our root as it started keeps the later one, where its perf map will be.
        if let Some(root) = root.as_ref().filter(|&root| root != own_root) {
            self.root = root.clone();
        }
        let folder = folders.below_root().map(path_from_leaf);
        self.command_line = Some(Arc::new(CommandLine::new(exec.arguments(), root, folder)));
        true
    }

    /// Those that may be recorded. `comm` stands in for a first word that may not.
    pub fn arguments(&self, argv: Argv, comm: &str) -> Vec<String> {
        let from_proc = || (argv != Argv::None).then(|| CommandLine::read(self.pid, &self.root))?.map(Arc::new);
        self.command_line.clone().or_else(from_proc).map(|line| line.kept(argv, comm)).unwrap_or_default()
    }

    /// Who runs it, if that is known.
    pub fn user(&self) -> Option<Identity> {
        let from_proc = || {
            let user = procfs::status(self.pid)?.user;
            // Since its fork it may have run sudo.
            let is_fork = self.life.ancestors().next().is_some();
            (!is_fork || procfs::origin(self.pid)?.is_fork).then_some(user)
        };
        match self.user.as_deref() {
            Some(user) if user.uid != 0 || self.life.end().is_some() => Some(user.clone()),
            // A daemon starts as root, and then gives that up.
            known => from_proc().or_else(|| known.cloned()),
        }
    }
}

/// `names` are those of a folder, its parent and so on, each ended by a NUL.
fn path_from_leaf(names: &[u8]) -> PathBuf {
    let from_top = names.rsplit(|&byte| byte == 0).map(OsStr::from_bytes);
    [OsStr::new("/")].into_iter().chain(from_top).collect()
}

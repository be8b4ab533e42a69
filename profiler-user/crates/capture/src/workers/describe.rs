//! Finds out what a process runs, as whom and where: from the record of its exec, and from /proc.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use spent_ebpf::exec::Exec;
use spent_recording::{Labels, Pid, Tid};
use spent_sys::files::Root;
use spent_sys::identity::Identity;
use spent_sys::procfs;

use super::cgroups::Cgroups;
use crate::process::{Argv, Cgroup, CommandLine, Description, Process};
use crate::request::ExecFacts;

/// Most processes have the root that they inherited, and so can share its descriptor.
pub fn root_of(tid: Tid, inherited: &Root) -> Root {
    Root::of_thread(tid).ok().filter(|root| root != inherited).unwrap_or_else(|| inherited.clone())
}

pub fn exec(process: &Process, is_new: bool, record: Option<&Exec>, own_root: &Root, cgroups: &Cgroups) -> ExecFacts {
    let mut facts = ExecFacts::default();
    if is_new {
        facts.root = Some(root_of(process.pid().main_thread(), &process.root));
    }
    let by_id = record.map(Exec::cgroup_id).filter(|&id| id != 0).and_then(|id| cgroups.with_id(id, process.pid()));
    facts.cgroup = by_id.or_else(|| cgroups.of_process(is_new.then(|| process.pid())?));
    let Some(exec) = record else { return facts };
    let (user, folders) = (&exec.user, &exec.folders);
    let groups = user.groups.iter().copied().take(user.group_count as usize).collect();
    facts.user = Some(procfs::user(user.real, user.for_files, groups));

    // The root that /proc gave is a later one, or the parent's if the process was gone.
    let is_right = |root: &Root| root.is(folders.root_mount_id, folders.root_inode);
    let by_path = || own_root.below(&path_from_leaf(folders.above_root()?)).ok().filter(is_right);
    let root_at_exec = Some(facts.root.as_ref().unwrap_or(&process.root).clone()).filter(is_right).or_else(by_path);
    // One that left our root as it started keeps the later one, where its perf map will be.
    facts.root = root_at_exec.clone().filter(|root| root != own_root).or(facts.root);
    facts.command_line =
        Some(CommandLine::new(exec.arguments(), root_at_exec, folders.below_root().map(path_from_leaf)));
    facts
}

/// `names` are those of a folder, its parent and so on, each ended by a NUL.
fn path_from_leaf(names: &[u8]) -> PathBuf {
    let from_top = names.rsplit(|&byte| byte == 0).map(OsStr::from_bytes);
    [OsStr::new("/")].into_iter().chain(from_top).collect()
}

pub fn process(
    process: &Process,
    thread_name: String,
    is_new_exec: bool,
    argv: Argv,
    cgroups: &Cgroups,
) -> Description {
    let known = process.description(|| thread_name);
    Description {
        argv: arguments(process, argv, &known.comm),
        cgroup: process.cgroup.clone().filter(|_| is_new_exec).or_else(|| cgroup(process, cgroups)),
        user: user(process),
        ..known
    }
}

fn arguments(process: &Process, argv: Argv, comm: &str) -> Vec<String> {
    let from_proc = || (argv != Argv::None).then(|| CommandLine::read(process.pid(), &process.root))?.map(Arc::new);
    process.command_line.clone().or_else(from_proc).map(|line| line.kept(argv, comm)).unwrap_or_default()
}

fn cgroup(process: &Process, cgroups: &Cgroups) -> Option<Arc<Cgroup>> {
    let read = |pid| cgroups.of_process(pid);
    let is_kernels = |pid| procfs::origin(pid).map(|origin| origin.is_kernel_thread);
    if process.mappings.count() == 0
        && is_kernels(process.pid()).or_else(|| is_kernels(process.parent_pid)) == Some(true)
    {
        let path = read(process.pid()).map(|it| it.path.clone()).unwrap_or_default();
        return Some(Arc::new(Cgroup { path, labels: Labels { service: "kernel".to_owned(), ..Labels::default() } }));
    }
    // A child stays in its parent's cgroup as a rule, but init's children are services, with their own.
    let parents = || read(process.parent_pid).filter(|_| process.parent_pid != Pid(1));
    read(process.pid()).or_else(|| process.cgroup.clone()).or_else(parents)
}

/// Who runs it, if that is known.
pub fn user(process: &Process) -> Option<Identity> {
    let from_proc = || {
        let user = procfs::status(process.pid().main_thread())?.user;
        // Since its fork it may have run sudo.
        let is_fork = process.life.ancestors().next().is_some();
        (!is_fork || procfs::origin(process.pid())?.is_fork).then_some(user)
    };
    match process.user.as_deref() {
        Some(user) if user.uid != 0 || process.has_ended() => Some(user.clone()),
        // A daemon starts as root, and then gives that up.
        known => from_proc().or_else(|| known.cloned()),
    }
}

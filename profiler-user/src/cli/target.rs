//! The TARGET flags.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::User;
use spent_capture::Target;
use spent_ebpf::config::MAX_COMMS;
use spent_recording::{Pid, Tid};
use spent_sys::procfs::{self, Status};

use super::cgroups::CgroupFlags;
use super::parse::{IdList, id_list};
use super::print;

/// The kernel keeps no more of a name.
const COMM_BYTES: usize = 15;

#[derive(clap::Args)]
#[command(next_help_heading = "Target (the flags intersect)")]
pub struct TargetFlags {
    /// The whole system; the default with no COMMAND
    #[arg(short, long, visible_alias = "all-cpus")]
    all: bool,
    /// These processes, and their existing and future descendants
    #[arg(short, long, value_name = "PID[,PID]", value_parser = id_list, num_args = 1..)]
    pid: Vec<IdList>,
    /// Leave out the descendants of -p or of COMMAND
    #[arg(long)]
    no_children: bool,
    /// These threads
    #[arg(short, long, value_name = "TID[,TID]", value_parser = id_list, num_args = 1..)]
    tid: Vec<IdList>,
    /// Threads with this name, and all threads of processes with this name; may be repeated
    #[arg(long, value_name = "NAME")]
    comm: Vec<OsString>,
    /// Tasks with this effective user, by name or number
    #[arg(short, long, visible_alias = "uid")]
    user: Option<String>,
    #[command(flatten)]
    cgroups: CgroupFlags,
    /// Only these CPUs, such as 0-3,8
    #[arg(short = 'C', long, value_name = "CPU_LIST", value_parser = id_list)]
    cpu: Vec<IdList>,
}

fn flatten(lists: &[IdList]) -> Vec<u32> {
    lists.iter().flat_map(|list| &list.0).copied().collect()
}

fn uid_of(user: &str) -> Result<u32> {
    let by_name = User::from_name(user)?.map(|user| user.uid.as_raw());
    by_name.or_else(|| user.parse().ok()).with_context(|| format!("there is no user {user:?}; give a name or a number"))
}

/// Those of the IDs that still exist. A list such as `pidof`'s may name a process that has exited since.
fn existing(ids: Vec<u32>, what: &str) -> Result<Vec<u32>> {
    let (mut found, mut gone) = (Vec::new(), Vec::new());
    for id in ids {
        match procfs::status(Tid(id)) {
            Some(Status { pid, .. }) if what == "process" && pid != Pid(id) => {
                bail!("{id} is a thread of process {pid}; use -t {id} or -p {pid}")
            }
            Some(_) => found.push(id),
            None => gone.push(id.to_string()),
        }
    }
    if !gone.is_empty() {
        let absence = format!("there is no {what} {}", gone.join(", "));
        ensure!(!found.is_empty(), "{absence}; check with `ps -eL`");
        print::warn(&format!("{absence}; recording the rest"));
    }
    Ok(found)
}

impl TargetFlags {
    pub fn target(&self, has_command: bool) -> Result<Target> {
        let (pids, tids) = (existing(flatten(&self.pid), "process")?, existing(flatten(&self.tid), "thread")?);
        ensure!(
            self.comm.len() <= MAX_COMMS,
            "--comm can be given {MAX_COMMS} times; record more, and select in the report"
        );
        let cpus = flatten(&self.cpu);
        let online = procfs::cpu_times()?;
        ensure!(
            cpus.is_empty() || cpus.iter().any(|cpu| online.contains_key(cpu)),
            "no CPU of -C is online; see /sys/devices/system/cpu/online"
        );

        let list = |name: &str, ids: &[u32]| {
            (!ids.is_empty())
                .then(|| format!("{name} {}", ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",")))
        };
        let parts = [
            list("pid", &pids),
            list("tid", &tids),
            (!self.comm.is_empty()).then(|| format!("name {}", self.comm.join(" or ".as_ref()).display())),
            self.user.as_ref().map(|user| format!("user {user}")),
        ];
        let mut parts: Vec<String> = parts.into_iter().flatten().chain(self.cgroups.descriptions()).collect();
        let follows_command = has_command && parts.is_empty() && !self.all;
        if parts.is_empty() && !follows_command {
            parts.push("the whole system".to_owned());
        }
        if !follows_command {
            parts.extend(list("CPU", &cpus));
        }
        Ok(Target {
            comms: self.comm.iter().map(|comm| comm.as_bytes()[..comm.len().min(COMM_BYTES)].to_vec()).collect(),
            uid: self.user.as_deref().map(uid_of).transpose()?,
            cgroups: self.cgroups.ids()?,
            pids: pids.into_iter().map(Pid).collect(),
            no_children: self.no_children,
            tids: tids.into_iter().map(Tid).collect(),
            cpus,
            follows_command,
            description: parts.join(", "),
        })
    }
}

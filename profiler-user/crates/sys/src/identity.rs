//! Working on files with another user's rights, so that root's own reach no further than theirs.

use std::ffi::CString;
use std::io;

use nix::unistd::{self, User};
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Identity {
    /// The user who called sudo, if this process is root because of that.
    pub fn invoker() -> Option<Self> {
        let id = |name| std::env::var(name).ok()?.parse().ok();
        let (uid, gid) = (id("SUDO_UID")?, id("SUDO_GID")?);
        rustix::process::geteuid().is_root().then(|| Self { uid, gid, groups: groups_of(uid, gid).unwrap_or_default() })
    }

    /// Runs `work` on a thread that has become this user for good. It takes root.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        let groups: Vec<Gid> = self.groups.iter().map(|&group| Gid::from_raw(group)).collect();
        let as_user = || {
            set_thread_groups(&groups)?;
            set_thread_res_gid(gid, gid, gid)?;
            set_thread_res_uid(uid, uid, uid)?;
            Ok(work())
        };
        std::thread::scope(|scope| scope.spawn(as_user).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn groups_of(uid: u32, gid: u32) -> Option<Vec<u32>> {
    let name = CString::new(User::from_uid(uid.into()).ok()??.name).ok()?;
    Some(unistd::getgrouplist(&name, gid.into()).ok()?.into_iter().map(u32::from).collect())
}

//! The user who called sudo, and working on files with another user's rights, so that root's own reach no further than theirs.

use std::ffi::CString;
use std::io;
use std::sync::OnceLock;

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
    /// The user who called sudo, if this thread is root because of that.
    pub fn invoker() -> Option<Self> {
        // Listing a user's groups can take a trip over the network.
        static INVOKER: OnceLock<Option<Identity>> = OnceLock::new();
        let look_up = || {
            let id = |name| std::env::var(name).ok()?.parse().ok();
            let (uid, gid) = (id("SUDO_UID")?, id("SUDO_GID")?);
            Some(Self { uid, gid, groups: groups_of(uid, gid).unwrap_or_else(|| vec![gid]) })
        };
        if rustix::process::geteuid().is_root() { INVOKER.get_or_init(look_up).clone() } else { None }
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

/// Whether this program's own file gave it capabilities, or another user's ID.
pub fn has_file_privileges() -> bool {
    // SAFETY: it takes no pointers.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// A user's entry in /etc/passwd or the like. A UID need not have one.
pub(crate) fn account_of(uid: u32) -> io::Result<Option<User>> {
    Ok(User::from_uid(uid.into())?)
}

fn groups_of(uid: u32, gid: u32) -> Option<Vec<u32>> {
    let name = CString::new(account_of(uid).ok()??.name).ok()?;
    Some(unistd::getgrouplist(&name, gid.into()).ok()?.into_iter().map(u32::from).collect())
}

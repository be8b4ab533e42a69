//! The record of an exec: what /proc would say of the new program, had it not exited by the time anyone looks.

use bytemuck::{Pod, Zeroable};

use crate::records::{Header, MAX_ARGV_BYTES};

/// A user's further groups are left out.
pub const MAX_GROUPS: usize = 64;
pub const MAX_FOLDER_BYTES: usize = 1024;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Exec {
    /// A copy of the record's, so that an exec says by itself whose it is, and when.
    pub header: Header,
    pub user: User,
    pub folders: Folders,
    pub argv_bytes: u64,
    pub argv: [u8; MAX_ARGV_BYTES],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct User {
    /// A user and a group.
    pub real: [u32; 2],
    /// The same, as they count for access to files.
    pub for_files: [u32; 2],
    pub groups: [u32; MAX_GROUPS],
    pub group_count: u32,
    /// Whether the process has the target's name, user and cgroup.
    pub is_in_target: u32,
}

/// The working folder and the root, found in one climb from the working folder.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Folders {
    pub root_inode: u64,
    pub root_mount_id: u32,
    /// Whether `names` goes all the way to the top of the mount namespace.
    pub reached_top: u32,
    /// How many bytes of `names` lie within the root; more than `name_bytes` if the climb never met it.
    pub bytes_within_root: u32,
    pub name_bytes: u32,
    /// The dentry and the mount that the climb is at, and those of the root. Zeros when it is over.
    pub climb: [[u64; 2]; 2],
    /// The working folder's name, then its parent's and so on, each ended by a NUL.
    pub names: [u8; MAX_FOLDER_BYTES],
}

impl Exec {
    /// In cgroup v2; 0 if it is not known.
    pub fn cgroup_id(&self) -> u64 {
        self.header.value
    }

    /// Each is ended by a NUL, unless it is truncated.
    pub fn arguments(&self) -> &[u8] {
        self.argv.get(..self.argv_bytes as usize).unwrap_or(&self.argv)
    }
}

impl Folders {
    /// The names that lead from the working folder up to the root.
    pub fn below_root(&self) -> Option<&[u8]> {
        self.names.get(..self.name_bytes as usize)?.get(..self.bytes_within_root as usize)
    }

    /// The names that lead from the root up to the top of the mount namespace.
    pub fn above_root(&self) -> Option<&[u8]> {
        let names = self.names.get(..self.name_bytes as usize).filter(|_| self.reached_top != 0)?;
        names.get(self.bytes_within_root as usize..)
    }
}

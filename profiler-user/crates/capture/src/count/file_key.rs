//! Tells mapped files apart as uprobes do: by their inode, whatever their path.

use rustix::fs::{AtFlags, CWD, StatxFlags, statfs, statx};
use spent_recording::Tid;
use spent_sys::procfs::MappedRange;

const BTRFS_MAGIC: i64 = 0x9123_683e;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileKey {
    device: (u32, u32),
    inode: u64,
    /// btrfs repeats inode numbers in each subvolume. Only `stat` gives each a device of its own, and /proc does not.
    subvolume: Option<(u32, u32)>,
    /// A new file may get the number of one that was deleted.
    birth: Option<(i64, u32)>,
}

impl FileKey {
    pub fn of(tid: Tid, range: &MappedRange) -> Self {
        let link = format!("/proc/{tid}/map_files/{:x}-{:x}", range.addresses.start.0, range.addresses.end.0);
        let status = statx(CWD, &link, AtFlags::empty(), StatxFlags::BTIME).ok();
        let is_on_btrfs = statfs(&link).is_ok_and(|file_system| file_system.f_type == BTRFS_MAGIC);
        Self {
            device: range.device,
            inode: range.inode,
            subvolume: status.filter(|_| is_on_btrfs).map(|status| (status.stx_dev_major, status.stx_dev_minor)),
            birth: status.map(|status| (status.stx_btime.tv_sec, status.stx_btime.tv_nsec)),
        }
    }

    /// A quick test, which files of other subvolumes pass too.
    pub fn may_be(&self, range: &MappedRange) -> bool {
        (self.device, self.inode) == (range.device, range.inode)
    }
}

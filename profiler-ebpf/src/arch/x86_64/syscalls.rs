//! What each system call waits on, by its number.

use crate::arch::Operand;

/// read write, ioctl pread64 pwrite64 readv writev, sendfile, connect accept sendto recvfrom sendmsg recvmsg,
/// fcntl flock fsync fdatasync, ftruncate getdents, readahead getdents64 fadvise64, splice tee sync_file_range
/// vmsplice, fallocate accept4 preadv pwritev recvmmsg syncfs sendmmsg, copy_file_range preadv2 pwritev2
pub const SYSCALLS_ON_DESCRIPTOR: &[u32] = &[
    0, 1, 16, 17, 18, 19, 20, 40, 42, 43, 44, 45, 46, 47, 72, 73, 74, 75, 77, 78, 187, 217, 221, 275, 276, 277, 278,
    285, 288, 295, 296, 299, 306, 307, 326, 327, 328,
];

#[inline(always)]
pub fn other_operand_of(syscall: i64) -> Operand {
    match syscall {
        // poll, ppoll
        7 | 271 => Operand::PollList,
        // select, pselect6
        23 | 270 => Operand::SelectSets,
        // open, stat, lstat, truncate, rename, mkdir, rmdir, creat, unlink
        2 | 4 | 6 | 76 | 82..=85 | 87 => Operand::FirstPath,
        // openat, mkdirat, newfstatat, unlinkat, renameat, renameat2, statx, openat2
        257 | 258 | 262..=264 | 316 | 332 | 437 => Operand::SecondPath,
        _ => Operand::None,
    }
}

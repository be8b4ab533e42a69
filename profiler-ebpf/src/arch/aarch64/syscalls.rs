//! What each system call waits on, by its number.

use crate::arch::Operand;

/// fcntl ioctl flock ftruncate fallocate getdents64, read write readv writev pread64 pwrite64 preadv pwritev
/// sendfile, vmsplice splice tee, fsync fdatasync sync_file_range, accept connect sendto recvfrom sendmsg recvmsg
/// readahead fadvise64, accept4 recvmmsg syncfs sendmmsg, copy_file_range preadv2 pwritev2
pub const SYSCALLS_ON_DESCRIPTOR: &[u32] = &[
    25, 29, 32, 46, 47, 61, 63, 64, 65, 66, 67, 68, 69, 70, 71, 75, 76, 77, 82, 83, 84, 202, 203, 206, 207, 211, 212,
    213, 223, 242, 243, 267, 269, 285, 286, 287,
];

#[inline(always)]
pub fn other_operand_of(syscall: i64) -> Operand {
    match syscall {
        // ppoll
        73 => Operand::PollList,
        // pselect6
        72 => Operand::SelectSets,
        // truncate
        45 => Operand::FirstPath,
        // mkdirat, unlinkat, renameat, openat, newfstatat, renameat2, statx, openat2
        34 | 35 | 38 | 56 | 79 | 276 | 291 | 437 => Operand::SecondPath,
        _ => Operand::None,
    }
}

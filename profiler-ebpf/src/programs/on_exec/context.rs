//! Who made an exec, and in which folder.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_kernel_str};
use spent_ebpf::exec::{Exec, Folders, MAX_FOLDER_BYTES, MAX_GROUPS, User};

use crate::filter;
use crate::kernel::{GO_ON, STOP, Task, opaque, read, repeat};
use crate::maps::offset;

const NAME_BYTES: u64 = 256;
const MAX_STEPS: u32 = 64;

#[inline(always)]
pub fn describe(record: &mut Exec, task: Task) {
    describe_user(&mut record.user, read(task.0 + offset!(task_cred)));
    record.user.is_in_target = filter::matches_now(task).into();
    describe_folders(&mut record.folders, read(task.0 + offset!(task_fs)));
}

#[inline(always)]
fn describe_user(user: &mut User, cred: u64) {
    user.real = [read(cred + offset!(cred_uid)), read(cred + offset!(cred_gid))];
    user.for_files = [read(cred + offset!(cred_fsuid)), read(cred + offset!(cred_fsgid))];
    let groups: u64 = read(cred + offset!(cred_groups));
    let count = opaque(read::<u32>(groups + offset!(groups_count)).into()).min(MAX_GROUPS as u64);
    let (to, from) = (user.groups.as_mut_ptr().cast(), (groups + offset!(groups_ids)) as *const c_void);
    let failed = unsafe { bpf_probe_read_kernel(to, (count * size_of::<u32>() as u64) as u32, from) };
    user.group_count = if failed == 0 { count as u32 } else { 0 };
}

#[inline(always)]
fn describe_folders(mut folders: &mut Folders, fs: u64) {
    let mount_at = |offset: u64| read::<u64>(fs + offset).wrapping_sub(offset!(mount_public));
    let (root, root_mount) = (read::<u64>(fs + offset!(fs_root_dentry)), mount_at(offset!(fs_root_mount)));
    folders.root_inode = read(read::<u64>(root + offset!(dentry_inode)) + offset!(inode_number));
    folders.root_mount_id = read(root_mount + offset!(mount_id));
    (folders.reached_top, folders.bytes_within_root, folders.name_bytes) = (0, u32::MAX, 0);
    folders.climb = [[read(fs + offset!(fs_pwd_dentry)), mount_at(offset!(fs_pwd_mount))], [root, root_mount]];
    repeat(MAX_STEPS, climb, &mut folders);
    // They are kernel addresses.
    folders.climb = [[0; 2]; 2];
}

extern "C" fn climb(_: u64, folders: &mut &mut Folders) -> i64 {
    let [[dentry, mount], [root, root_mount]] = folders.climb;
    if dentry == root && mount == root_mount {
        folders.bytes_within_root = folders.name_bytes;
    }
    if dentry == read(mount + offset!(mount_root)) {
        let parent: u64 = read(mount + offset!(mount_parent));
        if parent == mount {
            folders.reached_top = 1;
            return STOP;
        }
        folders.climb[0] = [read(mount + offset!(mount_point)), parent];
        return GO_ON;
    }
    let used = opaque(folders.name_bytes.into());
    if used > MAX_FOLDER_BYTES as u64 - NAME_BYTES {
        return STOP;
    }
    let name = read::<u64>(dentry + offset!(dentry_name)) as *const c_void;
    let to = unsafe { folders.names.as_mut_ptr().add(used as usize) };
    let bytes = unsafe { bpf_probe_read_kernel_str(to.cast(), NAME_BYTES as u32, name) };
    if bytes < 0 {
        // The folder stays unknown, which is better than a path that lacks a name.
        return STOP;
    }
    folders.name_bytes += bytes as u32;
    folders.climb[0] = [read(dentry + offset!(dentry_parent)), mount];
    GO_ON
}

//! What a blocked system call waits on. By the time user space could look, the descriptor may be another file.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use spent_ebpf::arch::{Operand, operand_of};
use spent_ebpf::records::{MAX_PATH_BYTES, MEMORY_PAGE, Object, WaitDetails};

use crate::kernel::{GO_ON, STOP, Task, opaque, read, read_into, repeat};
use crate::maps::{count, load, offset};

const S_IFMT: u16 = 0o170000;
const S_IFSOCK: u16 = 0o140000;
const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const UNIX_PATH_BYTES: usize = 108;
const NAME_BYTES: u64 = 256;
/// A larger set counts as several descriptors.
const FD_SETSIZE: u64 = 1024;
const MAX_PATH_STEPS: u32 = 32;

/// `read_user` copies so many bytes from the task's memory, and returns 0 if it could.
#[inline(always)]
pub fn describe(details: &mut WaitDetails, task: Task, read_user: impl Fn(*mut c_void, u32, u64) -> i64) {
    let registers = task.user_registers();
    let is_native = task.user_memory().is_some() && !registers.is_compat();
    details.syscall = if is_native { registers.syscall() } else { -1 };
    details.arguments = registers.syscall_arguments();
    let object = &mut details.object;
    (object.inode, object.mode, object.family, object.descriptors) = (0, 0, 0, 0);
    (object.name_is_reversed, object.name_is_truncated, object.name_bytes) = (0, 0, 0);
    if details.wait.blocked_weight == 0 {
        return;
    }
    let word = |address: u64| {
        let mut word = 0u64;
        (read_user((&raw mut word).cast(), 8, address) == 0).then_some(word)
    };
    let [first, second, third, _] = details.arguments;
    let descriptor = match operand_of(details.syscall) {
        Operand::None => return,
        Operand::Descriptor => first,
        Operand::PollList => {
            object.descriptors = (second as u32).min(2) as u16;
            if second as u32 != 1 {
                return;
            }
            let Some(entry) = word(first) else { return count!(unreadable_arguments) };
            entry
        }
        Operand::SelectSets => {
            // A set may be absent. If one is there, its first word stands for all in the check.
            if first as u32 != 0 && (second != 0 && word(second).is_none() || third != 0 && word(third).is_none()) {
                count!(unreadable_arguments);
            }
            let word_or_zero = |address: u64| {
                let mut word = 0u64;
                read_user((&raw mut word).cast(), 8, address);
                word
            };
            let (descriptors, only) = selected(first as u32, |at| word_or_zero(second + at) | word_or_zero(third + at));
            object.descriptors = descriptors.min(2) as u16;
            if load(&object.descriptors) != 1 {
                return;
            }
            only
        }
        operand @ (Operand::FirstPath | Operand::SecondPath) => {
            let path = if operand == Operand::FirstPath { first } else { second };
            let mut bytes = NAME_BYTES;
            if read_user(object.name.as_mut_ptr().cast(), NAME_BYTES as u32, path) != 0 {
                bytes = opaque(MEMORY_PAGE - path % MEMORY_PAGE).min(NAME_BYTES);
                if read_user(object.name.as_mut_ptr().cast(), bytes as u32, path) != 0 {
                    count!(unreadable_arguments);
                }
            }
            object.name_bytes = bytes as u16;
            return;
        }
    };
    describe_descriptor(object, read(task.0 + offset!(task_files)), descriptor as u32);
}

/// How many descriptors below `limit` the sets have, and which, if it is one. `word` reads both sets at an offset.
#[inline(always)]
fn selected(limit: u32, word: impl Fn(u64) -> u64) -> (u64, u64) {
    // It sums and never compares, or the verifier would follow every pattern of empty words.
    let (mut count, mut words_before, mut bits) = (0, 0, 0);
    let mut add = |index: u64, set: u64| {
        let here = u64::from(set.count_ones());
        (count, words_before, bits) = (count + here, words_before + here * index, bits | set);
    };
    let whole_words = u64::from(limit / 64);
    for index in 0..opaque(FD_SETSIZE / 64) {
        if index >= opaque(whole_words) {
            break;
        }
        add(index, word(index * 8));
    }
    add(whole_words, word(whole_words * 8) & ((1 << (limit % 64)) - 1));
    let count = if u64::from(limit) > FD_SETSIZE { 2 } else { count };
    (count, words_before * 64 + u64::from(opaque(bits.wrapping_sub(1)).count_ones()))
}

#[inline(never)]
fn describe_descriptor(mut object: &mut Object, files: u64, descriptor: u32) {
    let table: u64 = read(files + offset!(files_table));
    if descriptor >= read(table + offset!(table_size)) {
        return;
    }
    let file: u64 = read(read::<u64>(table + offset!(table_files)) + u64::from(descriptor) * 8);
    if file == 0 {
        return;
    }
    let inode: u64 = read(file + offset!(file_inode));
    object.mode = read(inode + offset!(inode_mode));
    object.inode = read(inode + offset!(inode_number));
    if object.mode & S_IFMT == S_IFSOCK {
        return describe_socket(object, read(read::<u64>(file + offset!(file_private)) + offset!(socket_sock)));
    }
    let mount = read::<u64>(file + offset!(file_mount)).wrapping_sub(offset!(mount_public));
    *climb_state(object) = [read(file + offset!(file_dentry)), mount];
    (object.name_is_reversed, object.name_is_truncated) = (1, 1);
    repeat(MAX_PATH_STEPS, climb, &mut object);
    // They are kernel addresses.
    *climb_state(object) = [0, 0];
}

/// A file has no peer, so that field holds the dentry and the mount during the climb.
#[inline(always)]
fn climb_state(object: &mut Object) -> &mut [u64; 2] {
    unsafe { &mut *object.peer_address.as_mut_ptr().cast() }
}

extern "C" fn climb(_: u64, object: &mut &mut Object) -> i64 {
    let [dentry, mount] = *climb_state(object);
    if dentry == read(mount + offset!(mount_root)) {
        let parent: u64 = read(mount + offset!(mount_parent));
        if parent == mount {
            object.name_is_truncated = 0;
            return STOP;
        }
        *climb_state(object) = [read(mount + offset!(mount_point)), parent];
        return GO_ON;
    }
    let used = opaque(object.name_bytes.into());
    if used > MAX_PATH_BYTES as u64 - NAME_BYTES {
        return STOP;
    }
    let name: u64 = read(dentry + offset!(dentry_name));
    let to = unsafe { object.name.as_mut_ptr().add(used as usize) };
    let bytes = unsafe { bpf_probe_read_kernel_str(to.cast(), NAME_BYTES as u32, name as *const c_void) };
    if bytes < 0 {
        // The path stays marked as truncated.
        return STOP;
    }
    object.name_bytes += bytes as u16;
    let parent: u64 = read(dentry + offset!(dentry_parent));
    if parent == dentry {
        // A pipe, an event descriptor or the like, which is in no folder.
        (object.name_is_reversed, object.name_is_truncated) = (0, 0);
        return STOP;
    }
    *climb_state(object) = [parent, mount];
    GO_ON
}

#[inline(always)]
fn describe_socket(object: &mut Object, sock: u64) {
    object.family = read(sock + offset!(sock_family));
    object.peer_port = read(sock + offset!(sock_peer_port));
    object.own_port = read(sock + offset!(sock_own_port));
    match object.family {
        AF_INET => read_into(&mut object.peer_address, sock + offset!(sock_peer_v4)),
        AF_INET6 => read_into(&mut object.peer_address, sock + offset!(sock_peer_v6)),
        AF_UNIX => {
            // Of two connected sockets, as a rule only the server's has a name.
            let peer: u64 = read(sock + offset!(unix_peer));
            object.peer_port = (peer != 0).into();
            let mut address: u64 = read(peer + offset!(unix_address));
            if address == 0 {
                address = read(sock + offset!(unix_address));
            }
            if address != 0
                && let Some(name) = object.name.first_chunk_mut::<UNIX_PATH_BYTES>()
            {
                read_into(name, address + offset!(unix_address_name) + size_of::<u16>() as u64);
                let bytes = read::<u32>(address + offset!(unix_address_bytes)).saturating_sub(size_of::<u16>() as u32);
                object.name_bytes = bytes.min(UNIX_PATH_BYTES as u32) as u16;
            }
        }
        _ => {}
    }
}

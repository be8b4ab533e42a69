//! TARGET: which tasks are recorded.

use aya_ebpf::btf_maps::Array;
use spent_ebpf::config::{MAX_CGROUPS, MAX_COMMS};

use crate::kernel::{Task, opaque, read};
use crate::maps::{PIDS, TIDS, config, load, offset};

const MAX_CGROUP_DEPTH: u32 = 32;
const WATCHED_WORDS: usize = 512;

/// A bit for the low bits of each followed PID that the programs have met. None is ever cleared.
/// The scheduler's hooks try it first, since a global needs no lookup. User space cannot map one, so [`PIDS`] is not.
#[unsafe(no_mangle)]
static mut WATCHED: [u64; WATCHED_WORDS] = [0; WATCHED_WORDS];

#[inline(always)]
fn watched_word(pid: u32) -> *mut u64 {
    unsafe { &raw mut WATCHED[pid as usize / 64 % WATCHED_WORDS] }
}

#[inline(always)]
pub fn watch(pid: u32) {
    set_bit(watched_word(pid), pid, true);
}

#[inline(always)]
fn contains<const FLAGS: usize>(bitmap: &Array<u64, 1, FLAGS>, id: u32) -> bool {
    bitmap.get(id / 64).is_some_and(|word| (load(word) >> (id % 64)) & 1 != 0)
}

#[inline(always)]
pub fn set<const FLAGS: usize>(bitmap: &Array<u64, 1, FLAGS>, id: u32, present: bool) {
    if let Some(word) = bitmap.get_ptr_mut(id / 64) {
        set_bit(word, id, present);
    }
}

#[inline(always)]
fn set_bit(word: *mut u64, id: u32, present: bool) {
    let bit = 1u64 << (id % 64);
    // `core` has no atomic read-modify-write for this target.
    unsafe {
        if present {
            core::arch::asm!("lock *(u64 *)({0} + 0) |= {1}", in(reg) word, in(reg) bit);
        } else {
            core::arch::asm!("lock *(u64 *)({0} + 0) &= {1}", in(reg) word, in(reg) !bit);
        }
    }
}

#[inline(always)]
pub fn is_followed(pid: u32) -> bool {
    contains(&PIDS, pid)
}

/// The tests whose answer holds for a thread's whole life. They are the cheap ones.
#[inline(always)]
pub fn matches_ids(task: Task) -> bool {
    let pid = task.pid();
    pid != 0 && (config!(by_pid) == 0 || is_followed(pid)) && (config!(by_tid) == 0 || contains(&TIDS, task.tid()))
}

/// As [`matches_ids`], but cheaper, and also true for a few other processes.
#[inline(always)]
pub fn may_match(task: Task) -> bool {
    let pid = task.pid();
    let is_watched = || (unsafe { watched_word(pid).read_volatile() } >> (pid % 64)) & 1 != 0;
    pid != 0 && (config!(by_pid) == 0 || is_watched()) && (config!(by_tid) == 0 || contains(&TIDS, task.tid()))
}

/// Whether [`matches_now`] tests anything.
#[inline(always)]
pub fn can_change() -> bool {
    config!(comm_masks[0][0]) != 0 || config!(by_uid) != 0 || config!(cgroups[0]) != 0
}

/// The tests whose answer can change: name, user and cgroup.
#[inline(always)]
pub fn matches_now(task: Task) -> bool {
    (config!(comm_masks[0][0]) == 0 || has_comm(task) || has_comm(task.leader()))
        && (config!(by_uid) == 0
            || read::<u32>(read::<u64>(task.0 + offset!(task_cred)) + offset!(cred_euid)) == config!(uid))
        && (config!(cgroups[0]) == 0 || is_in_cgroup(read(task.0 + offset!(task_cgroups))))
}

#[inline(always)]
pub fn matches(task: Task) -> bool {
    matches_ids(task) && matches_now(task)
}

#[inline(always)]
fn has_comm(task: Task) -> bool {
    let [low, high] = task.comm();
    is_wanted_comm(low, high)
}

#[inline(never)]
fn is_wanted_comm(low: u64, high: u64) -> bool {
    (0..MAX_COMMS).take_while(|&at| config!(comm_masks[at][0]) != 0).any(|at| {
        low & config!(comm_masks[at][0]) == config!(comms[at][0])
            && high & config!(comm_masks[at][1]) == config!(comms[at][1])
    })
}

#[inline(always)]
pub fn cgroup_id(cgroup: u64) -> u64 {
    read(read::<u64>(cgroup + offset!(cgroup_node)) + offset!(kernfs_id))
}

#[inline(never)]
fn is_in_cgroup(css_set: u64) -> bool {
    let mut cgroup: u64 = read(css_set + offset!(css_set_cgroup));
    for _ in 0..opaque(MAX_CGROUP_DEPTH.into()) {
        if cgroup == 0 {
            break;
        }
        let id = cgroup_id(cgroup);
        if (0..MAX_CGROUPS).map(|at| config!(cgroups[at])).take_while(|&wanted| wanted != 0).any(|wanted| wanted == id)
        {
            return true;
        }
        // A cgroup starts with its own `cgroup_subsys_state`, so the two pointers are the same.
        cgroup = read(cgroup + offset!(cgroup_parent));
    }
    false
}

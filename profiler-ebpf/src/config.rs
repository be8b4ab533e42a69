//! How user space steers the programs, and what they count.

use bytemuck::{Pod, Zeroable};

pub const MAX_COMMS: usize = 8;
pub const MAX_CGROUPS: usize = 16;

/// Fixed at load, so the verifier removes the branches that it turns off. Flags are 0 or 1.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    /// The names that match, and masks of their bytes and their terminators. With no mask but 0, any matches.
    pub comms: [[u64; 2]; MAX_COMMS],
    pub comm_masks: [[u64; 2]; MAX_COMMS],
    /// The IDs of the cgroups whose subtrees match, and then zeros. With none, any matches.
    pub cgroups: [u64; MAX_CGROUPS],
    /// Shorter waits are sampled.
    pub wait_interval: u64,
    /// The bits of a return address that are not its signature.
    pub address_mask: u64,
    /// What each sample of a clock stands for, whichever timer took it; 0 for other events.
    pub clock_period: u64,
    pub by_pid: u32,
    /// Followed processes' children are left out.
    pub no_children: u32,
    /// Interrupts that idle CPUs serve are recorded.
    pub interrupts: u32,
    pub by_tid: u32,
    pub by_uid: u32,
    pub uid: u32,
    /// The inode number of the profiler's PID namespace, or 0 if that is the initial one.
    pub pid_namespace: u32,
    pub sample_user_mode: u32,
    pub sample_kernel_mode: u32,
    pub kernel_frames: u32,
    pub max_stack: u32,
    pub argv: u32,
    pub ledger: u32,
    pub record_waits: u32,
    pub ring_bytes: u32,
    /// Not 0 if the event is the hardware's, whose samples may come in an NMI. They then have rings of their own.
    pub nmi_ring_bytes: u32,
    /// Interpreters' frames are wanted.
    pub runtimes: u32,
    /// How many CPU numbers there can be.
    pub cpus: u32,
    /// The records in each CPU's ring of the timeline: a power of two, or 0 for no timeline.
    pub timeline_gaps: u32,
    pub padding: u32,
}

/// More places in the kernel, which only some recordings need. Each is 0 if the kernel lacks it.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Scheduler {
    /// The count that tells whether a CPU is in an interrupt is either in the task, or this far from the CPU's run queue.
    pub count_from_queue: i64,
    pub count_in_task: u32,
    pub task_fair_queue: u32,
    pub fair_queue_queue: u32,
    /// In bits.
    pub task_in_iowait: u32,
    pub task_group: u32,
    pub group_parent: u32,
    pub group_quota: u32,
    pub group_throttles: u32,
}

/// Declares [`Offsets`], and the struct and member that each of its fields locates.
macro_rules! offsets {
    ($($field:ident: $owner:literal $member:expr,)*) => {
        /// Where the running kernel keeps each member, read from its BTF.
        #[derive(Clone, Copy, Default, Pod, Zeroable)]
        #[repr(C)]
        pub struct Offsets {
            $(pub $field: u32,)*
        }

        impl Offsets {
            /// Asks `locate` for each struct's member; a dot leads into an embedded struct.
            pub fn resolve<E>(mut locate: impl FnMut(&str, &str) -> Result<u32, E>) -> Result<Self, E> {
                Ok(Self { $($field: locate($owner, $member)?,)* })
            }
        }
    };
}

offsets! {
    task_state: "task_struct" "__state",
    task_flags: "task_struct" "flags",
    task_on_cpu: "task_struct" "on_cpu",
    task_cpu: "task_struct" "thread_info.cpu",
    task_cpu_time: "task_struct" "se.sum_exec_runtime",
    task_sleeps: "task_struct" "nvcsw",
    task_preemptions: "task_struct" "nivcsw",
    task_stack: "task_struct" "stack",
    task_fs: "task_struct" "fs",
    task_mm: "task_struct" "mm",
    task_tid: "task_struct" "pid",
    task_tgid: "task_struct" "tgid",
    task_leader: "task_struct" "group_leader",
    task_thread_pid: "task_struct" "thread_pid",
    task_start_time: "task_struct" "start_time",
    task_cred: "task_struct" "real_cred",
    task_comm: "task_struct" "comm",
    task_files: "task_struct" "files",
    task_exec_id: "task_struct" "self_exec_id",
    task_parent_exec_id: "task_struct" "parent_exec_id",
    task_parent: "task_struct" "real_parent",
    task_signal: "task_struct" "signal",
    signal_threads: "signal_struct" "nr_threads",
    task_cgroups: "task_struct" "cgroups",
    task_tls: "task_struct" crate::arch::THREAD_POINTER_MEMBER,
    mm_start_code: "mm_struct" "start_code",
    mm_start_stack: "mm_struct" "start_stack",
    mm_arg_start: "mm_struct" "arg_start",
    mm_arg_end: "mm_struct" "arg_end",
    irq_handler: "irqaction" "handler",
    pid_level: "pid" "level",
    pid_numbers: "pid" "numbers",
    upid_ns: "upid" "ns",
    pid_namespace_inode: "pid_namespace" "ns.inum",
    cred_euid: "cred" "euid",
    cred_uid: "cred" "uid",
    cred_gid: "cred" "gid",
    cred_fsuid: "cred" "fsuid",
    cred_fsgid: "cred" "fsgid",
    cred_groups: "cred" "group_info",
    groups_count: "group_info" "ngroups",
    groups_ids: "group_info" "gid",
    fs_root_mount: "fs_struct" "root.mnt",
    fs_root_dentry: "fs_struct" "root.dentry",
    fs_pwd_mount: "fs_struct" "pwd.mnt",
    fs_pwd_dentry: "fs_struct" "pwd.dentry",
    css_set_cgroup: "css_set" "dfl_cgrp",
    cgroup_parent: "cgroup" "self.parent",
    cgroup_node: "cgroup" "kn",
    kernfs_id: "kernfs_node" "id",
    files_table: "files_struct" "fdt",
    table_size: "fdtable" "max_fds",
    table_files: "fdtable" "fd",
    file_inode: "file" "f_inode",
    file_mount: "file" "f_path.mnt",
    file_dentry: "file" "f_path.dentry",
    file_private: "file" "private_data",
    inode_mode: "inode" "i_mode",
    inode_number: "inode" "i_ino",
    dentry_inode: "dentry" "d_inode",
    dentry_parent: "dentry" "d_parent",
    dentry_name: "dentry" "d_name.name",
    mount_public: "mount" "mnt",
    mount_id: "mount" "mnt_id",
    mount_root: "mount" "mnt.mnt_root",
    mount_parent: "mount" "mnt_parent",
    mount_point: "mount" "mnt_mountpoint",
    socket_sock: "socket" "sk",
    sock_family: "sock_common" "skc_family",
    sock_peer_v4: "sock_common" "skc_daddr",
    sock_peer_v6: "sock_common" "skc_v6_daddr",
    sock_peer_port: "sock_common" "skc_dport",
    sock_own_port: "sock_common" "skc_num",
    unix_address: "unix_sock" "addr",
    unix_peer: "unix_sock" "peer",
    unix_address_name: "unix_address" "name",
    unix_address_bytes: "unix_address" "len",
}

/// Shared memory that user space writes while the programs run.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Control {
    pub clock: Clock,
    /// The task iterator skips the stacks of waits that began before this, on the clock.
    pub stacks_known_before: u64,
    /// The process to follow from its exec on.
    pub launched_pid: u32,
    /// Set by the reader while it sleeps; cleared by the record that wakes it.
    pub wake_wanted: u32,
    /// Set when a record goes into an overflow map; cleared by the reader before it looks there.
    pub has_overflow: u64,
    /// Set once some runtime's walker is loaded.
    pub has_walkers: u64,
    /// The programs describe all interpreted code anew when this changes.
    pub code_epoch: u64,
}

/// A clock that stands still while the recording is paused, so that paused time is in no total.
/// It is one word, so that all CPUs see a pause at once.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Clock(pub u64);

impl Clock {
    const RUNNING: u64 = 1 << 63;

    pub fn paused_at(reading: u64) -> Self {
        Self(reading)
    }

    pub fn resumed(reading: u64, monotonic_now: u64) -> Self {
        Self(Self::RUNNING | (monotonic_now - reading))
    }

    pub fn is_running(self) -> bool {
        self.0 & Self::RUNNING != 0
    }

    pub fn read(self, monotonic_now: u64) -> u64 {
        if self.is_running() { monotonic_now.wrapping_sub(self.0 & !Self::RUNNING) } else { self.0 }
    }
}

/// One for each CPU, two cache lines long. Programs interrupt each other, so they add to these atomically.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Counters {
    /// The periods of every sample, whether it matched or not.
    pub periods_seen: u64,
    pub lost_samples: u64,
    pub lost_waits: u64,
    pub lost_wakers: u64,
    pub lost_threads: u64,
    pub lost_syscalls: u64,
    pub lost_execs: u64,
    /// Records that were sent without their kernel frames, as the kernel could not walk its own stack.
    pub lost_kernel_stacks: u64,
    /// A wait's path or descriptors, or an exec's arguments, that were in memory that could not be read.
    pub unreadable_arguments: u64,
    /// Transitions of the ledger that found another state than they start from, and copies of an entry that
    /// never caught it between two updates.
    pub repairs: u64,
    /// Set by user space: `-C` leaves this CPU out.
    pub excluded: u64,
    /// The cycles and the time between two samples, summed over those between which one thread kept the CPU.
    pub timed_cycles: u64,
    pub timed_ns: u64,
    /// The thread's run, or 0 for an idle CPU, and the clock at the last sample.
    pub last_run: u64,
    pub last_sampled_at: u64,
    /// The periods of the samples that found the CPU busy.
    pub busy_cycles: u64,
}

/// The words of a bitmap with a bit for every possible PID.
pub const ID_BITMAP_WORDS: u32 = (1 << 22) / 64;

/// Scratch slots. Programs interrupt each other, so each has its own on every CPU.
pub mod slot {
    pub const SAMPLE: u32 = 0;
    pub const RESUME: u32 = 1;
    pub const WAKER: u32 = 2;
    /// The iterator runs on one thread, and has a single slot after all the others.
    pub const ITERATOR: u32 = 3;
}

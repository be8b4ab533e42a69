//! What the programs need of the kernel. Its BTF tells, whatever its version says: enterprise kernels take
//! features from far later releases.

use anyhow::Result;
use spent_ebpf::config::{Offsets, Scheduler};
use spent_sys::machine::{Fault, Finding};
use spent_sys::shared::with_kernel_btf;

use super::btf::{AttachPoints, KernelTypes};

enum Sign {
    Helper(&'static str),
    Struct(&'static str),
}

/// Each with the release that brought it.
const NEEDED: [(Sign, &str, &str); 5] = [
    (Sign::Helper("BPF_FUNC_ringbuf_output"), "eBPF ring buffers", "5.8"),
    (Sign::Helper("BPF_FUNC_task_pt_regs"), "the helper bpf_task_pt_regs", "5.15"),
    (Sign::Helper("BPF_FUNC_loop"), "the helper bpf_loop", "5.17"),
    (Sign::Helper("BPF_FUNC_copy_from_user_task"), "the helper bpf_copy_from_user_task", "5.18"),
    (Sign::Struct("bpf_mem_alloc"), "eBPF maps that can grow inside an interrupt (bpf_mem_alloc)", "6.1"),
];

pub struct Kernel {
    pub offsets: Offsets,
    pub scheduler: Scheduler,
    pub attach_points: AttachPoints,
}

/// For `spent doctor`.
pub fn check_kernel_features() -> Finding {
    Kernel::read().map(|_| "the kernel has all that the eBPF programs need".to_owned())
}

impl Kernel {
    pub fn read() -> Result<Self, Fault> {
        with_kernel_btf(Self::of)
            .map_err(|error| Fault::new(format!("cannot read the kernel's BTF: {error}"), "mount /sys/kernel/btf"))?
    }

    fn of(btf: &[u8]) -> Result<Self, Fault> {
        let unknown = |error: &dyn std::fmt::Display| Fault::new(error.to_string(), "try a newer spent");
        let types = KernelTypes::parse(btf).map_err(|error| unknown(&error))?;
        check_needs(&types)?;
        let offsets = Offsets::resolve(|owner, member| {
            offset(&types, owner, member)
                .ok_or_else(|| unknown(&format!("this kernel's struct {owner} has no {member}")))
        })?;
        Ok(Self { offsets, scheduler: scheduler(&types), attach_points: types.attach_points() })
    }
}

fn check_needs(types: &KernelTypes) -> Result<(), Fault> {
    let is_missing = |(sign, ..): &&(Sign, _, _)| match sign {
        Sign::Helper(name) => !types.has_enumerator("bpf_func_id", name),
        Sign::Struct(name) => !types.has_type(name),
    };
    let missing = NEEDED.iter().filter(is_missing).map(|(_, what, release)| format!("{what}, from Linux {release}"));
    match Vec::from_iter(missing).join("; ") {
        missing if missing.is_empty() => Ok(()),
        missing => Err(Fault::new(
            format!("this kernel lacks {missing}"),
            "boot Linux 6.1 or later, or an enterprise kernel that has taken these from it",
        )),
    }
}

fn offset(types: &KernelTypes, owner: &str, member: &str) -> Option<u32> {
    types.offset(owner, member).or_else(|| match member {
        // It moved in Linux 5.16.
        "thread_info.cpu" => types.offset(owner, "cpu"),
        // IPv6 and Unix sockets are optional, and nothing reads their members in a kernel without them.
        _ => (owner.starts_with("unix_") || member.contains("_v6_")).then_some(0),
    })
}

fn scheduler(types: &KernelTypes) -> Scheduler {
    let offset = |owner, member| types.offset(owner, member).unwrap_or(0);
    let (count_in_task, fair_queue_queue) =
        (offset("task_struct", "thread_info.preempt.count"), offset("cfs_rq", "rq"));
    let from_queue = || {
        // From Linux 6.2 to 6.14, it is in a struct.
        let in_struct = || Some(types.per_cpu_offset("pcpu_hot")? + types.offset("pcpu_hot", "preempt_count")?);
        let count = types.per_cpu_offset("__preempt_count").or_else(in_struct)?;
        Some(i64::from(count) - i64::from(types.per_cpu_offset("runqueues")?))
    };
    Scheduler {
        count_from_queue: if count_in_task == 0 && fair_queue_queue != 0 { from_queue().unwrap_or(0) } else { 0 },
        count_in_task,
        task_fair_queue: offset("task_struct", "se.cfs_rq"),
        fair_queue_queue,
        task_in_iowait: types.bit_offset("task_struct", "in_iowait").unwrap_or(0),
        task_group: offset("task_struct", "sched_task_group"),
        group_parent: offset("task_group", "parent"),
        group_quota: offset("task_group", "cfs_bandwidth.quota"),
        group_throttles: offset("task_group", "cfs_bandwidth.nr_throttled"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The BTF of a kernel that has these helpers and structs. Each struct has an `int cpu` at its 16th byte.
    fn btf(helpers: &[&str], structs: &[&str]) -> Vec<u8> {
        let mut strings = vec![0];
        let mut name = |text: &str| {
            strings.extend(text.bytes().chain([0]));
            (strings.len() - text.len() - 1) as u32
        };
        let mut types = vec![name("int"), 1 << 24, 4, 32, name("bpf_func_id"), 6 << 24 | helpers.len() as u32, 4];
        types.extend(helpers.iter().flat_map(|helper| [name(helper), 0]));
        types.extend(structs.iter().flat_map(|owner| [name(owner), 4 << 24 | 1, 20, name("cpu"), 1, 128]));
        let type_bytes = size_of_val(&types[..]) as u32;
        let header = [0x0001_eb9f, 24, 0, type_bytes, type_bytes, strings.len() as u32];
        [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), &strings[..]].concat()
    }

    const OF_5_15: [&str; 2] = ["BPF_FUNC_ringbuf_output", "BPF_FUNC_task_pt_regs"];

    #[test]
    fn each_missing_feature_is_named() {
        let btf = btf(&OF_5_15, &["task_struct"]);
        let cause = check_needs(&KernelTypes::parse(&btf).unwrap()).err().unwrap().cause;
        let named = ["bpf_loop", "bpf_copy_from_user_task", "bpf_mem_alloc", "bpf_task_pt_regs", "ring"];
        assert_eq!(named.map(|feature| cause.contains(feature)), [true, true, true, false, false], "{cause}");
    }

    #[test]
    fn an_old_kernel_with_the_features_is_taken_and_its_tasks_have_their_cpu() {
        let helpers = [&OF_5_15[..], &["BPF_FUNC_loop", "BPF_FUNC_copy_from_user_task"]].concat();
        let btf = btf(&helpers, &["task_struct", "bpf_mem_alloc"]);
        let types = KernelTypes::parse(&btf).unwrap();
        assert!(check_needs(&types).is_ok());
        assert_eq!(offset(&types, "task_struct", "thread_info.cpu"), Some(16));
        assert_eq!(offset(&types, "task_struct", "mm"), None);
    }
}

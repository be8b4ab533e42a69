//! What the agent itself takes, from /proc/self.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub struct OwnCost {
    pub cpu: Duration,
    pub resident_bytes: u64,
    pub descriptors: usize,
    pub map_bytes: u64,
    /// The kernel times programs only under `sysctl kernel.bpf_stats_enabled=1`.
    pub program_time: Duration,
}

/// The number on a line such as `VmRSS:   120 kB`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next()?.parse().ok())
}

impl OwnCost {
    pub fn now() -> Self {
        let descriptors = fs::read_dir("/proc/self/fdinfo").into_iter().flatten().flatten();
        let descriptors: Vec<_> = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok()).collect();
        // Several descriptors may stand for one map or program.
        let sum = |id: &str, amount: &str| {
            let by_id = descriptors.iter().filter_map(|text| field(text, id).zip(field(text, amount)));
            by_id.collect::<BTreeMap<_, _>>().values().sum()
        };
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        Self {
            cpu: clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default(),
            resident_bytes: field(&status, "VmRSS").unwrap_or(0) << 10,
            descriptors: descriptors.len(),
            map_bytes: sum("map_id", "memlock"),
            program_time: Duration::from_nanos(sum("prog_id", "run_time_ns")),
        }
    }
}

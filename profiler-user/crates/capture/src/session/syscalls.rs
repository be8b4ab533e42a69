//! Reads the kernel's counts of system calls.

use anyhow::Result;
use rustc_hash::FxHashMap;
use spent_ebpf::records::SyscallKey;
use spent_recording::{ActiveTime, MonotonicTime, SyscallTotals};
use spent_sys::task;

use crate::bpf::Programs;
use crate::core::causes::syscall_name;
use crate::core::ledger::advance;
use crate::record::{Body, Record, Task};

/// These never return under the number and thread that they began with.
const WITHOUT_END: [&str; 5] = ["exit", "exit_group", "rt_sigreturn", "execve", "execveat"];

#[derive(Default)]
pub struct Syscalls {
    reported: FxHashMap<SyscallKey, [u64; 3]>,
}

impl Syscalls {
    /// What is new since the last call, with each row's thread left to fill in.
    /// Calls that are going on count up to `reading`, or else only when they end.
    pub fn take(
        &mut self,
        programs: &mut Programs,
        time: MonotonicTime,
        reading: Option<ActiveTime>,
    ) -> Result<Vec<Record>> {
        let mut rows = Vec::new();
        for key in programs.syscall_keys() {
            let Some(first_look) = programs.syscall_counts(key).filter(|counts| counts.count > 0) else { continue };
            // A second look after the thread is known to be gone sees its last counts.
            let Task { pid, tid, .. } = first_look.task.into();
            let is_gone = !task::exists(pid, tid);
            let counts = if is_gone { programs.syscall_counts(key).unwrap_or(first_look) } else { first_look };
            let name = syscall_name(key.number);
            let in_progress = counts.entered != 0 && !is_gone && !WITHOUT_END.contains(&name.as_str());
            let so_far = reading.filter(|_| in_progress).map_or(0, |now| (now.0 + 1).saturating_sub(counts.entered));
            let totals = [counts.count, counts.errors, counts.ns + so_far];
            let [count, errors, ns] = advance(self.reported.entry(key).or_default(), totals);
            if count | errors | ns != 0 {
                let body = Body::Syscalls(Box::new(SyscallTotals { thread: 0, name, count, errors, ns }));
                rows.push(Record {
                    time,
                    cpu: 0,
                    is_in_guest: false,
                    task: counts.task.into(),
                    body,
                    kernel_frames: Vec::new(),
                    user_walk: None,
                });
            }
            if is_gone {
                programs.remove_syscall_counts(key)?;
                self.reported.remove(&key);
            }
        }
        Ok(rows)
    }
}

//! Finds the counts that are wrong or missing, so that they are reported as unknown or get a warning.

use spent_recording::{Pid, Tid};
use spent_sys::procfs;

use super::Session;
use crate::count::links::ProbeSet;
use crate::count::mapped_code::MappedCode;
use crate::count::no_match::file_name;

impl Session<'_> {
    /// The kernel ties a process's own probes to its main thread, and may take them out once that has exited.
    /// The counts of those that are gone become unknown.
    pub fn check_for_lost_probes(&mut self, pid: Pid, tid: Tid) {
        let mappings = procfs::executable_mappings(tid);
        for (key, code) in MappedCode::by_file(tid, &mappings) {
            let Some(Some(file)) = self.files.get(&key) else { continue };
            let has_own_probes = self.links.contains(ProbeSet { plan: file.plan, process: Some(pid) });
            if has_own_probes && self.plans[file.plan].probes.iter().any(|planned| code.lacks_breakpoint(planned)) {
                self.mark_probes_lost(file.plan);
            }
        }
    }

    /// For a process whose main thread has exited, and whose memory is gone before it could be checked.
    pub fn assume_lost_probes(&mut self, pid: Pid) {
        for plan in self.links.plans_of(pid) {
            self.mark_probes_lost(plan);
        }
    }

    fn mark_probes_lost(&mut self, plan: usize) {
        let plan = &self.plans[plan];
        self.failed_slots.extend(plan.slots());
        self.warnings.insert(format!(
            "the counts in {} are unknown, as the kernel drops its probes from a process whose main thread exits first; \
            run the program with a copy of the file that no other process maps",
            file_name(&plan.binary)
        ));
    }

    /// Warns of wanted code that a process loaded while its system calls were not traced.
    pub fn check_for_missed_files(&mut self, pid: Pid, tid: Tid) {
        if self.excluded.contains(&pid) {
            return;
        }
        let mappings = procfs::executable_mappings(tid);
        for (key, code) in MappedCode::by_file(tid, &mappings) {
            let is_missed = match self.files.get(&key) {
                Some(Some(file)) => !self.links.contains(file.probes_for(pid)),
                Some(None) => false,
                None => {
                    let binary = self.search.open(pid, code.start(), &mut self.warnings);
                    binary.is_some_and(|binary| self.search.would_find(&binary))
                }
            };
            if is_missed {
                self.warnings.insert(format!(
                    "{:?} was loaded too late to be probed, so calls in it are missing; \
                    name it with --module, or attach once it is loaded",
                    code.first_range().path
                ));
            } else {
                self.files.entry(key).or_default();
            }
        }
    }

    /// Probes stay at their offsets when a file is written in place, and then count other code.
    pub fn check_for_overwritten_files(&mut self) {
        for plan in self.plans.iter().filter(|plan| plan.binary.is_overwritten()) {
            self.warnings.insert(format!(
                "{:?} was overwritten in place while it had probes, which can break the new code and count it as the old; \
                remove a file before writing it again",
                plan.binary.path
            ));
        }
    }
}

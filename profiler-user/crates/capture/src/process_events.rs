//! What the recorder does when a process forks, makes an exec, maps code or exits.

use spent_recording::LossKind;
use spent_sys::side_band;

use super::inbox::Inbox;
use super::recorder::Recorder;
use crate::bpf::{Control, Programs, Record};
use crate::process::Change;

impl Recorder {
    pub(super) fn side_band_record(&mut self, time: u64, record: side_band::Record, inbox: &Inbox, control: &Control) {
        use side_band::Record::*;
        match record {
            Mapped { pid, tid, range } => self.tracker.mapped(pid, tid, &range, time),
            Forked { pid, tid, parent_pid } => self.tracker.forked(pid, tid, parent_pid, time),
            Exited { pid, tid } => {
                self.tracker.exited(pid, tid, time);
                if self.tracker.get(pid).is_some_and(|process| process.exit.is_some()) && self.takes(pid, control) {
                    self.count_run(pid, time);
                }
            }
            Executed { pid, comm } => {
                self.tracker.executed(pid, comm, time);
                if let Some(exec) = self.tracker.get(pid).and_then(|_| inbox.coming_exec(pid)) {
                    self.tracker.describe(exec);
                }
            }
            KernelSymbol { address, length, name, is_unloaded } => {
                self.interner.kernel.announce(address, length, &name, is_unloaded);
                self.window.kernel_frames.clear();
            }
            Throttled => self.count_loss(LossKind::Throttles, 1),
            Lost(count) => {
                self.count_loss(LossKind::ProcessEvents, count);
                self.needs_scan = true;
            }
        }
    }

    pub(super) fn apply_changes(&mut self, programs: &mut Programs) {
        for change in self.tracker.take_changes() {
            match change {
                Change::Mapped { process, addresses, replaced_code, is_file } => {
                    self.stacks.mapped(process, addresses, replaced_code, is_file);
                }
                Change::Unmapped { pid } => {
                    if let Some(process) = self.tracker.get(pid) {
                        self.stacks.unmapped(process);
                    }
                }
                Change::MappedJitdump { pid, file } => {
                    if let Some(process) = self.tracker.get(pid) {
                        self.interner.add_jitdump(process, file);
                    }
                }
                Change::Ended { process, time } => {
                    self.stacks.ended(process, &mut programs.tables);
                    if let Some(&id) = self.window.processes.get(&process) {
                        self.window.writer.exit(id, self.window.time(time));
                    }
                }
                Change::Forgotten(process) => {
                    self.stacks.forget(process);
                    self.interner.forget(&mut self.window, process);
                }
            }
        }
    }

    pub(super) fn exec_record(&mut self, record: &Record) {
        let (exec, pid) = (record.exec(), record.header().task.pid);
        if self.tracker.describe(exec)
            && let Some(process) = self.tracker.get(pid)
        {
            self.interner.supersede(&mut self.window, process);
        }
        if exec.user.is_in_target != 0 {
            self.count_run(pid, exec.header.time);
        }
    }

    /// Whether a process is in the target, where its PID alone tells.
    fn takes(&self, pid: u32, control: &Control) -> bool {
        let target = &self.target;
        let is_by_pid_alone =
            target.tids.is_empty() && target.comm.is_none() && target.uid.is_none() && target.cgroup.is_none();
        is_by_pid_alone && (!target.is_by_id() || control.follows_process(pid))
    }

    /// Most short processes are never sampled, and yet count as runs of their command.
    fn count_run(&mut self, pid: u32, time: u64) {
        let is_watching = self.timeline.active_in(time..time + 1).next().is_some() && self.target.cpus.is_empty();
        if let Some(process) = self.tracker.get(pid).filter(|process| is_watching && !process.comm.is_empty()) {
            self.interner.add_process(&mut self.window, process);
        }
    }
}

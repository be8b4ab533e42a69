//! What the recorder does when a process forks, makes an exec, maps code or exits.

use super::inbox::Inbox;
use super::recorder::Recorder;
use crate::bpf::{Programs, Record};
use crate::process::Change;
use crate::recording::LossKind;
use crate::sys::side_band;

impl Recorder {
    pub(super) fn side_band_record(&mut self, time: u64, record: side_band::Record, inbox: &Inbox) {
        use side_band::Record::*;
        match record {
            Mapped { pid, tid, range } => self.tracker.mapped(pid, tid, &range, time),
            Forked { pid, tid, parent_pid } => self.tracker.forked(pid, tid, parent_pid, time),
            Exited { pid, tid } => self.tracker.exited(pid, tid, time),
            Executed { pid, comm } => {
                self.tracker.executed(pid, comm, time);
                if let Some(arguments) = self.tracker.get(pid).and_then(|_| inbox.coming_arguments(pid)) {
                    self.tracker.set_arguments(pid, arguments);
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
        self.tracker.set_arguments(record.header().task.pid, record.arguments());
    }

    /// Call it before the window is replaced.
    pub(super) fn forget_untracked(&mut self) {
        self.interner.keep_only(&self.tracker.keys().collect());
    }
}

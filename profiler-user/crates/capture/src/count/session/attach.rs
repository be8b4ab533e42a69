//! Puts probes into the files that a process has mapped.

use std::sync::Arc;

use anyhow::{Context, Error, Result};
use spent_recording::{Credentials, Pid, Process, Tid};
use spent_sys::procfs;

use super::{ProbedFile, Session};
use crate::count::file_key::FileKey;
use crate::count::links::{self, ProbeSet};
use crate::count::mapped_code::MappedCode;
use crate::count::no_match::file_name;
use crate::count::plan::{Plan, Slots};
use crate::count::{Progress, hazards};

fn user_of(tid: Tid) -> Option<Credentials> {
    let user = procfs::status(tid)?.user;
    Some(Credentials { uid: user.uid, gid: user.gid, groups: user.groups })
}

impl Session<'_> {
    /// Probes what a process has mapped, which is read through its thread `tid`.
    pub fn probe_process(&mut self, pid: Pid, tid: Tid) -> Result<()> {
        let mappings = procfs::executable_mappings(tid);
        let mut wanted = Vec::new();
        for (key, code) in MappedCode::by_file(tid, &mappings) {
            if !self.files.contains_key(&key) {
                let file = self.plan_file(pid, tid, key, &code)?;
                self.files.insert(key, file);
            }
            if let Some(file) = self.files[&key] {
                wanted.push((key, file, code));
            }
        }
        if wanted.is_empty() {
            return Ok(());
        }
        if let Err(why) = hazards::check_process(tid, &mappings) {
            return self.exclude_process(pid, wanted.iter().map(|(key, ..)| *key), why);
        }
        self.remember_user(pid, tid);
        for (_, file, code) in wanted {
            let set = file.probes_for(pid);
            if !self.links.contains(set) {
                self.attach(set, &code)?;
            }
        }
        Ok(())
    }

    /// Searches a file that is seen for the first time. Returns nothing if it is to get no probes.
    fn plan_file(&mut self, pid: Pid, tid: Tid, key: FileKey, code: &MappedCode) -> Result<Option<ProbedFile>> {
        let Some(binary) = self.search.open(pid, code.start(), &mut self.warnings) else { return Ok(None) };
        let (symbols, matches) = self.search.find(&binary);
        if matches.is_empty() {
            return Ok(None);
        }
        let slots = Slots { used: self.slots_used(), limit: self.probes.limit() };
        match Plan::new(&binary, &symbols, matches, self.settings, user_of(tid), slots) {
            Ok(plan) => self.plans.push(Arc::new(plan)),
            Err(why) => return self.refuse(why, &file_name(&binary)).map(|()| None),
        }
        // With `--no-children`, the children that are left out will map it.
        let is_shared = !self.settings.children || self.is_mapped_by_others(key);
        Ok(Some(ProbedFile { plan: self.plans.len() - 1, is_shared }))
    }

    /// Whether a process that must not be probed maps the file.
    fn is_mapped_by_others(&self, key: FileKey) -> bool {
        let pids = procfs::pids().into_iter();
        let mut others = pids.filter(|pid| !self.is_target(*pid) || self.excluded.contains(pid));
        others.any(|pid| procfs::executable_mappings(pid.main_thread()).iter().any(|range| key.may_be(range)))
    }

    fn remember_user(&mut self, pid: Pid, tid: Tid) {
        let Some(user) = user_of(tid) else { return };
        self.processes.entry(user).or_insert_with_key(|user| Process {
            pid: pid.0,
            command: procfs::comm(pid).unwrap_or_default(),
            user: Some(user.clone()),
            ..Process::default()
        });
    }

    /// Keeps all probes out of a process that maps these files.
    /// It fails if one of them already has probes for every process, as the run must then end.
    fn exclude_process(&mut self, pid: Pid, files: impl Iterator<Item = FileKey>, why: Error) -> Result<()> {
        for key in files {
            let Some(Some(file)) = self.files.get_mut(&key) else { continue };
            if self.links.contains(ProbeSet { plan: file.plan, process: None }) {
                return Err(why);
            }
            file.is_shared = true;
        }
        self.excluded.insert(pid);
        self.remove_own_probes(pid);
        self.refuse(why, &format!("process {pid}"))
    }

    fn attach(&mut self, set: ProbeSet, code: &MappedCode) -> Result<()> {
        let plan = self.plans[set.plan].clone();
        let file = file_name(&plan.binary);
        let (patched, intact): (Vec<_>, Vec<_>) =
            plan.probes.iter().partition(|planned| code.is_patched(&plan.binary, planned));

        let probes: Vec<_> = intact.iter().map(|planned| planned.probe).collect();
        let progress = &mut |done| self.observer.progress(Progress::Attaching { done, of: probes.len() });
        progress(0);
        let attached = self.probes.attach(&plan.binary.file, &probes, set.process, progress);
        let attached = match attached.with_context(|| format!("cannot put probes in {:?}", plan.binary.path)) {
            Ok(attached) => attached,
            Err(why) => {
                self.failed_slots.extend(plan.slots());
                self.links.insert(set, Vec::new());
                return self.refuse(why, &file);
            }
        };

        // The kernel can accept a probe and still leave it out of a process.
        let left_out = intact.into_iter().filter(|planned| code.lacks_breakpoint(planned));
        let missing: Vec<u32> = left_out.map(|planned| planned.probe.slot).chain(attached.refused).collect();
        if !patched.is_empty() {
            self.warnings.insert(format!("the target has changed code of {file} in memory, which got no probes"));
        }
        if !missing.is_empty() {
            self.warnings.insert(format!("the kernel did not install some probes in {file}"));
        }
        self.failed_slots.extend(patched.iter().map(|planned| planned.probe.slot).chain(missing));
        self.links.insert(set, attached.links);
        if self.attached.insert(set.plan) {
            self.warnings.extend(plan.warnings.iter().cloned());
        }
        Ok(())
    }

    /// Returns once the probes that are tied to this process are gone.
    pub fn remove_own_probes(&mut self, pid: Pid) {
        links::remove(self.links.take_of(pid), self.observer);
    }

    /// For a process that has ended.
    pub fn forget_process(&mut self, pid: Pid) {
        self.excluded.remove(&pid);
        links::remove_in_background(self.links.take_of(pid));
    }
}

//! The files of the target, and the probes in them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Error, Result};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};
use spent_ebpf::config::{Clock, Config};
use spent_recording::{Credentials, Process};
use spent_symbols::binary::Binary;
use spent_sys::procfs::{self, MappedRange};
use spent_sys::task::monotonic_ns;

use super::choice::Catalog;
use super::file_key::FileKey;
use super::in_memory::InMemory;
use super::mismatch::{self, file_name};
use super::plan::Plan;
use super::recorder::Snapshot;
use super::{Observer, Progress, Settings, hazards};
use crate::bpf::probes::{Link, Probes};
use crate::bpf::{Control, Hooks, Programs};
use crate::count::blocks::Hits;
use crate::process::{Code, Tracker};

/// Removing a link is mostly waiting, which threads can do side by side.
const REMOVERS: usize = 32;

#[derive(Clone, Copy)]
struct Probed {
    plan: usize,
    /// A process that must not be probed maps it too, so each process of the target gets its own probes.
    is_shared: bool,
}

pub struct Session<'a> {
    pub settings: &'a Settings,
    pub observer: &'a dyn Observer,
    /// By plan, for every process or for one.
    links: FxHashMap<(usize, Option<u32>), Vec<Link>>,
    pub probes: Probes,
    programs: Programs,
    tracker: Tracker,
    files: FxHashMap<FileKey, Option<Probed>>,
    searched: Vec<Arc<Binary>>,
    /// For each glob of `-f`, and of `-m`.
    has_matched: Vec<bool>,
    has_matched_module: Vec<bool>,
    plans: Vec<Arc<Plan>>,
    /// The plans that have had probes, in that order.
    attached: IndexSet<usize>,
    /// The slots of the probes that are missing in some process.
    failed: FxHashSet<u32>,
    /// The processes that are not safe to probe.
    unsafe_to_probe: FxHashSet<u32>,
    /// The first process of each user.
    processes: IndexMap<Credentials, Process>,
    /// COMMAND has done nothing yet, or `-p` is still attaching.
    pub is_starting: bool,
    /// Why files and processes were left out.
    refusals: IndexSet<String>,
    pub warnings: IndexSet<String>,
}

fn user_of(tid: u32) -> Option<Credentials> {
    let user = procfs::status(tid)?.user;
    Some(Credentials { uid: user.uid, gid: user.gid, groups: user.groups })
}

/// The ranges of each file, in the order of their addresses.
fn by_file(tid: u32, mappings: &[MappedRange]) -> IndexMap<FileKey, InMemory<'_>> {
    let mut files = IndexMap::new();
    for range in mappings.iter().filter(|range| range.inode != 0) {
        files.entry(FileKey::of(tid, range)).or_insert(InMemory { tid, ranges: Vec::new() }).ranges.push(range);
    }
    files
}

impl<'a> Session<'a> {
    /// It counts nothing until [`Session::set_counting`].
    pub fn new(settings: &'a Settings, observer: &'a dyn Observer) -> Result<Self> {
        let config = Config {
            by_pid: 1,
            no_children: (!settings.children).into(),
            pid_namespace: procfs::nested_pid_namespace()?.unwrap_or(0),
            cpus: Programs::possible_cpus()?,
            ..Config::default()
        };
        let mut programs = Programs::load(&config, Hooks { syscalls: false, kernel_function: |_| None })?;
        Ok(Self {
            settings,
            observer,
            links: FxHashMap::default(),
            probes: Probes::load(&mut programs)?,
            programs,
            tracker: Tracker::new()?,
            files: FxHashMap::default(),
            searched: Vec::new(),
            has_matched: vec![false; settings.choice.functions.len()],
            has_matched_module: vec![false; settings.choice.modules.len()],
            plans: Vec::new(),
            attached: IndexSet::new(),
            failed: FxHashSet::default(),
            unsafe_to_probe: FxHashSet::default(),
            processes: IndexMap::new(),
            is_starting: true,
            refusals: IndexSet::new(),
            warnings: IndexSet::new(),
        })
    }

    pub fn control(&self) -> &Control {
        &self.programs.control
    }

    pub fn is_target(&self, pid: u32) -> bool {
        self.control().follows_process(pid)
    }

    /// All probes start and stop at once, so that their counts fit together.
    pub fn set_counting(&self, is_counting: bool) {
        self.control().set_clock(if is_counting { Clock::resumed(0, monotonic_ns()) } else { Clock::paused_at(0) });
    }

    pub fn has_shared_file(&self) -> bool {
        self.files.values().flatten().any(|file| file.is_shared)
    }

    pub fn has_unmatched_glob(&self) -> bool {
        self.has_matched.contains(&false) || self.has_matched_module.contains(&false)
    }

    /// The files that have had probes, in that order.
    pub fn attached(&self) -> impl ExactSizeIterator<Item = &Arc<Plan>> {
        self.attached.iter().map(|&index| &self.plans[index])
    }

    pub fn has_begun(&self) -> bool {
        !self.attached.is_empty()
    }

    /// Whether nothing is lost if the run is called off.
    pub fn can_be_called_off(&self) -> bool {
        self.is_starting && !self.has_begun()
    }

    /// Ends the run while that costs nothing. After that, a file or a process that cannot be counted spoils only itself.
    fn refuse(&mut self, why: Error, what: &str) -> Result<()> {
        if self.can_be_called_off() {
            return Err(why);
        }
        let warning = format!("{what} is not counted: {why:#}");
        if self.refusals.insert(warning.clone()) {
            self.observer.note(&warning);
        }
        self.warnings.insert(warning);
        Ok(())
    }

    pub fn why_nothing_is_counted(&self) -> String {
        Vec::from_iter(self.refusals.iter().cloned().chain(self.mismatches())).join(". Also, ")
    }

    /// A message for each glob that has matched nothing.
    pub fn mismatches(&self) -> Vec<String> {
        let unmatched = self.settings.choice.functions.iter().zip(&self.has_matched).filter(|(_, has)| !**has);
        unmatched.map(|(glob, _)| mismatch::explain(glob, &self.searched, &self.settings.naming)).collect()
    }

    fn open(&mut self, pid: u32, range: &MappedRange) -> Option<Arc<Binary>> {
        self.tracker.expect(pid);
        self.tracker.scan(pid, monotonic_ns());
        self.tracker.take_changes();
        let Code::File(file) = &self.tracker.get(pid)?.mappings.find(range.addresses.start)?.code else { return None };
        if file.binary.is_none() {
            self.warnings.insert(format!("{:?} cannot be read, so it was not searched; use sudo", file.path));
        }
        file.binary.clone().filter(|binary| binary.is_elf() && self.settings.choice.includes(binary))
    }

    fn search(&mut self, (pid, tid): (u32, u32), key: FileKey, range: &MappedRange) -> Result<Option<Probed>> {
        let Some(binary) = self.open(pid, range) else { return Ok(None) };
        self.searched.push(binary.clone());
        for (glob, has_matched) in self.settings.choice.modules.iter().zip(&mut self.has_matched_module) {
            *has_matched |= glob.matches_file(&binary.path);
        }
        let catalog = Catalog::of(&binary, &self.settings.naming);
        let matches = catalog.matches(&self.settings.choice.functions, &mut self.has_matched);
        if matches.is_empty() {
            return Ok(None);
        }
        let slots = (self.slots_used(), self.probes.limit());
        match Plan::new((&binary, &catalog), matches, (self.settings, user_of(tid)), slots) {
            Ok(plan) => self.plans.push(Arc::new(plan)),
            Err(why) => return self.refuse(why, &file_name(&binary)).map(|()| None),
        }
        let mut others =
            procfs::pids().into_iter().filter(|pid| !self.is_target(*pid) || self.unsafe_to_probe.contains(pid));
        let maps_it = |pid| procfs::executable_mappings(pid).iter().any(|range| key.may_be(range));
        // The children that are left out map it as well.
        let is_shared = !self.settings.children || others.any(maps_it);
        Ok(Some(Probed { plan: self.plans.len() - 1, is_shared }))
    }

    fn slots_used(&self) -> usize {
        self.plans.iter().map(|plan| plan.probes.len()).sum()
    }

    /// Probes what a process has mapped, which is read through its thread `tid`.
    pub fn probe_process(&mut self, pid: u32, tid: u32) -> Result<()> {
        let mappings = procfs::executable_mappings(tid);
        let mut probed = Vec::new();
        for (key, code) in by_file(tid, &mappings) {
            if !self.files.contains_key(&key) {
                let file = self.search((pid, tid), key, code.ranges[0])?;
                self.files.insert(key, file);
            }
            probed.extend(self.files[&key].map(|file| (key, file, code)));
        }
        if probed.is_empty() {
            return Ok(());
        }
        if let Err(why) = hazards::check_process(tid, &mappings) {
            return self.leave_alone(pid, probed.iter().map(|(key, ..)| *key), why);
        }
        if let Some(user) = user_of(tid) {
            self.processes.entry(user).or_insert_with_key(|user| Process {
                pid,
                command: procfs::comm(pid).unwrap_or_default(),
                user: Some(user.clone()),
                ..Process::default()
            });
        }
        for (_, file, code) in probed {
            let owner = file.is_shared.then_some(pid);
            if !self.links.contains_key(&(file.plan, owner)) {
                self.attach(file.plan, owner, &code)?;
            }
        }
        Ok(())
    }

    /// Keeps all probes out of a process that maps these files. It fails if that takes the end of all counting.
    fn leave_alone(&mut self, pid: u32, files: impl Iterator<Item = FileKey>, why: Error) -> Result<()> {
        for key in files {
            let Some(Some(file)) = self.files.get_mut(&key) else { continue };
            if self.links.contains_key(&(file.plan, None)) {
                return Err(why);
            }
            file.is_shared = true;
        }
        self.unsafe_to_probe.insert(pid);
        self.remove_own_probes(pid);
        self.refuse(why, &format!("process {pid}"))
    }

    fn attach(&mut self, index: usize, owner: Option<u32>, code: &InMemory) -> Result<()> {
        let plan = self.plans[index].clone();
        let file = file_name(&plan.binary);
        let (patched, sound) = plan.probes.iter().partition::<Vec<_>, _>(|probe| code.is_patched(&plan, probe));

        let probes: Vec<_> = sound.iter().map(|(probe, _)| *probe).collect();
        let progress = &mut |done| self.observer.progress(Progress::Attaching { done, of: probes.len() });
        progress(0);
        let attached = self.probes.attach(&plan.binary.file, &probes, owner, progress);
        let attached = match attached.with_context(|| format!("cannot put probes in {:?}", plan.binary.path)) {
            Ok(attached) => attached,
            Err(why) => {
                self.failed.extend(plan.probes.iter().map(|(probe, _)| probe.slot));
                self.links.insert((index, owner), Vec::new());
                return self.refuse(why, &file);
            }
        };

        let missing = sound.into_iter().filter(|probe| code.lacks(probe)).map(|(probe, _)| probe.slot);
        let missing: Vec<_> = missing.chain(attached.refused).collect();
        if !patched.is_empty() {
            self.warnings.insert(format!("the target has changed code of {file} in memory, which got no probes"));
        }
        if !missing.is_empty() {
            self.warnings.insert(format!("the kernel did not install some probes in {file}"));
        }
        self.failed.extend(patched.iter().map(|(probe, _)| probe.slot).chain(missing));
        self.links.insert((index, owner), attached.links);
        if self.attached.insert(index) {
            self.warnings.extend(plan.warnings.iter().cloned());
        }
        Ok(())
    }

    /// The kernel ties a process's own probes to its main thread, and may take them out once that has exited.
    /// The counts of those that are gone become unknown.
    pub fn check_for_lost_probes(&mut self, pid: u32, tid: u32) {
        let mappings = procfs::executable_mappings(tid);
        for (key, code) in by_file(tid, &mappings) {
            let Some(Some(file)) = self.files.get(&key) else { continue };
            let plan = &self.plans[file.plan];
            if self.links.contains_key(&(file.plan, Some(pid))) && plan.probes.iter().any(|probe| code.lacks(probe)) {
                self.give_up_on(file.plan);
            }
        }
    }

    /// For a process whose main thread has exited, and whose memory is gone before it could be checked.
    pub fn assume_lost_probes(&mut self, pid: u32) {
        let own = Vec::from_iter(self.links.keys().filter(|(_, owner)| *owner == Some(pid)).map(|(plan, _)| *plan));
        own.into_iter().for_each(|plan| self.give_up_on(plan));
    }

    fn give_up_on(&mut self, index: usize) {
        let plan = &self.plans[index];
        self.failed.extend(plan.probes.iter().map(|(probe, _)| probe.slot));
        self.warnings.insert(format!(
            "the counts in {} are unknown, as the kernel drops its probes from a process whose main thread exits first; \
            run the program with a copy of the file that no other process maps",
            file_name(&plan.binary)
        ));
    }

    /// Warns of the wanted code that a process loaded while nobody was watching.
    pub fn check_for_missed_files(&mut self, pid: u32, tid: u32) {
        if self.unsafe_to_probe.contains(&pid) {
            return;
        }
        let mappings = procfs::executable_mappings(tid);
        for (key, code) in by_file(tid, &mappings) {
            let is_missed = match self.files.get(&key) {
                Some(file) => file.is_some_and(|it| !self.links.contains_key(&(it.plan, it.is_shared.then_some(pid)))),
                None => self.open(pid, code.ranges[0]).is_some_and(|binary| {
                    let globs = &self.settings.choice.functions;
                    !Catalog::of(&binary, &self.settings.naming).matches(globs, &mut []).is_empty()
                }),
            };
            if is_missed {
                self.warnings.insert(format!(
                    "{:?} was loaded too late to be probed, so calls in it are missing; \
                    name it with --module, or attach once it is loaded",
                    code.ranges[0].path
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

    fn take_own_links(&mut self, pid: u32) -> Vec<Link> {
        self.links.extract_if(|(_, owner), _| *owner == Some(pid)).flat_map(|(_, links)| links).collect()
    }

    /// Returns once the probes that are tied to this process are gone.
    pub fn remove_own_probes(&mut self, pid: u32) {
        remove(self.take_own_links(pid), self.observer);
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.unsafe_to_probe.remove(&pid);
        let links = self.take_own_links(pid);
        if !links.is_empty() {
            // If no thread can be made, they are dropped here.
            let _ = thread::Builder::new().spawn(move || drop(links));
        }
    }

    /// Also returns the hits on instructions that the kernel emulates, and on those that it steps.
    pub fn snapshot(&self, active: Range<Instant>) -> Result<(Snapshot, [u64; 2])> {
        let (mut hits, mut totals) = (vec![None; self.slots_used() + 1], [0, 0]);
        for (probe, site) in self.attached().flat_map(|plan| &plan.probes) {
            let [all, taken] = self.probes.tally(probe.slot)?;
            hits[probe.slot as usize] = (!self.failed.contains(&probe.slot)).then_some(Hits { all, taken });
            totals[usize::from(!site.is_emulated)] += all;
        }
        let snapshot = Snapshot {
            plans: self.attached().cloned().collect(),
            warnings: self.warnings.iter().cloned().collect(),
            hits,
            processes: self.processes.values().cloned().collect(),
            active,
        };
        Ok((snapshot, totals))
    }

    pub fn take_links(&mut self) -> Vec<Link> {
        self.links.drain().flat_map(|(_, links)| links).collect()
    }
}

pub fn remove(mut links: Vec<Link>, observer: &dyn Observer) {
    let (done, of) = (&AtomicUsize::new(0), links.iter().map(|link| link.probes).sum());
    observer.progress(Progress::Removing { done: 0, of });
    let share = links.len().div_ceil(REMOVERS);
    thread::scope(|scope| {
        while !links.is_empty() {
            let own = links.split_off(links.len().saturating_sub(share));
            scope.spawn(move || {
                for link in own {
                    let probes = link.probes;
                    drop(link);
                    observer
                        .progress(Progress::Removing { done: done.fetch_add(probes, Ordering::Relaxed) + probes, of });
                }
            });
        }
    });
}

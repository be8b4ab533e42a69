//! The files of the target, and the probes in them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Context, Result};
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use spent_ebpf::config::{Clock, Config};

use super::choice::Catalog;
use super::mismatch::{self, file_name};
use super::plan::Plan;
use super::{Observer, Progress, Settings, hazards};
use crate::binary::Binary;
use crate::binary::blocks::{Hits, Site};
use crate::bpf::probes::{Link, Probe, Probes};
use crate::bpf::{Control, Hooks, Programs};
use crate::process::{Code, Tracker};
use crate::sys::procfs::{self, MappedRange};
use crate::sys::task::{monotonic_ns, read_memory};

const BREAKPOINT: u8 = 0xcc;
/// Removing a link is mostly waiting, which threads can do side by side.
const REMOVERS: usize = 32;

/// A device and an inode.
type FileKey = ((u32, u32), u64);

fn key_of(range: &MappedRange) -> FileKey {
    (range.device, range.inode)
}

#[derive(Clone, Copy)]
struct Probed {
    plan: usize,
    /// Other processes map it, so each process of the target gets its own probes.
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
    /// For each glob.
    has_matched: Vec<bool>,
    pub plans: Vec<Plan>,
    /// The slots of the probes that are missing in some process.
    failed: FxHashSet<u32>,
    pub warnings: IndexSet<String>,
}

impl<'a> Session<'a> {
    /// It counts nothing until [`Session::set_counting`].
    pub fn new(settings: &'a Settings, observer: &'a dyn Observer) -> Result<Self> {
        let config = Config {
            by_pid: 1,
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
            plans: Vec::new(),
            failed: FxHashSet::default(),
            warnings: IndexSet::new(),
        })
    }

    pub fn control(&self) -> &Control {
        &self.programs.control
    }

    /// All probes start and stop at once, so that their counts fit together.
    pub fn set_counting(&self, is_counting: bool) {
        self.control().set_clock(if is_counting { Clock::resumed(0, monotonic_ns()) } else { Clock::paused_at(0) });
    }

    pub fn has_shared_file(&self) -> bool {
        self.files.values().flatten().any(|file| file.is_shared)
    }

    pub fn has_unmatched_glob(&self) -> bool {
        self.has_matched.contains(&false)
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

    fn search(&mut self, pid: u32, range: &MappedRange) -> Result<Option<Probed>> {
        let Some(binary) = self.open(pid, range) else { return Ok(None) };
        self.searched.push(binary.clone());
        let catalog = Catalog::of(&binary, &self.settings.naming);
        let matches = catalog.matches(&self.settings.choice.functions, &mut self.has_matched);
        if matches.is_empty() {
            return Ok(None);
        }
        let used = self.plans.iter().map(|plan| plan.probes.len()).sum();
        self.plans.push(Plan::new((&binary, &catalog), matches, self.settings, (used, self.probes.limit()))?);
        let mut strangers = procfs::pids().into_iter().filter(|&pid| !self.control().follows_process(pid));
        let is_shared =
            strangers.any(|pid| procfs::executable_mappings(pid).iter().any(|it| key_of(it) == key_of(range)));
        Ok(Some(Probed { plan: self.plans.len() - 1, is_shared }))
    }

    /// Probes what a process has mapped, which is read through its thread `tid`.
    pub fn probe_process(&mut self, pid: u32, tid: u32) -> Result<()> {
        let mappings = procfs::executable_mappings(tid);
        let mut probed = Vec::new();
        for range in mappings.iter().filter(|range| range.inode != 0) {
            if !self.files.contains_key(&key_of(range)) {
                let file = self.search(pid, range)?;
                self.files.insert(key_of(range), file);
            }
            probed.extend(self.files[&key_of(range)].map(|file| (file, key_of(range))));
        }
        if !probed.is_empty() {
            hazards::check_process(tid, &mappings)?;
        }
        for (file, key) in probed {
            let owner = file.is_shared.then_some(pid);
            if !self.links.contains_key(&(file.plan, owner)) {
                let own: Vec<_> = mappings.iter().filter(|range| key_of(range) == key).collect();
                self.attach(file.plan, owner, tid, &own)?;
            }
        }
        Ok(())
    }

    fn attach(&mut self, index: usize, owner: Option<u32>, tid: u32, mappings: &[&MappedRange]) -> Result<()> {
        let plan = &self.plans[index];
        let in_memory = |(probe, site): &(Probe, Site)| {
            let address_in = |range: &&MappedRange| {
                let address = range.addresses.start.checked_add(probe.offset.checked_sub(range.offset)?)?;
                range.addresses.contains(&address).then_some(address)
            };
            let mut bytes = vec![0; site.length.into()];
            read_memory(tid, mappings.iter().find_map(address_in)?, &mut bytes).then_some(bytes)
        };
        // The kernel runs the file's instruction in a probe's place, whatever the process has there.
        let is_patched = |entry: &&(Probe, Site)| {
            let in_file = plan.binary.read_at_address(entry.1.address, entry.1.length.into());
            let differs =
                |(now, was): (Vec<u8>, Vec<u8>)| ![was[0], BREAKPOINT].contains(&now[0]) || now[1..] != was[1..];
            in_memory(entry).zip(in_file).is_some_and(differs)
        };
        let (patched, sound) = plan.probes.iter().partition::<Vec<&(Probe, Site)>, _>(is_patched);

        let probes: Vec<_> = sound.iter().map(|(probe, _)| *probe).collect();
        let progress = &mut |done| self.observer.progress(Progress::Attaching { done, of: probes.len() });
        progress(0);
        let attached = self.probes.attach(&plan.binary.file, &probes, owner, progress);
        let attached = attached.with_context(|| format!("cannot put probes in {:?}", plan.binary.path))?;

        let is_missing = |entry: &&(Probe, Site)| in_memory(entry).is_some_and(|bytes| bytes[0] != BREAKPOINT);
        let missing = sound.into_iter().filter(is_missing).map(|(probe, _)| probe.slot).chain(attached.refused);
        let missing: Vec<_> = missing.collect();
        let file = file_name(&plan.binary);
        if !patched.is_empty() {
            self.warnings.insert(format!("the target has changed code of {file} in memory, which got no probes"));
        }
        if !missing.is_empty() {
            self.warnings.insert(format!("the kernel did not install some probes in {file}"));
        }
        self.failed.extend(patched.iter().map(|(probe, _)| probe.slot).chain(missing));
        self.links.insert((index, owner), attached.links);
        Ok(())
    }

    /// Warns of the wanted code that a process loaded while nobody was watching.
    pub fn check_for_missed_files(&mut self, pid: u32) {
        for range in procfs::executable_mappings(pid).iter().filter(|range| range.inode != 0) {
            let is_missed = match self.files.get(&key_of(range)) {
                Some(file) => file.is_some_and(|it| !self.links.contains_key(&(it.plan, it.is_shared.then_some(pid)))),
                None => self.open(pid, range).is_some_and(|binary| {
                    let globs = &self.settings.choice.functions;
                    !Catalog::of(&binary, &self.settings.naming).matches(globs, &mut []).is_empty()
                }),
            };
            if is_missed {
                self.warnings.insert(format!(
                    "{:?} was loaded too late to be probed, so calls in it are missing; \
                    name it with --module, or attach once it is loaded",
                    range.path
                ));
            } else {
                self.files.entry(key_of(range)).or_default();
            }
        }
    }

    pub fn forget_process(&mut self, pid: u32) {
        let links: Vec<_> = self.links.extract_if(|(_, owner), _| *owner == Some(pid)).collect();
        if !links.is_empty() {
            thread::spawn(move || drop(links));
        }
    }

    pub fn hits(&self, slot: u32) -> Result<Option<Hits>> {
        let [all, taken] = self.probes.tally(slot)?;
        Ok((!self.failed.contains(&slot)).then_some(Hits { all, taken }))
    }

    /// The hits on instructions that the kernel emulates, and on those that it steps.
    pub fn total_hits(&self) -> Result<[u64; 2]> {
        let mut totals = [0, 0];
        for (probe, site) in self.plans.iter().flat_map(|plan| &plan.probes) {
            totals[usize::from(!site.is_emulated)] += self.probes.tally(probe.slot)?[0];
        }
        Ok(totals)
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

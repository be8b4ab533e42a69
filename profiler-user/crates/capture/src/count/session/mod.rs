//! The state of a run: the target's files, their plans, and the probes that are attached.

mod attach;
mod checks;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Error, Result};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};
use spent_ebpf::config::{Clock, Config};
use spent_recording::{Credentials, Pid, Process};
use spent_sys::procfs;
use spent_sys::task::monotonic_now;

use super::file_key::FileKey;
use super::hit_cost::HitTotals;
use super::links::{Links, ProbeSet};
use super::plan::Plan;
use super::probes::Probes;
use super::recorder::Snapshot;
use super::search::Search;
use super::{Observer, Settings};
use crate::bpf::{Control, Hooks, Programs};

/// A file that has wanted functions.
#[derive(Clone, Copy)]
struct ProbedFile {
    plan: usize,
    /// A process that must not be probed maps it too, so each process of the target gets its own probes.
    is_shared: bool,
}

impl ProbedFile {
    /// The probes that count this process.
    fn probes_for(self, pid: Pid) -> ProbeSet {
        ProbeSet { plan: self.plan, process: self.is_shared.then_some(pid) }
    }
}

pub struct Session<'a> {
    pub settings: &'a Settings,
    pub observer: &'a dyn Observer,
    pub links: Links,
    pub probes: Probes,
    programs: Programs,
    pub search: Search<'a>,
    /// Every file that has been seen, with `None` for one that gets no probes.
    files: FxHashMap<FileKey, Option<ProbedFile>>,
    plans: Vec<Arc<Plan>>,
    /// The plans that have had probes, in that order.
    attached: IndexSet<usize>,
    /// The slots of the probes that are missing in some process. Their counts are unknown.
    failed_slots: FxHashSet<u32>,
    /// The processes that are not safe to probe.
    excluded: FxHashSet<Pid>,
    /// The first process of each user.
    processes: IndexMap<Credentials, Process>,
    /// COMMAND has done nothing yet, or `-p` is still attaching.
    pub is_starting: bool,
    /// Why files and processes were left out.
    refusals: IndexSet<String>,
    pub warnings: IndexSet<String>,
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
            links: Links::default(),
            probes: Probes::load(&mut programs)?,
            programs,
            search: Search::new(settings)?,
            files: FxHashMap::default(),
            plans: Vec::new(),
            attached: IndexSet::new(),
            failed_slots: FxHashSet::default(),
            excluded: FxHashSet::default(),
            processes: IndexMap::new(),
            is_starting: true,
            refusals: IndexSet::new(),
            warnings: IndexSet::new(),
        })
    }

    pub fn control(&self) -> &Control {
        &self.programs.control
    }

    pub fn is_target(&self, pid: Pid) -> bool {
        self.control().follows_process(pid)
    }

    /// All probes start and stop at once, so that their counts fit together.
    pub fn set_counting(&self, is_counting: bool) {
        self.control().set_clock(if is_counting { Clock::resumed(0, monotonic_now().0) } else { Clock::paused_at(0) });
    }

    pub fn has_shared_file(&self) -> bool {
        self.files.values().flatten().any(|file| file.is_shared)
    }

    /// The files that have had probes, in that order.
    pub fn attached(&self) -> impl ExactSizeIterator<Item = &Arc<Plan>> {
        self.attached.iter().map(|&index| &self.plans[index])
    }

    pub fn has_begun(&self) -> bool {
        !self.attached.is_empty()
    }

    /// Whether nothing is lost if the run is cancelled.
    pub fn can_be_cancelled(&self) -> bool {
        self.is_starting && !self.has_begun()
    }

    /// For a file or a process that cannot be counted. It is an error while the run can be cancelled, and then a warning.
    fn refuse(&mut self, why: Error, what: &str) -> Result<()> {
        if self.can_be_cancelled() {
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
        let mut reasons = Vec::from_iter(self.refusals.iter().cloned());
        reasons.extend(self.search.explain_unmatched_globs());
        reasons.join(". Also, ")
    }

    fn slots_used(&self) -> usize {
        self.plans.iter().map(|plan| plan.probes.len()).sum()
    }

    /// Reads every counter.
    pub fn snapshot(&self, active: Range<Instant>) -> Result<(Snapshot, HitTotals)> {
        let mut by_slot = vec![None; self.slots_used() + 1];
        let mut totals = HitTotals::default();
        for planned in self.attached().flat_map(|plan| &plan.probes) {
            let slot = planned.probe.slot;
            let hits = self.probes.hits(slot)?;
            by_slot[slot as usize] = (!self.failed_slots.contains(&slot)).then_some(hits);
            if planned.site.is_emulated {
                totals.emulated += hits.all;
            } else {
                totals.stepped += hits.all;
            }
        }
        let snapshot = Snapshot {
            plans: self.attached().cloned().collect(),
            warnings: self.warnings.iter().cloned().collect(),
            hits: by_slot,
            processes: self.processes.values().cloned().collect(),
            active,
        };
        Ok((snapshot, totals))
    }
}

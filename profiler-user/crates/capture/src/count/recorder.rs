//! Writes the recording: the counts so far while counting goes on, and the final ones at its end.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;
use spent_recording::*;
use spent_symbols::Symbolizer;
use spent_sys::machine;

use super::blocks::Hits;
use super::line_table::LineTable;
use super::plan::{Function, Plan};
use super::{Observer, Settings, Target};

const CANNOT_WRITE: &str = "cannot write the recording";
/// Each flush repeats counts. So every one written delays the later flushes by this much, and a recording grows only
/// with the square root of its duration.
const DELAY_PER_COUNT: Duration = Duration::from_micros(50);

/// All that has been counted up to one moment.
pub struct Snapshot {
    /// A later snapshot only adds to the plans and the warnings.
    pub plans: Vec<Arc<Plan>>,
    pub warnings: Vec<String>,
    /// By slot; absent where a probe has missed hits.
    pub hits: Vec<Option<Hits>>,
    /// One process of each user who ran counted code.
    pub processes: Vec<Process>,
    pub active: Range<Instant>,
}

pub struct Recorder<'a, W> {
    settings: &'a Settings,
    observer: &'a dyn Observer,
    writer: Writer<W>,
    symbolizer: Symbolizer,
    /// Time 0 of the recording.
    origin: Instant,
    /// By plan, with `--lines`.
    line_tables: Vec<LineTable>,
    flushed: Option<Snapshot>,
    /// The least time between two flushes.
    delay: Duration,
}

fn header(settings: &Settings) -> Header {
    let (command, target) = match &settings.target {
        Target::Command(command) => (settings.argv.of_command(&command.words), String::new()),
        Target::Processes(pids) => {
            (Vec::new(), format!("pid {}", pids.iter().map(Pid::to_string).collect::<Vec<_>>().join(",")))
        }
    };
    Header {
        tool_version: env!("CARGO_PKG_VERSION").to_owned(),
        arch: std::env::consts::ARCH.to_owned(),
        kernel: machine::kernel_release(),
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        command,
        target,
        wall_clock_ns: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        ..Header::default()
    }
}

impl Snapshot {
    /// For each block.
    fn hits_of(&self, function: &Function) -> Vec<Option<Hits>> {
        function.slots.iter().map(|&slot| self.hits[slot? as usize]).collect()
    }

    /// Each with the index of its plan.
    fn functions(&self) -> impl Iterator<Item = (usize, &Function)> {
        let plans = self.plans.iter().enumerate();
        plans.flat_map(|(index, plan)| plan.functions.iter().map(move |function| (index, function)))
    }
}

impl<'a, W: Write> Recorder<'a, W> {
    pub fn new(output: W, settings: &'a Settings, observer: &'a dyn Observer) -> Result<Self> {
        Ok(Self {
            settings,
            observer,
            writer: Writer::new(output, &header(settings)).context(CANNOT_WRITE)?,
            symbolizer: Symbolizer::new(settings.naming.clone()),
            origin: Instant::now(),
            line_tables: Vec::new(),
            flushed: None,
            delay: Duration::ZERO,
        })
    }

    /// Writes the functions whose counts have changed, if a flush is due.
    pub fn flush(&mut self, now: Snapshot) -> Result<()> {
        if self.flushed.as_ref().is_some_and(|before| now.active.end < before.active.end + self.delay) {
            return Ok(());
        }
        let is_unchanged = |&(plan, function): &(usize, &Function)| {
            let before = self.flushed.as_ref().filter(|before| plan < before.plans.len());
            before.is_some_and(|before| before.hits_of(function) == now.hits_of(function))
        };
        let changed: Vec<_> = now.functions().filter(|entry| !is_unchanged(entry)).collect();
        // Two copies of one build share their frames, and their rows are replaced together.
        let changed: FxHashSet<u64> = changed.into_iter().map(|(_, function)| function.entry).collect();
        let counts_so_far = self.rows(&now, |function| changed.contains(&function.entry));
        let counts: usize = counts_so_far.iter().map(|row| 1 + row.blocks.len() + row.lines.len()).sum();
        self.delay += DELAY_PER_COUNT * counts as u32;
        self.write(now, Totals { counts_so_far, ..Totals::default() })
    }

    pub fn finish(mut self, last: Snapshot, exit_status: Option<u8>) -> Result<()> {
        let counts = self.rows(&last, |_| true);
        let mut binaries = Vec::new();
        for plan in &last.plans {
            // Two copies of one build at one path are one module.
            if self.writer.module(plan.module.clone()).index() == binaries.len() {
                binaries.push(Some(plan.binary.clone()));
            }
        }
        self.write(last, Totals { counts, exit_status: exit_status.map(i32::from), ..Totals::default() })?;
        let recording = self.writer.close().context(CANNOT_WRITE)?;
        let names = self.symbolizer.symbolize(&recording.modules, &recording.frames, &binaries);
        recording.finish(names).map(drop).context(CANNOT_WRITE)
    }

    /// Adds to `totals` what is new since the last flush.
    fn write(&mut self, now: Snapshot, mut totals: Totals) -> Result<()> {
        let (since, warnings_written) =
            self.flushed.as_ref().map_or((now.active.start, 0), |before| (before.active.end, before.warnings.len()));
        let [start_ns, end_ns] = [since, now.active.end].map(|time| (time - self.origin).as_nanos() as u64);
        totals.active = vec![Interval { start_ns, end_ns }];
        totals.warnings = now.warnings[warnings_written..].to_vec();
        now.processes.iter().for_each(|process| _ = self.writer.process(process.clone()));
        self.writer.flush(totals).context(CANNOT_WRITE)?;
        match self.flushed.replace(now) {
            None => self.observer.flushed_first(),
            Some(_) => Ok(()),
        }
    }

    fn rows(&mut self, now: &Snapshot, is_wanted: impl Fn(&Function) -> bool) -> Vec<FunctionCounts> {
        let mut rows = Vec::new();
        for (index, plan) in now.plans.iter().enumerate() {
            if self.settings.lines && index == self.line_tables.len() {
                self.line_tables.push(LineTable::of(plan, &mut self.symbolizer));
            }
            let module = self.writer.module(plan.module.clone());
            let mut frame_at =
                |address| self.writer.frame(module, plan.binary.offset_of(address).unwrap_or_default().0, "").0;
            for function in plan.functions.iter().filter(|function| is_wanted(function)) {
                rows.push(row(plan, function, &now.hits_of(function), self.line_tables.get(index), &mut frame_at));
            }
        }
        rows
    }
}

fn row(
    plan: &Plan,
    function: &Function,
    hits: &[Option<Hits>],
    line_table: Option<&LineTable>,
    frame_at: &mut impl FnMut(u64) -> u32,
) -> FunctionCounts {
    let mut row = FunctionCounts { frame: frame_at(function.entry), ..FunctionCounts::default() };
    let Some(flow) = &function.flow else { return row };
    let counts = flow.solve(hits);
    let has_head = || plan.functions.iter().any(|other| !other.is_split_off && other.name == function.name);
    row.calls = if function.is_split_off { has_head().then_some(0) } else { counts.calls() };
    if let Some(table) = line_table {
        row.lines = table.counts(function, flow, &counts);
        row.blocks.extend(flow.blocks.iter().zip(&counts.blocks).map(|(block, &count)| BlockCount {
            frame: frame_at(block.addresses.start),
            bytes: (block.addresses.end - block.addresses.start) as u32,
            count,
        }));
    }
    row
}

//! Turns the probes' hits into a recording.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::plan::{Function, Plan};
use super::session::Session;
use super::{Settings, Subject, labels};
use crate::binary::blocks::{Counts, Flow};
use crate::binary::source::Source;
use crate::recording::*;
use crate::symbols::{Namer, module_of};
use crate::sys::machine;

fn header(settings: &Settings, start: SystemTime) -> Header {
    let (command, target) = match &settings.subject {
        Subject::Command(command) => {
            (command.words.iter().map(|word| word.to_string_lossy().into_owned()).collect(), String::new())
        }
        Subject::Processes(pids) => {
            (Vec::new(), format!("pid {}", pids.iter().map(u32::to_string).collect::<Vec<_>>().join(",")))
        }
    };
    Header {
        tool_version: env!("CARGO_PKG_VERSION").to_owned(),
        arch: std::env::consts::ARCH.to_owned(),
        kernel: machine::kernel_release(),
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        command,
        target,
        wall_clock_ns: start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64,
        ..Header::default()
    }
}

/// The source lines of a file's counted instructions.
struct LineTable {
    strings: Vec<String>,
    /// By address: the file and line in the function, and then in each call inlined there.
    chains: FxHashMap<u64, Vec<(u32, u32)>>,
    sources: FxHashMap<u32, Option<Source>>,
}

impl LineTable {
    fn of(plan: &Plan, namer: &mut Namer) -> Self {
        let blocks = plan.functions.iter().flat_map(|function| &function.flow).flat_map(|flow| &flow.blocks);
        let addresses: Vec<u64> = blocks.flat_map(|block| &block.instructions).copied().collect();
        let frame = |&address| Frame { offset: plan.binary.offset_of(address).unwrap_or(0), ..Frame::default() };
        let frames: Vec<_> = addresses.iter().map(frame).collect();
        let names = namer.name(&[module_of(&plan.binary)], &frames, &[Some(plan.binary.clone())]);

        let (mut chains, mut last) = (FxHashMap::<_, Vec<_>>::default(), Vec::new());
        for name in names.frames {
            let places = name.locations.iter().map(|at| (at.file, at.line));
            let chain: Vec<_> = places.take_while(|&(file, line)| file != 0 && line != 0).collect();
            // Code with no line of its own must not make the line around it look as if it were left.
            if !chain.is_empty() || name.offset_in_function == Some(0) {
                last = chain;
            }
            chains.insert(addresses[name.frame as usize], last.clone());
        }
        let mut sources = FxHashMap::default();
        for &(file, _) in chains.values().filter_map(|chain| chain.first()) {
            sources.entry(file).or_insert_with(|| labels::source_of(&plan.binary, &names.strings[file as usize]));
        }
        Self { strings: names.strings, chains, sources }
    }

    fn counts(&self, function: &Function, flow: &Flow, counts: &Counts) -> Vec<LineCount> {
        let chain_at = |address| self.chains.get(&address).map_or(&[][..], Vec::as_slice);
        // Each inlined copy of a line is counted by itself, and the copies add up.
        let copies_at = |address| {
            let chain = chain_at(address);
            (1..=chain.len()).map(move |depth| &chain[..depth])
        };
        let mut lines = BTreeMap::new();
        for (chain, count) in flow.line_counts(counts, copies_at) {
            let sum = lines.entry(chain[chain.len() - 1]).or_insert(Some(0));
            *sum = sum.zip(count).map(|(sum, count)| sum + count);
        }
        if let (Some(&(file, first)), Some(line)) = (chain_at(function.entry).first(), function.declared_at)
            && line < first
            && !function.is_split_off
        {
            lines.entry((file, line)).or_insert(counts.calls());
        }
        let mut seen = FxHashSet::default();
        for (block, &count) in flow.blocks.iter().zip(&counts.blocks) {
            let Some(&(file, line)) = chain_at(block.addresses.start).first() else { continue };
            // The labels above a line lead to its first code, if that starts a block.
            if !seen.contains(&(file, line))
                && (count != Some(0) || lines[&(file, line)] == count)
                && let Some(label) = self.sources[&file].as_ref().and_then(|source| labels::above(source, line))
            {
                lines.entry((file, label)).or_insert(count);
            }
            seen.extend(block.instructions.iter().filter_map(|&address| chain_at(address).first().copied()));
        }
        let lines = lines.into_iter();
        lines
            .map(|((file, line), count)| LineCount { file: self.strings[file as usize].clone(), line, count })
            .collect()
    }
}

fn counts_of(
    plan: &Plan,
    session: &Session,
    writer: &mut Writer<impl Write>,
    namer: &mut Namer,
) -> Result<Vec<FunctionCounts>> {
    let module = writer.module(module_of(&plan.binary));
    let mut frame_at = |address| writer.frame(module, plan.binary.offset_of(address).unwrap_or(0), "").0;
    let table = session.settings.lines.then(|| LineTable::of(plan, namer));
    let mut all = Vec::new();
    for function in &plan.functions {
        let mut row = FunctionCounts { frame: frame_at(function.entry), ..FunctionCounts::default() };
        if let Some(flow) = &function.flow {
            let hits = function.slots.iter().map(|slot| slot.map_or(Ok(None), |slot| session.hits(slot)));
            let counts = flow.solve(&hits.collect::<Result<Vec<_>>>()?);
            let has_head = || plan.functions.iter().any(|other| !other.is_split_off && other.name == function.name);
            row.calls = if function.is_split_off { has_head().then_some(0) } else { counts.calls() };
            if let Some(table) = &table {
                row.lines = table.counts(function, flow, &counts);
                row.blocks.extend(flow.blocks.iter().zip(&counts.blocks).map(|(block, &count)| BlockCount {
                    frame: frame_at(block.addresses.start),
                    bytes: (block.addresses.end - block.addresses.start) as u32,
                    count,
                }));
            }
        }
        all.push(row);
    }
    Ok(all)
}

pub fn write(
    session: &Session,
    (start, elapsed): (SystemTime, Duration),
    exit_status: Option<u8>,
    output: impl Write,
) -> Result<()> {
    const CANNOT_WRITE: &str = "cannot write the recording";
    let mut writer = Writer::new(output, &header(session.settings, start)).context(CANNOT_WRITE)?;
    let mut namer = Namer::new(session.settings.naming.clone());
    let mut totals = Totals {
        active: vec![Interval { start_ns: 0, end_ns: elapsed.as_nanos() as u64 }],
        warnings: session.mismatches(),
        exit_status: exit_status.map(i32::from),
        ..Totals::default()
    };
    totals.warnings.extend(session.plans.iter().flat_map(|plan| &plan.warnings).chain(&session.warnings).cloned());
    let mut binaries = Vec::new();
    for plan in &session.plans {
        totals.counts.extend(counts_of(plan, session, &mut writer, &mut namer)?);
        // Two copies of one build at one path are one module.
        if writer.module(module_of(&plan.binary)).index() == binaries.len() {
            binaries.push(Some(plan.binary.clone()));
        }
    }
    writer.flush(totals).context(CANNOT_WRITE)?;
    let (modules, frames) = writer.modules_and_frames();
    writer.finish(namer.name(&modules, &frames, &binaries)).map(drop).context(CANNOT_WRITE)
}

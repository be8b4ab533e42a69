//! Decides the probes of one file.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use spent_recording::{Credentials, Module};
use spent_symbols::binary::{Binary, catch_panic};
use spent_symbols::{demangle, module_of};

use super::blocks::{FlowGraph, GraphBuilder};
use super::filter::{FileSymbols, Match};
use super::no_match::{file_name, some_of};
use super::probes::Probe;
use super::{Settings, hazards};
use crate::arch::ProbeSite;

pub struct Function {
    /// As linked.
    pub entry: u64,
    /// The line that names it, which need have no code.
    pub declared_at: Option<u32>,
    /// The compiler split it off a function, whose calls it would count again.
    pub is_split_off: bool,
    /// GCC built it without optimisation.
    pub is_unoptimised: bool,
    pub name: String,
    /// Absent if its code cannot be followed.
    pub flow: Option<FlowGraph>,
    /// For each block, the slot of its probe, if it has one.
    pub slots: Vec<Option<u32>>,
}

pub struct PlannedProbe {
    pub probe: Probe,
    pub site: ProbeSite,
}

/// How many counters the earlier plans have taken, and how many a run may have.
#[derive(Clone, Copy)]
pub struct Slots {
    pub used: usize,
    pub limit: usize,
}

pub struct Plan {
    pub binary: Arc<Binary>,
    /// As the file was when it was searched.
    pub module: Module,
    /// Who first ran it. Its source files are read with their rights.
    pub user: Option<Credentials>,
    pub functions: Vec<Function>,
    pub probes: Vec<PlannedProbe>,
    pub warnings: Vec<String>,
}

impl Plan {
    pub fn new(
        binary: &Arc<Binary>,
        symbols: &FileSymbols,
        matches: Vec<Match>,
        settings: &Settings,
        user: Option<Credentials>,
        Slots { used, limit }: Slots,
    ) -> Result<Self> {
        hazards::check_functions(symbols, &matches)?;
        let (file, count) = (file_name(binary), matches.len());
        let mut plan = Self {
            binary: binary.clone(),
            module: module_of(binary),
            user,
            functions: Vec::new(),
            probes: Vec::new(),
            warnings: Vec::new(),
        };
        let graphs = GraphBuilder::new(binary, &symbols.functions);
        for found in matches {
            plan.add(&graphs, found, settings.lines, used);
            if used + plan.probes.len() > limit {
                let fewer = if settings.lines { ", or leave out --lines" } else { "" };
                bail!(
                    "{count} functions of {file} match, which takes the probes past the limit of {limit}; \
                    narrow -f, or name the file with --module{fewer}"
                );
            }
        }

        let Some(declarations) = symbols.declarations(&settings.naming) else {
            let remedy = "build it with -g, or install its debug package";
            plan.warnings.extend(settings.lines.then(|| format!("{file} has blocks but no source lines: {remedy}")));
            return Ok(plan);
        };
        for function in &mut plan.functions {
            function.declared_at = declarations.lines.get(&function.entry).copied();
            function.is_unoptimised = declarations.unoptimised.contains(&function.entry);
        }
        let is_wanted = |(symbol, name): &(&String, String)| {
            settings.filter.functions.iter().any(|glob| glob.matches_function(symbol, name))
        };
        let inlined = declarations.inlined.keys().map(|symbol| (symbol, demangle(symbol))).filter(is_wanted);
        let inlined: BTreeSet<_> = inlined.map(|(_, name)| name).collect();
        if !inlined.is_empty() {
            plan.warnings
                .push(format!("calls that were inlined are not counted, and {file} inlines {}", some_of(inlined)));
        }
        Ok(plan)
    }

    pub fn slots(&self) -> impl Iterator<Item = u32> {
        self.probes.iter().map(|planned| planned.probe.slot)
    }

    fn add(&mut self, graphs: &GraphBuilder, Match { symbol, name, addresses }: Match, lines: bool, used: usize) {
        let entry = addresses.start;
        let flow =
            catch_panic(|| graphs.build(addresses)).unwrap_or_else(|| Err(anyhow!("its code cannot be decoded")));
        let flow = flow.map_err(|why| self.warnings.push(format!("{name} has no count: {why}"))).ok();
        let mut slots = Vec::new();
        if let Some(flow) = &flow {
            slots.resize(flow.blocks.len(), None);
            for block in if lines { (0..flow.blocks.len()).collect() } else { flow.blocks_for_calls() } {
                let Some(site) = flow.blocks[block].site else { continue };
                let Some(offset) = self.binary.offset_of(site.address) else { continue };
                let slot = (used + self.probes.len() + 1) as u32;
                let probe = Probe { offset, slot, condition: site.condition };
                self.probes.push(PlannedProbe { probe, site });
                slots[block] = Some(slot);
            }
        }
        let is_split_off = symbol.split('.').skip(1).any(|mark| mark == "part");
        self.functions.push(Function {
            entry,
            declared_at: None,
            is_split_off,
            is_unoptimised: false,
            name,
            flow,
            slots,
        });
    }
}

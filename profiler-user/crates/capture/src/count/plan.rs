//! Decides the probes of one file.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use spent_recording::{Credentials, FileOffset, Module};
use spent_symbols::binary::{Binary, catch_panic};
use spent_symbols::{demangle, module_of};

use super::choice::{Catalog, Match};
use super::mismatch::{file_name, some_of};
use super::{Settings, hazards};
use crate::bpf::probes::Probe;
use crate::count::blocks::{Code, Flow, Site};

pub struct Function {
    pub entry: u64,
    /// The line that names it, which need have no code.
    pub declared_at: Option<u32>,
    /// The compiler split it off a function, whose calls it would count again.
    pub is_split_off: bool,
    /// GCC built it without optimisation.
    pub is_unoptimised: bool,
    pub name: String,
    /// Absent if its code cannot be followed.
    pub flow: Option<Flow>,
    /// For each block.
    pub slots: Vec<Option<u32>>,
}

pub struct Plan {
    pub binary: Arc<Binary>,
    /// As the file was when it was searched.
    pub module: Module,
    /// Who first ran it. Its source files are read with their rights.
    pub user: Option<Credentials>,
    pub functions: Vec<Function>,
    pub probes: Vec<(Probe, Site)>,
    pub warnings: Vec<String>,
}

impl Plan {
    /// Its slots follow the `used` ones, of which there may be `limit` in all.
    pub fn new(
        (binary, catalog): (&Arc<Binary>, &Catalog),
        matches: Vec<Match>,
        (settings, user): (&Settings, Option<Credentials>),
        (used, limit): (usize, usize),
    ) -> Result<Self> {
        hazards::check_functions(catalog, &matches)?;
        let (file, count) = (file_name(binary), matches.len());
        let mut plan = Self {
            binary: binary.clone(),
            module: module_of(binary),
            user,
            functions: Vec::new(),
            probes: Vec::new(),
            warnings: Vec::new(),
        };
        let code = Code::new(binary, &catalog.functions);
        for found in matches {
            plan.add(&code, found, settings.lines, used);
            if used + plan.probes.len() > limit {
                let fewer = if settings.lines { ", or leave out --lines" } else { "" };
                bail!(
                    "{count} functions of {file} match, which takes the probes past the limit of {limit}; \
                    narrow -f, or name the file with --module{fewer}"
                );
            }
        }

        let Some(declarations) = catalog.declarations(&settings.naming) else {
            let remedy = "build it with -g, or install its debug package";
            plan.warnings.extend(settings.lines.then(|| format!("{file} has blocks but no source lines: {remedy}")));
            return Ok(plan);
        };
        for function in &mut plan.functions {
            function.declared_at = declarations.lines.get(&function.entry).copied();
            function.is_unoptimised = declarations.unoptimised.contains(&function.entry);
        }
        let is_wanted = |(symbol, name): &(&String, String)| {
            settings.choice.functions.iter().any(|glob| glob.matches_function(symbol, name))
        };
        let inlined = declarations.inlined.keys().map(|symbol| (symbol, demangle(symbol))).filter(is_wanted);
        let inlined: BTreeSet<_> = inlined.map(|(_, name)| name).collect();
        if !inlined.is_empty() {
            plan.warnings
                .push(format!("calls that were inlined are not counted, and {file} inlines {}", some_of(inlined)));
        }
        Ok(plan)
    }

    fn add(&mut self, code: &Code, Match { symbol, name, addresses }: Match, lines: bool, used: usize) {
        let entry = addresses.start;
        let flow = catch_panic(|| code.flow(addresses)).unwrap_or_else(|| Err(anyhow!("its code cannot be decoded")));
        let flow = flow.map_err(|why| self.warnings.push(format!("{name} has no count: {why}"))).ok();
        let mut slots = Vec::new();
        if let Some(flow) = &flow {
            slots.resize(flow.blocks.len(), None);
            for block in if lines { (0..flow.blocks.len()).collect() } else { flow.blocks_for_calls() } {
                let Some(site) = flow.blocks[block].site else { continue };
                let Some(FileOffset(offset)) = self.binary.offset_of(site.address) else { continue };
                let slot = (used + self.probes.len() + 1) as u32;
                self.probes.push((Probe { offset, slot, condition: site.condition }, site));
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

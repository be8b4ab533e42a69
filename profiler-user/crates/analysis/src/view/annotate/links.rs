//! The addresses of a set of pages, so that each can link to the others.

use rustc_hash::FxHashMap;

use super::{Disassembly, LocatedInstruction};
use crate::profile::{FileOffset, FunctionId, ModuleId};

/// A traced process chose the paths, so they have no part in it.
pub fn page_name(kind: &str, rank: usize) -> String {
    format!("{kind}-{}.html", rank + 1)
}

/// Where the parts of a row lead.
#[derive(Default)]
pub struct RowLinks {
    /// From a line to its instructions.
    pub code: Option<String>,
    pub text: Option<String>,
    pub remark: Option<String>,
}

/// The default has no pages, as in a terminal.
#[derive(Default)]
pub struct Links<'a> {
    sources: FxHashMap<&'a str, String>,
    /// By a routine's first instruction.
    routines: FxHashMap<(ModuleId, FileOffset), String>,
    functions: FxHashMap<FunctionId, String>,
    /// The weightiest instruction of each line.
    lines: FxHashMap<(&'a str, u32), (u64, String)>,
    /// A call that each line makes to a function with a page.
    calls: FxHashMap<(&'a str, u32), (&'a str, String)>,
}

fn anchor(one: &LocatedInstruction) -> String {
    format!("#L{:x}", one.instruction.addresses.start.0)
}

impl<'a> Links<'a> {
    /// The files and the disassemblies are in the order of their pages.
    pub fn new(
        files: impl IntoIterator<Item = &'a str>,
        disassemblies: &'a [Disassembly],
        weight: impl Fn(&Disassembly, &LocatedInstruction) -> u64,
    ) -> Self {
        let sources = files.into_iter().enumerate().map(|(rank, path)| (path, page_name("source", rank))).collect();
        let mut links = Self { sources, ..Self::default() };
        let decoded =
            || disassemblies.iter().enumerate().filter_map(|(rank, it)| Some((rank, it, it.body.as_ref().ok()?)));
        for (rank, Disassembly { routine, .. }, _) in decoded() {
            links.routines.extend(routine.start.map(|start| ((routine.module, start), page_name("code", rank))));
            links.functions.entry(routine.function).or_insert_with(|| page_name("code", rank));
        }
        for (rank, disassembly, instructions) in decoded() {
            for one in instructions {
                let Some(place) = one.place.as_ref().map(|(path, line)| (path.as_str(), *line)) else { continue };
                let weight = weight(disassembly, one);
                if links.lines.get(&place).is_none_or(|(most, _)| weight > *most) {
                    links.lines.insert(place, (weight, page_name("code", rank) + &anchor(one)));
                }
                let call = one.target_name.as_deref().zip(links.target(disassembly.routine.module, one));
                links.calls.extend(call.map(|call| (place, call)));
            }
        }
        links
    }

    pub fn line(&self, path: &str, line: u32) -> Option<String> {
        self.sources.get(path).map(|page| format!("{page}#L{line}"))
    }

    pub fn code_of_line(&self, path: &str, line: u32) -> Option<String> {
        self.lines.get(&(path, line)).map(|(_, address)| address.clone())
    }

    pub fn code_of_function(&self, function: FunctionId) -> Option<String> {
        self.functions.get(&function).cloned()
    }

    /// The name of a function that the line's instructions call, and its page.
    pub fn call_of_line(&self, path: &str, line: u32) -> Option<(&'a str, String)> {
        self.calls.get(&(path, line)).cloned()
    }

    fn target(&self, module: ModuleId, one: &LocatedInstruction) -> Option<String> {
        self.routines.get(&(module, one.target_offset?)).cloned()
    }

    /// A jump within the function leads down its own page, and a call to that of its target.
    pub fn of_instruction(&self, module: ModuleId, one: &LocatedInstruction, all: &[LocatedInstruction]) -> RowLinks {
        let index = one
            .instruction
            .target
            .and_then(|to| all.binary_search_by_key(&to, |it| it.instruction.addresses.start).ok());
        RowLinks { code: None, text: index.map(|index| anchor(&all[index])), remark: self.target(module, one) }
    }
}

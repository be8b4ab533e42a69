//! Source and instructions with their shares. listing.rs makes the rows, for the terminal and for HTML alike.

pub mod html;
pub(crate) mod links;
pub(crate) mod listing;
pub mod terminal;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use indexmap::IndexSet;
use spent_recording::ModuleKind;

use super::quality;
use super::text::{percent, safe};
use crate::arch::Instruction;
use crate::profile::{FileId, FileOffset, FunctionId, ModuleId};
use crate::query::lines::{Lines, Place, Routine, is_standard_library};
use crate::query::{Quality, Selection};

/// By path: the text, or why there is none.
pub type SourceFiles = BTreeMap<String, Result<SourceText, String>>;

pub struct SourceText {
    pub lines: Vec<String>,
    /// It was written after the build, and there is no checksum to tell whether its text changed.
    pub is_newer: bool,
}

impl SourceText {
    /// Lines are numbered from 1.
    pub fn line(&self, number: u32) -> Option<&str> {
        self.lines.get(number.checked_sub(1)? as usize).map(String::as_str)
    }

    pub fn line_count(&self) -> u32 {
        self.lines.len() as u32
    }
}

/// An instruction, and where it came from.
pub struct LocatedInstruction {
    pub instruction: Instruction,
    pub offsets: Range<FileOffset>,
    pub place: Option<(String, u32)>,
    /// Where it leads, if that is outside its function.
    pub target_offset: Option<FileOffset>,
    pub target_name: Option<String>,
}

pub struct Disassembly {
    pub routine: Routine,
    /// The instructions, or why there are none.
    pub body: Result<Vec<LocatedInstruction>, String>,
}

/// What will be shown, each the hottest first. It is chosen before any file is read or fetched.
pub struct Contents {
    lines: Vec<Place>,
    functions: Vec<FunctionId>,
    files: Vec<FileId>,
    pub routines: Vec<Routine>,
}

impl Contents {
    pub fn for_pages(selection: &Selection, lines: &Lines, limit: usize) -> Self {
        let mut contents = Self::ranked(selection, lines, None, 30, limit);
        let has_time = |id: &FunctionId| {
            let function = &lines.functions[id];
            function.cost.heat() > 0
                && function.places.iter().any(|place| !is_standard_library(&selection.profile[place.0]))
        };
        contents.functions = lines.hottest_functions().into_iter().filter(has_time).take(limit).collect();
        contents.files = lines.hottest_files().into_iter().take(limit).collect();
        contents
    }

    pub fn for_terminal(selection: &Selection, lines: &Lines, only: Option<&[FunctionId]>, limit: usize) -> Self {
        let mut contents = Self::ranked(selection, lines, only, 10, limit);
        // What is a hundred times colder than the hottest would only push that off the screen.
        let floor = lines.lines.values().map(|line| line.cost.heat()).max().unwrap_or(0) / 100;
        contents.lines.retain(|place| lines.lines[place].cost.heat() >= floor);
        if only.is_none() {
            let floor = lines.routines.values().map(|cost| cost.own).max().unwrap_or(0) / 100;
            contents.routines.retain(|routine| lines.routines[routine].own >= floor);
        }
        // Those asked for, those that have the hottest lines, and then those in which that code is inlined.
        let owners = contents.lines.iter().map(|place| lines.lines[place].function);
        let hosts = contents.routines.iter().map(|routine| routine.function).filter(|id| {
            let places = lines.functions.get(id).map(|function| &function.places);
            places.into_iter().flatten().any(|place| !is_standard_library(&selection.profile[place.0]))
        });
        let functions: IndexSet<_> = only.unwrap_or_default().iter().copied().chain(owners).chain(hosts).collect();
        contents.functions = functions.into_iter().take(limit).collect();
        contents
    }

    fn ranked(selection: &Selection, lines: &Lines, only: Option<&[FunctionId]>, top: usize, limit: usize) -> Self {
        let profile = &selection.profile;
        let has_file = |routine: &Routine| only.is_some() || profile[routine.module].kind() == ModuleKind::File;
        Self {
            lines: lines.hottest_lines(profile).into_iter().take(top).collect(),
            functions: Vec::new(),
            files: Vec::new(),
            routines: lines.hottest_routines().into_iter().filter(has_file).take(limit).collect(),
        }
    }

    /// The files that it shows, with each build that they went into.
    pub fn sources(&self, lines: &Lines) -> BTreeSet<(FileId, ModuleId)> {
        let places = self.functions.iter().flat_map(|id| &lines.functions[id].places).chain(&self.lines);
        let files: BTreeSet<FileId> = places.map(|place| place.0).chain(self.files.iter().copied()).collect();
        let shown = lines.lines.iter().filter(|(place, _)| files.contains(&place.0));
        shown.map(|(place, line)| (place.0, line.module)).collect()
    }
}

pub struct Annotation<'a> {
    pub selection: &'a Selection,
    pub lines: &'a Lines,
    pub contents: Contents,
    pub sources: &'a SourceFiles,
    /// Empty without `--asm`.
    pub disassemblies: Vec<Disassembly>,
}

const IS_NEWER: &str = "is newer than the build, and may have changed since";

/// A warning for each file that may not be the one that was compiled.
pub fn changes(sources: &SourceFiles) -> Vec<String> {
    let newer = sources.iter().filter(|(_, source)| source.as_ref().is_ok_and(|source| source.is_newer));
    newer.map(|(path, _)| format!("{} {IS_NEWER}", safe(path))).collect()
}

impl Annotation<'_> {
    /// The warnings that concern all of it.
    pub fn notes(&self) -> Vec<String> {
        let profile = &self.selection.profile;
        let mut notes = changes(self.sources);
        let mut modules: Vec<_> = self.lines.without_lines.iter().collect();
        modules.retain(|&(&module, _)| profile[module].kind() == ModuleKind::File);
        modules.sort_by_key(|&(_, &value)| Reverse(value));
        for (&module, &value) in modules.into_iter().take(3).filter(|&(_, &value)| value > self.lines.total / 100) {
            let remedy = profile.remedy(module).unwrap_or("build it with -g, or install its debug package");
            let (share, name) = (percent(value, self.lines.total), profile.module_name(module));
            notes.push(safe(&format!("{share} is in {name} with no source line: {remedy}")).into_owned());
        }
        notes
    }

    fn quality(&self) -> String {
        format!("Quality: {}", quality::summary(self.selection, &Quality::of(self.selection)))
    }

    fn text_of(&self, path: &str, line: u32) -> Option<&str> {
        self.sources.get(path)?.as_ref().ok()?.line(line)
    }
}

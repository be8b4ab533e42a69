//! Searches the target's files for the wanted functions, and remembers which globs have matched.

use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexSet;
use spent_recording::{Address, Pid};
use spent_symbols::binary::Binary;

use super::filter::{FileSymbols, Match};
use super::mapped_files::MappedFiles;
use super::{Settings, no_match};

pub struct Search<'a> {
    settings: &'a Settings,
    mapped_files: MappedFiles,
    searched: Vec<Arc<Binary>>,
    /// For each glob of `-f`.
    has_matched_function: Vec<bool>,
    /// For each glob of `-m`.
    has_matched_module: Vec<bool>,
}

impl<'a> Search<'a> {
    pub fn new(settings: &'a Settings) -> Result<Self> {
        Ok(Self {
            settings,
            mapped_files: MappedFiles::new()?,
            searched: Vec::new(),
            has_matched_function: vec![false; settings.filter.functions.len()],
            has_matched_module: vec![false; settings.filter.modules.len()],
        })
    }

    /// The file that is mapped at this address, if it is one to search. One that cannot be read gets a warning.
    pub fn open(&mut self, pid: Pid, address: Address, warnings: &mut IndexSet<String>) -> Option<Arc<Binary>> {
        let file = self.mapped_files.open(pid, address)?;
        if file.binary.is_none() {
            warnings.insert(format!("{:?} cannot be read, so it was not searched; use sudo", file.path));
        }
        file.binary.filter(|binary| binary.is_elf() && self.settings.filter.includes(binary))
    }

    /// A file's symbols, and the wanted functions among them.
    pub fn find<'b>(&mut self, binary: &'b Arc<Binary>) -> (FileSymbols<'b>, Vec<Match>) {
        self.searched.push(binary.clone());
        for (glob, has_matched) in self.settings.filter.modules.iter().zip(&mut self.has_matched_module) {
            *has_matched |= glob.matches_file(&binary.path);
        }
        let symbols = FileSymbols::of(binary, &self.settings.naming);
        let matches = symbols.matches(&self.settings.filter.functions, &mut self.has_matched_function);
        (symbols, matches)
    }

    /// Whether [`Search::find`] would find anything. It marks no glob as matched.
    pub fn would_find(&self, binary: &Binary) -> bool {
        let symbols = FileSymbols::of(binary, &self.settings.naming);
        !symbols.matches(&self.settings.filter.functions, &mut []).is_empty()
    }

    pub fn has_unmatched_glob(&self) -> bool {
        self.has_matched_function.contains(&false) || self.has_matched_module.contains(&false)
    }

    /// A message for each glob of `-f` that has matched nothing.
    pub fn explain_unmatched_globs(&self) -> Vec<String> {
        let globs = self.settings.filter.functions.iter().zip(&self.has_matched_function);
        let unmatched = globs.filter(|&(_, &has_matched)| !has_matched);
        unmatched.map(|(glob, _)| no_match::explain(glob, &self.searched, &self.settings.naming)).collect()
    }
}

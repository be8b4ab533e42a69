//! Names a futex by the global variable that holds it.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use spent_recording::Address;
use spent_symbols::binary::DebugSearch;

use crate::lock;
use crate::process::{FileId, Process};

const MAX_NAMES: usize = 1 << 14;

/// By file and link-time address, so that processes of one program share them.
type Variables = FxHashMap<(FileId, u64), Option<Arc<str>>>;

pub struct LockNames {
    variables: Mutex<Variables>,
    search: DebugSearch,
}

impl LockNames {
    pub fn new(search: DebugSearch) -> Self {
        Self { variables: Mutex::default(), search }
    }

    /// The address itself if no variable is there.
    pub fn name(&self, process: &Process, address: Address) -> Arc<str> {
        self.variable(process, address).unwrap_or_else(|| address.to_string().into())
    }

    fn variable(&self, process: &Process, address: Address) -> Option<Arc<str>> {
        let mapping = process.mappings.file_before_data(address)?;
        let file = mapping.file()?;
        let binary = file.binary.as_ref()?;
        let linked = address.0.wrapping_sub(mapping.load_bias()?);

        if let Some(known) = lock(&self.variables).get(&(file.id, linked)) {
            return known.clone();
        }
        let name = spent_symbols::variable_at(binary, linked, &self.search).map(Arc::from);
        let mut variables = lock(&self.variables);
        if variables.len() >= MAX_NAMES {
            variables.clear();
        }
        variables.entry((file.id, linked)).or_insert(name).clone()
    }
}

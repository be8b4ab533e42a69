//! Reads the threads' live ledger entries.

use std::sync::Arc;

use aya::maps::{HashMap, MapData};
use spent_ebpf::ledger::Ledger;

use super::Plain;

/// Any thread can use it.
#[derive(Clone)]
pub struct Ledgers(pub(super) Arc<HashMap<MapData, u64, Plain<Ledger>>>);

impl Ledgers {
    /// `key` is a [`spent_ebpf::records::WaitDetails::ledger_key`]. `None` once the thread has ended.
    pub fn get(&self, key: u64) -> Option<Ledger> {
        self.0.get(&key, 0).ok().map(|entry| entry.0)
    }
}

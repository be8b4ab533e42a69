//! Reads the threads' live ledger entries.

use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{HashMap, MapData};
use bytemuck::Zeroable;
use spent_ebpf::config::Config;
use spent_ebpf::ledger::{Ledger, SLOTS, Slot, slot_of};
use spent_sys::shared::Shared;

use super::{Plain, share_array, take_map};

/// Any thread can use it.
#[derive(Clone)]
pub struct Ledgers {
    slots: Arc<Shared>,
    others: Arc<HashMap<MapData, u64, Plain<Ledger>>>,
}

pub(super) fn slots(config: &Config) -> u32 {
    if config.ledger == 0 { 1 } else { SLOTS }
}

impl Ledgers {
    pub(super) fn new(object: &mut Ebpf, config: &Config) -> Result<Self> {
        let slots = share_array(object, "LEDGER_SLOTS", slots(config) as usize * size_of::<Slot>())?;
        Ok(Self { slots: Arc::new(slots), others: Arc::new(take_map(object, "LEDGER")?) })
    }

    /// `key` is a [`spent_ebpf::records::WaitDetails::ledger_key`]. `None` once the thread has ended.
    pub fn get(&self, key: u64) -> Option<Ledger> {
        let word = |offset| self.slots.u64_at(slot_of(key) as usize * size_of::<Slot>() + offset).load(SeqCst);
        let mut ledger = Ledger::zeroed();
        for (index, own) in bytemuck::cast_slice_mut(std::slice::from_mut(&mut ledger)).iter_mut().enumerate() {
            *own = word(offset_of!(Slot, ledger) + index * 8);
        }
        // The key comes last, so that an entry which has passed to another thread is not taken for this one's.
        if word(offset_of!(Slot, key)) == key { Some(ledger) } else { self.others.get(&key, 0).ok().map(|it| it.0) }
    }
}

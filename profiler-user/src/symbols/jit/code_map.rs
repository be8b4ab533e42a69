//! Which generated function lay at which address, and when.

use std::collections::{BTreeMap, VecDeque};

/// Past either limit, new functions still end the ones that they overlap, but get no name.
const MAX_RANGES: usize = 2 << 20;
const MAX_NAMES_BYTES: usize = 128 << 20;
const MAX_NAME_BYTES: usize = 1024;
/// Samples are resolved soon after they are taken, so only the latest replacements are kept.
const MAX_REPLACED: usize = 1 << 14;

#[derive(Default)]
pub struct CodeMap {
    names: String,
    /// The latest code, by start address. The ranges don't overlap.
    current: BTreeMap<u64, Code>,
    /// Each with when it was replaced, the oldest first.
    replaced: VecDeque<(Code, u64)>,
}

#[derive(Clone, Copy)]
struct Code {
    start: u64,
    end: u64,
    since: u64,
    name_start: u32,
    name_length: u32,
}

impl CodeMap {
    /// Adds a function, which ends every one that it overlaps. `since` is 0 if the time is unknown.
    pub fn insert(&mut self, start: u64, size: u64, name: &[u8], since: u64) {
        let Some(end) = start.checked_add(size).filter(|_| size > 0) else { return };
        while let Some((_, &old)) = self.current.range(..end).next_back().filter(|(_, old)| old.end > start) {
            self.current.remove(&old.start);
            if old.since < since {
                if self.replaced.len() == MAX_REPLACED {
                    self.replaced.pop_front();
                }
                self.replaced.push_back((old, since));
            }
        }
        if !self.is_full() && !name.is_empty() {
            let name = String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]);
            let (name_start, name_length) = (self.names.len() as u32, name.len() as u32);
            self.names.push_str(&name);
            self.current.insert(start, Code { start, end, since, name_start, name_length });
        }
    }

    pub fn is_full(&self) -> bool {
        self.current.len() >= MAX_RANGES || self.names.len() >= MAX_NAMES_BYTES
    }

    /// The function at an address at that time, and the offset in it.
    pub fn at(&self, address: u64, time: u64) -> Option<(&str, u64)> {
        let holds = |code: &&Code| (code.start..code.end).contains(&address);
        let current = self.current.range(..=address).next_back().map(|(_, code)| code).filter(holds);
        let earlier = || {
            let replaced_later = self.replaced.iter().rev().take_while(|(_, until)| *until > time);
            replaced_later.map(|(code, _)| code).filter(holds).find(|code| code.since <= time)
        };
        // Code may run a moment before its runtime reports it.
        let code = current.filter(|code| code.since <= time).or_else(earlier).or(current)?;
        Some((&self.names[code.name_start as usize..][..code.name_length as usize], address - code.start))
    }
}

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
    /// Of the current code.
    names_bytes: usize,
    /// The latest code, by start address. The ranges don't overlap.
    current: BTreeMap<u64, Function>,
    /// Each with when it was replaced, the oldest first.
    replaced: VecDeque<(Function, u64)>,
}

struct Function {
    start: u64,
    end: u64,
    since: u64,
    name: Box<str>,
}

impl CodeMap {
    /// Adds a function, which ends every one that it overlaps. `since` is 0 if the time is unknown.
    pub fn insert(&mut self, start: u64, size: u64, name: &[u8], since: u64) {
        let Some(end) = start.checked_add(size).filter(|_| size > 0) else { return };
        while let Some((&last, _)) = self.current.range(..end).next_back().filter(|(_, old)| old.end > start)
            && let Some(old) = self.current.remove(&last)
        {
            self.names_bytes -= old.name.len();
            if old.since < since {
                if self.replaced.len() == MAX_REPLACED {
                    self.replaced.pop_front();
                }
                self.replaced.push_back((old, since));
            }
        }
        if !self.is_full() && !name.is_empty() {
            let name = Self::name_from(name);
            self.names_bytes += name.len();
            self.current.insert(start, Function { start, end, since, name });
        }
    }

    pub(super) fn name_from(name: &[u8]) -> Box<str> {
        String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]).into()
    }

    pub fn is_full(&self) -> bool {
        self.current.len() >= MAX_RANGES || self.names_bytes >= MAX_NAMES_BYTES
    }

    /// The function at an address at that time, and the offset in it.
    pub fn at(&self, address: u64, time: u64) -> Option<(&str, u64)> {
        let holds = |code: &&Function| (code.start..code.end).contains(&address);
        let current = self.current.range(..=address).next_back().map(|(_, code)| code).filter(holds);
        let earlier = || {
            let replaced_later = self.replaced.iter().rev().take_while(|(_, until)| *until > time);
            replaced_later.map(|(code, _)| code).filter(holds).find(|code| code.since <= time)
        };
        // Function may run a moment before its runtime reports it.
        let code = current.filter(|code| code.since <= time).or_else(earlier).or(current)?;
        Some((&code.name, address - code.start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_are_replaced_take_no_room() {
        let (mut map, name) = (CodeMap::default(), [b'x'; MAX_NAME_BYTES]);
        let rounds = (MAX_NAMES_BYTES / MAX_NAME_BYTES) as u64;
        (0..rounds).for_each(|time| map.insert(0x1000, 0x10, &name, time));
        map.insert(0x1000, 0x10, b"last", rounds);
        assert_eq!(map.at(0x1000, rounds), Some(("last", 0)));
        assert_eq!((map.names_bytes, map.replaced.len()), (4, MAX_REPLACED));
    }
}

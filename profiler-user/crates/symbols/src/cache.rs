//! Results that are kept from one call to the next, in bounded memory.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use spent_recording::{Frame, Module};

use super::{Location, Symbolized};

const MAX_BYTES: usize = 16 << 20;
/// How soon a module that had a problem is tried again, since a debug package may have been installed.
const RETRY_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Cache {
    modules: FxHashMap<Module, CachedModule>,
}

pub struct CachedModule {
    /// By a frame's offset. Only the kernel's frames have symbols that tell several apart.
    results: FxHashMap<u64, Vec<(Box<str>, Symbolized)>>,
    pub remedy: String,
    bytes: usize,
    since: Instant,
    last_used: Instant,
}

impl CachedModule {
    pub fn get(&self, frame: &Frame) -> Option<&Symbolized> {
        self.results.get(&frame.offset)?.iter().find(|(symbol, _)| **symbol == frame.symbol).map(|(_, result)| result)
    }

    pub fn insert(&mut self, frame: &Frame, result: Symbolized) {
        // Each holder of a shared string is charged its part.
        let share = |text| std::sync::Arc::<str>::as_ref(text).len() / std::sync::Arc::strong_count(text);
        let locations = result.locations.iter().map(|location| {
            size_of::<Location>() + share(&location.function) + share(&location.file) + share(&location.start_file)
        });
        self.bytes +=
            2 * size_of::<(u64, Vec<u8>, Box<str>, Symbolized)>() + frame.symbol.len() + locations.sum::<usize>();
        let namesakes = self.results.entry(frame.offset).or_insert_with(|| Vec::with_capacity(1));
        namesakes.push((frame.symbol.as_str().into(), result));
    }
}

impl Cache {
    pub fn of(&mut self, module: &Module) -> &mut CachedModule {
        let now = Instant::now();
        let known = self.modules.entry(module.clone()).or_insert_with(|| CachedModule {
            results: FxHashMap::default(),
            remedy: String::new(),
            bytes: size_of::<(Module, CachedModule)>() + module.path.len(),
            since: now,
            last_used: now,
        });
        known.last_used = now;
        known
    }

    pub fn forget(&mut self, module: &Module) {
        self.modules.remove(module);
    }

    /// Forgets the modules that are due another look, and the least recently used ones past the limit.
    pub fn trim(&mut self) {
        let mut kept: Vec<_> = self.modules.drain().collect();
        kept.retain(|(_, known)| known.remedy.is_empty() || known.since.elapsed() < RETRY_AFTER);
        kept.sort_by_key(|(_, known)| std::cmp::Reverse(known.last_used));
        let mut room = MAX_BYTES;
        kept.retain(|(_, known)| room.checked_sub(known.bytes).inspect(|left| room = *left).is_some());
        self.modules.extend(kept);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_modules_are_forgotten() {
        let mut cache = Cache::default();
        let module = |number: u64| Module { modified_ns: number, ..Module::default() };
        for number in 0..40 {
            let location = Location { function: "x".repeat(1 << 20).into(), ..Location::default() };
            cache
                .of(&module(number))
                .insert(&Frame::default(), Symbolized { locations: vec![location], offset_in_function: None });
            cache.of(&module(0));
            cache.trim();
        }
        assert_eq!(cache.modules.len(), 15);
        assert_eq!([0, 1, 39].map(|number| cache.modules.contains_key(&module(number))), [true, false, true]);
    }
}

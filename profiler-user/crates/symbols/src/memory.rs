//! Answers that are kept from one call to the next, in bounded memory.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use spent_recording::{Frame, Module};

use super::{Answer, Place};

const MAX_BYTES: usize = 16 << 20;
/// How soon a module that lacked something is looked at again, since a package may have come.
const RETRY_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Memory {
    modules: FxHashMap<Module, Known>,
}

pub struct Known {
    /// By a frame's offset. Only the kernel's frames have symbols that tell several apart.
    answers: FxHashMap<u64, Vec<(Box<str>, Answer)>>,
    pub remedy: String,
    bytes: usize,
    since: Instant,
    last_used: Instant,
}

impl Known {
    pub fn get(&self, frame: &Frame) -> Option<&Answer> {
        self.answers.get(&frame.offset)?.iter().find(|(symbol, _)| **symbol == frame.symbol).map(|(_, answer)| answer)
    }

    pub fn insert(&mut self, frame: &Frame, answer: Answer) {
        // Each holder of a shared string is charged its part.
        let share = |text| std::sync::Arc::<str>::as_ref(text).len() / std::sync::Arc::strong_count(text);
        let places = answer
            .places
            .iter()
            .map(|place| size_of::<Place>() + share(&place.function) + share(&place.file) + share(&place.start_file));
        self.bytes += 2 * size_of::<(u64, Vec<u8>, Box<str>, Answer)>() + frame.symbol.len() + places.sum::<usize>();
        let namesakes = self.answers.entry(frame.offset).or_insert_with(|| Vec::with_capacity(1));
        namesakes.push((frame.symbol.as_str().into(), answer));
    }
}

impl Memory {
    pub fn of(&mut self, module: &Module) -> &mut Known {
        let now = Instant::now();
        let known = self.modules.entry(module.clone()).or_insert_with(|| Known {
            answers: FxHashMap::default(),
            remedy: String::new(),
            bytes: size_of::<(Module, Known)>() + module.path.len(),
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
        let mut memory = Memory::default();
        let module = |number: u64| Module { modified_ns: number, ..Module::default() };
        for number in 0..40 {
            let place = Place { function: "x".repeat(1 << 20).into(), ..Place::default() };
            memory
                .of(&module(number))
                .insert(&Frame::default(), Answer { places: vec![place], offset_in_function: None });
            memory.of(&module(0));
            memory.trim();
        }
        assert_eq!(memory.modules.len(), 15);
        assert_eq!([0, 1, 39].map(|number| memory.modules.contains_key(&module(number))), [true, false, true]);
    }
}

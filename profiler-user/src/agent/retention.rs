//! The list of the folder's windows, and the choice of those to delete.
//!
//! The wall clock may be set at any time. So a window's age is read from it once, and then grows by the monotonic clock,
//! and windows are ordered as they were finished, not by their dates.

use std::time::{Duration, Instant, SystemTime};

use indexmap::IndexMap;

#[derive(Clone, Copy)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

pub struct Entry {
    pub bytes: u64,
    pub is_unsent: bool,
    /// It could not be committed, and is kept only for inspection.
    pub is_damaged: bool,
    /// The date in its name is in the future, so its real age is unknown.
    is_from_the_future: bool,
    age_when_seen: Duration,
    seen: Instant,
}

impl Entry {
    /// `started` is the date in its name.
    pub fn new(bytes: u64, started: SystemTime, modified: SystemTime) -> Self {
        Self {
            bytes,
            is_unsent: false,
            is_damaged: false,
            is_from_the_future: started.elapsed().is_err(),
            age_when_seen: modified.elapsed().or_else(|_| started.elapsed()).unwrap_or_default(),
            seen: Instant::now(),
        }
    }

    fn age(&self) -> Duration {
        self.age_when_seen + self.seen.elapsed()
    }
}

/// By name, with the oldest first.
#[derive(Default)]
pub struct Windows(pub IndexMap<String, Entry>);

impl Windows {
    /// Takes a new listing of the folder. Known windows keep their order and their age, and others count as older.
    pub fn update(&mut self, mut found: IndexMap<String, Entry>) {
        let known = Vec::from_iter(self.0.drain(..).filter(|(name, _)| found.swap_remove(name).is_some()));
        found.sort_by_cached_key(|name, entry| (!entry.is_from_the_future, name.clone()));
        self.0 = found;
        self.0.extend(known);
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().map(|entry| entry.bytes).sum()
    }

    /// Takes out those that are older than `age`, and the oldest others until `bytes` are freed. The newest stays.
    pub fn take_oldest(&mut self, bytes: u64, age: Duration) -> Vec<(String, Entry)> {
        let newest = self.0.values().rposition(|entry| !entry.is_damaged);
        let is_too_old = |entry: &Entry| entry.age() > age;
        let mut freed: u64 = self.0.values().filter(|entry| is_too_old(entry)).map(|entry| entry.bytes).sum();
        let (last, mut position) = (self.0.len().saturating_sub(1), 0);
        let should_go = |_: &String, entry: &mut Entry| {
            let is_newest = newest == Some(position);
            position += 1;
            if is_newest || is_too_old(entry) {
                return !is_newest;
            }
            let is_needed = freed < bytes;
            freed += entry.bytes;
            is_needed
        };
        // The last one stays even if it is damaged.
        self.0.extract_if(..last, should_go).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    /// Of 10 bytes, with its name's date and its file's time so many days from now.
    fn window(name: &str, days: [i32; 2]) -> (String, Entry) {
        let now = SystemTime::now();
        let [started, modified] = days.map(|days| now - 100 * DAY + DAY * (100 + days) as u32);
        (name.to_owned(), Entry::new(10, started, modified))
    }

    fn names(taken: Vec<(String, Entry)>) -> String {
        taken.into_iter().map(|(name, _)| name).collect()
    }

    #[test]
    fn windows_from_the_future_make_room_for_new_ones() {
        let mut windows = Windows::default();
        windows.update([window("a", [-1, -1]), window("y", [9, 9]), window("z", [9, 9])].into());
        windows.0.extend([window("b", [0, 0]), window("c", [0, 0])]);
        assert_eq!(names(windows.take_oldest(30, 7 * DAY)), "yza");
        assert_eq!(names(windows.take_oldest(99, 7 * DAY)), "b");
    }

    #[test]
    fn a_time_in_the_future_protects_no_old_window() {
        let mut windows = Windows::default();
        let found = [("a", [-9, 9]), ("b", [-8, -8]), ("c", [-1, -1]), ("d", [0, 0]), ("z", [9, 9])];
        windows.update(found.map(|(name, days)| window(name, days)).into());
        assert_eq!(names(windows.take_oldest(0, 7 * DAY)), "ab");
    }

    #[test]
    fn a_clock_that_jumps_ahead_ages_no_window() {
        let mut windows = Windows::default();
        windows.update([window("a", [-1, -1]), window("b", [0, 0])].into());
        windows.update([window("a", [-91, -91]), window("b", [-90, -90])].into());
        assert_eq!(names(windows.take_oldest(0, 7 * DAY)), "");
    }
}

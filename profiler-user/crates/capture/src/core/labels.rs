//! Bounds the pprof labels of one window, since a program may give every request a value of its own.

use rustc_hash::{FxHashMap, FxHashSet};
use spent_recording::PprofLabel;

const MAX_KEYS: usize = 256;
const MAX_VALUES: usize = 4096;
const OTHER: &str = "(other)";

#[derive(Default)]
pub struct LabelValues {
    by_key: FxHashMap<String, FxHashSet<String>>,
    has_warned: bool,
}

impl LabelValues {
    /// Past the limits, a new value becomes "(other)" and a new key is dropped. The first time, that adds a warning.
    pub fn bounded(&mut self, labels: &[PprofLabel], warnings: &mut Vec<String>) -> Vec<PprofLabel> {
        let mut kept = Vec::with_capacity(labels.len());
        for PprofLabel { key, value } in labels {
            if !self.by_key.contains_key(key) && self.by_key.len() < MAX_KEYS {
                self.by_key.insert(key.clone(), FxHashSet::default());
            }
            let has_room = self
                .by_key
                .get_mut(key)
                .map(|values| values.contains(value) || values.len() < MAX_VALUES && values.insert(value.clone()));
            if has_room != Some(true) && !std::mem::replace(&mut self.has_warned, true) {
                warnings.push(format!(
                    "the label {key:?} is past the limit of {MAX_KEYS} keys with {MAX_VALUES} values each, \
                    so later values are {OTHER}: record for less time"
                ));
            }
            let value = |has_room| if has_room { value.clone() } else { OTHER.to_owned() };
            kept.extend(has_room.map(|has_room| PprofLabel { key: key.clone(), value: value(has_room) }));
        }
        kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_with_endless_values_keeps_its_first_ones_and_leaves_other_keys_alone() {
        let (mut values, mut warnings) = (LabelValues::default(), Vec::new());
        let mut kept = |request: usize, endpoint: &str| {
            let labels = [("endpoint", endpoint.to_owned()), ("request", request.to_string())];
            let labels = labels.map(|(key, value)| PprofLabel { key: key.to_owned(), value });
            Vec::from_iter(values.bounded(&labels, &mut warnings).into_iter().map(|label| label.value))
        };
        (0..2 * MAX_VALUES).for_each(|request| _ = kept(request, "/a"));
        assert_eq!([kept(7, "/b"), kept(MAX_VALUES, "/c")], [["/b", "7"], ["/c", OTHER]]);
        assert_eq!(warnings.len(), 1);
    }
}

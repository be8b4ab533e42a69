//! Much inlined and generic code from the standard library, for comparing names with other tools.

use std::collections::{BTreeMap, HashMap};

fn main() {
    let mut counts = HashMap::<String, usize>::new();
    for word in std::env::args().flat_map(|text| Vec::from_iter(text.split('/').map(str::to_lowercase))) {
        *counts.entry(word).or_default() += 1;
    }
    let mut sorted = Vec::from_iter(BTreeMap::from_iter(counts));
    sorted.sort_by_key(|(_, count)| *count);
    println!("{sorted:?}");
}

//! Sums a few samples by the program's innermost function, and finds the usual caller of each.

use std::collections::BTreeMap;

use super::roles::Roles;
use crate::profile::{FunctionId, StackId};

#[derive(Clone, Copy)]
pub struct HotCode {
    pub function: Option<FunctionId>,
    /// If nearly all its samples have the same. A small helper's own name tells little.
    pub caller: Option<FunctionId>,
    pub weight: u64,
}

/// The weightiest first.
pub fn of(roles: &Roles, samples: impl IntoIterator<Item = (StackId, u64)>) -> Vec<HotCode> {
    let mut sums = BTreeMap::<Option<FunctionId>, BTreeMap<Option<FunctionId>, u64>>::new();
    for (stack, weight) in samples {
        let function = roles.responsible(stack, None);
        let caller = function.and_then(|function| roles.callers(stack, function).next());
        *sums.entry(function).or_default().entry(caller).or_default() += weight;
    }
    let hot = sums.into_iter().map(|(function, callers)| {
        let weight = callers.values().sum::<u64>();
        let caller = callers.into_iter().find(|&(_, part)| part >= weight - weight / 5).and_then(|(caller, _)| caller);
        HotCode { function, caller, weight }
    });
    let mut hot = Vec::from_iter(hot);
    hot.sort_by_key(|code| std::cmp::Reverse(code.weight));
    hot
}

//! Call trees: of everything, below one function, or above it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use super::stack_tree::function_totals;
use super::{Selection, Subset};
use crate::profile::FunctionId;

/// The functions are those of one name, in any module.
pub enum Shape {
    Whole,
    Callers(Vec<FunctionId>),
    Callees(Vec<FunctionId>),
}

/// A node of a tree that is listed parents first.
pub struct Node {
    pub function: FunctionId,
    pub parent: Option<usize>,
    pub depth: usize,
    pub total: u64,
    /// The part whose leaf is this node; among callers, whose leaf is the function asked about.
    pub own: u64,
    pub children: Vec<usize>,
}

/// The functions that a person means by `wanted`: the exact name, else the name without its namespace
/// and parameters, else a part of it. A label, such as `step (parser.c)`, picks one among namesakes.
pub fn find_function(selection: &Selection, wanted: &str) -> Result<Vec<FunctionId>> {
    let mut names = BTreeMap::<&str, (u64, Vec<FunctionId>)>::new();
    let (profile, mut labelled) = (&selection.profile, Vec::new());
    for (function, total) in profile.function_ids().zip(function_totals(&selection.all())) {
        let Some(total) = total else { continue };
        let entry = names.entry(&profile[function].name).or_default();
        entry.0 = entry.0.saturating_add(total);
        entry.1.push(function);
        if wanted != profile[function].name && wanted == profile.label(function) {
            labelled.push(function);
        }
    }
    if !labelled.is_empty() {
        return Ok(labelled);
    }
    let is_last_part = |name: &str| {
        name.match_indices(wanted).any(|(at, _)| {
            let (before, after) = (&name[..at], &name[at + wanted.len()..]);
            (before.is_empty() || before.ends_with([':', '.', ' ']))
                && (after.is_empty() || after.starts_with(['(', '<', '.']))
        })
    };
    let lower = wanted.to_lowercase();
    let tests: [&dyn Fn(&str) -> bool; 3] =
        [&|name| name == wanted, &is_last_part, &|name| name.to_lowercase().contains(&lower)];
    for test in tests {
        let mut found: Vec<_> = names.iter().filter(|(name, _)| test(name)).collect();
        found.sort_by_key(|(_, (total, _))| Reverse(*total));
        match found[..] {
            [] => {}
            [(_, (_, functions))] => return Ok(functions.clone()),
            _ => {
                let some: String = found.iter().take(10).map(|(name, _)| format!("\n  {name:?}")).collect();
                bail!("{} functions match {wanted:?}; name one of them, such as:{some}", found.len());
            }
        }
    }
    bail!("no function in the selection matches {wanted:?}; `spent report --by function --limit 0` lists them all")
}

/// The `limit` weightiest nodes that have at least `least_share` of the tree. A function that calls
/// itself is one node, and of several places on a stack the innermost counts.
pub fn tree(subset: &Subset, shape: &Shape, limit: usize, least_share: f64) -> Vec<Node> {
    let profile = &subset.selection.profile;
    let mut nodes: Vec<Node> = Vec::new();
    let mut index = FxHashMap::<(Option<usize>, FunctionId), usize>::default();
    let (mut roots, mut path) = (Vec::new(), Vec::new());
    for (stack, amount) in subset.stacks() {
        path.clear();
        path.extend(profile.walk(stack).map(|frame| profile[frame].function));
        path.dedup();
        let mut is_own = None;
        if let Shape::Callers(functions) | Shape::Callees(functions) = shape {
            let Some(at) = path.iter().position(|function| functions.contains(function)) else { continue };
            if let Shape::Callers(_) = shape {
                path.drain(..at);
                is_own = Some(at == 0);
            } else {
                path.truncate(at + 1);
            }
        }
        if is_own.is_none() {
            path.reverse();
        }
        let mut parent = None;
        for (depth, &function) in path.iter().enumerate() {
            let node = *index.entry((parent, function)).or_insert_with(|| {
                let node = nodes.len();
                parent.map_or(&mut roots, |parent| &mut nodes[parent].children).push(node);
                nodes.push(Node { function, parent, depth, total: 0, own: 0, children: Vec::new() });
                node
            });
            nodes[node].total += amount.value;
            nodes[node].own += amount.value * u64::from(is_own.unwrap_or(depth + 1 == path.len()));
            parent = Some(node);
        }
    }

    // Around one function, near neighbours matter more than a long trunk does.
    let fading: f64 = if let Shape::Whole = shape { 1.0 } else { 0.75 };
    let least = roots.iter().map(|&root| nodes[root].total as f64).sum::<f64>() * least_share;
    let ranked = |&node: &usize| {
        let Node { total, depth, .. } = nodes[node];
        (total as f64 >= least).then(|| ((total as f64 * fading.powi(depth as i32)) as u64, Reverse(node)))
    };
    let mut kept = vec![false; nodes.len()];
    let mut frontier: BinaryHeap<_> = roots.iter().filter_map(ranked).collect();
    for _ in 0..limit {
        let Some((_, Reverse(node))) = frontier.pop() else { break };
        kept[node] = true;
        frontier.extend(nodes[node].children.iter().filter_map(ranked));
    }
    in_order(&nodes, &roots, &kept)
}

/// The kept nodes, depth first and the heaviest first.
fn in_order(nodes: &[Node], roots: &[usize], kept: &[bool]) -> Vec<Node> {
    let lightest_first = |among: &[usize], parent: Option<usize>| {
        let mut among: Vec<_> = among.iter().filter(|&&node| kept[node]).map(|&node| (node, parent)).collect();
        among.sort_by_key(|&(node, _)| (nodes[node].total, Reverse(node)));
        among
    };
    let mut listed: Vec<Node> = Vec::new();
    let mut pending = lightest_first(roots, None);
    while let Some((node, parent)) = pending.pop() {
        let position = listed.len();
        listed.push(Node { parent, children: Vec::new(), ..nodes[node] });
        if let Some(parent) = parent {
            listed[parent].children.push(position);
        }
        pending.extend(lightest_first(&nodes[node].children, Some(position)));
    }
    listed
}

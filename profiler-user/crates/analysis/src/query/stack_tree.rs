//! A selection's stacks as one tree, so that a pass takes a step for each node and not for each frame of each stack.

use super::{Amount, Subset};
use crate::profile::{FrameId, StackId};

/// Nodes are listed depth first, so a node's descendants are the run that follows it.
#[derive(Clone, Copy, Default)]
pub struct StackNode {
    pub frame: FrameId,
    pub position: usize,
    /// The position after its last descendant.
    pub end: usize,
    /// How many ancestors it has.
    pub depth: usize,
    /// Of the stack that ends here, if that is selected.
    pub own: Option<Amount>,
    pub total: Amount,
}

/// Lets recursion count once, in a pass over the nodes in their order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outermost {
    covered_until: usize,
}

impl Outermost {
    /// Whether `node` is neither one that was accepted, nor below one.
    pub fn accepts(&mut self, node: &StackNode) -> bool {
        let is_new = node.position >= self.covered_until;
        if is_new {
            self.covered_until = node.end;
        }
        is_new
    }
}

pub fn stack_tree(subset: &Subset) -> Vec<StackNode> {
    let profile = &subset.selection.profile;
    let split = |stack: usize| profile.split_leaf(StackId(stack as u32));
    let mut own = vec![None; profile.stack_count()];
    for row in subset.rows() {
        *own[row.stack.index()].get_or_insert(Amount::default()) += row.amount;
    }

    // Callers have the lower ID, so a subtree is summed before its root is reached.
    let mut subtrees = vec![(0, Amount::default()); own.len()];
    for stack in (0..own.len()).rev() {
        let (descendants, mut total) = subtrees[stack];
        let Some((callers, _)) = split(stack).filter(|_| descendants > 0 || own[stack].is_some()) else { continue };
        total += own[stack].unwrap_or_default();
        subtrees[stack] = (descendants + 1, total);
        subtrees[callers.index()].0 += descendants + 1;
        subtrees[callers.index()].1 += total;
    }

    // For each stack, the position and the depth of its next child.
    let mut next_child = vec![(0, 0); own.len()];
    let node_count = (0..subtrees.len()).filter(|&stack| subtrees[stack].0 > 0 && split(stack).is_some()).count();
    let mut nodes = vec![StackNode::default(); node_count];
    let mut next_root = 0;
    for (stack, &(size, total)) in subtrees.iter().enumerate().filter(|(_, (size, _))| *size > 0) {
        let Some((callers, frame)) = split(stack) else {
            next_child[stack] = (next_root, 0);
            next_root += size;
            continue;
        };
        let (position, depth) = next_child[callers.index()];
        next_child[callers.index()].0 += size;
        next_child[stack] = (position + 1, depth + 1);
        nodes[position] = StackNode { frame, position, end: position + size, depth, own: own[stack], total };
    }
    nodes
}

/// By `FunctionId`: the value of the stacks that have the function, if any has.
///
/// Every report needs it, so it has a tree of its own that takes a tenth of the memory of [`stack_tree`].
pub fn function_totals(subset: &Subset) -> Vec<Option<u64>> {
    let profile = &subset.selection.profile;
    let mut values = vec![None; profile.stack_count()];
    for row in subset.rows() {
        *values[row.stack.index()].get_or_insert(0) += row.amount.value;
    }
    // The first stack is a root, and so stands for no child and no sibling.
    let [mut first_child, mut next_sibling] = [0; 2].map(|none| vec![none; values.len()]);
    for stack in (0..values.len() as u32).rev() {
        if let Some((value, (callers, _))) = values[stack as usize].zip(profile.split_leaf(StackId(stack))) {
            *values[callers.index()].get_or_insert(0) += value;
            next_sibling[stack as usize] = std::mem::replace(&mut first_child[callers.index()], stack);
        }
    }

    let mut totals = vec![None; profile.function_count()];
    let (mut calls_on_path, mut path) = (vec![0u32; totals.len()], Vec::new());
    for mut next in first_child[..spent_recording::StackId::ROOTS as usize].iter().copied() {
        loop {
            if let Some((_, frame)) = profile.split_leaf(StackId(next)) {
                let function = profile[frame].function.index();
                if calls_on_path[function] == 0 {
                    *totals[function].get_or_insert(0) += values[next as usize].unwrap_or(0);
                }
                calls_on_path[function] += 1;
                path.push((next, function));
                next = first_child[next as usize];
            } else {
                let Some((done, function)) = path.pop() else { break };
                calls_on_path[function] -= 1;
                next = next_sibling[done as usize];
            }
        }
    }
    totals
}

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
pub fn function_totals(subset: &Subset) -> Vec<Option<u64>> {
    let profile = &subset.selection.profile;
    let mut totals = vec![None; profile.function_count()];
    let mut outermost = vec![Outermost::default(); totals.len()];
    for node in stack_tree(subset) {
        let function = profile[node.frame].function.index();
        if outermost[function].accepts(&node) {
            *totals[function].get_or_insert(0) += node.total.value;
        }
    }
    totals
}

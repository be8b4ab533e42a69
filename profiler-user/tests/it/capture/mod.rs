//! Stacks, targets and the life of a recording.

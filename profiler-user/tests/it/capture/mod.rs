//! Stacks, targets and the life of a recording.

mod frames;
mod runtimes;

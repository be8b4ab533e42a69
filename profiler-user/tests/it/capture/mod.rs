//! Stacks, targets and the life of a recording.

mod clocks;
mod container_runtimes;
mod containers;
mod documents;
mod frames;
mod kernel_frames;
mod life;
mod processes;
mod real_programs;
mod runtimes;
mod shares;
mod targets;

//! The operating system: perf events, /proc, privileges, and files that others control.

pub mod event;
pub mod files;
pub mod machine;

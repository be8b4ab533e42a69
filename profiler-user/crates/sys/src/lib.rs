//! The operating system: perf events, /proc, privileges, and files that others control.

pub mod arch;
pub mod cgroups;
pub mod containers;
pub mod event;
pub mod family;
pub mod files;
pub mod http;
pub mod identity;
pub mod kernel_version;
pub mod launch;
pub mod machine;
pub mod perf;
pub mod procfs;
pub mod ptrace;
pub mod shared;
pub mod side_band;
pub mod task;

//! The one capture loop, which `record`, `agent` and `top` share.
//!
//! Records from every CPU are merged by time. Side-band records update the processes; samples and
//! waits are unwound against that state and interned into the current window, a recording being written.

#![deny(unsafe_code)]

mod arch;
#[allow(unsafe_code, reason = "it makes the bpf system calls that aya lacks")]
pub mod bpf;
mod causes;
pub mod count;
mod cpus;
mod inbox;
mod interner;
mod interrupts;
mod ledger;
mod losses;
mod prefetch;
pub mod process;
mod process_events;
mod published;
mod recorder;
mod rings;
mod run;
mod session;
mod settings;
mod stacks;
mod syscalls;
mod timeline;
mod timers;
pub mod unwind;
mod waits;
mod window;

pub use run::{Consumer, Next, Progress, run};
pub use settings::{Launch, Settings, Target};
pub use window::{Output, UnnamedWindow};

//! From the kernel to a recording.
//!
//! `record`, `agent` and `top` share one capture loop, in three parts:
//!
//! - `session` owns the kernel's programs, rings and events. It turns what they report into events.
//! - `core` takes events and returns effects. It makes no system call, so a test can replay a captured stream.
//! - `workers` do all that can be slow, such as reading /proc, binaries and a process's memory.
//!   The core asks them with a `request`, and each reply is another event.

#![deny(unsafe_code)]

mod arch;
#[allow(unsafe_code, reason = "it makes the bpf system calls that aya lacks")]
pub mod bpf;
mod core;
pub mod count;
pub mod process;
mod record;
// Its stream was captured on x86-64.
#[cfg(all(test, target_arch = "x86_64"))]
mod replay;
mod request;
mod runtimes;
mod session;
mod settings;
mod stack;
mod timers;
pub mod unwind;
mod workers;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use session::{Consumer, Next, Output, Progress, UnnamedWindow, run};
pub use settings::{Launch, Settings, Target};

/// A worker's panic ends the capture by itself, so poisoning would only add a second one.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

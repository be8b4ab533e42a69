//! All that this crate knows of the CPU. Each architecture has a file that provides the functions below.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as native;
use spent_recording::Address;
#[cfg(target_arch = "x86_64")]
use x86_64 as native;

pub(crate) use self::native::system_call_of;
#[cfg(target_arch = "aarch64")]
pub use self::native::vector_bytes;
pub use self::native::{code_address_mask, starts_with_emulated_instruction, starts_with_stepped_instruction};

/// The system call that a task under ptrace is entering or leaving.
pub(crate) struct SystemCall {
    pub number: i64,
    /// On the way out, the first may have been replaced by the result.
    pub arguments: [u64; 6],
    /// Not positive while the task is entering the call.
    pub result: i64,
    /// Where the task goes on after the call.
    pub return_address: Address,
}

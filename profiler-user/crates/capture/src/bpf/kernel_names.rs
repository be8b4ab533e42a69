//! Asks the kernel what one of its addresses is called.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, ensure};
use aya::programs::ProgramFd;
use spent_ebpf::records::KERNEL_NAME_BYTES;
use spent_sys::shared::Shared;
use spent_sys::side_band::until_nul;

use super::raw;

pub struct KernelNames {
    pub(super) program: ProgramFd,
    pub(super) answer: Shared,
}

impl KernelNames {
    /// As `%pS` prints it.
    pub fn symbolize(&mut self, address: u64) -> Result<String> {
        // A failure must not leave the last answer in place.
        self.answer.u64_at(0).store(0, SeqCst);
        raw::run(self.program.as_fd(), address)?;
        let mut text = [0; KERNEL_NAME_BYTES];
        self.answer.read(0, &mut text);
        ensure!(text[0] != 0, "the kernel cannot name its address {address:#x}");
        Ok(String::from_utf8_lossy(until_nul(&text)).into_owned())
    }
}

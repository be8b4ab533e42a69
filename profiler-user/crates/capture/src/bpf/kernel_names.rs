//! Asks the kernel what one of its addresses is called.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::Result;
use aya::programs::ProgramFd;
use aya_obj::generated::bpf_cmd;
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
    pub fn spell(&mut self, address: u64) -> Result<String> {
        let mut attributes = raw::no_attributes();
        attributes.test.prog_fd = self.program.as_fd().as_raw_fd() as u32;
        attributes.test.ctx_in = &raw const address as u64;
        attributes.test.ctx_size_in = size_of::<u64>() as u32;
        raw::call(bpf_cmd::BPF_PROG_TEST_RUN, attributes)?;
        let mut text = [0; KERNEL_NAME_BYTES];
        self.answer.read(0, &mut text);
        Ok(String::from_utf8_lossy(until_nul(&text)).into_owned())
    }
}

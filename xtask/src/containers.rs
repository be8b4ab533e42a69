//! Runs the tests that need real container runtimes and a kubelet, in a guest.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::arch::Arch;
use crate::shell::{cache_dir, conda_environment};
use crate::tally::Tally;
use crate::vm::{self, Choice, GuestTests, Kernel, Series};

/// Profile Podman's containers and a kubelet's pods in a guest; needs podman, crun and containerd
#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub fn kubernetes() -> PathBuf {
    cache_dir().join("kubernetes")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let kernel = Kernel { arch: Arch::HOST, series: Series::Linux6_12 };
    if let Some(reason) = vm::obstacle(kernel) {
        bail!("cannot start a guest: {reason}");
    }
    conda_environment(&kubernetes(), &["kubernetes-node=1.34".to_owned()])?;
    let mut tally = Tally::default();
    vm::run_tests(kernel, &GuestTests { filter: args.filter.as_deref(), choice: Choice::Containers }, &mut tally)?;
    Ok(tally.conclude())
}

//! Runs every test in its place: unit tests as the user, integration tests as root, and then the guests.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Result;

use crate::arch::Arch;
use crate::shell::{Run, as_root, cargo, integration_tests, is_root, sudo_env, target_dir, workspace};
use crate::tally::Tally;
use crate::vm::{self, Choice, GuestTests, Kernel, Series};

/// Run the unit tests, the integration tests under sudo, and those that need a guest if QEMU is installed
#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Leave out the guests
    #[arg(long)]
    no_vm: bool,
    /// Boot every kernel, and also run there the tests that depend on the kernel's version or on the architecture
    #[arg(long, conflicts_with = "no_vm")]
    all_kernels: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let binary = integration_tests(Arch::HOST)?;
    let filter = args.filter.as_deref();
    let mut tally = Tally::default();
    let mut unit_tests = cargo();
    unit_tests.args(["test", "--no-fail-fast", "--", "--color=never"]).args(filter);
    tally.run("unit tests", unit_tests.env("SPENT_TEST_PLACE", "none"))?;
    run_on_host(&binary, filter, &mut tally)?;

    let mut kernels = vec![Kernel { arch: Arch::HOST, series: Series::Linux6_1 }];
    if args.all_kernels {
        kernels.extend(Arch::ALL.map(|arch| Kernel { arch, series: Series::Linux6_12 }));
    }
    for kernel in kernels {
        // The oldest kernel and the host's lie on either side of the others.
        let runs_all = args.all_kernels && kernel.series == Series::Linux6_1;
        let tests = GuestTests { filter, choice: if runs_all { Choice::All } else { Choice::GuestOnly } };
        let names = tests.names(kernel.arch)?;
        if names.is_empty() {
            continue;
        }
        let obstacle = if args.no_vm { Some("--no-vm".to_owned()) } else { vm::obstacle(kernel) };
        match obstacle {
            None => vm::run_tests(kernel, &tests, &mut tally)?,
            Some(reason) if !args.no_vm && env::var_os("SPENT_TEST_NO_SKIP").is_some() => {
                tally.fail(format!("{kernel}: {reason}"));
            }
            Some(reason) => names.iter().for_each(|name| tally.skip(&kernel.to_string(), name, &reason)),
        }
    }
    Ok(tally.conclude())
}

fn run_on_host(tests: &Path, filter: Option<&str>, tally: &mut Tally) -> Result<()> {
    let use_sudo = !is_root() && {
        eprintln!("The integration tests load eBPF programs, so their binary runs under sudo.");
        as_root("true").run().inspect_err(|_| eprintln!("Without sudo, those that need root are skipped.")).is_ok()
    };
    let mut command = if use_sudo { sudo_env() } else { Command::new("env") };
    command.arg("SPENT_TEST_PLACE=host").arg(tests).arg("--color=never").args(filter);
    tally.run("this machine", command.current_dir(workspace().join("profiler-user")))?;
    if use_sudo {
        // Or `cargo clean` could not remove the workloads that root has built.
        let owner = tests.metadata()?;
        let owner = format!("{}:{}", owner.uid(), owner.gid());
        as_root("chown").args(["-R", &owner]).arg(target_dir().join("tmp")).run()?;
    }
    Ok(())
}
